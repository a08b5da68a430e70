"""Launches for Mamba (hip/mamba/)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

from ...mamba_ops import MAMBA_HEAD_DIM, Mamba
from ...memory import Buffer
from ...structs import SPLICED
from ..launch import Gpu, Kernel, Launch, Lowering
from ..matmul.operand import operand_for_next
from ..matmul.products import scratch_rows
from .common import COLUMN_LANES, WAVE, divide_up, store_period

PREPARE_THREADS = 256
FUSED_BUCKET = 32  # up to here, the recurrence prepares its own rows
DECODING_BUCKET = 128  # up to here, moving the states takes longer than the rows do


@dataclass(frozen=True)
class MambaArguments:
    op: Annotated[Mamba, SPLICED]
    prepared: Buffer


@dataclass(frozen=True)
class ScanShape:
    """How hip/mamba/strip.h cuts a head."""

    threads: int
    columns: int  # for each thread
    overlap: int
    prepares: bool = False  # hip/mamba/decode.hip, in place of scan.hip

    @property
    def strips(self) -> int:
        return MAMBA_HEAD_DIM * COLUMN_LANES // (self.threads * self.columns)


def lower_mamba(lowering: Lowering, op: Mamba) -> None:
    rows, sequences = op.out.rows, min(op.table.sequences.rows, op.out.rows)
    layer = MambaArguments(op, scratch_rows(lowering, "prepared", rows, op.prepared_width))
    choice = f"mamba {op.heads} {rows}"
    shape = lowering.choose(choice, _shapes(op.heads, rows, lowering.gpu))

    period = {"STORE_PERIOD": store_period(op.state.max_drafts)}
    macros = {"BLOCK_THREADS": shape.threads, "COLUMNS": shape.columns, **period}
    if shape.prepares:
        scan = Kernel.of("mamba/decode.hip", "mamba_decode", **macros)
    else:
        scan = Kernel.of("mamba/scan.hip", "mamba_scan", OVERLAP=shape.overlap, **macros)
        prepare = Kernel.of("mamba/rows.hip", "mamba_prepare", BLOCK_THREADS=PREPARE_THREADS, **period)
        grid = divide_up(op.vbc.width, 4 * PREPARE_THREADS), rows, 1
        lowering.emit(Launch(prepare, grid, PREPARE_THREADS, (layer,), choice=choice))
    lowering.emit(
        Launch(
            scan,
            (op.heads * shape.strips, sequences, 1),
            shape.threads,
            (layer,),
            nbytes=2 * sequences * op.state.matrices.row_nbytes,
            operations=op.operations,
            choice=choice,
            # A large step's few long workgroups would crowd onto the units that fall free first.
            early=rows <= DECODING_BUCKET,
        )
    )
    threads = max(WAVE, 1 << (op.group_heads * MAMBA_HEAD_DIM // 4 - 1).bit_length())
    finish = Kernel.of("mamba/rows.hip", "mamba_finish", BLOCK_THREADS=threads, **period)
    grid = op.groups, rows, 3 if rows <= FUSED_BUCKET else 1
    lowering.emit(Launch(finish, grid, threads, (layer, operand_for_next(lowering, op.out))))


def _shapes(heads: int, rows: int, gpu: Gpu) -> list[ScanShape]:
    """More columns for a thread mean fewer reads of B and C, but one sequence must reach every unit."""
    overlap = 1 if rows <= DECODING_BUCKET else 2 if gpu.vendor == "amd" else 8
    halves, whole = ScanShape(128, 2, overlap), ScanShape(128, 4, min(overlap, 4))
    if rows <= FUSED_BUCKET:
        return [ScanShape(128, 2, 1, prepares=True), ScanShape(128, 4, 1, prepares=True), halves]
    if rows <= DECODING_BUCKET:
        return [halves, ScanShape(256, 2, overlap)]
    first = whole if gpu.vendor == "nvidia" and heads * halves.strips > gpu.units else halves
    return list(dict.fromkeys([first, halves, whole, ScanShape(256, 1, overlap)]))
