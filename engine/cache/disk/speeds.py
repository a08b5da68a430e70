"""Whether reading beats computing, by what this engine has measured of both."""

from __future__ import annotations

import time

ASSUMED_READ_RATE = 2e9  # bytes a second, until a restore has been timed
READ_RATE_LIFE = 300.0  # seconds; a disk that was slow gets another chance
LEAST_TIMED_SECONDS = 0.25  # a shorter restore says more about latency than about the disk
LEAST_TIMED_ROWS = 32
NEGLIGIBLE = 0.02  # seconds of reading that are never weighed
SMOOTHING = 0.25


class DiskSpeeds:
    def __init__(self) -> None:
        self._token_seconds: float | None = None
        self._read_rate, self._read_rate_expires = ASSUMED_READ_RATE, 0.0

    @property
    def read_rate(self) -> float:
        return self._read_rate if time.monotonic() < self._read_rate_expires else ASSUMED_READ_RATE

    def computed(self, prompt_rows: int, seconds: float) -> None:
        if prompt_rows >= LEAST_TIMED_ROWS:
            latest = seconds / prompt_rows
            earlier = self._token_seconds or latest
            self._token_seconds = earlier + SMOOTHING * (latest - earlier)

    def read(self, nbytes: int, seconds: float) -> None:
        if seconds >= LEAST_TIMED_SECONDS:
            self._read_rate = max(nbytes, 1) / seconds
            self._read_rate_expires = time.monotonic() + READ_RATE_LIFE

    def worth_reading(self, nbytes: int, tokens: int, rate: float | None = None) -> bool:
        """An engine that has read no prompt yet trusts the disk."""
        seconds = nbytes / (rate or self.read_rate)
        return self._token_seconds is None or seconds < max(NEGLIGIBLE, tokens * self._token_seconds)
