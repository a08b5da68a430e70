"""Project, GatedProject and Activate."""

from __future__ import annotations

from ...ops import Activate, GatedProject, Project
from ..launch import Lowering
from .operand import NO_OPERAND, operand_for_next
from .parts import MAX_TARGETS, ProductPart, RowSet, quantised
from .products import GateArguments, emit_gate, multiply, multiply_gated, source_for


def lower_project(lowering: Lowering, op: Project) -> None:
    parts = [ProductPart(target.weight, target.out, target.bias) for target in op.targets]
    source = source_for(lowering, op.live, op.x, op.norm, [part.matrix for part in parts])
    output = NO_OPERAND
    if len(parts) == 1 and quantised(parts[0].matrix):
        output = operand_for_next(lowering, op.targets[0].out)
    for wanted in (False, True):  # floats never share a launch with the others, so they take no place in it
        alike = [part for part in parts if quantised(part.matrix) == wanted]
        for first in range(0, len(alike), MAX_TARGETS):
            together = dict(enumerate(alike[first : first + MAX_TARGETS]))
            multiply(lowering, RowSet(op.live, op.x.rows), source, together, add=op.accumulate, output=output)


def lower_gated_project(lowering: Lowering, op: GatedProject) -> None:
    source = source_for(lowering, op.live, op.x, op.norm, [op.gate, op.up])
    output = operand_for_next(lowering, op.out)
    pair = ProductPart(op.gate, None), ProductPart(op.up, None)
    multiply_gated(lowering, RowSet(op.live, op.x.rows), source, {0: pair}, op.activation, op.out, output)


def lower_activate(lowering: Lowering, op: Activate) -> None:
    operand = operand_for_next(lowering, op.out)
    emit_gate(lowering, op.activation, GateArguments(op.live, 1, op.gates, op.ups, op.out, operand))
