"""Project, GatedProject and Activate."""

from __future__ import annotations

from ...ops import Activate, GatedProject, Project
from ..launch import Lowering
from .heads import output_for_heads
from .operand import NO_OPERAND, operand_for_next
from .parts import MAX_TARGETS, ProductPart, RowSet, quantised
from .products import GateArguments, emit_gate, multiply, multiply_gated, source_for


def lower_project(lowering: Lowering, op: Project) -> None:
    parts = [ProductPart(target.weight, target.out, target.bias) for target in op.targets]
    source = source_for(lowering, op.live, op.x, op.norm, [part.matrix for part in parts])
    output, passed = NO_OPERAND, None
    if len(parts) <= MAX_TARGETS and all(quantised(part.matrix) for part in parts):
        last = op.targets[-1].out
        if len(parts) == 1:
            output, passed = output_for_heads(lowering, last)
        if not output.blocks:
            output = operand_for_next(lowering, last)
        if output.blocks:  # a launch stores it for its first target
            parts.insert(0, parts.pop())
    for wanted in (False, True):  # floats never share a launch with the others, so they take no place in it
        alike = [part for part in parts if quantised(part.matrix) == wanted]
        for first in range(0, len(alike), MAX_TARGETS):
            together = dict(enumerate(alike[first : first + MAX_TARGETS]))
            multiply(
                lowering,
                RowSet(op.live, op.x.rows),
                source,
                together,
                add=op.accumulate,
                output=output,
                passed=passed,
            )


def lower_gated_project(lowering: Lowering, op: GatedProject) -> None:
    source = source_for(lowering, op.live, op.x, op.norm, [op.gate, op.up])
    output = operand_for_next(lowering, op.out)
    pair = ProductPart(op.gate, None), ProductPart(op.up, None)
    multiply_gated(lowering, RowSet(op.live, op.x.rows), source, {0: pair}, op.activation, op.out, output)


def lower_activate(lowering: Lowering, op: Activate) -> None:
    operand = operand_for_next(lowering, op.out)
    emit_gate(lowering, op.activation, GateArguments(op.live, 1, op.gates, op.ups, op.out, operand))
