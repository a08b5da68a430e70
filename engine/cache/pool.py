"""A cache group's device memory.

A page holds PAGE_TOKENS positions of every layer in its group, and a slot holds one sequence's state in
every layer. Each is one run of bytes, so that copying it is a single call.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...kernels.memory import ALIGNMENT, U8, Buffer, round_up


class Pool:
    """Equal rows, of which each layer claims some columns. With no stride given, it only measures."""

    def __init__(self, name: str, count: int = 1, stride: int = 2**40) -> None:
        self.whole = Buffer.new(name, count, stride, U8)
        self.claimed = 0
        self._claims: dict[str, Buffer] = {}

    def claim(self, name: str, width: int, dtype: np.dtype[Any]) -> Buffer:
        if name not in self._claims:
            columns = self.whole.columns(width * dtype.itemsize, self.claimed)
            self._claims[name] = replace(columns, width=width, dtype=dtype)
            self.claimed += round_up(columns.width, ALIGNMENT)
        return self._claims[name]

    @property
    def layout(self) -> str:
        """Says which columns of a row hold what."""
        claims = (f"{name}: {c.width} {c.dtype.name} at {c.offset}" for name, c in self._claims.items())
        return ", ".join([f"{self.whole.stride} bytes", *sorted(claims)])

    def row(self, index: int) -> Buffer:
        return self.whole.take(1, index)


class Pools(NamedTuple):
    """One for each kind of cache group."""

    pages: Pool
    slots: Pool
    windows: Pool  # the pages of sliding layers

    @staticmethod
    def measuring() -> Pools:
        return Pools(Pool("pages"), Pool("slots"), Pool("windows"))

    @staticmethod
    def of(
        pages: int, page_bytes: int, slots: int, slot_bytes: int, window_pages: int = 0, window_bytes: int = 0
    ) -> Pools:
        windows = Pool("windows", window_pages, window_bytes)
        return Pools(Pool("pages", pages, page_bytes), Pool("slots", slots, slot_bytes), windows)

    @property
    def layouts(self) -> list[str]:
        return [pool.layout for pool in (self if self.windows.whole.stride else (self.pages, self.slots))]
