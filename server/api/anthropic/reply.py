"""Builds an Anthropic message from events, and the stream that describes it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType

from ...chat.errors import RequestError
from ...chat.events import Arguments, CallStart, Event, Finished, Reasoning, Text
from ...chat.generation import Generation
from ...chat.json_text import parse_arguments
from ..errors import anthropic_error
from ..wire import named_event, new_id

STOP_REASONS = {
    "stop": "end_turn",
    "stop_string": "stop_sequence",
    "length": "max_tokens",
    "tool_calls": "tool_use",
}
CONTEXT_FULL = {"length": "model_context_window_exceeded"}
SIGNATURE = "samebit"  # clients drop a thinking block that has none; nothing checks it


class TextBlock(Struct, tag="text"):
    text: str


class ThinkingBlock(Struct, tag="thinking"):
    thinking: str
    signature: str


class ToolUseBlock(Struct, tag="tool_use"):
    id: str
    name: str
    input: dict[str, Any]


ContentBlock = TextBlock | ThinkingBlock | ToolUseBlock


class MessageUsage(Struct):
    input_tokens: int  # without the cached ones
    output_tokens: int
    cache_read_input_tokens: int
    cache_creation_input_tokens: int = 0
    disk_tokens: int | UnsetType = UNSET


class AnthropicMessage(Struct, kw_only=True):
    id: str
    type: Literal["message"] = "message"
    role: Literal["assistant"] = "assistant"
    model: str
    content: list[ContentBlock]
    stop_reason: str | None = None
    stop_sequence: str | None = None
    usage: MessageUsage
    system_fingerprint: str
    timings: dict[str, int | float] | UnsetType = UNSET


class MessageWriter:
    """A plain reply is the message that is left when its stream has been written."""

    def __init__(self, generation: Generation, model: str, context_bound: bool) -> None:
        """`context_bound` says that the context ends before `max_tokens` would."""
        self._generation = generation
        self._stop_reasons = STOP_REASONS | (CONTEXT_FULL if context_bound else {})
        self.message = AnthropicMessage(
            id=generation.id,
            model=model,
            content=[],
            usage=self._usage(),
            system_fingerprint=generation.fingerprint,
        )
        self._started = False
        self._open: ContentBlock | None = None
        self._pieces: list[str] = []

    def start(self) -> Iterable[bytes]:
        return ()  # message_start waits for the count of cached tokens, but only until the first heartbeat

    def heartbeat(self) -> bytes:
        return b"".join([*self._start_message(), _event("ping")])

    def write(self, index: int, events: list[Event], last: bool) -> Iterator[bytes]:
        yield from self._start_message()
        for event in events:
            match event:
                case Text(text):
                    if not isinstance(self._open, TextBlock):
                        yield from self._start_block(TextBlock(""))
                    yield self._delta("text_delta", "text", text)
                case Reasoning(text):
                    if not isinstance(self._open, ThinkingBlock):
                        yield from self._start_block(ThinkingBlock("", ""))
                    yield self._delta("thinking_delta", "thinking", text)
                case CallStart(name):
                    yield from self._start_block(ToolUseBlock(new_id("toolu_"), name, {}))
                case Arguments(text):
                    yield self._delta("input_json_delta", "partial_json", text)
                case Finished():
                    yield from self._finish(event)

    def fail(self, error: RequestError) -> Iterable[bytes]:
        return [named_event("error", anthropic_error(error))]

    def _start_message(self) -> Iterator[bytes]:
        if not self._started:
            self._started = True
            self.message.usage = self._usage()
            self.message.usage.output_tokens = 0
            yield _event("message_start", message=self.message)

    def _start_block(self, block: ContentBlock) -> Iterator[bytes]:
        yield from self._stop_block()
        self._open, self._pieces = block, []
        yield _event("content_block_start", index=len(self.message.content), content_block=block)

    def _delta(self, kind: str, field: str, text: str) -> bytes:
        self._pieces.append(text)
        return _event(
            "content_block_delta", index=len(self.message.content), delta={"type": kind, field: text}
        )

    def _stop_block(self) -> Iterator[bytes]:
        block, text = self._open, "".join(self._pieces)
        if block is None:
            return
        if isinstance(block, TextBlock):
            block.text = text
        elif isinstance(block, ToolUseBlock):
            block.input = parse_arguments(text)
        else:
            block.thinking, block.signature = text, SIGNATURE
            yield self._delta("signature_delta", "signature", SIGNATURE)
        yield _event("content_block_stop", index=len(self.message.content))
        self.message.content.append(block)

    def _finish(self, finished: Finished) -> Iterator[bytes]:
        if self._open is None:  # clients read content[0] without looking
            yield from self._start_block(TextBlock(""))
        yield from self._stop_block()
        message = self.message
        message.stop_reason, message.stop_sequence = self._stop_reasons[finished.reason], finished.stop_string
        message.usage, message.timings = self._usage(), self._generation.timings()
        delta = {"stop_reason": message.stop_reason, "stop_sequence": message.stop_sequence}
        yield _event("message_delta", delta=delta, usage=message.usage, timings=message.timings)
        yield _event("message_stop")

    def _usage(self) -> MessageUsage:
        usage = self._generation.usage()
        from_disk = usage.from_disk or UNSET
        return MessageUsage(
            usage.prompt - usage.cached, usage.completion, usage.cached, disk_tokens=from_disk
        )


def _event(name: str, **fields: object) -> bytes:
    return named_event(name, {"type": name, **fields})
