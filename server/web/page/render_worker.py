"""The rendering process: a Passage on each line in, a Rendering on each line out."""

from __future__ import annotations

import os
import signal
import sys
from contextlib import suppress

import msgspec

from .markdown import render, render_plain
from .passages import Passage, Rendering

CPU_SECONDS = 2.0  # for a passage with highlighting, and as much again without


class OutOfTime(BaseException):
    """Not an Exception, which a lexer might catch."""


def _interrupt(*_: object) -> None:
    raise OutOfTime


def render_in_time(passage: Passage, seconds: float = CPU_SECONDS) -> Rendering:
    signal.signal(signal.SIGVTALRM, _interrupt)
    for coloured in (True, False):
        with suppress(OutOfTime):
            signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
            try:
                return render(passage, coloured)
            finally:
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return render_plain(passage)


def main() -> None:
    os.nice(5)  # the engine comes first
    for line in sys.stdin.buffer:
        rendering = render_in_time(msgspec.json.decode(line, type=Passage))
        sys.stdout.buffer.write(msgspec.json.encode(rendering) + b"\n")
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    with suppress(BrokenPipeError):
        main()
