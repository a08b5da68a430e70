"""Lets a parser read a stream as if it were all there.

A parser is a generator that yields when it needs more text. It sees the text only through the steps
below, whose results do not depend on where the text was split, and so neither do the parser's.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Generator
from typing import TypeVar

from .markers import Markers, Sink

T = TypeVar("T")
Parse = Generator[None, None, T]

SPACE = re.compile(r"\s*")
REREADINGS = 16  # how many times over a text may be put back before parsers stop looking far ahead


class Scanner:
    def __init__(self, parser: Callable[[Scanner], Parse[None]]) -> None:
        self._text, self._at = "", 0
        self._tape: list[str] = []  # what the open attempts have read
        self._attempts = 0
        self._position = self._furthest = self._put_back = 0  # in characters
        self._ended = False
        self.cut_short = False  # the text ended at a limit, not by the model's choice
        self._parser = parser(self)

    @property
    def can_backtrack(self) -> bool:
        """Whether an unbounded look ahead is still affordable. Heeding this keeps a parser linear."""
        return self._put_back <= REREADINGS * self._furthest

    def feed(self, text: str) -> None:
        self._text, self._at = self._text[self._at :] + text, 0
        next(self._parser, None)

    def end(self, cut_short: bool) -> None:
        self._ended, self.cut_short = True, cut_short
        next(self._parser, None)

    def peek(self) -> Parse[str]:
        """The next character, unread; nothing at the end."""
        while self._at == len(self._text) and not self._ended:
            yield
        return self._text[self._at : self._at + 1]

    def character(self) -> Parse[str]:
        return self._take(len((yield from self.peek())))

    def at_cut(self) -> Parse[bool]:
        """Whether a limit ended the text here."""
        return not (yield from self.peek()) and self.cut_short

    def cut_in(self, *literals: str) -> Parse[bool]:
        """Whether a limit ended the text here, or inside one of the literals. If so, the rest is read."""
        while True:
            left = len(self._text) - self._at
            if not any(left < len(each) and each.startswith(self._text[self._at :]) for each in literals):
                return False
            if self._ended:
                self._take(left * self.cut_short)
                return self.cut_short
            yield

    def match(self, *literals: str) -> Parse[str | None]:
        """Reads the first of the literals that comes next, if any does."""
        for literal in literals:
            while (
                not self._ended
                and len(self._text) - self._at < len(literal)
                and literal.startswith(self._text[self._at :])
            ):
                yield
            if self._text.startswith(literal, self._at):
                return self._take(len(literal))
        return None

    def run(self, pattern: re.Pattern[str]) -> Parse[str]:
        """Reads a run of one class of characters."""
        pieces: list[str] = []
        yield from self.pass_run(pattern, pieces.append)
        return "".join(pieces)

    def pass_run(self, pattern: re.Pattern[str], sink: Sink) -> Parse[None]:
        """Passes such a run on as it comes."""
        while (yield from self.peek()) and (found := pattern.match(self._text, self._at)) and found[0]:
            sink(self._take(len(found[0])))

    def spaces(self) -> Parse[str]:
        return self.run(SPACE)

    def after_spaces(self, *literals: str) -> Parse[str | None]:
        yield from self.spaces()
        return (yield from self.match(*literals))

    def until(self, markers: Markers, sink: Sink) -> Parse[str | None]:
        """Passes text on as it comes, up to a marker, which stays unread. None is the end of the text."""
        while not (found := markers.pattern.search(self._text, self._at)):
            rest = self._text[self._at :]
            self._pass(len(rest) if self._ended else markers.safe_length(rest), sink)
            if self._ended:
                return None
            yield
        self._pass(found.start() - self._at, sink)
        return found[0]

    def rest(self, sink: Sink) -> Parse[None]:
        while (yield from self.peek()):
            self._pass(len(self._text) - self._at, sink)

    def attempt(self, parse: Parse[T]) -> Parse[T]:
        """Runs a parser, and puts back all that it read if its result is false."""
        return self._try(parse, keep=True)

    def look_ahead(self, parse: Parse[T]) -> Parse[T]:
        """Runs a parser, and puts back all that it read."""
        return self._try(parse, keep=False)

    def unread(self, text: str) -> None:
        """Puts back the text that was read last."""
        if self._attempts:
            self._off_tape(len(text))
        self._step_back(text)

    def _try(self, parse: Parse[T], keep: bool) -> Parse[T]:
        start = self._position
        self._attempts += 1
        result = yield from parse
        self._attempts -= 1
        if not (keep and result):
            self._step_back(self._off_tape(self._position - start))
        if not self._attempts:
            self._tape.clear()
        return result

    def _off_tape(self, length: int) -> str:
        pieces = []
        while length:
            piece = self._tape.pop()
            if len(piece) > length:
                self._tape.append(piece[:-length])
            pieces.append(piece[-length:])
            length -= len(pieces[-1])
        return "".join(reversed(pieces))

    def _step_back(self, text: str) -> None:
        self._furthest = max(self._furthest, self._position)
        self._position -= len(text)
        self._put_back += len(text)
        if len(text) <= self._at:
            self._at -= len(text)
        else:
            self._text, self._at = text + self._text[self._at :], 0

    def _take(self, length: int) -> str:
        taken = self._text[self._at : self._at + length]
        self._at += length
        self._position += length
        if self._attempts:
            self._tape.append(taken)
        return taken

    def _pass(self, length: int, sink: Sink) -> None:
        if length:
            sink(self._take(length))
