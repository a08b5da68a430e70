"""The body of /v1/responses, and its translation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct

from ...chat.errors import RequestError
from ...chat.prompt.encoder import check_message_count
from ...chat.prompt.history import system_text
from ...chat.request import ChatRequest, Message, Thinking
from ..content import Images
from ..fields import (
    CountOrOff,
    GenerationFields,
    StopList,
    StopString,
    TopLogprobs,
    first_given,
    one_of,
)
from ..openai.chat_request import ReasoningOptions
from ..openai.common import TokenLimit
from ..openai.tools import OpenAIToolbox, ToolList, ToolSelector
from .configuration import Configuration, TextOptions
from .items import Item, history


class CacheOptions(Struct):
    prewarm: bool | None = None


class MultiAgent(Struct):
    enabled: bool | None = None


class ResponseBody(GenerationFields, kw_only=True):
    input: str | list[Item] | None = None
    instructions: str | None = None
    previous_response_id: str | None = None
    max_output_tokens: TokenLimit | None = None
    stop: StopString | StopList | None = None
    tools: ToolList | None = None
    tool_choice: str | ToolSelector | None = None
    parallel_tool_calls: bool | None = None
    text: TextOptions | None = None
    reasoning: ReasoningOptions | None = None
    thinking_budget: CountOrOff | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    top_logprobs: TopLogprobs | None = None
    include: list[str] | None = None
    store: bool | None = None
    metadata: dict[str, Any] | None = None
    background: bool | None = None
    conversation: Any = None
    prompt: Any = None
    moderation: Any = None
    multi_agent: MultiAgent | None = None
    return_progress: bool | None = None
    timings_per_token: bool | None = None
    truncation: str | None = None
    prompt_cache_options: CacheOptions | None = None

    @property
    def truncates(self) -> bool:
        return one_of(self.truncation or "disabled", ("auto", "disabled"), "truncation") == "auto"

    @property
    def prewarms(self) -> bool:
        return bool(self.prompt_cache_options and self.prompt_cache_options.prewarm)


def input_items(body: ResponseBody, find: Callable[[str], Item | None]) -> list[Item]:
    """The request's own items, with references to stored ones filled in."""
    for param in ("background", "conversation", "prompt", "moderation"):
        if getattr(body, param):
            raise RequestError("this is not supported", param)
    if body.multi_agent and body.multi_agent.enabled:
        raise RequestError("this server runs no agents of its own", "multi_agent.enabled")
    if isinstance(body.input, str):
        return [Item(role="user", content=body.input)]
    if not body.input and not body.previous_response_id:
        raise RequestError("this field is required, and may not be empty", "input")
    items = []
    for number, item in enumerate(body.input or []):
        if item.kind == "item_reference":
            if (stored := find(item.id or "")) is None:
                raise RequestError("no stored item has this id", f"input[{number}].id", status=404)
            item = stored
        items.append(item)
    return items


def chat_request(
    body: ResponseBody, earlier: Sequence[Item], own: Sequence[Item], sees: bool = False
) -> tuple[ChatRequest, OpenAIToolbox]:
    check_message_count(len(earlier) + len(own), "input")
    items = [(item, f"input[{number}]") for number, item in enumerate([*earlier, *own], -len(earlier))]
    reasoning = body.reasoning or ReasoningOptions()
    configuration = Configuration(body.tools, reasoning, body.text)
    for item, param in items:
        configuration.read(item, param)
    toolbox = configuration.toolbox
    instructions = system_text([body.instructions or ""], "")
    messages = [Message("system", instructions)] if instructions else []
    images: Images = [] if sees else None
    messages += history(items, toolbox, images)
    if not messages:
        raise RequestError("there is no message to answer", "input")
    scored = body.top_logprobs or "message.output_text.logprobs" in (body.include or ())
    choice = toolbox.choice(body.tool_choice, body.parallel_tool_calls)
    request = ChatRequest(
        messages=messages,
        images=images or (),
        options=body.options(
            max_tokens=0 if body.prewarms else _limit(body.max_output_tokens),
            stop=[body.stop] if isinstance(body.stop, str) else body.stop or (),
            top_logprobs=body.top_logprobs or 0 if scored else None,
            format=configuration.format,
        ),
        tools=toolbox.tools,
        tool_choice=choice,
        thinking=Thinking(
            reasoning.enabled, configuration.effort, first_given(body.thinking_budget, reasoning.max_tokens)
        ),
        template_kwargs=body.chat_template_kwargs or {},
    )
    return request, toolbox


def _limit(given: int | None) -> int | None:
    if given == 0:
        raise RequestError("this must be at least 1, or -1 for no limit", "max_output_tokens")
    return None if given == -1 else given
