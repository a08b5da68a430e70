"""The memory for attention's partial results. hip/mixers/segments.h explains them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

from ...memory import F32, Buffer
from ...ops import Attend
from ...structs import Pointer
from ...table import PAGE_TOKENS
from ..launch import Lowering

FIRST_PAGES = 8  # fixes the segments, and so the bits
SPLIT_ROWS = 128  # a sequence with more rows fills the GPU without being split
SUMS_BYTES = 192 << 20  # past this, sequences stay unsplit, which is slower but needs one place a row
SOFTMAX_BYTES = 8


@dataclass(frozen=True)
class Partials:
    """Both arrays are indexed by [place][head]. A row's segments take consecutive places."""

    sums: Annotated[Buffer, Pointer("float")]
    softmax: Annotated[Buffer, Pointer("struct Softmax")]
    spare_places: int  # beyond one for each row
    split_rows: int  # sequences with more rows stay unsplit


def _level(page: int) -> int:
    return ((page // FIRST_PAGES).bit_length() + 1) // 2


def top_level(window: int) -> int:
    """Part of the arithmetic. Until a window is full, its segments are those of full attention."""
    return max(_level((window - 1) // PAGE_TOKENS), 1) if window else 0


def segment_count(positions: int) -> int:
    page = (positions - 1) // PAGE_TOKENS
    level = _level(page)
    return (page >> level) + FIRST_PAGES // 2 * ((1 << level) - 1) + 1


def partials(lowering: Lowering, op: Attend) -> Partials:
    rows, place_bytes = op.out.rows, op.out.width * F32.itemsize
    split_rows = min(rows, SPLIT_ROWS * op.table.sequences.rows)
    segments = segment_count(op.cache.context)
    if op.window:  # it may begin and end inside a segment
        segments = segment_count(min(op.window + min(rows, SPLIT_ROWS), op.cache.context)) + 1
    spare = min(split_rows * (segments - 1), max(SUMS_BYTES // place_bytes - rows, 0))
    sums = lowering.scratch.take("attention sums", (rows + spare) * place_bytes)
    softmax = lowering.scratch.take("attention softmax", (rows + spare) * op.heads * SOFTMAX_BYTES)
    return Partials(sums, softmax, spare, SPLIT_ROWS)
