"""Launches that multiply some matrices by the same activations, whatever their types."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ...memory import F32, Buffer, Matrix, Vector, ceil_div, round_up
from ...ops import Activation, LiveCount, RmsNorm
from ..launch import Argument, Kernel, Launch, Lowering
from .choices import shapes_for
from .floats import multiply_floats
from .layout import codebooks_for
from .operand import NO_OPERAND, Operand, block_count, handed_operand, new_operand
from .parts import (
    SHARED,
    Activations,
    Parts,
    ProductPart,
    RowSet,
    TokenBatch,
    batch_argument,
    cost_of,
    has_expert_biases,
    quantised,
    targets_argument,
)
from .shapes import NEVER_STAGED_TOKENS, SLAB_ROWS, Problem, Product

ROW_THREADS = 256


@dataclass(frozen=True)
class OperandArguments:
    live: LiveCount
    x: Buffer
    operand: Operand


@dataclass(frozen=True)
class GateArguments:
    live: LiveCount
    picks_per_token: int
    gates: Buffer
    ups: Buffer
    out: Buffer | None
    operand: Operand


@dataclass(frozen=True)
class RescaleArguments:
    batch: TokenBatch
    raw: Buffer | None
    out: Buffer | None
    scales: Vector | None
    bias: Vector | None
    width: int
    shared_expert: bool
    accumulate: bool


def scratch_rows(lowering: Lowering, name: str, rows: int, width: int) -> Buffer:
    stride = 4 * round_up(width, 4)
    return replace(
        lowering.scratch.take(name, rows * stride), rows=rows, width=width, stride=stride, dtype=F32
    )


def emit_row_pass(
    lowering: Lowering, entry: str, rows: int, columns: int, arguments: Argument, **options: int | str
) -> None:
    grid = (rows, ceil_div(columns, 4 * ROW_THREADS), 1)
    kernel = Kernel.of("matmul/rows.hip", entry).with_options(**options)
    lowering.emit(Launch(kernel, grid, ROW_THREADS, (arguments,)))


def _activation_macro(activation: Activation | None) -> str:
    """Empty for the default of hip/matmul/activation.h."""
    return "" if activation in (None, "silu") else f"ACTIVATION_{activation}".upper()


def emit_gate(lowering: Lowering, activation: Activation, arguments: GateArguments) -> None:
    gates = arguments.gates
    emit_row_pass(
        lowering, "gate", gates.rows, gates.width, arguments, ACTIVATION=_activation_macro(activation)
    )


def source_for(
    lowering: Lowering, live: Buffer, x: Buffer, norm: RmsNorm | None, matrices: Sequence[Matrix]
) -> Activations:
    """The op's input, made into an operand now unless nothing needs that or an earlier op has done it."""
    operand = handed_operand(lowering)
    if operand is None and any(map(quantised, matrices)):
        operand = new_operand(lowering.next_operand_area(), x.rows, x.width, norm)
        emit_row_pass(lowering, "make_operand", x.rows, x.width, OperandArguments(live, x, operand))
    return Activations(x, operand, norm)


def multiply(
    lowering: Lowering,
    batch: RowSet,
    source: Activations,
    parts: Parts,
    *,
    add: bool = False,
    output: Operand = NO_OPERAND,
    passed: Buffer | None = None,
) -> None:
    """One launch for the quantised matrices, which may also store `output`, and others for the floats."""
    floats = {place: part for place, part in parts.items() if not quantised(part.matrix)}
    scaled = {place: part for place, part in floats.items() if part.matrix.scales}
    plain = {place: part for place, part in floats.items() if place not in scaled}
    multiply_floats(lowering, batch, source, plain, add)
    if chosen := {place: part for place, part in parts.items() if place not in floats}:
        _emit_product(lowering, batch, source, chosen, None, add, output, passed=passed)
    if scaled:
        _multiply_scaled_floats(lowering, batch, source, scaled, add)


def _multiply_scaled_floats(
    lowering: Lowering, batch: RowSet, source: Activations, parts: Parts, add: bool
) -> None:
    """Float weights rarely have scales, so those take a pass of their own."""
    raw = {
        place: ProductPart(
            part.matrix,
            scratch_rows(lowering, f"raw {place}", batch.rows, part.matrix.rows) if add else part.out,
        )
        for place, part in parts.items()
    }
    multiply_floats(lowering, batch, source, raw, False)
    kernel = Kernel.of("rescale.hip", "rescale", GROUPED=int(bool(batch.groups)))
    kernel = kernel.with_options(EXPERT_BIASES=has_expert_biases(batch, parts))
    for place, part in parts.items():
        grid = (batch.tokens, ceil_div(part.matrix.rows, ROW_THREADS), max(1, batch.group_count))
        arguments = RescaleArguments(
            batch=batch_argument(batch, source),
            raw=raw[place].out,
            out=part.out,
            scales=part.matrix.scales,
            bias=part.bias,
            width=part.matrix.rows,
            shared_expert=bool(batch.groups) and place >= SHARED,
            accumulate=add,
        )
        lowering.emit(Launch(kernel, grid, ROW_THREADS, (arguments,)))


def multiply_gated(
    lowering: Lowering,
    batch: RowSet,
    source: Activations,
    pairs: Mapping[int, tuple[ProductPart, ProductPart]],
    activation: Activation,
    out: Buffer | None,
    output: Operand,
) -> None:
    """activation(gate u, up u), for a pair at place 0, at SHARED, or at both. The pairs have no `out`."""
    given = {place + side: pair[side] for place, pair in pairs.items() for side in (0, 1)}
    matrices = [part.matrix for part in given.values()]
    one_type = all(gate.matrix.type == up.matrix.type for gate, up in pairs.values())
    if all(map(quantised, matrices)) and (one_type or batch.tokens <= NEVER_STAGED_TOKENS):
        parts = {place: ProductPart(part.matrix, out, part.bias) for place, part in given.items()}
        _emit_product(lowering, batch, source, parts, activation, False, output)
        return
    rows, width = batch.rows * batch.picks_per_token, matrices[0].rows
    sides = [scratch_rows(lowering, name, rows, width) for name in ("gates", "ups")]
    parts = {place: replace(part, out=sides[place % 2]) for place, part in given.items()}
    # A launch has room for one matrix of each expert.
    for sides_together in [(0,), (1,)] if batch.groups else [(0, 1)]:
        chosen = {place: part for place, part in parts.items() if place % 2 in sides_together}
        multiply(lowering, batch, source, chosen)
    arguments = GateArguments(
        batch.live, batch.picks_per_token, gates=sides[0], ups=sides[1], out=out, operand=output
    )
    emit_gate(lowering, activation, arguments)


def multiply_self_gated(
    lowering: Lowering,
    batch: RowSet,
    source: Activations,
    ups: Parts,
    activation: Activation,
    out: Buffer | None,
    output: Operand,
) -> None:
    """activation(up u, up u), as multiply_gated would give it."""
    matrices = [part.matrix for part in ups.values()]
    if all(map(quantised, matrices)):
        parts = {place: replace(part, out=out) for place, part in ups.items()}
        _emit_product(lowering, batch, source, parts, activation, False, output, self_gated=True)
        return
    raw = scratch_rows(lowering, "ups", batch.rows * batch.picks_per_token, matrices[0].rows)
    multiply(lowering, batch, source, {place: replace(part, out=raw) for place, part in ups.items()})
    emit_gate(lowering, activation, GateArguments(batch.live, batch.picks_per_token, raw, raw, out, output))


def _emit_product(
    lowering: Lowering,
    batch: RowSet,
    source: Activations,
    parts: Parts,
    activation: Activation | None,
    add: bool,
    output: Operand,
    self_gated: bool = False,
    passed: Buffer | None = None,
) -> None:
    """With an activation, the parts are gate and up pairs, unless each is its own gate."""
    assert source.operand
    gated = activation is not None and not self_gated
    kinds = tuple(sorted({part.matrix.type for part in parts.values()}))
    targets, slabs = targets_argument(batch, parts, kinds, SLAB_ROWS, gated, add)
    blocks = block_count(source.operand.columns)
    problem = Problem(kinds, slabs, blocks, batch.tokens, batch.group_count, gated, batch.has_sorted_groups)
    shape = lowering.choose(key := problem.key, shapes_for(lowering.gpu, problem))
    product = Product(
        targets=targets,
        batch=batch_argument(batch, source),
        input=source.operand,
        output=output,
        passed=passed,
        codebooks=codebooks_for(kinds),
        eps=source.norm.eps if source.norm else 0.0,
        cut=shape.cut,
    )
    finishing: dict[str, int | str] = {
        "ACTIVATION": _activation_macro(activation),
        "EXPERT_BIASES": has_expert_biases(batch, parts),
        "SCALED": any(part.matrix.scales for part in parts.values()),
        "SELF_GATED": self_gated,
        "TO_HEADS": output.columns + passed.width if passed else 0,
        **batch.macros,
    }
    for launch in shape.launches(lowering, product, finishing):
        nbytes, operations = cost_of(batch, parts) if launch.kernel.entry.endswith("product") else (0, 0)
        lowering.emit(launch.noted(key, nbytes, operations))
