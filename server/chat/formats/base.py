"""What a reply format provides.

A reply is an optional think block, then an answer: content, tool calls, or both.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..events import CallStart, Emit, Event, Text
from ..grammar.lark import literal, text_without
from ..parsing.markers import Markers, Trimmer
from ..parsing.scanner import Parse, Scanner
from ..request import Message, Tool
from ..tools.offer import OfferedTools

# A template's format is recognised from how it renders this call.
PROBE_TOOL, PROBE_PARAMETER = "probe_tool", "probe_parameter"


@dataclass(frozen=True)
class ThinkMarks:
    """They count only under a template that spells one of them."""

    opening: str  # with the white space that the model writes around it
    end: str
    gap: str = ""  # what the model writes between `end` and its answer
    # The model opens a block although its template has no switch for that, if the template spells `start`.
    by_default: bool = False

    @property
    def start(self) -> str:
        return self.opening.strip()

    @property
    def padding(self) -> str:
        """The white space between a mark and the thinking."""
        return self.opening[len(self.opening.rstrip()) :]


class ReplyFormat(ABC):
    name: str  # as /props reports it
    think: ThinkMarks | None = None
    content_header: str = ""  # comes before content, where content and calls are messages of their own
    preamble_header: str = ""  # there, it comes before content that calls follow
    pause: str = ""  # and this ends such content
    lead: str = ""  # white space that the model may write before its first call
    opener: str = ""  # starts a call; with none, calls can only open the answer
    closer: str = ""  # ends one
    separator: str = ""  # between one call and the next one's opener
    parallel: bool = True  # whether one turn may hold several calls
    # Control tokens add no text to a reply, but for these, which the parser and the grammar spell.
    # None of them ends a reply, unless it is the file's own end token.
    marks: tuple[str, ...] = ()
    stop_tokens: tuple[str, ...] = ()  # end a reply, as the vocabulary's end tokens do
    efforts: tuple[str, ...] = ()  # the model's, where its template would print any
    has_asides: bool = False  # an answer may hold markup besides calls, so `read_answer` always reads it

    @abstractmethod
    def recognises(self, rendered_call: str) -> bool:
        """Whether a template that renders the probe call like this uses this format."""

    # The parser

    @abstractmethod
    def read_call(self, scanner: Scanner, offer: OfferedTools, emit: Emit) -> Parse[bool]:
        """Reads from an opener to its closer, and says whether that was properly reached.

        It emits nothing for text that is no call to an offered tool; otherwise CallStart, then Arguments
        as they come. These make a JSON object, or the start of one if a limit cut the call.
        """

    @property
    def call_starts(self) -> tuple[str, ...]:
        """What a call inside the think block may start with."""
        return (self.opener,) if self.opener else ()

    def read_answer(self, scanner: Scanner, offer: OfferedTools, emit: Emit) -> Parse[None]:
        """Reads an answer's calls and the text between them. What it leaves unread is content."""
        if not self.opener:
            return (yield from self.read_leading_calls(scanner, offer, emit))
        content, opener = Trimmer(lambda text: emit(Text(text))), Markers(self.opener)

        called = False

        def emit_call(event: Event) -> None:
            nonlocal called
            if isinstance(event, CallStart):
                called = True
                content.drop()
            emit(event)

        def call() -> Parse[bool]:
            started = yield from self.call_started(scanner, offer, emit_call)
            return started or (yield from scanner.at_cut())  # a call that is cut before its name is no text

        while (yield from scanner.until(opener, content.feed)):
            if scanner.can_backtrack and (yield from scanner.attempt(call())):
                yield from scanner.match(self.separator)
            else:
                yield from scanner.match(self.opener)
                content.feed(self.opener)
        if not called:
            content.flush()

    def read_leading_calls(self, scanner: Scanner, offer: OfferedTools, emit: Emit) -> Parse[None]:
        """Reads the calls that open an answer."""

        def next_call() -> Parse[bool]:
            yield from scanner.match(self.separator)
            if (yield from scanner.look_ahead(scanner.after_spaces(self.opener.lstrip()))) is None:
                return False
            started = yield from self.call_started(scanner, offer, emit)
            return started or bool(self.opener and (yield from scanner.at_cut()))

        while (yield from scanner.attempt(next_call())):
            yield from scanner.after_spaces(";")

    def call_started(self, scanner: Scanner, offer: OfferedTools, emit: Emit) -> Parse[bool]:
        """Reads a call, and says whether it started: then the client has seen it, however it goes on."""
        seen = False

        def pass_on(event: Event) -> None:
            nonlocal seen
            seen = True
            emit(event)

        yield from self.read_call(scanner, offer, pass_on)
        return seen

    # The grammar, in llguidance's Lark

    @abstractmethod
    def call_rules(self, rule: str, tool: Tool) -> str:
        """Rules for what follows the opener in a call to this tool. Their names start with `rule`."""

    def calls_rule(self, several: bool) -> str:
        """All that follows the first opener, in terms of `call`, which is any tool's `call_rules`."""
        return "call " + (f"({literal(self.separator + self.opener)} call)*" if several else "")

    def text_rule(self, callable_tools: bool) -> str:
        """A terminal for content that the parser will not take for a call."""
        return text_without(self.opener)

    # The prompt

    def for_template(
        self, messages: Sequence[Message], tools: Sequence[Tool]
    ) -> tuple[Sequence[Message], Sequence[Tool]]:
        """The history and the tools as the template can take them."""
        return messages, tools

    def template_variables(self, usual: dict[str, Any]) -> dict[str, Any]:
        """For templates that read past reasoning, or an effort, under names of their own."""
        return usual

    def mended_prompt(self, text: str, reply: bool) -> str:
        """For templates with a known fault. `reply` says that a new turn of the model's is to follow."""
        return text
