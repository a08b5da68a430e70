"""Copies between host and device that do not wait, by way of reused pinned memory."""

from __future__ import annotations

import ctypes
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..memory import Buffer, round_up
from .drivers.base import Driver

SEGMENT_BYTES = 1 << 20
SEGMENTS = 4
SMALLEST_PINNED = 1 << 14
LARGEST_PINNED = 1 << 22


class Pinned:
    """Pinned host memory, and the event that marks the end of the device's last use of it."""

    def __init__(self, driver: Driver, nbytes: int, owner: ExitStack) -> None:
        self.address = driver.allocate_pinned(nbytes, owner)
        self.bytes = np.ctypeslib.as_array((ctypes.c_uint8 * nbytes).from_address(self.address))
        self.released = driver.event(owner)


class PinnedStaging(Pinned):
    def __init__(
        self, driver: Driver, nbytes: int, owner: ExitStack, address_of: Callable[[Buffer], int]
    ) -> None:
        super().__init__(driver, nbytes, owner)
        self._driver, self._address_of = driver, address_of

    def upload(self, destination: Buffer) -> None:
        assert destination.nbytes <= len(self.bytes)
        self._driver.upload(self._address_of(destination), self.address, destination.nbytes)
        self._driver.record(self.released)

    def download(self, source: Buffer) -> None:
        assert source.nbytes <= len(self.bytes)
        self._driver.download(self.address, self._address_of(source), source.nbytes)
        self._driver.record(self.released)

    def wait(self) -> None:
        self._driver.wait(self.released)


class Uploads:
    """A ring of segments. Small writes share one, so most cost a single call of the driver."""

    def __init__(self, driver: Driver, owner: ExitStack) -> None:
        self._driver = driver
        self._ring = deque(Pinned(driver, SEGMENT_BYTES, owner) for _ in range(SEGMENTS))
        self._used = 0

    def write(self, address: int, data: NDArray[np.uint8]) -> None:
        for start in range(0, len(data), SEGMENT_BYTES):
            piece = data[start : start + SEGMENT_BYTES]
            if self._used + len(piece) > SEGMENT_BYTES:
                self._next_segment()
            segment, at = self._ring[0], self._used
            segment.bytes[at : at + len(piece)] = piece
            self._driver.upload(address + start, segment.address + at, len(piece))
            self._used += round_up(len(piece), 64)

    def _next_segment(self) -> None:
        self._driver.record(self._ring[0].released)
        self._ring.rotate()
        self._driver.wait(self._ring[0].released)
        self._used = 0


class Downloads:
    """Pools of pinned buffers by size, since results may be awaited in any order, or never."""

    def __init__(self, driver: Driver, owner: ExitStack) -> None:
        self._driver = driver
        self._owner = owner
        self._pools: defaultdict[int, list[Pinned]] = defaultdict(list)
        self.closed = False

    def fetch(self, address: int, result: NDArray[Any]) -> Callable[[], NDArray[Any]]:
        """Starts filling `result`. A large one is filled here and now, a piece at a time."""
        if result.nbytes <= LARGEST_PINNED:
            return _Download(self, address, result)
        data = result.reshape(-1).view(np.uint8)
        for start in range(0, len(data), LARGEST_PINNED):
            _Download(self, address + start, data[start : start + LARGEST_PINNED])()
        return lambda: result

    def start(self, address: int, nbytes: int) -> Pinned:
        size = max(SMALLEST_PINNED, 1 << (nbytes - 1).bit_length())
        pool = self._pools[size]
        pinned = pool.pop() if pool else Pinned(self._driver, size, self._owner)
        if nbytes:
            self._driver.download(pinned.address, address, nbytes)
        self._driver.record(pinned.released)
        return pinned

    def finish(self, pinned: Pinned, result: NDArray[Any]) -> None:
        assert not self.closed, "the backend was closed before this result was read"
        self._driver.wait(pinned.released)
        result.reshape(-1).view(np.uint8)[:] = pinned.bytes[: result.nbytes]

    def give_back(self, pinned: Pinned) -> None:
        """Safe with a copy in flight: the buffer's next copy follows it in the stream."""
        self._pools[len(pinned.bytes)].append(pinned)


class _Download:
    _pinned: Pinned | None = None

    def __init__(self, downloads: Downloads, address: int, result: NDArray[Any]) -> None:
        self._downloads = downloads
        self._result = result
        self._pinned = downloads.start(address, result.nbytes)

    def __call__(self) -> NDArray[Any]:
        if self._pinned is not None:
            self._downloads.finish(self._pinned, self._result)
            self._downloads.give_back(self._pinned)
            self._pinned = None
        return self._result

    def __del__(self) -> None:
        if self._pinned is not None:
            self._downloads.give_back(self._pinned)
