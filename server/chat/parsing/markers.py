"""Finding strings in text that arrives in pieces."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cached_property

Sink = Callable[[str], None]

# Halves of surrogate pairs, which no decoded text holds, stand for control tokens.
MARKS = range(0xD800, 0xE000)


class Markers:
    def __init__(self, *markers: str) -> None:
        self._markers = sorted(markers)
        self._initials = {marker[0] for marker in markers}
        self._longest = max(map(len, markers))

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """For markers of which none holds another, so that the first to start is the first to be complete."""
        return re.compile("|".join(map(re.escape, self._markers)))

    def find(self, text: str) -> tuple[int, str] | None:
        """Where the first marker to be complete starts, and which it is. Later text cannot change that."""
        found = [(at + len(marker), at, marker) for marker in self._markers if (at := text.find(marker)) >= 0]
        return min(found)[1:] if found else None

    def safe_length(self, text: str) -> int:
        """How much of a text with no marker in it cannot be the start of one."""
        for at in range(max(len(text) - self._longest + 1, 0), len(text)):
            if text[at] in self._initials:
                nearest = bisect_left(self._markers, text[at:])
                if nearest < len(self._markers) and self._markers[nearest].startswith(text[at:]):
                    return at
        return len(text)


class StopStrings:
    """Passes text on up to the first stop string, holding back what may be the start of one."""

    def __init__(self, stops: Sequence[str], sink: Sink, control_tokens: Sequence[str] = ()) -> None:
        """A stop string matches a control token's entry in `marks`, as it does the token's spelling."""
        self.marks = dict(zip(control_tokens, map(chr, MARKS), strict=False))
        self._unmark = dict.fromkeys(map(ord, self.marks.values()))
        self._stops = {text: stop for stop in stops if stop for text in (stop, self._marked(stop))}
        self._markers = Markers(*self._stops) if self._stops else None
        self._sink = sink
        self.held = ""
        self.passed = 0  # characters
        self.met: str | None = None

    def feed(self, text: str) -> None:
        if self.met is not None:
            return
        self.held += text
        if self._markers is None:
            self.flush()
        elif found := self._markers.find(self.held):
            self.met = self._stops[found[1]]
            self._pass(found[0])
            self.held = ""
        else:
            self._pass(self._markers.safe_length(self.held))

    def flush(self) -> None:
        self._pass(len(self.held))

    def _marked(self, stop: str) -> str:
        for spelling, mark in self.marks.items():
            stop = stop.replace(spelling, mark)
        return stop

    def _pass(self, length: int) -> None:
        if length:
            self._sink(self.held[:length].translate(self._unmark) if self.marks else self.held[:length])
            self.held = self.held[length:]
            self.passed += length


class Trimmer:
    """Passes text on, but for the white space at its end, which may turn out to be a tag's framing."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._space: list[str] = []

    def feed(self, text: str) -> None:
        if body := text.rstrip():
            self._sink("".join(self._space) + body)
            self._space = [text[len(body) :]]
        else:
            self._space.append(text)

    def flush(self) -> None:
        if space := "".join(self._space):
            self._sink(space)
        self.drop()

    def drop(self) -> None:
        self._space = []
