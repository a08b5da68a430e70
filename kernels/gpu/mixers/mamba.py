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
from .common import COLUMN_LANES, WAVE, divide_up

PREPARE_THREADS = 256
DECODING_BUCKET = 128  # up to here, moving the states takes longer than the rows do


@dataclass(frozen=True)
class MambaArguments:
    op: Annotated[Mamba, SPLICED]
    prepared: Buffer


@dataclass(frozen=True)
class ScanShape:
    """How hip/mamba/scan.hip cuts a head."""

    threads: int
    columns: int  # for each thread
    overlap: int

    @property
    def strips(self) -> int:
        return MAMBA_HEAD_DIM * COLUMN_LANES // (self.threads * self.columns)


def lower_mamba(lowering: Lowering, op: Mamba) -> None:
    rows, sequences = op.out.rows, min(op.table.sequences.rows, op.out.rows)
    layer = MambaArguments(op, scratch_rows(lowering, "prepared", rows, op.prepared_width))
    choice = f"mamba {op.heads} {rows}"
    shape = lowering.choose(choice, _shapes(op.heads, rows, lowering.gpu))

    prepare = Kernel.of("mamba/rows.hip", "mamba_prepare", BLOCK_THREADS=PREPARE_THREADS)
    grid = divide_up(op.vbc.width, 4 * PREPARE_THREADS), rows, 1
    lowering.emit(Launch(prepare, grid, PREPARE_THREADS, (layer,)))
    macros = {"BLOCK_THREADS": shape.threads, "COLUMNS": shape.columns, "OVERLAP": shape.overlap}
    lowering.emit(
        Launch(
            Kernel.of("mamba/scan.hip", "mamba_scan", **macros),
            (op.heads * shape.strips, sequences, 1),
            shape.threads,
            (layer,),
            nbytes=2 * sequences * op.state.matrices.row_nbytes,
            operations=op.operations,
            choice=choice,
            early=rows
            <= DECODING_BUCKET,  # or its few long workgroups crowd onto the units that fall free first
        )
    )
    threads = max(WAVE, 1 << (op.group_heads * MAMBA_HEAD_DIM // 4 - 1).bit_length())
    finish = Kernel.of("mamba/rows.hip", "mamba_finish", BLOCK_THREADS=threads)
    lowering.emit(Launch(finish, (op.groups, rows, 1), threads, (layer, operand_for_next(lowering, op.out))))


def _shapes(heads: int, rows: int, gpu: Gpu) -> list[ScanShape]:
    """More columns for a thread mean fewer reads of B and C, but one sequence must reach every unit."""
    overlap = 1 if rows <= DECODING_BUCKET else 2 if gpu.vendor == "amd" else 8
    halves, whole = ScanShape(128, 2, overlap), ScanShape(128, 4, min(overlap, 4))
    if rows <= DECODING_BUCKET:
        return [halves, ScanShape(256, 2, overlap)]
    first = whole if gpu.vendor == "nvidia" and heads * halves.strips > gpu.units else halves
    return list(dict.fromkeys([first, halves, whole, ScanShape(256, 1, overlap)]))
