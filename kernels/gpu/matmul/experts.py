"""Experts: route, multiply each group of an expert's tokens, and mix the results in order of rank.

Each of a token's choices, the shared expert last, is a pick with its own rows of hidden values and outputs.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated

from ...errors import Unsupported
from ...memory import Buffer
from ...ops import Activation, Experts, SwiGlu
from ...structs import SPLICED, Pointer
from ..launch import Kernel, Launch, Lowering
from .choices import group_size
from .layout import ceil_div
from .operand import NO_OPERAND, Operand, new_operand, operand_for_next
from .parts import SHARED, Activations, ProductPart, RowSet, quantised
from .products import emit_row_pass, multiply, multiply_gated, multiply_self_gated, scratch_rows, source_for
from .shapes import WAVE

GROUP_HEAD = 2
CHOOSE_THREADS = 128
GROUP_THREADS = 1024
MOST_PICKS_IN_FLIGHT = 12
MAX_PICKS = WAVE  # a lane for each


@dataclass(frozen=True)
class RoutingArguments:
    op: Annotated[Experts, SPLICED]
    chosen: Annotated[Buffer, Pointer("int")]  # [pick]: an expert
    mixing: Annotated[Buffer, Pointer("float")]  # [pick]: its weight in the mix
    groups: Annotated[Buffer, Pointer("int")]
    rows: int  # of the bucket
    experts: int
    group_size: int
    group_count: int


@dataclass(frozen=True)
class MixArguments:
    op: Annotated[Experts, SPLICED]
    picks_per_token: int
    outputs: Buffer
    mixing: Annotated[Buffer, Pointer("const float")]
    operand: Operand


def lower_experts(lowering: Lowering, op: Experts) -> None:
    if op.used > (most := MAX_PICKS - (op.shared.parts if op.shared else 1)):
        raise Unsupported(f"the model uses {op.used} experts a token, and a GPU supports at most {most}")
    banks = {0: op.routed} | ({SHARED: op.shared.weights} if op.shared else {})
    first_matrices = [matrix for bank in banks.values() for matrix in bank.first_matrices]
    source = source_for(lowering, op.live, op.x, op.norm, first_matrices)
    batch, mixing = _route(lowering, op)
    outputs = scratch_rows(lowering, "expert outputs", batch.rows * batch.picks_per_token, op.x.width)

    # The shared expert joins the others' launches if it is as wide, and quantised where they are.
    forms = {(bank.up.rows, *map(quantised, (*bank.first_matrices, bank.down))) for bank in banks.values()}
    for together in [banks] if len(forms) == 1 else [{place: bank} for place, bank in banks.items()]:
        _feed_forward(lowering, batch, source, together, op.activation, outputs)

    operand = operand_for_next(lowering, op.out or op.x)
    arguments = MixArguments(op, batch.picks_per_token, outputs=outputs, mixing=mixing, operand=operand)
    in_flight = ceil_div(batch.picks_per_token, ceil_div(batch.picks_per_token, MOST_PICKS_IN_FLIGHT))
    options = {"MIX_APART": bool(op.out), "PICKS_IN_FLIGHT": in_flight}
    emit_row_pass(lowering, "mix_experts", batch.rows, op.x.width, arguments, **options)


def _feed_forward(
    lowering: Lowering,
    batch: RowSet,
    source: Activations,
    banks: Mapping[int, SwiGlu],
    activation: Activation,
    outputs: Buffer,
) -> None:
    down = next(iter(banks.values())).down
    if quantised(down):
        operand = new_operand(lowering.scratch, outputs.rows, down.columns, None)
        hidden, output = Activations(None, operand, by_pick=True), operand
    else:
        values = scratch_rows(lowering, "expert hidden", outputs.rows, down.columns)
        hidden, output = Activations(values, None, by_pick=True), NO_OPERAND
    ups = {place: ProductPart(bank.up, None, bank.up_bias) for place, bank in banks.items()}
    if pairs := {
        place: (ProductPart(bank.gate, None, bank.gate_bias), ups[place])
        for place, bank in banks.items()
        if bank.gate
    }:
        multiply_gated(lowering, batch, source, pairs, activation, hidden.x, output)
    else:
        multiply_self_gated(lowering, batch, source, ups, activation, hidden.x, output)
    downs = {place: ProductPart(bank.down, outputs, bank.down_bias) for place, bank in banks.items()}
    multiply(lowering, batch, hidden, downs)


def _route(lowering: Lowering, op: Experts) -> tuple[RowSet, Buffer]:
    """Emits the routing, and gives the groups that it will form and each pick's weight."""
    rows, experts, shared_parts = op.x.rows, op.routed.up.experts, op.shared.parts if op.shared else 0
    picks_per_token = op.used + shared_parts
    size = group_size(lowering.gpu, rows, op.used, experts)
    # At worst, every expert has a group with just one pick.
    count = min(rows * op.used, (rows * op.used + experts * (size - 1)) // size)
    count += shared_parts * ceil_div(rows, size)
    groups = replace(lowering.scratch.take("expert groups", 4 * count * (GROUP_HEAD + size)), rows=count)
    chosen, mixing = (
        lowering.scratch.take(name, 4 * rows * picks_per_token) for name in ("chosen", "mixing")
    )

    routing = RoutingArguments(
        op,
        chosen=chosen,
        mixing=mixing,
        groups=groups,
        rows=rows,
        experts=experts,
        group_size=size,
        group_count=count,
    )

    def emit(entry: str, workgroups: int, threads: int) -> None:
        kernel = Kernel.of("matmul/routing.hip", entry, LANE_EXPERTS=ceil_div(experts, WAVE)).with_options(
            GATING="GATING_SIGMOID" if op.gating == "sigmoid" else "",
            MIXING_SCALES=bool(op.mixing_scales),
            UNGATED_SHARED=bool(op.shared and not op.shared.score),
            SHARED_PARTS=shared_parts if shared_parts > 1 else 0,
        )
        lowering.emit(Launch(kernel, (workgroups, 1, 1), threads, (routing,)))

    if rows * WAVE <= GROUP_THREADS:
        emit("choose_and_group", 1, min(GROUP_THREADS, WAVE * max(rows, experts // WAVE + 1)))
    else:
        emit("choose_experts", ceil_div(rows * WAVE, CHOOSE_THREADS), CHOOSE_THREADS)
        emit("group_choices", 1, GROUP_THREADS)
    return RowSet(op.live, rows, groups, size, experts, picks_per_token, op.used), mixing
