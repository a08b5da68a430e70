"""The f16 form of activations (hip/matmul/operand.h), and how one op leaves it for a later one."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Annotated

from ...memory import FLOAT_TYPES, Buffer, Vector, round_up
from ...ops import AddRows, Experts, GatedProject, Op, Project, ProjectHeads, Remember, RmsNorm
from ...structs import Pointer
from ..launch import Area, Lowering

BLOCK = 256
BLOCK_BYTES = 512
GROUP = 32


def block_count(columns: int) -> int:
    return -(-columns // BLOCK)


def _size_stride(columns: int) -> int:
    return round_up(columns // GROUP, 16)


@dataclass(frozen=True)
class Operand:
    blocks: Annotated[Buffer | None, Pointer("u8")]  # [row][block]; None when nothing will read it
    sizes: Annotated[Buffer | None, Pointer("u8")]  # [row][group]
    squares: Annotated[Buffer | None, Pointer("float")]  # [row][group], with a norm
    gain: Vector | None  # the norm's weights
    columns: int
    size_stride: int  # a multiple of 16, for whoever reads it

    DERIVED = ("block_count",)

    @property
    def block_count(self) -> int:
        return block_count(self.columns)

    def recut(self, columns: int) -> Operand:
        """The same memory, for a writer whose rows are this long. See `can_recut`."""
        return replace(self, columns=columns, size_stride=columns // GROUP)


NO_OPERAND = Operand(None, None, None, None, 0, 0)


def new_operand(area: Area, rows: int, columns: int, norm: RmsNorm | None, name: str = "operand") -> Operand:
    blocks = rows * block_count(columns)
    values = area.take(name, blocks * BLOCK_BYTES)
    sizes = area.take(f"{name}'s sizes", rows * _size_stride(columns))
    if norm is None:
        return Operand(values, sizes, None, None, columns, _size_stride(columns))
    squares = area.take("squares", blocks * BLOCK // GROUP * 4)
    return Operand(values, sizes, squares, norm.weight, columns, _size_stride(columns))


def can_recut(read_columns: int, written_columns: int) -> bool:
    """Whether rows of both lengths lie alike in an operand with no norm, since neither is padded."""
    return _size_stride(read_columns) * GROUP == read_columns and written_columns % BLOCK == 0


def _needs_operand(op: Op) -> bool:
    if isinstance(op, Project):
        matrices = [target.weight for target in op.targets]
    elif isinstance(op, GatedProject):
        matrices = [op.gate, op.up]
    elif isinstance(op, Experts):
        banks = [op.routed, op.shared.weights] if op.shared else [op.routed]
        matrices = [matrix for bank in banks for matrix in bank.first_matrices]
    else:
        return False
    return any(matrix.type not in FLOAT_TYPES for matrix in matrices)


def operand_for_next(lowering: Lowering, out: Buffer) -> Operand:
    """The `Operand` argument for the kernel that writes `out`.

    If its `blocks` is not null, a later op relies on that kernel to `store_operand` every live row.
    """
    for index in range(lowering.index + 1, len(lowering.program)):
        op = lowering.program[index]
        if isinstance(op, Project | GatedProject | Experts) and op.x == out and _needs_operand(op):
            operand = new_operand(lowering.next_operand_area(), out.rows, out.width, op.norm)
            lowering.handoffs["operand", index] = operand
            return operand
        if isinstance(op, ProjectHeads) and not op.passed and can_recut(op.weight.columns, out.width):
            by_head = operand_for_heads(lowering, out)
            return by_head.recut(out.width) if by_head.blocks else NO_OPERAND
        if not _passes_through(op, out):
            break
    return NO_OPERAND


def operand_for_heads(lowering: Lowering, out: Buffer) -> Operand:
    """A row for each token and head, if the next op is ProjectHeads. The writer also passes values on."""
    op = lowering.following
    if not isinstance(op, ProjectHeads) or op.x != out or op.weight.type in FLOAT_TYPES:
        return NO_OPERAND
    operand = new_operand(lowering.next_operand_area(), out.rows * op.heads, op.weight.columns, None)
    lowering.handoffs["operand", lowering.index + 1] = operand
    return operand


def operand_for_experts_beside(lowering: Lowering, out: Buffer) -> Operand:
    """To follow `operand_for_next`: one more, for experts that read `out` after a dense network has."""
    for index in range(lowering.index + 1, len(lowering.program)):
        op = lowering.program[index]
        if isinstance(op, Experts) and op.x == out and _needs_operand(op):
            if ("operand", index) in lowering.handoffs:
                break
            lowering.held_operand.release()
            operand = new_operand(lowering.held_operand, out.rows, out.width, op.norm)
            lowering.handoffs["operand", index] = operand
            return operand
        if not _is_product_apart_from(op, out):
            break
    return NO_OPERAND


def handed_operand(lowering: Lowering) -> Operand | None:
    """What an earlier op stored for the op in hand."""
    operand: Operand | None = lowering.handoffs.pop(("operand", lowering.index), None)
    return operand


def _passes_through(op: Op, out: Buffer) -> bool:
    """Whether the op, such as a router, needs no operand of its own and leaves `out` as it was."""
    if isinstance(op, AddRows | Remember):
        return (op.out if isinstance(op, AddRows) else op.ring).region is not out.region
    return not _needs_operand(op) and isinstance(op, Project) and _is_product_apart_from(op, out)


def _is_product_apart_from(op: Op, out: Buffer) -> bool:
    if isinstance(op, GatedProject):
        return op.out.region is not out.region
    return isinstance(op, Project) and all(target.out.region is not out.region for target in op.targets)
