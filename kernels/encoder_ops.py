"""The ops of encoders: passes with no cache, in which all the rows of one input see each other.

They belong to the op set of ops.py, and keep its rule. Their widths are multiples of 32.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from .memory import Buffer, Vector
from .structs import Pointer

BLOCK_ROWS = 32
MAX_ENCODER_HEAD_DIM = 128
TAPS = 4
ENCODER_CONSTANTS = {"BLOCK_ROWS": BLOCK_ROWS, "MAX_ENCODER_HEAD_DIM": MAX_ENCODER_HEAD_DIM, "TAPS": TAPS}

# Up to BLOCK_ROWS rows of one run. Blocks are cut from the run's start, so its place changes no bit.
RUN_BLOCK = np.dtype([("first_row", "i4"), ("rows", "i4"), ("run_first_block", "i4"), ("run_rows", "i4")])
TABLE_TAPS = np.dtype([("entries", "i4", TAPS), ("weights", "f4", TAPS)])
ROW_SPAN = np.dtype([("first_row", "i4"), ("rows", "i4")])
ENCODER_RECORDS = {"RunBlock": RUN_BLOCK, "TableTaps": TABLE_TAPS, "RowSpan": ROW_SPAN}

Integers = Annotated[Buffer, Pointer("const int")]


def run_blocks(lengths: Iterable[int]) -> NDArray[np.void]:
    """The table for runs of these lengths, packed one after another."""
    blocks: list[tuple[int, int, int, int]] = []
    start = 0
    for length in lengths:
        first = len(blocks)
        blocks += [
            (start + at, min(BLOCK_ROWS, length - at), first, length) for at in range(0, length, BLOCK_ROWS)
        ]
        start += length
    return np.array(blocks, RUN_BLOCK)


@dataclass(frozen=True)
class ReadPatches:
    """A row of `out` is a square of 8-bit RGB pixels, as (channel, y, x), and then zeros.

    `levels` is [3, 256]: what each byte stands for, in each channel.
    """

    live: Integers
    pixels: Annotated[Buffer, Pointer("const unsigned char")]
    corners: Integers  # for each row, the index of its top left pixel
    image_width: Integers  # one value, in pixels
    side: int
    levels: Vector
    out: Buffer


@dataclass(frozen=True)
class AddFromTable:
    """x += the sum over a row's taps, in order, of weight * table[entry]. The table is as wide as x."""

    live: Integers
    taps: Annotated[Buffer, Pointer("const TableTaps")]
    table: Vector
    x: Buffer


@dataclass(frozen=True)
class LayerNorm:
    """out = (x - mean) / sqrt(variance + eps) * weight + bias. `out` may be x."""

    live: Integers
    x: Buffer
    weight: Vector
    bias: Vector | None
    eps: float
    out: Buffer


@dataclass(frozen=True)
class Gelu:
    """x = x times the normal distribution's share below x; unless `exact`, by the tanh approximation."""

    live: Integers
    x: Buffer
    exact: bool


@dataclass(frozen=True)
class Clamp:
    """out = x, kept between two bounds. A NaN stays one. `out` may be x."""

    live: Integers
    x: Buffer
    low: float
    high: float
    out: Buffer


@dataclass(frozen=True)
class PoolRows:
    """out[i] = (scale * the sum of the i-th `group` rows of x - shift) * gain. `live` counts out's rows."""

    live: Integers
    x: Buffer
    group: int
    scale: float
    shift: Vector | None
    gain: Vector | None
    out: Buffer


@dataclass(frozen=True)
class AverageRows:
    """out[i] = the mean of the rows of x in the i-th span, added in order. `live` counts out's rows."""

    live: Integers
    spans: Annotated[Buffer, Pointer("const RowSpan")]
    x: Buffer
    out: Buffer


@dataclass(frozen=True)
class AttendWithin:
    """Attention of rope(q) over rope(k) and v, where a row sees all the rows of its own run and no other.

    A run's bits depend on its own rows alone. Queries, keys, values and softmax weights may be rounded
    to f16's precision, but are not bound by its range. `out` must not overlap the inputs.

    A row of `angles` is a cosine for each of a head's pairs, then a sine for each. A head is cut into spans
    of twice `pair_distance`, and the two halves of a span pair up.
    """

    live_blocks: Integers
    blocks: Annotated[Buffer, Pointer("const RunBlock")]
    q: Buffer
    k: Buffer
    v: Buffer
    heads: int
    scale: float  # of the scores; positive
    out: Buffer
    angles: Buffer | None = None
    pair_distance: int = 0

    DERIVED = ("head_dim", "block_capacity")

    @property
    def head_dim(self) -> int:
        """A multiple of 4, up to MAX_ENCODER_HEAD_DIM."""
        return self.q.width // self.heads

    @property
    def block_capacity(self) -> int:
        return self.blocks.rows


EncoderOp = ReadPatches | AddFromTable | LayerNorm | Gelu | Clamp | PoolRows | AverageRows | AttendWithin
