"""Splits the text of a reply into reasoning, content and tool calls."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from ..events import CallStart, Emit, Event, Finished, Text
from ..formats.base import ReplyFormat
from ..formats.messages import MessageFormat, Outlets, Purpose
from ..request import Schema, Tool
from ..tools.offer import OfferedTools
from .markers import StopStrings
from .scanner import Parse, Scanner
from .thinking import read_thought

# The prompt has opened a think block; the reply must open one; it may; the prompt has closed one, and left
# the gap after it to the reply; or there is none.
ThinkState = Literal["open", "forced", "possible", "closed", "none"]
LINE_BREAKS = re.compile(r"\n*")


@dataclass(frozen=True, kw_only=True)
class ParserConfig:
    """What a reply may hold besides plain text."""

    thought: ThinkState = "none"
    reply_format: ReplyFormat | None = None  # a raw completion has none
    content_header: str = ""  # the format's, unless the prompt is past it
    tools: Mapping[str, Tool] = field(default_factory=dict)  # those that may be called
    declared: Mapping[str, Schema] = field(default_factory=dict)  # their schemas, before any was relaxed
    parallel: bool = True
    enforced: bool = False  # a grammar shapes the calls in the answer
    required: bool = False  # and allows nothing else there
    formatted: bool = False  # any content has a format, so a tag inside it is no call


class ReplyParser:
    """Text goes through three stages: the think block, stop strings, and tool calls.

    Stop strings come second so that they end the answer, and never the thinking that leads to it.
    """

    def __init__(
        self, config: ParserConfig, stop: Sequence[str], emit: Emit, control_tokens: Sequence[str] = ()
    ) -> None:
        """`control_tokens` are the spellings of those that the stop strings name."""
        self._config = config
        self._offer = OfferedTools(config.tools, config.declared, config.parallel, config.enforced)
        self._sink = emit
        self._called = False
        self._calls_in = config.reply_format if config.tools else None  # None where no call can come
        self.thinking = config.thought == "open"
        self._answer = Scanner(self._read_answer)
        self.stops = StopStrings(stop, self._answer.feed, control_tokens)
        self._whole = Scanner(self._read_whole)

    def feed(self, text: str) -> None:
        self._whole.feed(text)

    def feed_control(self, spelling: str) -> None:
        """A control token adds no text, but a stop string may name it."""
        if not self.thinking:
            self._whole.feed(self.stops.marks.get(spelling, ""))

    def finish(self, cut_short: bool) -> Finished:
        self._whole.end(cut_short)
        self.stops.flush()
        # After a stop string it must not matter whether the engine had also come to its end.
        self._answer.end(cut_short or self.stops.met is not None)
        if self.stops.met is not None:
            return Finished("stop_string", self.stops.met)
        return Finished("length" if cut_short else "tool_calls" if self._called else "stop")

    def _emit(self, event: Event) -> None:
        self._called |= isinstance(event, CallStart)
        # Where the grammar allows only calls, what is not read as one is the markup of a call cut short.
        if not (self._config.required and isinstance(event, Text)):
            self._sink(event)

    def _read_whole(self, scanner: Scanner) -> Parse[None]:
        config = self._config
        if isinstance(config.reply_format, MessageFormat):
            return (yield from self._read_messages(scanner, config.reply_format))
        marks = config.reply_format.think if config.reply_format else None
        may_open = config.thought in ("forced", "possible")
        if marks and may_open and (yield from scanner.attempt(scanner.after_spaces(marks.start))):
            self.thinking = True
            yield from scanner.match(marks.padding)
        elif marks and self.thinking:
            yield from scanner.match(marks.opening)  # the model may repeat the prompt's
        if marks and self.thinking:
            offer = replace(self._offer, enforced=False, tentative=True)  # no grammar applies to thinking
            yield from read_thought(scanner, marks, self._calls_in, offer, self._emit)
            self.thinking = False
            if not (yield from scanner.attempt(_skip(scanner, marks.gap))):
                yield from scanner.match("\n")
            if not config.formatted:  # some models close the block twice
                yield from scanner.match(marks.end + marks.gap)
            if not (config.formatted or marks.gap):
                yield from scanner.run(LINE_BREAKS)
        elif marks and config.thought == "closed" and not config.formatted:
            yield from scanner.match(marks.gap)
        if config.content_header and (yield from scanner.attempt(_skip(scanner, config.content_header))):
            self._calls_in = None
        elif config.content_header and self._calls_in:  # this header can only be a call's
            yield from scanner.attempt(_cut_in(scanner, self._calls_in.opener))
        yield from scanner.rest(self.stops.feed)

    def _read_messages(self, scanner: Scanner, reply_format: MessageFormat) -> Parse[None]:
        """Here headers tell calls from content, so only content meets the stop strings."""
        config, self._calls_in = self._config, None

        def emit(event: Event) -> None:
            if self.stops.met is None:
                self.stops.flush()
                self._emit(event)

        def set_thinking(thinking: bool) -> None:
            self.thinking = thinking

        begun: Purpose | None = "thinking" if self.thinking else None if config.content_header else "content"
        outlets = Outlets(self._offer, config.formatted, self.stops.feed, emit, set_thinking)
        yield from reply_format.read_messages(scanner, outlets, begun)

    def _read_answer(self, scanner: Scanner) -> Parse[None]:
        reply_format = self._config.reply_format
        if self._calls_in and self._config.formatted:
            yield from self._calls_in.read_leading_calls(scanner, self._offer, self._emit)
        elif self._calls_in:
            yield from self._calls_in.read_answer(scanner, self._offer, self._emit)
        elif reply_format and reply_format.has_asides and not self._config.formatted:
            yield from reply_format.read_answer(scanner, self._offer, self._emit)
        yield from scanner.rest(lambda text: self._emit(Text(text)))


def _cut_in(scanner: Scanner, markup: str) -> Parse[bool]:
    return (yield from _skip(scanner, markup)) and (yield from scanner.at_cut())


def _skip(scanner: Scanner, markup: str) -> Parse[bool]:
    """Whether the markup comes next, or as much of it as a limit has left."""
    for character in markup:
        if not (yield from scanner.match(character)):
            return (yield from scanner.at_cut())
    return True
