"""Follows a prompt through its prefill, for clients that show a progress bar."""

from __future__ import annotations

import time

from ...engine.protocol import Output
from .events import Event, PromptProgress


class ProgressMeter:
    """The count only rises, although a pre-emption or a restart computes some tokens twice."""

    def __init__(self, total: int) -> None:
        self._total = total
        self._cached = 0
        self._processed = 0
        self._started: float | None = None

    def read(self, output: Output, started_at: float | None) -> list[Event]:
        """`started_at` is when the engine took the job, which is a step before its first output."""
        events: list[Event] = []
        if self._started is None:
            self._started = started_at or time.monotonic()
            self._cached = self._processed = output.cached or 0
            events.append(PromptProgress(self._total, self._cached, self._cached, 0))
        through = output.tokens or output.finish
        reached = self._total if through else min(self._processed + output.computed, self._total - 1)
        if reached > self._processed:
            self._processed = reached
            elapsed = round((time.monotonic() - self._started) * 1000)
            events.append(PromptProgress(self._total, self._cached, reached, elapsed))
        return events
