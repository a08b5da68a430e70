"""Launches for AddRows and CapLogits (hip/pointwise.hip)."""

from __future__ import annotations

from .. import ops
from ..memory import ceil_div
from .launch import Kernel, Launch, Lowering
from .matmul.mix import NO_MIX, Mix
from .matmul.operand import NO_OPERAND, operand_for_experts_beside, operand_for_next
from .matmul.products import ROW_THREADS


def lower_add_rows(lowering: Lowering, op: ops.AddRows) -> None:
    assert op.run % 4 == 0 and op.y.width % op.run == 0
    fours, paired = ceil_div(op.run, 4 * ROW_THREADS), int(bool(op.pair))
    mix: Mix = lowering.handoffs.pop(("mix", lowering.index), NO_MIX)
    operands = []
    if op.run % ops.ACTIVATION_BLOCK == 0:
        found = operand_for_next(lowering, op.out), operand_for_experts_beside(lowering, op.out)
        operands = [operand for operand in found if operand.blocks]
    kernel = Kernel.of("pointwise.hip", "add_rows", FOURS=fours, PAIRED=paired, OPERANDS=len(operands))
    first, second, *_ = *operands, NO_OPERAND, NO_OPERAND
    grid = (op.out.rows, op.y.width // op.run, 1)
    lowering.emit(Launch(kernel.with_options(**mix.macros), grid, ROW_THREADS, (op, first, second, mix)))


def lower_cap_logits(lowering: Lowering, op: ops.CapLogits) -> None:
    grid = (op.logits.rows, ceil_div(op.logits.width, 4 * ROW_THREADS), 1)
    lowering.emit(Launch(Kernel.of("pointwise.hip", "cap_logits"), grid, ROW_THREADS, (op,)))
