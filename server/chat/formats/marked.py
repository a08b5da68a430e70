"""A base for formats in which a mark starts a call, anywhere in an answer, and no tags structure it."""

from __future__ import annotations

import re
from collections.abc import Collection
from difflib import get_close_matches

from ..events import Emit, Text
from ..parsing.markers import Markers
from ..parsing.scanner import Parse, Scanner
from ..tools.content import ContentFilter
from ..tools.offer import OfferedTools
from ..tools.tags import LIKENESS, LONGEST_NAME, MOST_OPENERS
from .lenient import LenientFormat

BARS, WORD = re.compile(r"[|/]*"), re.compile(r"\w*")
QUALIFIED_NAME = re.compile(r"[\w.:-]*")
CLOSING_BRACKET = {"<": ">", "[": "]"}


def read_mark(scanner: Scanner, *marks: str) -> Parse[str | None]:
    """Reads one of these marks, however it is misspelt, or the start of one that a limit has cut."""
    bracket, names = marks[0][0], [mark.strip("<|/>[]") for mark in marks]

    def misspelt() -> Parse[str | None]:
        text = bracket + (yield from scanner.run(BARS))
        name = yield from scanner.run(WORD)
        text += name + (yield from scanner.run(BARS))
        if (yield from scanner.at_cut()) and any(mark.startswith(text) for mark in marks):
            return text
        known = [known.lower() for known in names]
        alike = len(name) <= LONGEST_NAME and (
            name.lower().startswith(tuple(known)) or get_close_matches(name.lower(), known, 1, LIKENESS)
        )
        closing = alike and (yield from scanner.match(CLOSING_BRACKET[bracket]))
        return text + closing if closing else None

    def unclosed() -> Parse[str | None]:
        text = bracket + (yield from scanner.run(BARS))
        name = yield from scanner.match(*names)
        return name and text + name + (yield from scanner.run(BARS))

    def parse() -> Parse[str | None]:
        if not (yield from scanner.match(bracket)):
            return None
        return (yield from scanner.attempt(misspelt())) or (yield from unclosed())

    return scanner.attempt(parse())


def read_tool_name(scanner: Scanner, tools: Collection[str], opened: bool) -> Parse[str | None]:
    """After an opener, the model may have put a namespace of its own before the name."""
    if opened:
        written = yield from scanner.run(QUALIFIED_NAME)
        if written in tools:
            return written
        if endings := [name for name in tools if written.endswith((f":{name}", f".{name}"))]:
            return max(endings, key=len)
        scanner.unread(written)
    return (yield from scanner.match(*sorted(tools, key=len, reverse=True)))


class MarkedFormat(LenientFormat):
    """Without its opener, a call counts only at the start of a line, and outside Markdown code."""

    def read_call_mark(self, scanner: Scanner) -> Parse[str | None]:
        return read_mark(scanner, *filter(None, (self.opener, self.closer)))

    def read_openers(self, scanner: Scanner) -> Parse[bool]:
        """Reads the marks before a call, if it has any, and the spaces after them."""
        count = 0
        while count < MOST_OPENERS and (yield from self.read_call_mark(scanner)):
            count += 1
            yield from scanner.spaces()
        return bool(count)

    def read_closers(self, scanner: Scanner) -> Parse[bool]:
        """Reads the marks after a call, and says whether its closer is among them."""

        def closer() -> Parse[str | None]:
            yield from scanner.spaces()
            mark = yield from self.read_call_mark(scanner)
            return None if mark == self.opener else mark

        closed = False
        while mark := (yield from scanner.attempt(closer())):
            closed |= mark == self.closer
        return closed

    def read_aside(self, scanner: Scanner, offer: OfferedTools, emit: Emit) -> Parse[bool]:
        """Reads markup that is neither content nor a call, if any comes next."""
        yield from ()
        return False

    def read_answer(self, scanner: Scanner, offer: OfferedTools, emit: Emit) -> Parse[None]:
        content, pauses = ContentFilter(lambda text: emit(Text(text))), Markers(self.opener[0], "\n")
        while (yield from scanner.peek()):
            mark = (yield from scanner.look_ahead(self.read_call_mark(scanner))) if offer.tools else None
            exact, in_prose = mark == self.opener, not content.code.open
            possible = offer.tools and (exact or (in_prose and (mark or not content.code.line_begun)))
            if possible and (
                yield from scanner.attempt(self.take_call(scanner, offer, emit, exact, content))
            ):
                yield from scanner.spaces()
            elif mark and in_prose:
                yield from self._read_stray(scanner, mark, content)
            elif not (in_prose and (yield from self.read_aside(scanner, offer, emit))):
                content.feed((yield from scanner.character()))
            if content.code.line_begun:
                yield from scanner.until(pauses, content.feed)
        content.finish(scanner.cut_short)

    def _read_stray(self, scanner: Scanner, mark: str, content: ContentFilter) -> Parse[None]:
        """Reads a mark that starts no call: stray markup, or something that the model talks about."""
        yield from scanner.match(mark)
        closing = mark == self.closer
        if content.near_markup if closing else (yield from scanner.peek()) != " ":
            content.start_stray()
        content.feed(mark)
        if closing:
            content.end_stray()
