"""The memory for attention's partial results. hip/mixers/segments.h explains them."""

from __future__ import annotations

from ...memory import F32
from ...ops import Attend
from ...table import PAGE_TOKENS
from ..launch import Argument, Lowering

FIRST_PAGES = 8  # fixes the segments, and so the bits
SPLIT_ROWS = 128  # a sequence with more rows fills the GPU without being split
SUMS_BYTES = 192 << 20  # past this, sequences are walked, which is slower but needs one place a row


def segment_count(positions: int) -> int:
    page = (positions - 1) // PAGE_TOKENS
    level = ((page // FIRST_PAGES).bit_length() + 1) // 2
    return (page >> level) + FIRST_PAGES // 2 * ((1 << level) - 1) + 1


def partials(lowering: Lowering, op: Attend) -> Argument:
    rows, place_bytes = op.out.rows, op.out.width * F32.itemsize
    split_rows = min(rows, SPLIT_ROWS * op.table.sequences.rows)
    spare = min(split_rows * (segment_count(op.cache.context) - 1), max(SUMS_BYTES // place_bytes - rows, 0))
    sums = lowering.scratch.take("attention sums", (rows + spare) * place_bytes)
    softmax = lowering.scratch.take("attention softmax", (rows + spare) * op.heads * 2 * F32.itemsize)
    return (sums, softmax, spare, SPLIT_ROWS)
