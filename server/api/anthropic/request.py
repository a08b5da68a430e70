"""The body of /v1/messages, and its translation."""

from __future__ import annotations

from typing import Annotated, Any

from msgspec import Meta, Struct

from ...chat.errors import RequestError
from ...chat.prompt.encoder import check_message_count
from ...chat.prompt.history import system_text
from ...chat.request import ChatRequest, Message, Thinking, ToolChoice
from ..content import SEPARATOR, Content, required, texts
from ..fields import CountOrOff, GenerationFields, ResponseFormat, StopList, effort_of, one_of
from ..openai.common import TokenLimit
from .history import Turn, TurnReader
from .tools import AnthropicToolbox, ToolDefinition

THINKING_ON = ("enabled", "adaptive")
THINKING_OFF = (
    "disabled",
    "between_tools",
)  # the second allows only remarks between calls, which are text here


class ToolUsePolicy(Struct, kw_only=True):
    type: str
    name: str | None = None
    disable_parallel_tool_use: bool | None = None


class ThinkingConfig(Struct, kw_only=True):
    type: str
    budget_tokens: CountOrOff | None = None


class OutputConfig(Struct, kw_only=True):
    effort: str | None = None
    format: ResponseFormat | None = None


class Thread(Struct):
    previous_message_id: str | None = None


class Resumption(Struct):
    token: str | None = None


class CountBody(GenerationFields, kw_only=True):
    messages: Annotated[list[Turn], Meta(min_length=1)]
    system: Content = None
    tools: list[ToolDefinition] | None = None
    tool_choice: ToolUsePolicy | None = None
    thinking: ThinkingConfig | None = None
    output_config: OutputConfig | None = None
    output_format: ResponseFormat | None = None
    stop_sequences: StopList | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    thread: Thread | None = None


class MessagesBody(CountBody, kw_only=True):
    max_tokens: TokenLimit
    compaction: Any = None
    resumption: Resumption | None = None


def chat_request(
    body: CountBody, max_tokens: int | None, prefill: bool = True, sees: bool = False
) -> ChatRequest:
    check_message_count(len(body.messages), "messages")
    _refuse_server_state(body)
    choice = _tool_choice(body.tool_choice)
    toolbox = AnthropicToolbox(body.tools or [])
    history = TurnReader(body.messages, toolbox, sees)
    toolbox.load(*choice.names or ())
    system = system_text(texts(body.system, "system"), SEPARATOR)
    messages = [Message("system", system), *history.messages] if system else history.messages
    if not messages:
        raise RequestError("there is no message to answer", "messages")
    config = body.output_config or OutputConfig()
    format, param = (
        (config.format, "output_config.format") if config.format else (body.output_format, "output_format")
    )
    thinking = _thinking(body.thinking, history.effort or effort_of(config.effort, "output_config.effort"))
    last = messages[-1]
    # A final assistant turn is the start of the reply, unless there is nothing in it to go on with.
    continues = last.role == "assistant" and not last.tool_calls
    if continues and not (last.content or (last.reasoning and thinking.enabled)) and len(messages) > 1:
        continues = False
        messages.pop()
    return ChatRequest(
        messages=messages,
        images=history.images or (),
        options=body.options(
            max_tokens=max_tokens,
            stop=body.stop_sequences or (),
            format=format.output_format(param) if format else None,
        ),
        tools=toolbox.tools,
        tool_choice=choice,
        thinking=thinking,
        template_kwargs=body.chat_template_kwargs or {},
        ending="continue" if continues and prefill else "reply",
    )


def _refuse_server_state(body: CountBody) -> None:
    if body.thread and body.thread.previous_message_id:
        raise RequestError("this server keeps no threads; send the whole conversation", "thread")
    if isinstance(body, MessagesBody):
        if body.compaction is not None:
            raise RequestError("this is not supported; ask for a summary in a message", "compaction")
        if body.resumption and body.resumption.token:
            raise RequestError("this server gives no such tokens", "resumption.token")


def _thinking(config: ThinkingConfig | None, effort: str | None) -> Thinking:
    """In this dialect a client gets thinking blocks only if it asks."""
    if config is None or one_of(config.type, THINKING_ON + THINKING_OFF, "thinking.type") in THINKING_OFF:
        return Thinking(enabled=False)
    return Thinking(enabled=True, effort=effort, budget=config.budget_tokens)


def _tool_choice(policy: ToolUsePolicy | None) -> ToolChoice:
    if policy is None:
        return ToolChoice()
    kind = one_of(policy.type, ("auto", "any", "tool", "none"), "tool_choice.type")
    if kind == "none":
        return ToolChoice("none")
    if kind != "tool":
        return ToolChoice("required" if kind == "any" else "auto", None, not policy.disable_parallel_tool_use)
    return ToolChoice("required", (required(policy.name, "tool_choice.name"),), parallel=False)
