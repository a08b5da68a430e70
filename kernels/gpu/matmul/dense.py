"""Project and GatedProject."""

from __future__ import annotations

from ...ops import GatedProject, Project
from ..launch import Lowering
from .operand import NO_OPERAND, operand_for_next
from .parts import MAX_TARGETS, ProductPart, RowSet, fuses
from .products import multiply, multiply_gated, source_for


def lower_project(lowering: Lowering, op: Project) -> None:
    parts = [ProductPart(target.weight, target.out, target.bias) for target in op.targets]
    source = source_for(lowering, op.live, op.x, op.norm, [part.matrix for part in parts])
    output = NO_OPERAND
    if len(parts) == 1 and fuses(parts[0].matrix):
        output = operand_for_next(lowering, op.targets[0].out)
    for first in range(0, len(parts), MAX_TARGETS):
        together = dict(enumerate(parts[first : first + MAX_TARGETS]))
        multiply(lowering, RowSet(op.live, op.x.rows), source, together, add=op.accumulate, output=output)


def lower_gated_project(lowering: Lowering, op: GatedProject) -> None:
    source = source_for(lowering, op.live, op.x, op.norm, [op.gate, op.up])
    output = operand_for_next(lowering, op.out)
    multiply_gated(lowering, RowSet(op.live, op.x.rows), source, {0: (op.gate, op.up)}, op.out, output)
