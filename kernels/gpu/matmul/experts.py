"""Experts: route, multiply each group of an expert's tokens, and mix the results in order of rank.

Each of a token's choices, the shared expert last, is a pick with its own rows of hidden values and outputs.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ...errors import Unsupported
from ...ops import Activation, AddRows, Experts, SwiGlu
from ..launch import WAVE, Lowering
from .choices import group_size
from .mix import Mix, MixArguments
from .mixed_nvidia import can_mix, mixed_product
from .operand import NO_OPERAND, new_operand, operand_for_next
from .parts import SHARED, Activations, ProductPart, RowSet, quantised
from .products import emit_row_pass, multiply, multiply_gated, multiply_self_gated, scratch_rows, source_for
from .routing import MOST_CHOOSING_ROWS, emit_routing, new_router

# These round experts' outputs to f16, at every token count, since memory sets the pace of a prefill's mix.
HALF_OUTPUT_VENDORS = ("amd",)
MAX_PICKS = WAVE  # a lane for each


def lower_experts(lowering: Lowering, op: Experts) -> None:
    if op.used > (most := MAX_PICKS - (op.shared.parts if op.shared else 1)):
        raise Unsupported(f"the model uses {op.used} experts a token, and a GPU supports at most {most}")
    banks = {0: op.routed} | ({SHARED: op.shared.weights} if op.shared else {})
    first_matrices = [matrix for bank in banks.values() for matrix in bank.first_matrices]
    source = source_for(lowering, op.live, op.x, op.norm, first_matrices)
    rows, experts = op.x.rows, op.routed.up.experts
    size = group_size(lowering.gpu, rows, op.used, experts, op.routed.first_matrices)
    router = new_router(lowering, op, size)
    batch = RowSet(op.live, rows, router.groups, size, experts, router.picks_per_token, op.used)
    routes_itself = size == rows <= MOST_CHOOSING_ROWS and all(map(quantised, op.routed.first_matrices))
    if not routes_itself:
        emit_routing(lowering, router, rows)
    picks, outputs, halves = rows * batch.picks_per_token, None, NO_OPERAND
    if lowering.gpu.vendor in HALF_OUTPUT_VENDORS and all(quantised(bank.down) for bank in banks.values()):
        halves = new_operand(lowering.scratch, picks, op.x.width, None, "expert outputs")
    else:
        outputs = scratch_rows(lowering, "expert outputs", picks, op.x.width)
    mix = Mix(outputs, halves, router.mixing, batch.picks_per_token)

    # The shared expert joins the others' launches if it is as wide, and quantised where they are.
    forms = {(bank.up.rows, *map(quantised, (*bank.first_matrices, bank.down))) for bank in banks.values()}
    mixed_later = _next_op_mixes(lowering, op)
    may_mix_itself = routes_itself and len(forms) == 1 and not mixed_later
    for together in [banks] if len(forms) == 1 else [{place: bank} for place, bank in banks.items()]:
        own_router = router if routes_itself and 0 in together else None
        hidden = _hidden_values(lowering, replace(batch, router=own_router), source, together, op.activation)
        downs = {place: ProductPart(bank.down, outputs, bank.down_bias) for place, bank in together.items()}
        if may_mix_itself and can_mix(lowering.gpu, batch, downs):
            arguments = MixArguments(op, mix, operand_for_next(lowering, op.out or op.x))
            lowering.emit(mixed_product(lowering.gpu, batch, hidden, downs, arguments))
            return
        multiply(lowering, batch, hidden, downs, output=halves)

    if mixed_later:
        lowering.handoffs["mix", lowering.index + 1] = mix
        return
    arguments = MixArguments(op, mix, operand_for_next(lowering, op.out or op.x))
    emit_row_pass(lowering, "mix_experts", rows, op.x.width, arguments, MIX_APART=bool(op.out), **mix.macros)


def _next_op_mixes(lowering: Lowering, op: Experts) -> bool:
    """AddRows can, since it takes no scratch memory of its own."""
    after = lowering.following
    if not (isinstance(after, AddRows) and after.pair and after.live == op.live):
        return False
    return after.pair.z == op.out and all(other != op.out for other in (after.x, after.y, after.out))


def _hidden_values(
    lowering: Lowering,
    batch: RowSet,
    source: Activations,
    banks: Mapping[int, SwiGlu],
    activation: Activation,
) -> Activations:
    """The experts' first product, which forms the groups if the batch has a router."""
    picks = batch.rows * batch.picks_per_token
    down = next(iter(banks.values())).down
    if quantised(down):
        operand = new_operand(lowering.scratch, picks, down.columns, None)
        hidden, output = Activations(None, operand, by_pick=True), operand
    else:
        values = scratch_rows(lowering, "expert hidden", picks, down.columns)
        hidden, output = Activations(values, None, by_pick=True), NO_OPERAND
    ups = {place: ProductPart(bank.up, None, bank.up_bias) for place, bank in banks.items()}
    if quantised(down):
        lowering.handoffs["down", lowering.index] = down  # the first product may fetch some of it
    if pairs := {
        place: (ProductPart(bank.gate, None, bank.gate_bias), ups[place])
        for place, bank in banks.items()
        if bank.gate
    }:
        multiply_gated(lowering, batch, source, pairs, activation, hidden.x, output)
    else:
        multiply_self_gated(lowering, batch, source, ups, activation, hidden.x, output)
    lowering.handoffs.pop(("down", lowering.index), None)
    return hidden
