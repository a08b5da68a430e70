"""The body of /v1/chat/completions, and its translation."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from ...chat.errors import RequestError
from ...chat.json_text import parse_arguments
from ...chat.prompt.encoder import check_message_count
from ...chat.prompt.history import system_text
from ...chat.request import ChatRequest, Message, Thinking, ToolCall
from ...images.attachments import joined
from ..content import (
    SEPARATOR,
    Content,
    ContentPart,
    Images,
    final_user_turn,
    images_in,
    left_out,
    loose_texts,
    referenced_tool,
    texts,
)
from ..fields import (
    ROLES,
    CountOrOff,
    TopLogprobs,
    effort_of,
    first_given,
    role_of,
)
from .common import CompletionFields, TokenLimit
from .tools import OpenAIToolbox, ToolList, ToolSelector, full_name

THINKING_PARTS = ("thinking", "redacted_thinking", "reasoning")
THINKING_TYPES = {"enabled": True, "disabled": False}


class PastInvocation(Struct, kw_only=True):
    name: str
    namespace: str | None = None
    arguments: str | dict[str, Any] | None = None
    input: str | None = None


class PastCall(Struct, kw_only=True):
    id: str | None = None
    function: PastInvocation | None = None
    custom: PastInvocation | None = None


class ChatMessage(Struct, kw_only=True):
    role: Annotated[str, Meta(description="system, developer, user, assistant or tool", examples=["user"])]
    content: Content = None
    name: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[PastCall] | None = None
    function_call: PastInvocation | None = None
    tool_call_id: str | None = None
    refusal: str | None = None
    audio: Any = None


class ReasoningOptions(Struct, kw_only=True):
    effort: str | None = None
    enabled: bool | None = None
    max_tokens: CountOrOff | None = None


class ChatBody(CompletionFields, kw_only=True):
    messages: Annotated[list[ChatMessage], Meta(min_length=1)]
    max_tokens: TokenLimit | None = None
    max_completion_tokens: TokenLimit | None = None
    logprobs: bool | None = None
    top_logprobs: TopLogprobs | None = None
    tools: ToolList | None = None
    tool_choice: str | ToolSelector | None = None
    parallel_tool_calls: bool | None = None
    functions: list[dict[str, Any]] | None = None
    reasoning_effort: str | None = None
    reasoning: ReasoningOptions | None = None
    enable_thinking: bool | None = None
    thinking_budget: CountOrOff | None = None
    thinking_budget_tokens: CountOrOff | None = None
    thinking_token_budget: CountOrOff | None = None
    reasoning_budget: CountOrOff | None = None
    reasoning_budget_tokens: CountOrOff | None = None
    thinking: Any = None
    chat_template_kwargs: dict[str, Any] | None = None
    add_generation_prompt: bool | None = None
    continue_final_message: bool | None = None
    modalities: list[str] | None = None
    moderation: Any = None


def chat_request(body: ChatBody, sees: bool = False) -> tuple[ChatRequest, OpenAIToolbox]:
    check_message_count(len(body.messages), "messages")
    for param in ("max_tokens", "max_completion_tokens"):
        if getattr(body, param) == 0:
            raise RequestError("this must be at least 1, or -1 for no limit", param)
    if body.functions:
        raise RequestError("this older field is not supported; send tools", "functions")
    if other := [kind for kind in body.modalities or () if kind.lower() != "text"]:
        raise RequestError(f"this model writes only text, not {other[0][:40]!r}", "modalities")
    if body.moderation:
        raise RequestError("this is not supported", "moderation")
    if body.top_logprobs and body.logprobs is False:
        raise RequestError("this needs logprobs to be true", "top_logprobs")
    top_logprobs = body.top_logprobs or 0 if body.logprobs or body.top_logprobs else None
    toolbox = OpenAIToolbox(body.tools)
    final = final_user_turn([ROLES.get(message.role.strip().lower()) for message in body.messages])
    images: Images = [] if sees else None
    messages = [_message(each, f"messages[{n}]", n == final, images) for n, each in enumerate(body.messages)]
    choice = toolbox.choice(body.tool_choice, body.parallel_tool_calls)
    if referenced := [name for message in body.messages for name in _references(message)]:
        toolbox.found_by_client([*referenced, *(call.name for each in messages for call in each.tool_calls)])
    request = ChatRequest(
        messages=messages,
        images=images or (),
        options=body.completion_options(body.max_completion_tokens or body.max_tokens, top_logprobs),
        tools=toolbox.tools,
        tool_choice=choice,
        thinking=_thinking(body),
        template_kwargs=body.chat_template_kwargs or {},
        ending=_ending(body, messages[-1]),
    )
    return request, toolbox


def _references(message: ChatMessage) -> list[str]:
    parts = message.content if isinstance(message.content, list) else []
    return [name for name in map(referenced_tool, parts) if name]


def _ending(body: ChatBody, last: Message) -> Literal["reply", "continue", "closed"]:
    if not body.continue_final_message:
        return "closed" if body.add_generation_prompt is False else "reply"
    if last.role != "assistant" or last.tool_calls:
        raise RequestError(
            "the last message must be the assistant's, with no calls", "continue_final_message"
        )
    return "continue"


def _thinking(body: ChatBody) -> Thinking:
    nested = body.reasoning or ReasoningOptions()
    # DeepSeek's, GLM's and Kimi's clients send this. Other shapes of the field are passed over.
    switch = body.thinking.get("type") if isinstance(body.thinking, dict) else None
    return Thinking(
        enabled=first_given(body.enable_thinking, nested.enabled, THINKING_TYPES.get(str(switch).lower())),
        effort=effort_of(body.reasoning_effort, "reasoning_effort")
        or effort_of(nested.effort, "reasoning.effort"),
        budget=first_given(
            body.thinking_budget,
            body.thinking_budget_tokens,
            body.thinking_token_budget,
            body.reasoning_budget,
            body.reasoning_budget_tokens,
            nested.max_tokens,
        ),
    )


def _message(message: ChatMessage, param: str, final: bool, images: Images) -> Message:
    role = role_of(message.role, f"{param}.role")
    if role != "assistant":
        parts = texts(message.content, f"{param}.content", final, images_in(role, images))
        between = SEPARATOR if _references(message) else ""  # as in Messages, or the names would run together
        content = system_text(parts, between) if role == "system" else joined(parts, between)
        return Message(role, content, tool_call_id=message.tool_call_id, name=message.name)
    past = message.tool_calls or ([PastCall(function=message.function_call)] if message.function_call else [])
    calls = tuple(_call(call, f"{param}.tool_calls[{number}]") for number, call in enumerate(past))
    answer, thought = _thought_apart(message.content, f"{param}.content")
    answer = answer or message.refusal or (left_out("audio") if message.audio else "")
    reasoning = first_given(message.reasoning_content, message.reasoning, thought or None)
    return Message(role, answer, reasoning, calls, name=message.name)


def _thought_apart(content: Content, param: str) -> tuple[str, str]:
    """Frameworks that also speak other dialects keep an assistant's thinking among the parts."""
    if not isinstance(content, list):
        return content or "", ""
    answer, thoughts = content.copy(), []
    for number, part in enumerate(content):
        if isinstance(part, ContentPart) and (part.type or "").lower() in THINKING_PARTS:
            thoughts += loose_texts(
                first_given(part.thinking, part.reasoning, part.text), f"{param}[{number}]"
            )
            answer[number] = ""
    return "".join(texts(answer, param)), "".join(thoughts)


def _call(call: PastCall, param: str) -> ToolCall:
    if not (invocation := call.function or call.custom):
        raise RequestError("this field is required", f"{param}.function")
    arguments = invocation.arguments if call.function else {"input": invocation.input or ""}
    if not isinstance(arguments, dict):
        arguments = parse_arguments(arguments or "")
    return ToolCall(call.id or "", full_name(invocation.name, invocation.namespace), arguments)
