"""ProjectHeads: the experts' products, on groups that need no router (hip/matmul/spread.hip)."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Annotated

from ...memory import Buffer, ceil_div
from ...ops import LiveCount, Project, ProjectHeads
from ...structs import Pointer
from ..launch import WAVE, Kernel, Launch, Lowering
from .choices import group_size
from .operand import (
    GROUP,
    NO_OPERAND,
    Operand,
    can_recut,
    handed_operand,
    new_operand,
    operand_for_heads,
    operand_for_next,
)
from .parts import Activations, ProductPart, RowSet, quantised
from .products import ROW_THREADS, multiply
from .routing import GROUP_HEAD
from .shapes import NEVER_STAGED_TOKENS


@dataclass(frozen=True)
class SpreadArguments:
    live: LiveCount
    x: Buffer
    out: Buffer
    operand: Operand
    groups: Annotated[Buffer, Pointer("int")]
    rows: int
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
    operand = handed = handed_operand(lowering)
    if operand is None and quantised(weight):
        operand = new_operand(lowering.scratch, x.rows, weight.columns, None)
    unrecorded = handed is not None and size == rows <= NEVER_STAGED_TOKENS
    if not unrecorded:
        spread = SpreadArguments(
            op.live, x, out, operand or NO_OPERAND, groups, rows, heads, op.passed, size, count // heads
        )
        lanes = 1 if handed else WAVE
        kernel = Kernel.of("matmul/spread.hip", "spread_heads", SPREAD_LANES=lanes)
        lowering.emit(Launch(kernel, (ceil_div(rows * lanes, ROW_THREADS), heads, 1), ROW_THREADS, (spread,)))
    # With WAVE picks a token, a choice is its own pick, however many heads there are.
    batch = RowSet(op.live, rows, groups, size, heads, picks_per_token=WAVE, used=heads, by_head=unrecorded)
    source = Activations(x.columns(weight.columns), operand, by_pick=True)
    part = ProductPart(weight, out.columns(weight.rows, op.passed))
    multiply(lowering, batch, source, {0: part}, output=_output_operand(lowering, op))


def _output_operand(lowering: Lowering, op: ProjectHeads) -> Operand:
    after, width = lowering.following, op.weight.rows
    plain = isinstance(after, Project) and after.norm is None
    if op.passed or not (plain and quantised(op.weight) and can_recut(op.out.width, width)):
        return NO_OPERAND
    operand = operand_for_next(lowering, op.out)
    return operand.recut(width) if operand.blocks else NO_OPERAND


def output_for_heads(lowering: Lowering, out: Buffer) -> tuple[Operand, Buffer | None]:
    """For the product that writes `out`: the next op's operand by head, and where its passed values go."""
    op = lowering.following
    if isinstance(op, ProjectHeads) and op.passed % GROUP == 0:
        operand = operand_for_heads(lowering, out)
        if operand.blocks:
            return operand, _by_head(op.out, op.heads).columns(op.passed)
    return NO_OPERAND, None


def _by_head(buffer: Buffer, heads: int) -> Buffer:
    assert buffer.contiguous
    return replace(
        buffer, rows=buffer.rows * heads, width=buffer.width // heads, stride=buffer.row_nbytes // heads
    )
