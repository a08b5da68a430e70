"""Launches for DeltaNet (hip/mixers/delta.h)."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Annotated

from ...memory import Buffer, ceil_div, round_up
from ...ops import DELTA_DIM, DeltaNet
from ...structs import SPLICED
from ..launch import WAVE, Argument, Gpu, Kernel, Launch, Lowering
from ..matmul.operand import operand_for_next
from ..matmul.products import scratch_rows
from .common import COLUMN_LANES, store_period

HEAD_THREADS = 256
PREPARE_THREADS, PREPARE_ROWS = 128, 8
TAIL_THREADS = 256
SCAN_BUCKET = 128  # steps up to this size do not repay the scan's launches
SCAN_ROWS = 32  # nor do sequences with fewer repay its start. It is more than a ring holds
STRIP = 16
OPERATIONS = 7 * DELTA_DIM * DELTA_DIM  # for a row and head


@dataclass(frozen=True)
class Scan:
    """The shape of hip/mixers/delta_scan.hip."""

    heads: int
    tile_rows: int
    unrolled_runs: int

    @property
    def shared_bytes(self) -> int:
        runs = self.tile_rows // 4
        for_a_head = STRIP * (runs + 1) + runs * (COLUMN_LANES * (STRIP + 4) + STRIP) + runs
        return 2 * (self.tile_rows * 2 * DELTA_DIM * 4 + 16 * (self.heads * for_a_head + runs))


@dataclass(frozen=True)
class DeltaArguments:
    op: Annotated[DeltaNet, SPLICED]
    long_rows: int  # a sequence with this many certain rows goes through the scan
    queries_and_keys: Buffer | None = None  # for the scan: [key head][row]
    row_gates: Buffer | None = None  # and [row][value head]


def lower_delta_net(lowering: Lowering, op: DeltaNet) -> None:
    rows = op.out.rows
    choice = f"delta_scan {op.value_heads} {rows}" if rows > SCAN_BUCKET else None
    scan = lowering.choose(choice, _scans(op, lowering.gpu)) if choice else None
    net = DeltaArguments(op, rows + 1)
    if scan:
        queries_and_keys = scratch_rows(lowering, "queries and keys", op.key_heads, rows * 2 * DELTA_DIM)
        gates = scratch_rows(lowering, "gates", rows, 4 * op.value_heads)
        net = DeltaArguments(op, SCAN_ROWS, queries_and_keys, gates)
    arguments = net, operand_for_next(lowering, op.out)
    heads = _whole_heads(op, lowering.gpu, arguments)
    if scan:
        launches = [
            _prepare(op, net),
            _scan(op, scan, net),
            replace(heads, nbytes=0, operations=0, early=False),  # it loads what the scan stores
            _tail(op, "delta_finish", op.out.width, rows, arguments),
        ]
    elif rows > op.state.max_drafts + 1:
        launches = [heads, _tail(op, "delta_ring", op.qkv.width, _sequences(op), (net,))]
    elif rows > 1:
        launches = [heads]
    else:
        launches = [replace(heads, kernel=Kernel.of("mixers/delta_token.hip", "delta_token", **_macros(op)))]
    for launch in launches:
        lowering.emit(launch.noted(choice, launch.nbytes, launch.operations))


def _sequences(op: DeltaNet) -> int:
    return min(op.table.sequences.rows, op.out.rows)


def _scans(op: DeltaNet, gpu: Gpu) -> list[Scan | None]:
    """A scan's extra passes through memory pay only if whole heads would leave half the units idle."""
    heads = max(count for count in (1, 2, 3, 4) if op.value_heads // op.key_heads % count == 0)
    if gpu.vendor == "amd":
        scans = [Scan(heads, 8, 1)]
    elif heads <= 2:
        scans = [Scan(heads, 32, 2), Scan(heads, 16, 1)]
    else:
        scans = [Scan(heads, 16, 1)]
    processors = gpu.units // 2 if gpu.vendor == "amd" else gpu.units  # a workgroup spreads over two CUs
    return [*scans, None] if 2 * op.value_heads <= processors else [None, *scans]


def _whole_heads(op: DeltaNet, gpu: Gpu, arguments: tuple[Argument, ...]) -> Launch:
    takes_turns = op.out.rows <= SCAN_BUCKET and op.value_heads * _sequences(op) > 2 * gpu.units
    macros = {
        "AHEAD": gpu.units * (takes_turns and gpu.vendor == "nvidia"),
        "STAGED_ROWS": _staged_rows(op, gpu),
    }
    return Launch(
        Kernel.of("mixers/delta_net.hip", "delta_net", **macros, **_macros(op)),
        (op.value_heads, _sequences(op), 1),
        HEAD_THREADS,
        arguments,
        nbytes=2 * _sequences(op) * op.state.matrices.row_nbytes,
        operations=op.out.rows * op.value_heads * OPERATIONS,
        early=op.out.rows <= SCAN_BUCKET,
    )


def _staged_rows(op: DeltaNet, gpu: Gpu) -> int:
    """On AMD, as few as hold the longest replay, since LDS limits the heads that run at once."""
    replay = store_period(op.state.max_drafts) + op.state.max_drafts
    return max(round_up(replay, 4), 8) if gpu.vendor == "amd" else 16


def _prepare(op: DeltaNet, net: Argument) -> Launch:
    macros = {"BLOCK_THREADS": PREPARE_THREADS, "RUN": PREPARE_ROWS}
    return Launch(
        Kernel.of("mixers/delta_prepare.hip", "delta_prepare", **macros, **_macros(op)),
        (ceil_div(2 * op.key_heads * WAVE, PREPARE_THREADS), ceil_div(op.out.rows, PREPARE_ROWS), 1),
        PREPARE_THREADS,
        (net,),
        nbytes=2 * op.out.rows * 2 * op.key_heads * DELTA_DIM * 4,
    )


def _scan(op: DeltaNet, scan: Scan, net: Argument) -> Launch:
    macros = {
        "HEADS": scan.heads,
        "STRIP": STRIP,
        "TILE_ROWS": scan.tile_rows,
        "UNROLLED_RUNS": scan.unrolled_runs,
        "SHARED_BYTES": scan.shared_bytes,
    }
    return Launch(
        Kernel.of("mixers/delta_scan.hip", "delta_scan", **macros, **_macros(op)),
        (DELTA_DIM // STRIP, op.value_heads // op.key_heads // scan.heads, op.key_heads),
        STRIP * COLUMN_LANES + (scan.heads + 1) * WAVE,
        (net,),
        shared_bytes=scan.shared_bytes,
        operations=op.out.rows * op.value_heads * OPERATIONS,
        early=False,  # or its few long workgroups crowd onto the units that fall free first
    )


def _tail(op: DeltaNet, entry: str, width: int, height: int, arguments: tuple[Argument, ...]) -> Launch:
    kernel = Kernel.of("mixers/delta_tail.hip", entry, BLOCK_THREADS=TAIL_THREADS, **_macros(op))
    return Launch(kernel, (ceil_div(width, 4 * TAIL_THREADS), height, 1), TAIL_THREADS, arguments)


def _macros(op: DeltaNet) -> dict[str, int]:
    return {
        "RING_LENGTH": op.state.ring_length(op.state.max_drafts),
        "LOG_LENGTH": op.state.log_length(op.state.max_drafts),
        "STORE_PERIOD": store_period(op.state.max_drafts),
        "KEY_HEADS": op.key_heads,
        "VALUE_HEADS": op.value_heads,
        "GROUPED": int(op.grouped),
        "SIGMOID_GATE": int(op.sigmoid_gate),
    }
