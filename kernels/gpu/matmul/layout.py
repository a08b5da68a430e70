"""Weights in device memory (hip/matmul/layout.h): their sizes, the way in, and Embed's way out."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from typing import Annotated

import numpy as np
from gguf import quants

from ...memory import FLOAT_TYPES, Buffer, Matrix, TensorType, Vector, ceil_div, round_up, row_bytes
from ...ops import Embed
from ...structs import Pointer
from ...tensor_types import BLOCK_SIZES
from ..launch import WAVE, Gpu, Kernel, Launch, Lowering
from .operand import BLOCK, block_count

BAND_ROWS = 16
THREADS = 128
CHANNEL_BYTES = 256

# In the order of hip/matmul/types/codebooks.h. IQ1_M shares the last.
_CODEBOOKS = (quants.IQ2_XXS, quants.IQ2_XS, quants.IQ2_S, quants.IQ3_XXS, quants.IQ3_S, quants.IQ1_S)
# Entries so small that their weights would be subnormal f16s are stretched to fill a byte.
_STRETCHES = {quants.IQ3_S: (16, 0), quants.IQ1_S: (64, 120)}
CODEBOOK_TYPES = (*(TensorType(codebook.qtype) for codebook in _CODEBOOKS), TensorType.IQ1_M)


@cache
def tile_row_bytes(kind: TensorType) -> int:
    """What the file spends on 256 columns, padded to whole words."""
    return round_up(row_bytes(kind, BLOCK), 4)


@cache
def _band_bytes(kind: TensorType, columns: int) -> int:
    """Waves read their bands in step. Strix Halo's memory channels repeat every 4,096 bytes, and a gap
    keeps long bands from all starting in the same few."""
    filled = _filled_band_bytes(kind, columns)
    return filled + CHANNEL_BYTES * (filled % (4 * CHANNEL_BYTES) == 0 and filled >= 32 * CHANNEL_BYTES)


def _filled_band_bytes(kind: TensorType, columns: int) -> int:
    whole = BAND_ROWS * block_count(columns) * tile_row_bytes(kind)
    if BLOCK_SIZES[kind][0] == BLOCK or kind in (TensorType.Q1_0, TensorType.Q2_0):  # no load is so short
        return whole
    # The last tile drops the main plane's words for each 64 columns that it lacks.
    absent_columns = -columns % BLOCK // 64 * 64
    return whole - BAND_ROWS * absent_columns // (1 if kind == TensorType.Q8_0 else 2)


def _band_count(matrix: Matrix) -> int:
    return matrix.experts * ceil_div(matrix.rows, BAND_ROWS)


def exponents_offset(matrix: Matrix) -> int:
    """Where the bands end. Float weights have no exponents after them."""
    if matrix.type in FLOAT_TYPES:
        return matrix.nbytes
    overrun = BAND_ROWS * (-matrix.columns % BLOCK)  # kernels load whole tiles
    return _band_count(matrix) * _band_bytes(matrix.type, matrix.columns) + overrun


def packed_bytes(gpu: Gpu, matrix: Matrix) -> int:
    return exponents_offset(matrix) + (0 if matrix.type in FLOAT_TYPES else _band_count(matrix) * BAND_ROWS)


def band_stride(matrix: Matrix) -> int:
    """The bytes from one band to the next, or for float weights from one plain row to the next."""
    step = row_bytes if matrix.type in FLOAT_TYPES else _band_bytes
    return step(matrix.type, matrix.columns)


@cache
def _all_codebooks() -> Vector:
    tables = []
    for codebook in _CODEBOOKS:
        codebook.init_grid()  # type: ignore[no-untyped-call]
        entries = np.asarray(codebook.grid).ravel()
        factor, offset = _STRETCHES.get(codebook, (1, 0))
        tables.append(factor * entries + offset)
    return Vector("codebooks", np.concatenate(tables).astype(np.uint8).view(np.float32))


def codebook_span(kinds: Iterable[TensorType]) -> range:
    """The words of the codebooks' array from the first that these types use to the last."""
    ends = list(accumulate((math.prod(codebook.grid_shape) // 4 for codebook in _CODEBOOKS), initial=0))
    used = [min(CODEBOOK_TYPES.index(kind), len(_CODEBOOKS) - 1) for kind in kinds if kind in CODEBOOK_TYPES]
    return range(ends[min(used)], ends[max(used) + 1]) if used else range(0)


def codebooks_for(kinds: Iterable[TensorType]) -> Vector | None:
    return _all_codebooks() if any(kind in CODEBOOK_TYPES for kind in kinds) else None


def reading_macros(kind: TensorType) -> dict[str, int | str]:
    """For a kernel that includes hip/matmul/read.h."""
    return {"TYPE": kind.name, "QUANTISED": int(kind not in FLOAT_TYPES)}


def _kernel(entry: str, kind: TensorType) -> Kernel:
    return Kernel.of("matmul/weights.hip", entry, **reading_macros(kind))


@dataclass(frozen=True)
class RepackArguments:
    matrix: Matrix
    staged: Annotated[Buffer, Pointer("const u8")]
    first_row: int
    count: int
    row_bytes: int
    block_count: int
    row_lanes: int


def repack_launch(gpu: Gpu, matrix: Matrix, staged: Buffer, first_row: int, count: int) -> Launch:
    """Puts any run of the file's rows, which `staged` holds, in its place."""
    size, blocks = row_bytes(matrix.type, matrix.columns), block_count(matrix.columns)
    lanes = min(WAVE, 4 << blocks.bit_length() - 1)  # a power of two, and at most one for each quarter
    threads = count * size // 16 if matrix.type in FLOAT_TYPES else count * lanes
    arguments = RepackArguments(matrix, staged, first_row, count, size, blocks, lanes)
    return Launch(_kernel("repack", matrix.type), (ceil_div(threads, THREADS), 1, 1), THREADS, (arguments,))


def lower_embed(lowering: Lowering, op: Embed) -> None:
    matrix, out = op.weight, op.out
    threads = block_count(matrix.columns) * 4
    lowering.emit(
        Launch(
            _kernel("embed", matrix.type),
            (ceil_div(threads, THREADS), out.rows, 1),
            THREADS,
            (op, codebooks_for([matrix.type])),
            nbytes=out.rows * row_bytes(matrix.type, matrix.columns),
        )
    )
