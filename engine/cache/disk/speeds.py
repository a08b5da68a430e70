"""Whether reading beats computing, by what this engine has measured of both."""

from __future__ import annotations

import time

ASSUMED_READ_RATE = 2e9  # bytes a second, until a restore has been timed
READ_RATE_LIFE = 300.0  # seconds; a disk that was slow gets another chance
# A restore that is both shorter and smaller says more about a busy moment than about the disk.
LEAST_TIMED_SECONDS, LEAST_TIMED_BYTES = 1.0, 2**26
LEAST_TIMED_ROWS = 32
NEGLIGIBLE = 0.02  # seconds of reading that are never weighed
SMOOTHING = 0.25


class DiskSpeeds:
    def __init__(self) -> None:
        self.token_seconds = 0.0  # of prefill; 0 until it is timed here, or a file tells it
        self._read_rate, self._read_rate_expires = ASSUMED_READ_RATE, 0.0

    @property
    def read_rate(self) -> float:
        return self._read_rate if time.monotonic() < self._read_rate_expires else ASSUMED_READ_RATE

    def computed(self, prompt_rows: int, seconds: float) -> None:
        if prompt_rows >= LEAST_TIMED_ROWS:
            latest = seconds / prompt_rows
            earlier = self.token_seconds or latest
            self.token_seconds = earlier + SMOOTHING * (latest - earlier)

    def read(self, nbytes: int, seconds: float) -> None:
        if seconds >= LEAST_TIMED_SECONDS or (seconds and nbytes >= LEAST_TIMED_BYTES):
            self._read_rate = max(nbytes, 1) / seconds
            self._read_rate_expires = time.monotonic() + READ_RATE_LIFE

    def worth_reading(self, nbytes: int, tokens: int, rate: float | None = None) -> bool:
        """With nothing to compare it to, the disk is trusted."""
        seconds = nbytes / (rate or self.read_rate)
        return not self.token_seconds or seconds < max(NEGLIGIBLE, tokens * self.token_seconds)
