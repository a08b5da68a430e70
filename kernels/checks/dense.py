"""Checks of the ops that keep no state: every tensor type, in every kind of matrix."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from .. import ops
from ..arithmetic import rope_frequencies
from ..backend import Backend, Program
from ..memory import I32, TENSOR_TYPES, Buffer, TensorType, round_up
from ..table import StepTable, bucket_for
from ..tensor_types import BLOCK_SIZES
from .check import Check, CheckResult
from .playback import LARGE_LENGTHS, LENGTHS, Subject, at_once, in_steps, judge, normal_rows, usual_schedules
from .rig import Operands

T = TensorType
ROWS = bucket_for(sum(LENGTHS))


def product_tolerance(kinds: Sequence[TensorType], exact_codes: bool = False) -> float:
    """The reference has a backend's int8 codes, unless a norm now and then makes the two round differently.

    It never rounds to f16, so a backend that widens quantised weights is held to F16's limit.
    """
    floats = {T.F32: 1e-5, T.F16: 1e-3, T.BF16: 5e-3}
    return max(floats.get(kind, 1e-4 if exact_codes else 1e-3) for kind in kinds)


def _columns(*kinds: TensorType) -> int:
    """Three blocks of 256, or with smaller blocks, an end in the middle of the third."""
    return round_up(608, max(BLOCK_SIZES[kind][0] for kind in kinds))


def _embed(kind: TensorType, backend: Backend) -> CheckResult:
    make = Operands()
    weight = make.matrix(kind, 75, _columns(kind))
    out, sampled = make.activations(ROWS, weight.columns), Buffer.new("sampled", 1, 8, I32)
    subject = Subject(
        lambda table: [ops.Embed(table, sampled, weight, out.take(table.rows.rows))],
        {},
        [out],
        tokens=[make.rng.integers(-8, weight.rows, length) for length in LENGTHS],
        constants={sampled: make.rng.integers(weight.rows, size=(1, 8))},
    )
    schedules = {"at once": at_once(LENGTHS), "in steps": in_steps(LENGTHS, (1, 200), 0, 0)}
    return judge(backend, subject, schedules, 1e-6)


def _project(
    targets: Sequence[tuple[TensorType, int]],
    backend: Backend,
    *,
    columns: int = 0,
    normed: bool = False,
    scaled: bool = False,
    lengths: Sequence[int] = LENGTHS,
) -> CheckResult:
    """With a norm it has biases, like a layer's first matrices; without, it accumulates, like its last."""
    make, kinds, most = Operands(scaled=scaled), [kind for kind, _ in targets], bucket_for(sum(lengths))
    columns = columns or _columns(*kinds)
    x, norm = make.activations(most, columns), make.norm(columns) if normed else None
    weights = [make.matrix(kind, rows, columns) for kind, rows in targets]
    outs = [make.activations(most, rows) for _, rows in targets]
    biases = [make.vector(rows) if normed and index % 2 else None for index, (_, rows) in enumerate(targets)]
    inputs = {x: normal_rows(make.rng, columns, lengths)}
    inputs[x][0][3, 32:64] = 0
    if not normed:
        inputs |= {out: normal_rows(make.rng, out.width, lengths) for out in outs}

    def program(table: StepTable) -> Program:
        n = table.rows.rows
        bound = tuple(map(ops.Target, weights, [out.take(n) for out in outs], biases))
        return [ops.Project(table.live_rows, x.take(n), norm, bound, accumulate=not normed)]

    subject = Subject(program, inputs, outs, lengths)
    tolerance = product_tolerance(kinds, exact_codes=backend.int8_products and not normed)
    return judge(backend, subject, usual_schedules(lengths), tolerance)


def _feed_forward(
    gate: TensorType,
    up: TensorType,
    down: TensorType,
    backend: Backend,
    lengths: Sequence[int] = LENGTHS,
    scaled: bool = False,
) -> CheckResult:
    make, width, inner = Operands(scaled=scaled), 256, 512 if _columns(down) == 768 else 160
    most = bucket_for(sum(lengths))
    x, middle, norm = make.activations(most, width), make.activations(most, inner), make.norm(width)
    weights = make.matrix(gate, inner, width), make.matrix(up, inner, width), make.matrix(down, width, inner)

    def program(table: StepTable) -> Program:
        live, n = table.live_rows, table.rows.rows
        return [
            ops.GatedProject(live, x.take(n), norm, weights[0], weights[1], middle.take(n)),
            ops.Project(live, middle.take(n), None, (ops.Target(weights[2], x.take(n)),), accumulate=True),
        ]

    subject = Subject(program, {x: normal_rows(make.rng, width, lengths)}, [x], lengths)
    return judge(backend, subject, usual_schedules(lengths), 2 * product_tolerance([gate, up, down]))


def _experts(
    routed: Sequence[TensorType],
    shared: TensorType | None,
    backend: Backend,
    lengths: Sequence[int] = LENGTHS,
    scaled: bool = False,
    count: int = 12,
    used: int = 3,
) -> CheckResult:
    make, width = Operands(scaled=scaled), 256
    inner = max(32, *(BLOCK_SIZES[kind][0] for kind in routed))

    def swiglu(kinds: Sequence[TensorType], inner: int, experts: int) -> ops.SwiGlu:
        shapes = (inner, width), (inner, width), (width, inner)
        gate, up, down = (make.matrix(k, *shape, experts) for k, shape in zip(kinds, shapes, strict=True))
        return ops.SwiGlu(gate, up, down)

    x, scores, score = (make.activations(bucket_for(sum(lengths)), columns) for columns in (width, count, 1))
    norm, routed_weights = make.norm(width), swiglu(routed, inner, count)
    shared_weights = swiglu([shared] * 3, 256 if _columns(shared) == 768 else 64, 1) if shared else None
    inputs = {
        buffer: normal_rows(make.rng, buffer.width, lengths)
        for buffer in (x, scores, score)[: 2 + bool(shared)]
    }
    inputs[scores][1][:] = np.rint(inputs[scores][1])  # ties
    for rows in inputs[scores]:
        rows[:, 2] += 2  # one expert gets most tokens, and one none
        rows[:, 7] -= 20

    def program(table: StepTable) -> Program:
        n = table.rows.rows
        extra = ops.SharedExpert(shared_weights, score.take(n)) if shared_weights else None
        return [ops.Experts(table.live_rows, x.take(n), norm, scores.take(n), used, routed_weights, extra)]

    tolerance = 2 * product_tolerance([*routed, shared or T.F32])
    return judge(backend, Subject(program, inputs, [x], lengths), usual_schedules(lengths), tolerance)


def _normalize(width: int, backend: Backend) -> CheckResult:
    make = Operands()
    x, out, norm = make.activations(ROWS, width), make.activations(ROWS, width), make.norm(width)

    def program(table: StepTable) -> Program:
        return [ops.Normalize(table.live_rows, x.take(table.rows.rows), norm, out.take(table.rows.rows))]

    return judge(backend, Subject(program, {x: normal_rows(make.rng, width)}, [out]), usual_schedules(), 1e-6)


def _project_heads(kind: TensorType, heads: int, columns: int, passed: int, backend: Backend) -> CheckResult:
    make = Operands()
    weight = make.matrix(kind, 96, columns, heads)
    x, out = (make.activations(ROWS, heads * (size + passed)) for size in (columns, weight.rows))

    def program(table: StepTable) -> Program:
        n = table.rows.rows
        return [ops.ProjectHeads(table.live_rows, x.take(n), weight, out.take(n), passed)]

    subject = Subject(program, {x: normal_rows(make.rng, x.width)}, [out])
    return judge(
        backend, subject, usual_schedules(), product_tolerance([kind], exact_codes=backend.int8_products)
    )


def _angles(first_position: int, backend: Backend, lead: int = 0, temperature: float = 0.0) -> CheckResult:
    out, frequencies = Operands.activations(ROWS, 64), tuple(rope_frequencies(1e7, 32))
    subject = Subject(
        lambda table: [
            ops.Angles(
                table, frequencies, out.take(table.rows.rows), lead=lead, temperature=temperature, span=24
            )
        ],
        {},
        [out],
        first_position=first_position,
    )
    return judge(backend, subject, usual_schedules(), 1e-6)


def checks() -> Iterator[Check]:
    for kind in TENSOR_TYPES:
        yield Check(f"embed-{kind.name}", partial(_embed, kind))
        yield Check(f"project-{kind.name}", partial(_project, [(kind, 83)]))
    mixes = {
        "delta": [(T.Q6_K, 160), (T.Q4_K, 64), (T.Q4_K, 6), (T.Q4_K, 6)],
        "floats": [(T.Q5_K, 64), (T.Q8_0, 48), (T.F16, 4), (T.F32, 4)],
        "router": [(T.F32, 40), (T.BF16, 1)],
        "rare": [(T.IQ4_XS, 32), (T.IQ2_S, 32), (T.Q3_K, 32)],
    }
    for name, targets in mixes.items():
        yield Check(f"project-mixed-{name}", partial(_project, targets, normed=True))
    for kind, heads, columns, passed in ((T.Q5_0, 33, 192, 64), (T.Q4_K, 3, 512, 0), (T.F16, 3, 96, 64)):
        yield Check(f"project-heads-{kind.name}", partial(_project_heads, kind, heads, columns, passed))
    yield Check("angles-ahead-heated", partial(_angles, 100, lead=1, temperature=0.3))
    yield Check("project-narrow", partial(_project, [(T.Q8_0, 40), (T.F16, 40)], columns=32))
    yield Check("project-large", partial(_project, [(T.Q4_K, 600)], columns=5376, lengths=(400, 70, 9)))
    for kinds in (
        (T.Q4_K, T.Q4_K, T.Q6_K),
        (T.Q8_0, T.Q8_0, T.Q8_0),
        (T.F16, T.F16, T.F16),
        (T.IQ3_S, T.Q5_K, T.Q5_0),
        (T.BF16, T.Q4_0, T.F32),
    ):
        yield Check("feed-forward-" + "-".join(kind.name for kind in kinds), partial(_feed_forward, *kinds))
    for routed, shared in (
        ((T.Q4_K, T.Q4_K, T.Q6_K), T.Q4_K),
        ((T.F16, T.F16, T.F16), T.F16),
        ((T.MXFP4, T.MXFP4, T.MXFP4), T.Q8_0),
        ((T.IQ2_XXS, T.Q3_K, T.Q5_K), None),
    ):
        yield Check("experts-" + "-".join(kind.name for kind in routed), partial(_experts, routed, shared))
    usual = T.Q4_K, T.Q4_K, T.Q6_K
    yield Check("feed-forward-2000-rows", partial(_feed_forward, *usual, lengths=LARGE_LENGTHS))
    yield Check("experts-2000-rows", partial(_experts, usual, T.Q4_K, lengths=LARGE_LENGTHS))
    many = partial(_experts, [T.Q8_0] * 3, T.Q8_0, lengths=(40, 9), count=512, used=10)
    yield Check("experts-10-of-512", many)
    yield Check("project-scaled", partial(_project, mixes["floats"], normed=True, scaled=True))
    yield Check("feed-forward-scaled", partial(_feed_forward, *usual, scaled=True))
    yield Check("experts-scaled-Q4_K", partial(_experts, usual, T.Q4_K, scaled=True))
    yield Check("experts-scaled-NVFP4", partial(_experts, [T.NVFP4] * 3, T.NVFP4, scaled=True))
    yield Check("experts-scaled-F16", partial(_experts, [T.F16] * 3, T.F16, scaled=True))
    for width in (192, 5120):
        yield Check(f"normalize-{width}", partial(_normalize, width))
    for first_position in (0, 1_000_000):
        yield Check(f"angles-{first_position}", partial(_angles, first_position))
