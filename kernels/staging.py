"""Staging for the backends whose memory is the host's own."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from .memory import Buffer


class HostStaging:
    def __init__(self, nbytes: int, bytes_of: Callable[[Buffer], NDArray[np.uint8]]) -> None:
        self.bytes = np.empty(nbytes, np.uint8)
        self._bytes_of = bytes_of

    def upload(self, destination: Buffer) -> None:
        self._bytes_of(destination)[:] = self.bytes[: destination.nbytes]

    def download(self, source: Buffer) -> None:
        self.bytes[: source.nbytes] = self._bytes_of(source)

    def wait(self) -> None:
        """Each copy has ended when its call returns."""
