"""The items of a conversation, as messages. Each type is read, or listed as silent, or refused."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import Any

from msgspec import Struct

from ...chat.errors import RequestError
from ...chat.json_text import parse_arguments, to_json
from ...chat.prompt.history import system_text
from ...chat.request import Message, ToolCall
from ...images.attachments import joined
from ..content import (
    IMAGE,
    MEDIA,
    SEPARATOR,
    VIDEO,
    Images,
    final_user_turn,
    images_in,
    left_out,
    loose_texts,
    required,
)
from ..fields import role_of
from ..openai.client_tools import CLIENT_TOOLS, call_arguments
from ..openai.tools import OpenAIToolbox, Origin, full_name
from ..wire import convert

# These say nothing to the model: they configure the request, or are a hosted tool's bookkeeping.
SILENT = frozenset(
    (
        *("additional_tools", "configuration_update", "reasoning_deadline"),
        *("web_search_call", "mcp_list_tools", "mcp_approval_request", "mcp_approval_response"),
    )
)
CLIENT_CALLS = {f"{kind}_call": kind for kind in CLIENT_TOOLS}
# Calls that another provider's model made, to tools that ours is not offered, with their arguments' fields.
FOREIGN_CALLS = {
    "computer_call": ("action", "actions"),
    "clock_call": (),
    "program": ("code",),
    "multi_agent_call": ("action", "arguments"),
    "video_metadata_call": ("video_id", "file_id"),
    "video_read_call": ("video_id", "file_id"),
    "code_interpreter_call": ("code",),
    "file_search_call": ("queries",),
}
PLAIN_OUTPUTS = frozenset(
    (
        *("function_call_output", "custom_tool_call_output", "local_shell_call_output"),
        *("clock_call_output", "multi_agent_call_output", "video_metadata_call_output"),
    )
)
COMPACTIONS = ("compaction", "compaction_summary", "context_compaction")


class Item(Struct, kw_only=True, omit_defaults=True):
    """Any item of a conversation; its type says which fields count."""

    type: str | None = None
    id: str | None = None
    role: str | None = None
    content: Any = None
    summary: Any = None
    author: Any = None
    current_time: Any = None
    # Calls and their outputs
    call_id: str | None = None
    name: str | None = None
    namespace: str | None = None
    arguments: Any = None
    input: Any = None
    action: Any = None
    operation: Any = None
    execution: Any = None
    status: Any = None
    output: Any = None
    # Changes to the request
    tools: Any = None
    reasoning: Any = None
    text: Any = None
    # What hosted tools leave
    actions: Any = None
    code: Any = None
    queries: Any = None
    video_id: Any = None
    file_id: Any = None
    server_label: Any = None
    outputs: Any = None
    result: Any = None
    results: Any = None
    error: Any = None

    @property
    def kind(self) -> str:
        return (self.type or ("item_reference" if self.id and not self.role else "message")).lower()


class CommandOutcome(Struct):
    type: str | None = None
    exit_code: int | None = None


class CommandOutput(Struct):
    stdout: str | None = None
    stderr: str | None = None
    outcome: CommandOutcome | None = None

    def text(self) -> str:
        outcome = self.outcome or CommandOutcome()
        ending = "" if outcome.exit_code is None else f"Exit code: {outcome.exit_code}"
        lines = (self.stdout, self.stderr and f"stderr: {self.stderr}")
        return "\n".join(filter(None, (*lines, "Timed out." if outcome.type == "timeout" else ending)))


class HostedOutput(Struct):
    """A file search's hit, or what a piece of code printed or drew."""

    type: str | None = None
    filename: str | None = None
    text: str | None = None
    logs: str | None = None

    def shown(self) -> str:
        if self.type == "image":
            return left_out(IMAGE)
        return "\n".join(filter(None, (self.filename, self.text, self.logs)))


def history(items: Sequence[tuple[Item, str]], toolbox: OpenAIToolbox, images: Images) -> list[Message]:
    """Each item comes with its place in the request."""
    read = [_messages(item, param, toolbox, images) for item, param in items]
    final = final_user_turn([messages[-1].role if messages else None for messages in read])
    if final is not None and items[final][0].kind == "message":
        read[final] = [_message(*items[final], images, final=True)]  # refuses what it cannot take
    turns: list[list[Message]] = []
    answered = calling = False
    for message in chain.from_iterable(read):
        # A turn's reasoning, text and calls arrive as separate items.
        goes_on = not answered or calling or message.tool_calls
        if not (turns and turns[-1][0].role == message.role == "assistant" and goes_on):
            turns.append([])
            answered = calling = False
        turns[-1].append(message)
        answered, calling = answered or bool(message.content), calling or bool(message.tool_calls)
    return list(map(_joined, turns))


def _joined(pieces: list[Message]) -> Message:
    if len(pieces) == 1:
        return pieces[0]
    return Message(
        "assistant",
        SEPARATOR.join(piece.content for piece in pieces if piece.content),
        SEPARATOR.join(piece.reasoning for piece in pieces if piece.reasoning) or None,
        tuple(call for piece in pieces for call in piece.tool_calls),
    )


def _messages(item: Item, param: str, toolbox: OpenAIToolbox, images: Images) -> list[Message]:
    kind = item.kind
    if kind in SILENT or (kind in ("tool_search_call", "tool_search_output") and item.execution == "server"):
        return []
    match kind:
        case "message":
            return [_message(item, param, images)]
        case "agent_message":
            text = _text(item.content, f"{param}.content", images)
            return [Message("user", f"Message from {item.author or 'another agent'}:\n{text}")]
        case "reasoning":
            field = "content" if item.content else "summary"
            text = _text(getattr(item, field), f"{param}.{field}")
            return [Message("assistant", reasoning=text)] if text else []
        case "current_time_reminder":
            return [Message("system", f"The time is {item.current_time}.")]
        case "image_generation_call":
            return [Message("assistant", left_out(IMAGE))]
        case "compaction_trigger":
            reason = "'compaction_trigger' is not supported; ask for a summary in a message"
            raise RequestError(reason, f"{param}.type")
        case _ if kind in COMPACTIONS:
            return [Message("user", left_out("an encrypted summary of the conversation so far"))]
    call_id = item.call_id or item.id
    messages = []
    if call := _call(item, param, toolbox):
        messages.append(Message("assistant", tool_calls=(ToolCall(call_id or "", *call),)))
    if (output := _output(item, param, images)) is not None:  # a hosted tool's item may hold both
        messages.append(Message("tool", output, tool_call_id=call_id))
    if not messages:
        raise RequestError(f"{kind[:40]!r} is not a type of item that this server reads", f"{param}.type")
    return messages


def _message(item: Item, param: str, images: Images, final: bool = False) -> Message:
    role = role_of(item.role or "", f"{param}.role")
    parts = loose_texts(item.content, f"{param}.content", final, images_in(role, images))
    return Message(role, system_text(parts, SEPARATOR) if role == "system" else joined(parts, SEPARATOR))


def _call(item: Item, param: str, toolbox: OpenAIToolbox) -> tuple[str, dict[str, Any]] | None:
    """The tool's name and arguments."""
    if tool := CLIENT_CALLS.get(item.kind):
        payload = _arguments(getattr(item, CLIENT_TOOLS[tool].field))
        return toolbox.name(Origin.built_in(tool)), call_arguments(tool, payload)
    if item.kind in FOREIGN_CALLS:
        fields = {field: getattr(item, field) for field in FOREIGN_CALLS[item.kind]}
        return item.kind.removesuffix("_call"), {field: value for field, value in fields.items() if value}
    if item.kind not in ("function_call", "custom_tool_call", "mcp_call"):
        return None
    name = full_name(required(item.name, f"{param}.name"), item.namespace or item.server_label)
    return name, {"input": item.input or ""} if item.kind == "custom_tool_call" else _arguments(
        item.arguments
    )


def _arguments(value: Any) -> dict[str, Any]:
    return parse_arguments(value if isinstance(value, str) else to_json(value))


def _output(item: Item, param: str, images: Images) -> str | None:
    match item.kind:
        case "shell_call_output" if isinstance(item.output, list):
            commands = convert(item.output, list[CommandOutput], f"{param}.output")
            return SEPARATOR.join(command.text() for command in commands)
        case "apply_patch_call_output":
            outcome = "Error: the patch failed." if item.status == "failed" else "The patch was applied."
            return f"{outcome}\n{_text(item.output, f'{param}.output')}".strip()
        case "tool_search_output":
            found = OpenAIToolbox(None, client_tools=True)
            names = ", ".join(map(found.name, found.add(item.tools or [], f"{param}.tools")))
            return f"These tools can now be called: {names}" if names else "No tools were found."
        case "computer_call_output" if images is not None and isinstance(item.output, dict):
            return _text([item.output | {"type": "computer_screenshot"}], f"{param}.output", images)
        case "computer_call_output":
            return left_out(IMAGE)
        case "video_read_call_output":
            return item.output if isinstance(item.output, str) else left_out(VIDEO)
        case "program_output":
            return _text(item.result, f"{param}.result")
        case "mcp_call":
            return f"Error: {to_json(item.error)}" if item.error else _text(item.output, f"{param}.output")
        case "code_interpreter_call" | "file_search_call":
            field = "outputs" if item.outputs else "results"
            outputs = convert(getattr(item, field) or [], list[HostedOutput], f"{param}.{field}")
            return SEPARATOR.join(output.shown() for output in outputs)
        case kind if kind in PLAIN_OUTPUTS or kind == "shell_call_output":
            return _text(item.output, f"{param}.output", images)
    return None


def _text(content: Any, param: str, images: Images = None) -> str:
    if isinstance(content, dict):
        if images is None or MEDIA.get(str(content.get("type")).lower()) != IMAGE:
            return to_json(content)
        content = [content]  # a part with no list around it, whose base64 would fill the context as text
    return joined(loose_texts(content, param, images=images), SEPARATOR)
