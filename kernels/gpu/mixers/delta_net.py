"""Launches for DeltaNet."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Annotated

from ...ops import DELTA_DIM, DeltaNet
from ...structs import SPLICED
from ..launch import Argument, Gpu, Kernel, Launch, Lowering
from ..matmul.operand import operand_for_next
from .common import COLUMN_LANES, divide_up

STAGING_THREADS = 256
TAIL_THREADS = 256
STRIP_BUCKET = 128  # steps up to this size do not repay the strips' two launches
OPERATIONS = 7 * DELTA_DIM * DELTA_DIM  # for a row and head


@dataclass(frozen=True)
class Strips:
    """How hip/mixers/delta_strips.hip cuts a head."""

    threads: int
    columns: int  # for each thread
    overlap: int

    @property
    def count(self) -> int:
        return DELTA_DIM * COLUMN_LANES // (self.threads * self.columns)


@dataclass(frozen=True)
class DeltaArguments:
    op: Annotated[DeltaNet, SPLICED]
    long_rows: int  # a sequence with this many rows, and no drafts, is cut into strips; it never fits_ring


def lower_delta_net(lowering: Lowering, op: DeltaNet) -> None:
    count = op.out.rows
    choice = f"delta_net {op.value_heads} {count}" if count > STRIP_BUCKET else None
    strips = lowering.choose(choice, _cuts(op.value_heads, lowering.gpu)) if choice else None
    # Strips are up to three times as quick for one sequence, but three fill the GPU without them.
    net = DeltaArguments(op, count // 3 + 1 if strips else count + 1)
    operand = operand_for_next(lowering, op.out)
    launches = [_whole_heads(op, (net, operand), counts_work=not strips)]
    if strips:
        launches.append(_strips(op, strips, net))
        launches.append(_tail(op, "delta_norm", op.out.width, count, (net, operand)))
    for launch in launches:
        lowering.emit(replace(launch, choice=choice))
    if count > op.state.max_drafts + 1:
        lowering.emit(_tail(op, "delta_ring", op.qkv.width, _sequences(op), (net,)))


def _sequences(op: DeltaNet) -> int:
    return min(op.table.sequences.rows, op.out.rows)


def _cuts(heads: int, gpu: Gpu) -> list[Strips | None]:
    """Each strip repeats the convolution, so the best cut is the finest that gives each a unit."""
    overlap = 2 if gpu.vendor == "amd" else 8
    cuts = [Strips(128, 2, overlap), Strips(256, 2, overlap)]
    best = next((cut for cut in cuts if heads * cut.count <= gpu.units), None)
    return [best, *(cut for cut in (*cuts, None) if cut != best)]


def _whole_heads(op: DeltaNet, arguments: tuple[Argument, ...], counts_work: bool) -> Launch:
    return Launch(
        Kernel.of("mixers/delta_net.hip", "delta_net", **_macros(op)),
        (op.value_heads, _sequences(op), 1),
        STAGING_THREADS,
        arguments,
        nbytes=2 * _sequences(op) * op.state.matrices.row_nbytes * counts_work,
        operations=op.out.rows * op.value_heads * OPERATIONS * counts_work,
        early=op.out.rows <= STRIP_BUCKET,
    )


def _strips(op: DeltaNet, strips: Strips, net: Argument) -> Launch:
    macros = {"STATE_THREADS": strips.threads, "COLUMNS": strips.columns, "OVERLAP": strips.overlap}
    return Launch(
        Kernel.of("mixers/delta_strips.hip", "delta_strips", **macros, **_macros(op)),
        (op.value_heads * strips.count, _sequences(op), 1),
        STAGING_THREADS + strips.threads,
        (net,),
        operations=op.out.rows * op.value_heads * OPERATIONS,
        early=False,  # or its few long workgroups crowd onto the units that fall free first
    )


def _tail(op: DeltaNet, entry: str, width: int, height: int, arguments: tuple[Argument, ...]) -> Launch:
    kernel = Kernel.of("mixers/delta_tail.hip", entry, BLOCK_THREADS=TAIL_THREADS, **_macros(op))
    return Launch(kernel, (divide_up(width, 4 * TAIL_THREADS), height, 1), TAIL_THREADS, arguments)


def _macros(op: DeltaNet) -> dict[str, int]:
    return {
        "RING_LENGTH": op.state.ring_length(op.state.max_drafts),
        "LOG_LENGTH": op.state.log_length(op.state.max_drafts),
        "GROUPED": int(op.grouped),
        "SIGMOID_GATE": int(op.sigmoid_gate),
    }
