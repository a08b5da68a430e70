"""Splits the text of a reply into reasoning, content and tool calls."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from ..events import CallStart, Event, Finished, Text
from ..request import Schema, Tool
from ..tools.form import Emit, Offer, ToolForm
from .markers import StopStrings
from .reader import Parse, Reader
from .thinking import THINK_START, read_thought

# The prompt has opened a think block; the reply must open one; it may; or it has none.
Thought = Literal["open", "forced", "possible", "none"]


@dataclass(frozen=True, kw_only=True)
class Syntax:
    """What a reply may hold besides plain text."""

    thought: Thought = "none"
    form: ToolForm | None = None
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
        self, syntax: Syntax, stop: Sequence[str], emit: Emit, control_tokens: Sequence[str] = ()
    ) -> None:
        """`control_tokens` are the spellings of those that the stop strings name."""
        self._syntax = syntax
        self._offer = Offer(syntax.tools, syntax.declared, syntax.parallel, syntax.enforced)
        self._sink = emit
        self._called = False
        self.thinking = syntax.thought == "open"
        self._answer = Reader(self._read_answer)
        self.stops = StopStrings(stop, self._answer.feed, control_tokens)
        self._whole = Reader(self._read_whole)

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
        if not (self._syntax.required and isinstance(event, Text)):
            self._sink(event)

    def _read_whole(self, reader: Reader) -> Parse[None]:
        if self._syntax.thought in ("forced", "possible") and (
            yield from reader.attempt(reader.after_spaces(THINK_START))
        ):
            self.thinking = True
            yield from reader.match("\n")
        if self.thinking:
            offer = replace(self._offer, enforced=False, tentative=True)  # no grammar applies to thinking
            yield from read_thought(reader, self._syntax.form, offer, self._emit)
            self.thinking = False
            yield from reader.match("\n\n", "\n")
        yield from reader.rest(self.stops.feed)

    def _read_answer(self, reader: Reader) -> Parse[None]:
        form = self._syntax.form
        if form and self._syntax.formatted:
            yield from form.read_leading_calls(reader, self._offer, self._emit)
        elif form:
            yield from form.read_answer(reader, self._offer, self._emit)
        yield from reader.rest(lambda text: self._emit(Text(text)))
