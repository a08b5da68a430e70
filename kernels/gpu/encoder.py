"""Launches for the encoder ops (hip/encoder)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

from ..encoder_ops import (
    BLOCK_ROWS,
    AddFromTable,
    AttendWithin,
    AverageRows,
    Clamp,
    EncoderOp,
    Gelu,
    LayerNorm,
    PoolRows,
    ReadPatches,
)
from ..memory import Buffer, ceil_div
from ..structs import SPLICED, Pointer
from .launch import Kernel, Launch, Lowering

THREADS, WAVES = 128, 4
TILE, DEPTH, TILE_BYTES = 16, 32, 1024  # as in hip/mixers/tiles.h
EXCESS_BYTES = 128
WIDEST_PAIRED_HEAD = 80  # past it, the sums of two tiles of queries do not fit the registers

_ROW_ENTRIES: dict[type, str] = {
    ReadPatches: "read_patches",
    AddFromTable: "add_from_table",
    LayerNorm: "layer_norm",
    Gelu: "gelu_rows",
    Clamp: "clamp_rows",
    PoolRows: "pool_rows",
    AverageRows: "average_rows",
}


@dataclass(frozen=True)
class AttendWithinArguments:
    op: Annotated[AttendWithin, SPLICED]
    staged: Annotated[Buffer, Pointer("struct StagedBlock")]  # [head][block]


STRUCTS = (*_ROW_ENTRIES, AttendWithinArguments)


def lower_encoder_op(lowering: Lowering, op: EncoderOp) -> None:
    if isinstance(op, AttendWithin):
        _lower_attention(lowering, op)
        return
    rows = (op.x if isinstance(op, AddFromTable | Gelu) else op.out).rows
    kernel = Kernel.of("encoder/rows.hip", _ROW_ENTRIES[type(op)], ENCODER_THREADS=THREADS)
    shares = ceil_div(op.out.width, 4 * THREADS // WAVES) if isinstance(op, AverageRows) else 1
    lowering.emit(Launch(kernel, (ceil_div(rows, WAVES), shares, 1), THREADS, (op,)))


def _lower_attention(lowering: Lowering, op: AttendWithin) -> None:
    block_tiles, blocks = BLOCK_ROWS // TILE, op.block_capacity
    tiles = 2 * block_tiles * ceil_div(op.head_dim, DEPTH) + ceil_div(op.head_dim, TILE)
    block_bytes = tiles * TILE_BYTES + EXCESS_BYTES
    query_tiles = block_tiles if op.head_dim <= WIDEST_PAIRED_HEAD else 1
    stage, attend = (
        Kernel.of(
            "encoder/attend.hip",
            entry,
            ENCODER_THREADS=THREADS,
            HEAD_DIM=op.head_dim,
            QUERY_TILES=query_tiles,
            STAGED_BLOCK_BYTES=block_bytes,
        )
        for entry in ("stage_blocks", "attend_within")
    )
    staged = lowering.scratch.take("staged blocks", op.heads * blocks * block_bytes)
    arguments = (AttendWithinArguments(op, staged),)
    lowering.emit(Launch(stage, (blocks, op.heads, 3), THREADS, arguments, nbytes=3 * op.q.nbytes))
    grid = (ceil_div(blocks * block_tiles // query_tiles, WAVES), op.heads, 1)
    lowering.emit(Launch(attend, grid, THREADS, arguments, operations=4 * op.q.rows**2 * op.q.width))
