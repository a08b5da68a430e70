"""Launches for the ops on residual streams, and for the convolution with a ring."""

from __future__ import annotations

from .. import ops, stream_ops
from ..memory import ceil_div
from ..stream_ops import StreamOp
from .launch import Argument, Kernel, Launch, Lowering
from .matmul.operand import operand_for_next
from .matmul.products import ROW_THREADS


def lower(lowering: Lowering, op: StreamOp) -> None:
    def emit(entry: str, parts: int, rows: int, *others: Argument, stream_width: int = 0) -> None:
        kernel = Kernel("streams.hip", entry).with_options(FOURS=_parts(stream_width))
        lowering.emit(Launch(kernel, (parts, rows, 1), ROW_THREADS, (op, *others)))

    match op:
        case stream_ops.Silu() | stream_ops.MixStreams():
            entry = "apply_silu" if isinstance(op, stream_ops.Silu) else "mix_streams"
            emit(entry, _parts(op.out.width), op.out.rows, operand_for_next(lowering, op.out))
        case stream_ops.AddToStreams():
            after = lowering.following
            if isinstance(after, stream_ops.NormalizeStreams) and (after.x, after.streams) == (
                op.x,
                op.gates.width,
            ):
                lowering.handoffs["add to streams", lowering.index + 1] = op
            else:
                emit("add_to_streams", op.gates.width, op.x.rows, stream_width=op.y.width)
        case stream_ops.NormalizeStreams():
            operand, width = operand_for_next(lowering, op.out), op.x.width // op.streams
            if added := lowering.handoffs.pop(("add to streams", lowering.index), None):
                emit("add_and_normalize_streams", op.streams, op.x.rows, operand, added, stream_width=width)
            else:
                emit("normalize_streams", op.streams, op.x.rows, operand, stream_width=width)
        case stream_ops.GateStreams():
            emit("gate_streams", op.out.width // op.value.width, op.out.rows)


def lower_ring_convolve(lowering: Lowering, op: ops.RingConvolve) -> None:
    kernel = Kernel.of("mixers/ring_convolve.hip", "ring_convolve", TAP_COUNT=op.taps)
    arguments = op, operand_for_next(lowering, op.out)
    lowering.emit(Launch(kernel, (_parts(op.x.width), op.x.rows, 1), ROW_THREADS, arguments))


def _parts(width: int) -> int:
    return ceil_div(width, 4 * ROW_THREADS)
