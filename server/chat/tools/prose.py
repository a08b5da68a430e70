"""The text around tagged calls."""

from __future__ import annotations

from ....engine.text.thought import Code
from ..parsing.markers import Sink, Trimmer


class Prose:
    """Passes content on, less the white space before a call and the debris of calls that could not be read.

    Debris is text if the reply makes no call, so it waits, with all that follows it, until that is known.
    """

    def __init__(self, sink: Sink) -> None:
        self._trimmer = Trimmer(sink)
        self._waiting: list[tuple[bool, str]] = []  # whether each piece is debris
        self._debris_start: int | None = None  # among those, while the debris lasts
        self.code = Code()
        self.called = False

    @property
    def near_markup(self) -> bool:
        """Whether a closing tag here is likelier a stray than something that the model talks about."""
        return self.called or bool(self._waiting)

    def feed(self, text: str) -> None:
        in_debris = self._debris_start is not None
        self.code = Code() if in_debris else self.code.after(text.encode())
        if in_debris or self._waiting:
            self._waiting.append((in_debris, text))
        else:
            self._trimmer.feed(text)

    def start_debris(self) -> None:
        if self._debris_start is None:
            self._debris_start = len(self._waiting)

    def end_debris(self) -> None:
        self._debris_start = None

    def call_starts(self) -> None:
        self._release(with_debris=False)
        self._trimmer.drop()
        self.code, self.called = Code(), True

    def finish(self, cut_short: bool) -> None:
        dropping = self.called and bool(self._waiting)
        if cut_short and self._debris_start is not None:  # a call that was cut before its name
            del self._waiting[self._debris_start :]
            dropping = True
        self._release(with_debris=not self.called)
        if not dropping:
            self._trimmer.flush()

    def _release(self, with_debris: bool) -> None:
        for is_debris, text in self._waiting:
            if with_debris or not is_debris:
                self._trimmer.feed(text)
        self._waiting.clear()
        self.end_debris()
