"""ProjectHeads: the experts' products, on groups that need no router (hip/matmul/spread.hip)."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Annotated

from ...memory import Buffer
from ...ops import LiveCount, ProjectHeads
from ...structs import Pointer
from ..launch import Kernel, Launch, Lowering
from .choices import group_size
from .layout import WAVE, ceil_div
from .operand import NO_OPERAND, Operand, new_operand
from .parts import Activations, ProductPart, RowSet, quantised
from .products import multiply
from .routing import GROUP_HEAD


@dataclass(frozen=True)
class SpreadArguments:
    live: LiveCount
    x: Buffer
    out: Buffer
    operand: Operand
    groups: Annotated[Buffer, Pointer("int")]
    heads: int
    passed: int
    group_size: int
    head_groups: int


def lower_project_heads(lowering: Lowering, op: ProjectHeads) -> None:
    rows, heads, weight = op.x.rows, op.heads, op.weight
    x, out = _by_head(op.x, heads), _by_head(op.out, heads)
    size = group_size(lowering.gpu, rows, 1, 1)
    count = heads * ceil_div(rows, size)
    groups = replace(lowering.scratch.take("head groups", 4 * count * (GROUP_HEAD + size)), rows=count)
    operand = new_operand(lowering.scratch, x.rows, weight.columns, None) if quantised(weight) else None
    spread = SpreadArguments(
        op.live, x, out, operand or NO_OPERAND, groups, heads, op.passed, size, count // heads
    )
    lowering.emit(Launch(Kernel.of("matmul/spread.hip", "spread_heads"), (rows, heads, 1), WAVE, (spread,)))
    # With WAVE picks a token, a choice is its own pick, however many heads there are.
    batch = RowSet(op.live, rows, groups, size, heads, picks_per_token=WAVE, used=heads)
    source = Activations(x.columns(weight.columns), operand, by_pick=True)
    multiply(lowering, batch, source, {0: ProductPart(weight, out.columns(weight.rows, op.passed))})


def _by_head(buffer: Buffer, heads: int) -> Buffer:
    assert buffer.contiguous
    return replace(
        buffer, rows=buffer.rows * heads, width=buffer.width // heads, stride=buffer.row_nbytes // heads
    )
