"""Launches for Mamba (hip/mamba/)."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Annotated

from ...mamba_ops import MAMBA_HEAD_DIM, Mamba
from ...memory import Buffer, ceil_div
from ...structs import SPLICED
from ..launch import WAVE, Gpu, Kernel, Launch, Lowering
from ..matmul.operand import operand_for_next
from ..matmul.products import scratch_rows
from .common import COLUMN_LANES, store_period

PREPARE_THREADS = 256
SCAN_BUCKET = 64  # steps up to this size do not repay the scan's launches
SCAN_ROWS = 16  # nor do sequences with fewer repay its start
STRIP_THREADS = 128


@dataclass(frozen=True)
class MambaArguments:
    op: Annotated[Mamba, SPLICED]
    prepared: Buffer
    long_rows: int  # a sequence with this many goes through the scan


@dataclass(frozen=True)
class MambaScan:
    """The shape of hip/mamba/scan.hip."""

    columns: int  # for each thread
    overlap: int


def lower_mamba(lowering: Lowering, op: Mamba) -> None:
    rows, sequences = op.out.rows, min(op.table.sequences.rows, op.out.rows)
    scans = rows > SCAN_BUCKET
    prepared = scratch_rows(lowering, "prepared", rows, op.prepared_width)
    layer = MambaArguments(op, prepared, SCAN_ROWS if scans else rows + 1)
    choice = f"mamba {op.heads} {rows}"
    # More columns for a thread mean fewer copies of B and C, but a few sequences must reach every unit.
    columns = 4 if scans else lowering.choose(choice, [4, 2] if sequences > 8 else [2, 4])
    decode = Launch(
        _kernel(op, "decode.hip", "mamba_decode", BLOCK_THREADS=STRIP_THREADS, COLUMNS=columns),
        (_strips(op, columns), sequences, 1),
        STRIP_THREADS,
        (layer,),
    )
    if scans:
        prepare = _kernel(op, "rows.hip", "mamba_prepare", BLOCK_THREADS=PREPARE_THREADS)
        grid = ceil_div(op.vbc.width, 4 * PREPARE_THREADS), rows, 1
        lowering.emit(Launch(prepare, grid, PREPARE_THREADS, (layer,)))
        lowering.emit(decode)
        shape = lowering.choose(choice, _scans(op, lowering.gpu))
        lowering.emit(replace(_scan(op, shape, layer), choice=choice))
    else:
        nbytes = 2 * sequences * op.state.matrices.row_nbytes
        lowering.emit(replace(decode, nbytes=nbytes, operations=op.operations, choice=choice))
    threads = max(WAVE, 1 << (op.group_heads * MAMBA_HEAD_DIM // 4 - 1).bit_length())
    finish = _kernel(op, "rows.hip", "mamba_finish", BLOCK_THREADS=threads)
    grid = op.groups, rows, 1 if scans else 3
    lowering.emit(Launch(finish, grid, threads, (layer, operand_for_next(lowering, op.out))))


def _kernel(op: Mamba, source: str, entry: str, **macros: int) -> Kernel:
    return Kernel.of(f"mamba/{source}", entry, STORE_PERIOD=store_period(op.state.max_drafts), **macros)


def _strips(op: Mamba, columns: int) -> int:
    return op.heads * MAMBA_HEAD_DIM * COLUMN_LANES // (STRIP_THREADS * columns)


def _scans(op: Mamba, gpu: Gpu) -> list[MambaScan]:
    """On NVIDIA, the finest cut that gives each strip a unit."""
    if gpu.vendor == "amd":
        return [MambaScan(2, 2), MambaScan(4, 2)]
    halves, whole = MambaScan(2, 8), MambaScan(4, 4)
    return [halves, whole] if _strips(op, halves.columns) <= gpu.units else [whole, halves]


def _scan(op: Mamba, shape: MambaScan, layer: MambaArguments) -> Launch:
    macros = {"BLOCK_THREADS": STRIP_THREADS, "COLUMNS": shape.columns, "OVERLAP": shape.overlap}
    return Launch(
        _kernel(op, "scan.hip", "mamba_scan", **macros),
        (_strips(op, shape.columns), 1, 1),
        STRIP_THREADS,
        (layer,),
        operations=op.operations,
        early=False,  # or its few long workgroups crowd onto the units that fall free first
    )
