"""Where each patch of an image lies, and the tables that tell the ops so.

Patches are ordered token by token, and within a token row by row. Attention does not mind the order, and
in this one a token's patches are consecutive rows, so merging them moves nothing.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...kernels.arithmetic import rope_frequencies
from ...kernels.encoder_ops import TABLE_TAPS

Array = NDArray[Any]


@dataclass(frozen=True)
class PatchGrid:
    height: int  # in patches
    width: int
    rows: Array  # each patch's place
    columns: Array

    @staticmethod
    def of(token_rows: int, token_columns: int, merge: int) -> PatchGrid:
        row, column, down, across = np.indices((token_rows, token_columns, merge, merge)).reshape(4, -1)
        return PatchGrid(
            token_rows * merge, token_columns * merge, row * merge + down, column * merge + across
        )


def table_taps(*taps: tuple[Array, Array | float]) -> Array:
    """Records from each tap's entries and weights."""
    records = np.zeros(len(taps[0][0]), TABLE_TAPS)
    for tap, (entries, weights) in enumerate(taps):
        records["entries"][:, tap], records["weights"][:, tap] = entries, weights
    return records


def bilinear_taps(grid: PatchGrid, side: int) -> Array:
    """Stretches a square table over the grid, corner on corner."""

    def neighbours(places: Array, count: int) -> list[tuple[Array, Array]]:
        steps = max(count - 1, 1)
        before, rest = np.divmod(places * (side - 1), steps)
        return [(before, 1 - rest / steps), (np.minimum(before + 1, side - 1), rest / steps)]

    return table_taps(
        *(
            (row * side + column, row_weight * column_weight)
            for row, row_weight in neighbours(grid.rows, grid.height)
            for column, column_weight in neighbours(grid.columns, grid.width)
        )
    )


def grid_angles(first: Array, second: Array, base: float, head_dim: int) -> Array:
    """Cosines, then sines. Half of a head's pairs turn by the first coordinate, the rest by the second."""
    places = np.arange(max(first.max(), second.max()) + 1)
    tables = _cos_and_sin(np.outer(places, rope_frequencies(base, head_dim // 4)))
    return np.hstack([table[axis] for table in tables for axis in (first, second)])


def _cos_and_sin(angles: Array) -> tuple[Array, Array]:
    """From + - * / alone, since NumPy's own differ between machines in their last bits."""
    x = angles - np.rint(angles / (2 * np.pi)) * (2 * np.pi)
    even, odd, square = np.ones_like(x), np.ones_like(x), x * x
    for n in range(24, 0, -2):
        even, odd = 1 - even * square / (n * (n - 1)), 1 - odd * square / (n * (n + 1))
    return even.astype(np.float32), (x * odd).astype(np.float32)
