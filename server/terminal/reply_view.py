"""Shows a reply as it streams. A finished block is printed once, and only the open one is drawn again."""

from __future__ import annotations

import time
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.segment import SegmentLines
from rich.text import Text

from .conversation import Arrival
from .markdown import Line, lines_of, markdown_lines, settled_length
from .text import plain

FRAME_SECONDS = 1 / 30
REST = 3  # times as long as a frame took, so that a huge block cannot take a core from the model


class ReplyView:
    def __init__(self, console: Console, show_thinking: bool) -> None:
        self._console, self._show_thinking = console, show_thinking
        self._live = Live(console=console, auto_refresh=False, transient=True, vertical_overflow="crop")
        self._open = ""  # the text that is not yet printed
        self._thinking = True  # whether that is the thought
        self._printed = False
        self._gap = False  # a blank line is due before the next block
        self._status = "Waiting for the model"
        self._next_frame = 0.0

    def __enter__(self) -> Self:
        self._live.start()
        self._draw()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.update("")
        self._live.stop()
        self._print(len(self._open))

    def show(self, arrival: Arrival) -> None:
        if arrival.prompt_read is not None:
            self._status = f"Reading the prompt: {arrival.prompt_read:.0%}"
        if arrival.thought:
            self._status = "Thinking"
            self._add(arrival.thought * self._show_thinking, thinking=True)
        if arrival.answer:
            self._status = ""
            self._add(arrival.answer, thinking=False)
        if (began := time.monotonic()) >= self._next_frame:
            self._print(self._open.rfind("\n") + 1 if self._thinking else settled_length(self._open))
            self._draw()
            ended = time.monotonic()
            self._next_frame = ended + max(FRAME_SECONDS, REST * (ended - began))

    def _add(self, text: str, thinking: bool) -> None:
        if thinking != self._thinking:
            self._print(len(self._open))
            self._thinking, self._gap = thinking, self._printed
        self._open += plain(text)

    def _lines(self, text: str) -> list[Line]:
        if self._thinking:
            lines = lines_of(self._console, Text(text.removesuffix("\n"), "dim italic")) if text else []
        else:
            lines = markdown_lines(self._console, text)
        return [[], *lines] if lines and self._gap else lines

    def _print(self, length: int) -> None:
        if lines := self._lines(self._open[:length]):
            self._live.update("")  # or the old frame would be drawn again below
            self._console.print(SegmentLines(lines, new_lines=True), end="")
            self._printed, self._gap = True, not self._thinking
        self._open = self._open[length:]

    def _draw(self) -> None:
        """Of a tall block only the end is drawn: what scrolls off the screen cannot be drawn again."""
        room, source = max(self._console.height - 2, 1), self._open.split("\n")
        del source[2 : -3 * room]  # the first two lines open a fence, or head a table
        lines = self._lines("\n".join(source)) or lines_of(self._console, Text(self._status, "dim"))
        self._live.update(SegmentLines(lines[-room:], new_lines=True), refresh=True)
