"""A base for formats in which a reply is several messages, each a header and a body.

The header says whether the body is thinking, content or a call. The prompt ends inside the first one.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ....engine.text.thought import Code
from ..events import Emit, Reasoning
from ..grammar.lark import text_without
from ..parsing.markers import Markers, Sink, Trimmer
from ..parsing.scanner import Parse, Scanner
from ..parsing.thinking import ends_thought
from ..tools.offer import OfferedTools
from .base import ReplyFormat, ThinkMarks

START, BODY = "<|start|>", "<|message|>"
NEXT_MESSAGE = f"{START}assistant"
LONGEST_HEADER = 256  # characters, besides a tool's name

# A preamble is content that more messages are meant to follow.
Purpose = Literal["thinking", "preamble", "content", "call"]


class MessageHeader(NamedTuple):
    purpose: Purpose
    recipient: str = ""  # of a call; it may be no offered tool


@dataclass(frozen=True)
class Outlets:
    """Where a reply's messages go, and what the request lets them hold."""

    offer: OfferedTools
    formatted: bool  # the content has a format, so all of it is text
    content: Sink
    emit: Emit  # thinking and calls
    set_thinking: Callable[[bool], None]


class MessageFormat(ReplyFormat):
    think: ThinkMarks
    header_marks: tuple[str, ...] = (START,)  # what a header may start with, if the end before it is lost

    @abstractmethod
    def read_header(self, text: str, tools: Collection[str]) -> MessageHeader:
        """What a header says, however garbled it is."""

    @abstractmethod
    def read_arguments(self, scanner: Scanner, offer: OfferedTools, name: str, emit: Emit) -> Parse[None]:
        """Reads the body of a message to an offered tool, as a call."""

    def body_start(self, header: str) -> int | None:
        """Where the body starts, in a text that should have had BODY after its header."""
        return None

    def read_call(self, scanner: Scanner, offer: OfferedTools, emit: Emit) -> Parse[bool]:
        header = yield from self._header(scanner, offer)
        if not header or header.purpose != "call" or header.recipient not in offer.tools:
            return False
        yield from self.read_arguments(scanner, offer, header.recipient, emit)
        return not (yield from scanner.at_cut())

    def text_rule(self, callable_tools: bool) -> str:
        return " & ".join(map(text_without, (self.think.end, *self.header_marks)))

    def read_messages(self, scanner: Scanner, out: Outlets, begun: Purpose | None) -> Parse[None]:
        """Reads a whole reply. `begun` is the message whose body the prompt has left open."""
        thinking = _Paragraphs(lambda text: out.emit(Reasoning(text)))
        content = _Paragraphs(out.content)
        header = begun and MessageHeader(begun)
        if begun == "content" and out.offer.tools and (yield from scanner.match(self.pause)):
            scanner.unread(NEXT_MESSAGE)
            header = None
        while (yield from scanner.peek()):
            header = header or (yield from scanner.attempt(self._header(scanner, out.offer)))
            purpose, recipient = header or MessageHeader("content")
            header = None
            if purpose == "call" and recipient in out.offer.tools:
                yield from self.read_arguments(scanner, out.offer, recipient, out.emit)
                yield from self._read_body(scanner, lambda _: None, purpose, strict=False)
            elif purpose == "thinking":
                out.set_thinking(True)
                trimmed = Trimmer(thinking.start())
                # Under a grammar, the engine's rule for where thinking ends is the only one.
                yield from self._read_body(
                    scanner, trimmed.feed, purpose, out.offer.enforced or out.formatted
                )
                out.set_thinking(False)
            elif out.formatted:
                yield from scanner.rest(out.content)
            else:
                sink = content.start()
                if purpose == "call":  # to a tool that was not offered, so it is text
                    sink(f"{recipient} ")
                yield from self._read_body(scanner, sink, purpose, out.offer.enforced)

    def _header(self, scanner: Scanner, offer: OfferedTools) -> Parse[MessageHeader | None]:
        """Reads up to a body. An empty message of thinking stands for a header that has none."""
        ends = (BODY, self.think.end)
        starts = (*self.header_marks, *ends, "to=", "assistant<|", "assistant to=")
        yield from scanner.spaces()
        if not (yield from scanner.look_ahead(scanner.match(*starts))):
            return MessageHeader("thinking") if (yield from scanner.cut_in(*starts)) else None
        text, longest = "", LONGEST_HEADER + max(map(len, offer.tools), default=0)
        while not (end := (yield from scanner.match(*ends))):
            if len(text) == longest or not (character := (yield from scanner.character())):
                break
            text += character
        if end == BODY:
            while (yield from scanner.match(BODY)):
                pass
            return self.read_header(text, offer.tools)
        cut = yield from scanner.at_cut()
        if (start := self.body_start(text)) is not None and not (cut and BODY.startswith(text[start:])):
            scanner.unread(text[start:] + (end or ""))
            return self.read_header(text[:start], offer.tools)
        if end or cut or (len(text) < longest and "<|" in text):
            scanner.unread(end or "")
            return MessageHeader("thinking")
        return None

    def _read_body(self, scanner: Scanner, sink: Sink, purpose: Purpose, strict: bool) -> Parse[None]:
        """Passes a body on, and reads its end. A mark that it only quotes is part of it.

        `strict` says that a grammar holds the reply, and lets content quote none.
        """
        end, code = self.think.end, Code()
        markers = Markers(end, *(() if strict else self.header_marks))

        def feed(text: str) -> None:
            nonlocal code
            code = code.after(text.encode())
            sink(text)

        while marker := (yield from scanner.until(markers, feed)):
            if marker != end:
                if not code.open and (yield from scanner.look_ahead(self._is_whole_header(scanner))):
                    return
                feed((yield from scanner.character()))
                continue
            yield from scanner.match(end)
            if purpose == "thinking":
                over = yield from ends_thought(scanner, self.think, code)
            else:
                quoted = code.open and purpose == "content" and not strict
                follows = scanner.after_spaces(*self.header_marks, end, "to=", "assistant<|", "assistant to=")
                over = not quoted and bool((yield from scanner.look_ahead(follows)))
            if over or not (yield from scanner.peek()):
                return
            feed(end)

    def _is_whole_header(self, scanner: Scanner) -> Parse[bool]:
        for _ in range(LONGEST_HEADER):
            if (yield from scanner.match(BODY)):
                return True
            if (yield from scanner.character()) in ("", "\n"):
                break
        return False


class _Paragraphs:
    """Joins the bodies of several messages with blank lines."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._written = self._separator = ""

    def start(self) -> Sink:
        self._separator = "\n\n" if self._written else ""
        return self._feed

    def _feed(self, text: str) -> None:
        self._sink(self._separator + text)
        self._written, self._separator = text, ""
