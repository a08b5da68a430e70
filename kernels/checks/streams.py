"""Checks of the ops on residual streams, and of the convolution with a ring."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from .. import ops, stream_ops
from ..backend import Backend, Program
from ..memory import Buffer, TensorType
from ..table import StepTable, bucket_for
from .check import Check, CheckResult
from .playback import DRAFTS, LENGTHS, SLOTS, Subject, judge, normal_rows, usual_schedules
from .rig import Operands

ROWS = bucket_for(sum(LENGTHS))
SHORT = (37, 9)  # enough for ops that take each row alone


def _streams(count: int, width: int, backend: Backend) -> CheckResult:
    make, rows = Operands(), bucket_for(sum(SHORT))
    x, gates, normed, again, gated = (make.activations(rows, count * width) for _ in range(5))
    y, mixed, active = (make.activations(rows, width) for _ in range(3))
    shares, norm = make.activations(rows, count), make.norm(count * width)

    def program(table: StepTable) -> Program:
        n, live = table.rows.rows, table.live_rows
        add = stream_ops.AddToStreams(live, x.take(n), shares.take(n), y.take(n))
        return [
            add,
            stream_ops.NormalizeStreams(live, x.take(n), norm, count, normed.take(n)),
            add,
            stream_ops.MixStreams(live, normed.take(n), gates.take(n), mixed.take(n)),
            stream_ops.Silu(live, mixed.take(n), active.take(n)),
            stream_ops.NormalizeStreams(live, gates.take(n), norm, count, again.take(n)),
            stream_ops.GateStreams(live, normed.take(n), again.take(n), y.take(n), gated.take(n)),
        ]

    inputs = {buffer: normal_rows(make.rng, buffer.width, SHORT) for buffer in (x, gates, y, shares)}
    subject = Subject(program, inputs, [x, normed, mixed, active, gated], SHORT)
    return judge(backend, subject, usual_schedules(SHORT), 1e-5)


def _handoffs(backend: Backend) -> CheckResult:
    """A backend may hand each output straight to the next matrix, as int8."""
    make, rows, count, width, rank = Operands(), bucket_for(sum(SHORT)), 4, 96, 32
    x, normed, gates = (make.activations(rows, count * width) for _ in range(3))
    low, active, out = (make.activations(rows, rank) for _ in range(3))
    mixed, convolved, y = (make.activations(rows, width) for _ in range(3))
    norm, taps, ring = make.norm(x.width), make.vector(2 * width), _ring(1, width)
    products = [(normed, low), (active, gates), (mixed, y), (convolved, out)]
    weights = [make.matrix(TensorType.Q8_0, to.width, source.width) for source, to in products]

    def program(table: StepTable) -> Program:
        n, live = table.rows.rows, table.live_rows
        givers: list[ops.Op] = [
            stream_ops.NormalizeStreams(live, x.take(n), norm, count, normed.take(n)),
            stream_ops.Silu(live, low.take(n), active.take(n)),
            stream_ops.MixStreams(live, normed.take(n), gates.take(n), mixed.take(n)),
            ops.RingConvolve(table, y.take(n), taps, 1, ring, convolved.take(n)),
        ]
        takers = [
            ops.Project(live, source.take(n), None, (ops.Target(weight, to.take(n)),))
            for (source, to), weight in zip(products, weights, strict=True)
        ]
        return [op for pair in zip(givers, takers, strict=True) for op in pair]

    subject = Subject(program, {x: normal_rows(make.rng, x.width, SHORT)}, [out], SHORT)
    return judge(backend, subject, usual_schedules(SHORT), 1e-2)


def _ring(history: int, width: int) -> Buffer:
    size = (history + DRAFTS) * width
    return Buffer.new("slots", SLOTS, 64 + size).columns(size, 64)


def _ring_convolve(taps: int, dilation: int, width: int, gated: bool, backend: Backend) -> CheckResult:
    """With gates it is like LFM2's, and without like Flash-Next's."""
    make, ring = Operands(), _ring((taps - 1) * dilation, width)
    x, before, after, out = (make.activations(ROWS, width) for _ in range(4))
    weights = make.vector(taps * width)

    def program(table: StepTable) -> Program:
        n = table.rows.rows
        convolve = partial(ops.RingConvolve, table, x.take(n), weights, dilation, ring, out.take(n))
        return [
            convolve(before.take(n), after.take(n)) if gated else convolve(activated=True, accumulate=True)
        ]

    inputs = {buffer: normal_rows(make.rng, width) for buffer in ((x, before, after) if gated else (x, out))}
    return judge(backend, Subject(program, inputs, [out]), usual_schedules(), 1e-6)


def checks() -> Iterator[Check]:
    yield Check("streams-4x1184", partial(_streams, 4, 1184))
    yield Check("streams-3x32", partial(_streams, 3, 32))
    yield Check("streams-handoff", _handoffs)
    yield Check("ring-convolve-4by3", partial(_ring_convolve, 4, 3, 1184, False))
    yield Check("ring-convolve-3by1-gated", partial(_ring_convolve, 3, 1, 96, True))
