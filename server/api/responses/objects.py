"""A response and its items."""

from __future__ import annotations

from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType

from ..openai.logprobs import TokenLogprob

Status = Literal["in_progress", "completed", "incomplete"]


class OutputText(Struct, tag="output_text"):
    text: str = ""
    annotations: list[Any] = []
    logprobs: list[TokenLogprob] = []


class ReasoningText(Struct, tag="reasoning_text"):
    text: str = ""


class MessageItem(Struct, tag="message"):
    id: str
    status: Status = "in_progress"
    role: Literal["assistant"] = "assistant"
    content: list[OutputText] = []


class ReasoningItem(Struct, tag="reasoning"):
    id: str
    status: Status = "in_progress"
    summary: list[Any] = []
    content: list[ReasoningText] = []


class FunctionCallItem(Struct, tag="function_call"):
    id: str
    call_id: str
    name: str
    namespace: str | UnsetType = UNSET
    status: Status = "in_progress"
    arguments: str = ""
    # Empty, to tell Codex that the arguments which it asked to have encrypted are plain text.
    encrypted_function_args: list[str] | UnsetType = UNSET


class CustomCallItem(Struct, tag="custom_tool_call"):
    id: str
    call_id: str
    name: str
    namespace: str | UnsetType = UNSET
    status: Status = "in_progress"
    input: str = ""


class BuiltInCallItem(Struct):
    id: str
    call_id: str
    status: Status = "in_progress"


class ShellCallItem(BuiltInCallItem, tag="shell_call"):
    action: dict[str, Any] = {}
    environment: None = None


class LocalShellCallItem(BuiltInCallItem, tag="local_shell_call"):
    action: dict[str, Any] = {}


class PatchCallItem(BuiltInCallItem, tag="apply_patch_call"):
    operation: dict[str, Any] = {}


class SearchCallItem(BuiltInCallItem, tag="tool_search_call"):
    arguments: dict[str, Any] = {}
    execution: Literal["client"] = "client"


ClientCallItem = ShellCallItem | LocalShellCallItem | PatchCallItem | SearchCallItem
OutputItem = MessageItem | ReasoningItem | FunctionCallItem | CustomCallItem | ClientCallItem
# Each built-in tool's item, and how its ids start.
CLIENT_CALLS: dict[str, tuple[type[ClientCallItem], str]] = {
    "shell": (ShellCallItem, "sh_"),
    "local_shell": (LocalShellCallItem, "lsh_"),
    "apply_patch": (PatchCallItem, "apc_"),
    "tool_search": (SearchCallItem, "tsc_"),
}


class ResponseUsage(Struct):
    input_tokens: int
    input_tokens_details: dict[str, int]
    output_tokens: int
    output_tokens_details: dict[str, int]
    total_tokens: int


class ResponseObject(Struct, kw_only=True):
    id: str
    object: Literal["response"] = "response"
    created_at: int
    completed_at: int | None = None
    status: Literal["in_progress", "completed", "incomplete", "failed"] = "in_progress"
    error: dict[str, str] | UnsetType | None = UNSET
    incomplete_details: dict[str, str] | None = None
    model: str
    output: list[OutputItem] = []
    usage: ResponseUsage | None = None
    instructions: str | None
    previous_response_id: str | None
    max_output_tokens: int | None
    temperature: float
    top_p: float
    tools: list[dict[str, Any]]
    tool_choice: Any
    parallel_tool_calls: bool
    text: dict[str, Any]
    reasoning: dict[str, str | None]
    truncation: Literal["auto", "disabled"]
    store: bool
    metadata: dict[str, Any]
    system_fingerprint: str
    timings: dict[str, int | float] | UnsetType = UNSET


class DeletedResponse(Struct):
    id: str
    object: Literal["response"] = "response"
    deleted: bool = True


class InputTokens(Struct):
    input_tokens: int
    object: Literal["response.input_tokens"] = "response.input_tokens"
