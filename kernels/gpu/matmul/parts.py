"""What a launch of any of the product kernels is made from, and how it becomes their arguments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...memory import FLOAT_TYPES, Buffer, Matrix, TensorType, Vector, round_up
from ...ops import RmsNorm
from ..launch import Argument
from .layout import ceil_div, packed_matrix
from .operand import Operand
from .shapes import MOST_STAGED_SLABS

MAX_TARGETS = 4
SHARED = 2  # the first of the shared expert's targets
NEVER = 2**31 - 1


@dataclass(frozen=True)
class Batch:
    """Which rows are multiplied together (hip/matmul/batch.h): a step's, or groups of an expert's."""

    live: Buffer
    rows: int
    groups: Buffer | None = None
    group_size: int = 0
    experts: int = 0
    slots_per_token: int = 1
    used: int = 1

    @property
    def tokens(self) -> int:
        return self.group_size or self.rows

    @property
    def group_count(self) -> int:
        return self.groups.rows if self.groups else 0


@dataclass(frozen=True)
class Source:
    """Activations with a row for each token, or for each slot, in the forms that some weights need."""

    x: Buffer | None
    operand: Operand | None
    norm: RmsNorm | None = None
    by_slot: bool = False


@dataclass(frozen=True)
class Part:
    matrix: Matrix
    out: Buffer | None
    bias: Vector | None = None


Parts = Mapping[int, Part]  # by their places among a launch's targets


def quantised(matrix: Matrix) -> bool:
    return matrix.type not in FLOAT_TYPES


def fuses(matrix: Matrix) -> bool:
    """Whether its product's launch can also gate the result, and quantise it for the next op."""
    return quantised(matrix) and not matrix.scales


def targets_argument(
    batch: Batch, parts: Parts, kinds: Sequence[TensorType], slab_rows: int, gated: bool, add: bool
) -> tuple[Argument, int]:
    """The `Targets` argument (hip/matmul/targets.h), and how many slabs it has."""
    slabs = [ceil_div(part.matrix.rows, slab_rows) for part in parts.values()]
    if batch.groups and not gated:
        parts = {place // SHARED * SHARED: part for place, part in parts.items()}
    if batch.groups or gated:
        ends, total = [], max(slabs) * (1 + gated)
    else:
        parts = dict(enumerate(parts.values()))
        *ends, total = _slab_ends(slabs, [part.matrix.type for part in parts.values()])
    targets: list[Argument] = [((None, 0, 0), None, None, 0, 0)] * MAX_TARGETS
    for place, part in parts.items():
        stride = part.out.stride // 4 if part.out else 0
        targets[place] = (
            packed_matrix(part.matrix),
            part.out,
            part.bias,
            stride,
            kinds.index(part.matrix.type),
        )
    ends += [NEVER] * (MAX_TARGETS - 1 - len(ends))
    return (*targets, *ends, int(gated), int(add)), total


def _slab_ends(slabs: Sequence[int], kinds: Sequence[TensorType]) -> list[int]:
    """Idle slabs fill up a workgroup where the type changes."""
    ends = [0]
    for count, kind, following in zip(slabs, kinds, [*kinds[1:], kinds[-1]], strict=True):
        ends.append(round_up(ends[-1] + count, 1 if kind == following else MOST_STAGED_SLABS))
    return ends[1:]


def batch_argument(batch: Batch, source: Source) -> Argument:
    return (batch.live, batch.groups, batch.tokens, batch.slots_per_token, int(source.by_slot), batch.experts)


def cost_of(batch: Batch, parts: Parts) -> tuple[int, int]:
    """Bytes and operations, when a full bucket's choices spread evenly over the experts."""
    nbytes = operations = 0
    for matrix in (part.matrix for part in parts.values()):
        used = min(batch.used, matrix.experts)
        nbytes += round(matrix.nbytes * (1 - (1 - used / matrix.experts) ** batch.rows))
        operations += 2 * matrix.rows * matrix.columns * batch.rows * used
    return nbytes, operations
