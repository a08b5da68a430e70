"""Launches for sparse attention and its indexer. The kernels are in hip/sparse."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Annotated

from .. import sparse_ops
from ..arithmetic import log
from ..memory import F32, Buffer, ceil_div
from ..sparse_ops import KEY_BLOCK, SparseOp
from ..structs import SPLICED, Pointer
from ..table import PAGE_TOKENS
from .launch import WAVE, Kernel, Launch, Lowering
from .matmul.operand import operand_for_next
from .mixers.segments import SOFTMAX_BYTES

THREADS = 256  # with 16 keys for each wave, it fixes the segments, and so the bits
SEGMENT_KEYS = THREADS // WAVE * 16
TILE_ROWS = 16
SPLIT_ROWS = 32  # a larger bucket fills the GPU without being split
SCORES_BYTES = 128 << 20  # past this, a step's rows take turns to choose
FINISH_THREADS = 128


@dataclass(frozen=True)
class ChooseArguments:
    op: Annotated[sparse_ops.ChooseBlocks, SPLICED]
    scores: Annotated[Buffer, Pointer("float")]  # [rows][most_blocks]
    most_blocks: int
    first_row: int  # of those whose turn it is
    rows: int
    spread: int  # the workgroups that share a tile's pages


@dataclass(frozen=True)
class SparseArguments:
    op: Annotated[sparse_ops.SparseAttend, SPLICED]
    sums: Annotated[Buffer, Pointer("float")]  # [row][place][head][dimension]
    softmax: Annotated[Buffer, Pointer("struct Softmax")]  # [row][place][head]
    places: int  # one for each segment, or if unsplit 1
    log2_scale: float


def lower(lowering: Lowering, op: SparseOp) -> None:
    match op:
        case sparse_ops.StoreBlockKeys():
            kernel = Kernel.of("sparse/store_block_keys.hip", "store_block_keys", **_head_macros(op))
            lowering.emit(Launch(kernel, (1, op.k.rows, 1), WAVE, (op,)))
        case sparse_ops.StoreSparseKv():
            kernel = Kernel.of("sparse/store_kv.hip", "store_sparse_kv", **_head_macros(op))
            lowering.emit(Launch(kernel, (op.cache.heads, op.k.rows, 1), 2 * WAVE, (op,)))
        case sparse_ops.ChooseBlocks():
            _lower_choice(lowering, op)
        case sparse_ops.SparseAttend():
            _lower_attend(lowering, op)


def _lower_choice(lowering: Lowering, op: sparse_ops.ChooseBlocks) -> None:
    blocks, count = op.keys.most_blocks, op.q.rows
    at_once = min(count, max(SCORES_BYTES // (blocks * F32.itemsize), TILE_ROWS))
    scores = lowering.scratch.take("block scores", at_once * blocks * F32.itemsize)
    tiles, most_spread = (
        ceil_div(at_once, TILE_ROWS),
        ceil_div(op.keys.context, PAGE_TOKENS * THREADS // WAVE),
    )
    spread = min(ceil_div(4 * lowering.gpu.units, tiles), most_spread)
    macros = _head_macros(op) | {"HEADS": op.q.width // op.keys.dim, "BLOCK_THREADS": THREADS}
    score = Kernel.of("sparse/score_blocks.hip", "score_blocks", **macros)
    threads = 4 * THREADS if count <= SPLIT_ROWS else THREADS
    select = Kernel.of("sparse/select_blocks.hip", "select_blocks", BLOCK_THREADS=threads)
    for first in range(0, count, at_once):
        rows = min(at_once, count - first)
        arguments = (ChooseArguments(op, scores, blocks, first, rows, spread),)
        if blocks > op.chosen.width:
            lowering.emit(Launch(score, (spread, rows, 1), THREADS, arguments))
        lowering.emit(Launch(select, (1, rows, 1), threads, arguments))


def _lower_attend(lowering: Lowering, op: sparse_ops.SparseAttend) -> None:
    cache, count = op.cache, op.out.rows
    segments = ceil_div((op.chosen.width + 1) * KEY_BLOCK, SEGMENT_KEYS)
    places = segments if count <= SPLIT_ROWS else 1
    sums = lowering.scratch.take("attention sums", count * places * op.out.row_nbytes)
    softmax = lowering.scratch.take("attention softmax", count * places * op.heads * SOFTMAX_BYTES)
    arguments = SparseArguments(op, sums, softmax, places, 1 / math.sqrt(cache.head_dim) / log(2))
    macros = _head_macros(op) | {"GROUP": op.heads // cache.heads, "SEGMENTS": segments}
    macros |= {"BLOCK_THREADS": THREADS, "FINISH_THREADS": FINISH_THREADS}
    attend, finish = (
        Kernel.of("sparse/attend.hip", entry, **macros) for entry in ("sparse_attend", "sparse_finish")
    )
    lowering.emit(
        Launch(attend, (cache.heads * places, count, 1), THREADS, (arguments,), early=count <= SPLIT_ROWS)
    )
    grid = (ceil_div(op.out.width, 4 * FINISH_THREADS), count, 1)
    lowering.emit(Launch(finish, grid, FINISH_THREADS, (arguments, operand_for_next(lowering, op.out))))


def _head_macros(op: SparseOp) -> dict[str, int]:
    """Those of hip/mixers/heads.h."""
    if isinstance(op, sparse_ops.StoreSparseKv | sparse_ops.SparseAttend):
        dim, types = op.cache.head_dim, (op.cache.key_type, op.cache.value_type)
    else:
        dim, types = op.keys.dim, ("f16", "f16")
    return {
        "DIM": dim,
        "NORMED": int(op.norm is not None),
        "VALUES_NORMED": 0,
        "ROTATED": op.rope.angles.width,
        "ADJACENT_PAIRS": int(op.rope.adjacent_pairs),
        "KEYS_Q8": int(types[0] == "q8_0"),
        "VALUES_Q8": int(types[1] == "q8_0"),
    }
