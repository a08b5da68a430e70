"""Checks of what other families add to a feed-forward network: activations, biases, routers, output norms."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from .. import ops
from ..backend import Backend, Program
from ..memory import Matrix, TensorType
from ..table import StepTable, bucket_for
from .check import Check, CheckResult
from .dense import product_tolerance
from .playback import Subject, at_once, in_steps, judge, normal_rows
from .rig import Operands

T = TensorType
LENGTHS = (44, 17, 3)
ROWS = bucket_for(sum(LENGTHS))
SCHEDULES = {"at once": at_once(LENGTHS), "in steps": in_steps(LENGTHS, (1, 4, 30), 3, 1)}
LARGE_GAIN = 3000.0  # a norm with it takes a gate times an up value far past f16's 65,504


def _add_rows(width: int, run: int, paired: bool, backend: Backend) -> CheckResult:
    """A scale alone, and then the whole op, whose result a quantised matrix reads."""
    make = Operands()
    x, y, z, out = (make.activations(ROWS, columns) for columns in (width, width, width, 32))
    norm, y_norm, z_norm = (make.norm(run) for _ in range(3))
    reader, reader_norm = make.matrix(T.Q8_0, out.width, width), make.norm(width)

    def program(table: StepTable) -> Program:
        live, n = table.live_rows, table.rows.rows
        pair = ops.NormedPair(y_norm, z.take(n), z_norm) if paired else None
        return [
            ops.AddRows(live, None, x.take(n), None, x.take(n), 1.7),
            ops.AddRows(live, x.take(n), y.take(n), norm, x.take(n), 0.6, pair),
            ops.Project(live, x.take(n), reader_norm, (ops.Target(reader, out.take(n)),)),
        ]

    inputs = {buffer: normal_rows(make.rng, width, LENGTHS) for buffer in (x, y, z)[: 2 + paired]}
    for rows in inputs[y]:
        rows *= 1e6
    return judge(backend, Subject(program, inputs, [x, out], LENGTHS), SCHEDULES, product_tolerance([T.Q8_0]))


def _activate(activation: ops.Activation, backend: Backend) -> CheckResult:
    make = Operands()
    gates, both, out = (make.activations(ROWS, width) for width in (96, 192, 96))

    def program(table: StepTable) -> Program:
        n = table.rows.rows
        ups = both.take(n).columns(96, first=96)
        return [ops.Activate(table.live_rows, gates.take(n), ups, activation, out.take(n))]

    inputs = {
        each: [5 * rows for rows in normal_rows(make.rng, each.width, LENGTHS)] for each in (gates, both)
    }
    inputs[gates][0][0, :2] = -1e20, -200
    return judge(backend, Subject(program, inputs, [out], LENGTHS), SCHEDULES, 1e-6)


def _cap_logits(cap: float, backend: Backend) -> CheckResult:
    make = Operands()
    logits = make.activations(ROWS, 4099)
    bias = make.vector(logits.width) if cap else None

    def program(table: StepTable) -> Program:
        return [ops.CapLogits(table.live_rows, logits.take(table.rows.rows), cap, 0.7, bias)]

    inputs = {logits: [40 * rows for rows in normal_rows(make.rng, logits.width, LENGTHS)]}
    return judge(backend, Subject(program, inputs, [logits], LENGTHS), SCHEDULES, 1e-6)


def _large(make: Operands, kind: TensorType, rows: int, columns: int, experts: int = 1) -> Matrix:
    return replace(make.matrix(kind, rows, columns, experts), large_inputs=True)


def _gelu_network(kind: TensorType, gain: float, backend: Backend) -> CheckResult:
    make, width, inner = Operands(), 96, 160
    x, middle, norm = make.activations(ROWS, width), make.activations(ROWS, inner), make.norm(width, gain)
    gate, up, down = (
        _large(make, kind, *shape) for shape in ((inner, width), (inner, width), (width, inner))
    )

    def program(table: StepTable) -> Program:
        live, n = table.live_rows, table.rows.rows
        return [
            ops.GatedProject(live, x.take(n), norm, gate, up, middle.take(n), "gelu"),
            ops.Project(live, middle.take(n), None, (ops.Target(down, x.take(n)),)),
        ]

    subject = Subject(program, {x: normal_rows(make.rng, width, LENGTHS)}, [x], LENGTHS)
    return judge(backend, subject, SCHEDULES, 2 * product_tolerance([kind]))


def _experts(
    kinds: Sequence[TensorType],
    backend: Backend,
    *,
    activation: ops.Activation = "silu",
    gating: ops.Gating = "softmax",
    gain: float = 1.0,
    scaled: bool = False,
    shared_parts: int = 1,
) -> CheckResult:
    """As gpt-oss has them if clamped, Gemma with GELU, GLM with sigmoid gating, and Nemotron with ReLU.

    Neither width is a multiple of 64, and the first ends in the middle of a second block of 256.
    """
    make, width, inner, count = Operands(scaled=scaled), 288, 96, 7

    def swiglu(experts: int) -> ops.SwiGlu:
        shapes = (inner, width), (inner, width), (width, inner)
        matrices = [_large(make, kind, *shape, experts) for kind, shape in zip(kinds, shapes, strict=True)]
        biased = activation == "clamped"
        biases = [make.vector(experts * rows, -3, 3) if biased else None for rows, _ in shapes]
        return ops.SwiGlu(None if activation == "relu" else matrices[0], matrices[1], matrices[2], *biases)

    x, out, scores = (make.activations(ROWS, columns) for columns in (width, width, count))
    norm, routed, apart = make.norm(width, gain), swiglu(count), activation == "gelu"
    shared = ops.SharedExpert(swiglu(shared_parts), None) if gating == "sigmoid" else None
    selection_bias = make.vector(count, -0.3, 0.3) if gating == "sigmoid" else None
    mixing_scales = None if activation == "clamped" else make.vector(count, 0.5, 2.5)

    def program(table: StepTable) -> Program:
        live, n = table.live_rows, table.rows.rows
        plain = ops.Experts(
            live, x.take(n), norm, scores.take(n), 3, routed, shared, None, activation, gating
        )
        fields = replace(plain, selection_bias=selection_bias, mixing_scales=mixing_scales)
        return [replace(fields, out=out.take(n)) if apart else fields]

    inputs = {buffer: normal_rows(make.rng, buffer.width, LENGTHS) for buffer in (x, scores)}
    subject = Subject(program, inputs, [x, out] if apart else [x], LENGTHS)
    return judge(backend, subject, SCHEDULES, 2 * product_tolerance(kinds))


def _experts_beside(backend: Backend) -> CheckResult:
    """Gemma 4's layer, in which a dense network and experts read one sum, each through its own norm."""
    make, width, inner, count = Operands(), 288, 96, 5
    x, y, dense, mix = (make.activations(ROWS, width) for _ in range(4))
    middle, scores = make.activations(ROWS, inner), make.activations(ROWS, count)
    dense_norm, experts_norm = make.norm(width), make.norm(width)
    shapes = (inner, width), (inner, width), (width, inner)
    gate, up, down = (make.matrix(T.Q8_0, *shape) for shape in shapes)
    banks = [make.matrix(T.Q8_0, *shape, count) for shape in shapes]
    routed = ops.SwiGlu(banks[0], banks[1], banks[2])

    def program(table: StepTable) -> Program:
        live, n = table.live_rows, table.rows.rows
        return [
            ops.AddRows(live, x.take(n), y.take(n), None, x.take(n)),
            ops.GatedProject(live, x.take(n), dense_norm, gate, up, middle.take(n), "gelu"),
            ops.Project(live, middle.take(n), None, (ops.Target(down, dense.take(n)),)),
            ops.Experts(live, x.take(n), experts_norm, scores.take(n), 2, routed, None, mix.take(n), "gelu"),
        ]

    inputs = {buffer: normal_rows(make.rng, buffer.width, LENGTHS) for buffer in (x, y, scores)}
    subject = Subject(program, inputs, [dense, mix], LENGTHS)
    return judge(backend, subject, SCHEDULES, 2 * product_tolerance([T.Q8_0]))


def checks() -> Iterator[Check]:
    yield Check("add-rows-2816", partial(_add_rows, 2816, 2816, False))
    yield Check("add-rows-2816+pair", partial(_add_rows, 2816, 2816, True))
    yield Check("add-rows-3x96", partial(_add_rows, 288, 96, False))
    yield Check("add-rows-8x12", partial(_add_rows, 96, 12, False))
    for activation in ("gelu", "sigmoid", "clamped", "relu"):
        yield Check(f"activate-96-{activation}", partial(_activate, activation))
    yield Check("cap-logits-30", partial(_cap_logits, 30.0))
    yield Check("cap-logits-0", partial(_cap_logits, 0.0))
    yield Check("feed-forward-96-gelu-Q8_0", partial(_gelu_network, T.Q8_0, 1.0))
    yield Check("feed-forward-96-gelu-large-F16", partial(_gelu_network, T.F16, LARGE_GAIN))
    for kind in (T.MXFP4, T.F16):
        yield Check(
            f"experts-288-clamped-{kind.name}", partial(_experts, [kind] * 3, activation="clamped", gain=4)
        )
    mixed = T.Q8_0, T.F32, T.Q8_0
    yield Check(
        "experts-288-clamped-scaled-Q8_0-F32", partial(_experts, mixed, activation="clamped", scaled=True)
    )
    for kind in (T.Q8_0, T.F16):
        large = partial(_experts, [kind] * 3, activation="gelu", gain=LARGE_GAIN)
        yield Check(f"experts-288-gelu-large-{kind.name}", large)
    yield Check("experts-288-beside-Q8_0", _experts_beside)
    yield Check("experts-288-sigmoid-Q8_0", partial(_experts, [T.Q8_0] * 3, gating="sigmoid"))
    squared = partial(_experts, activation="relu", gating="sigmoid", shared_parts=2)
    yield Check("experts-288-relu-Q5_0-Q8_0", partial(squared, [T.Q5_0, T.Q5_0, T.Q8_0]))
    yield Check("experts-288-relu-large-F16", partial(squared, [T.F16] * 3, gain=LARGE_GAIN))
    yield Check("experts-288-relu-scaled-Q8_0", partial(squared, [T.Q8_0] * 3, scaled=True))
