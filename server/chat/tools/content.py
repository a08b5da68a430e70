"""The text around tagged calls."""

from __future__ import annotations

from ....engine.text.thought import Code
from ..parsing.markers import Sink, Trimmer


class ContentFilter:
    """Passes content on, less the white space before a call and the markup of calls that could not be read.

    Such stray markup is text if the reply makes no call, so it waits, with all after it, until that is known.
    """

    def __init__(self, sink: Sink) -> None:
        self._trimmer = Trimmer(sink)
        self._waiting: list[tuple[bool, str]] = []  # whether each piece is stray
        self._stray_start: int | None = None  # among those, while the stray markup lasts
        self.code = Code()
        self.called = False

    @property
    def near_markup(self) -> bool:
        """Whether a closing tag here is likelier a stray than something that the model talks about."""
        return self.called or bool(self._waiting)

    def feed(self, text: str) -> None:
        in_stray = self._stray_start is not None
        self.code = Code() if in_stray else self.code.after(text.encode())
        if in_stray or self._waiting:
            self._waiting.append((in_stray, text))
        else:
            self._trimmer.feed(text)

    def start_stray(self) -> None:
        if self._stray_start is None:
            self._stray_start = len(self._waiting)

    def end_stray(self) -> None:
        self._stray_start = None

    def call_starts(self) -> None:
        self._release(with_stray=False)
        self._trimmer.drop()
        self.code, self.called = Code(), True

    def finish(self, cut_short: bool) -> None:
        dropping = self.called and bool(self._waiting)
        if cut_short and self._stray_start is not None:  # a call that was cut before its name
            del self._waiting[self._stray_start :]
            dropping = True
        self._release(with_stray=not self.called)
        if not dropping:
            self._trimmer.flush()

    def _release(self, with_stray: bool) -> None:
        for is_stray, text in self._waiting:
            if with_stray or not is_stray:
                self._trimmer.feed(text)
        self._waiting.clear()
        self.end_stray()
