"""The count-down to sleep."""

from __future__ import annotations

import asyncio
from collections.abc import Callable


class IdleTimer:
    def __init__(self, on_expiry: Callable[[], None]) -> None:
        self._on_expiry = on_expiry
        self._handle: asyncio.TimerHandle | None = None

    def start(self, seconds: float | None) -> None:
        """Afresh. None never expires."""
        self.cancel()
        if seconds is not None:
            self._handle = asyncio.get_running_loop().call_later(seconds, self._on_expiry)

    def cancel(self) -> None:
        if self._handle:
            self._handle.cancel()
            self._handle = None
