"""Where thinking ends. The engine and the front end's parser must agree on it, to the byte."""

from __future__ import annotations

import re
from typing import NamedTuple

FENCE = 3  # backticks
PIECES = re.compile(rb"`+|\n|[^`\n]+")


class Code(NamedTuple):
    """Whether a text so far has left a Markdown code span or fence open."""

    fenced: bool = False
    span: int = 0  # the backticks that opened it; it ends with its line
    ticks: int = 0  # at the end of the text, so that more may join them
    line_begun: bool = False

    @property
    def open(self) -> bool:
        settled = self._settled()
        return settled.fenced or bool(settled.span)

    @property
    def just_opened(self) -> bool:
        """Whether the text ends with the backticks that open a span."""
        return bool(self.ticks and not self.span and self._settled().span)

    def after(self, text: bytes) -> Code:
        code = self
        for piece in PIECES.findall(text):
            if piece.startswith(b"`"):
                code = code._replace(ticks=code.ticks + len(piece))
            elif piece == b"\n":
                code = Code(code._settled().fenced)
            elif code.ticks or not (code.line_begun or piece.isspace()):
                code = code._settled()._replace(line_begun=True)
        return code

    def _settled(self) -> Code:
        if not self.ticks:
            return self
        if self.ticks >= FENCE and (self.fenced or not self.line_begun):
            return Code(not self.fenced, line_begun=True)
        span = 0 if self.fenced or self.span == self.ticks else self.span or self.ticks
        return Code(self.fenced, span, line_begun=True)


class Thought(NamedTuple):
    """How far a reply's thinking has got."""

    end: bytes  # the closing tag
    gap: bytes  # follows the real tag. Inside Markdown code, a tag without it is a quotation
    # Where there is no gap, only a tag that opens a code span is one.
    opening: bytes = b""  # what is still to be forced before it starts
    length: int = 0  # in tokens
    begun: bytes = b""  # the start of `tag`, if the text ends with one
    code: Code = Code()  # of the text before that

    @property
    def tag(self) -> bytes:
        """What would end the thought here."""
        if self.code.just_opened and not self.gap:
            return self.end * 2
        return self.end + self.gap if self.code.open else self.end

    @property
    def rest_of_tag(self) -> bytes:
        return self.tag.removeprefix(self.begun)

    def after(self, text: bytes) -> Thought | bytes:
        """The thought with this text or, if it ends there, the answer's share of the text."""
        tail, code, start = self.begun + text, self.code, 0
        while (at := tail.find(self.end, start)) >= 0:
            code, start = code.after(tail[start:at]), at + len(self.end)
            following = tail[start : start + len(self.gap)]
            if not code.open or (following == self.gap if self.gap else not code.just_opened):
                return tail[start:]
            if self.gap and self.gap.startswith(following):
                return Thought(self.end, self.gap, b"", self.length + 1, tail[at:], code)
            code = code.after(self.end)
        size = next(size for size in reversed(range(len(self.end))) if tail.endswith(self.end[:size], start))
        code = code.after(tail[start : len(tail) - size])
        return Thought(self.end, self.gap, b"", self.length + 1, self.end[:size], code)
