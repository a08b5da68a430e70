"""What a launch of any of the product kernels is made from, and how it becomes their arguments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

from ...memory import FLOAT_TYPES, Buffer, Matrix, TensorType, Vector, ceil_div, round_up
from ...ops import LiveCount, RmsNorm
from ...structs import Length, Pointer
from .operand import Operand
from .routing import MOST_CHOOSING_ROWS, Routing

MAX_TARGETS = 4
SHARED = 2  # the first of the shared expert's targets
NEVER = 2**31 - 1
# Waves that share a stage meet in their type's loop, so this many slabs in a row must have one type.
MOST_STAGED_SLABS = 8


@dataclass(frozen=True)
class RowSet:
    """Which rows are multiplied together (hip/matmul/batch.h): a step's, or groups of an expert's."""

    live: Buffer
    rows: int
    groups: Buffer | None = None
    group_size: int = 0
    experts: int = 0
    picks_per_token: int = 1
    used: int = 1
    router: Routing | None = None  # if given, the launch forms the groups itself
    by_head: bool = False  # each group is one head of every row, which takes no records

    @property
    def macros(self) -> dict[str, int | str]:
        """For hip/matmul/batch.h."""
        if self.router:
            return {"CHOOSING_ROWS": self.rows, **self.router.macros}
        return {"HEAD_GROUPS": self.by_head}

    @property
    def has_sorted_groups(self) -> bool:
        return bool(self.groups) and not self.by_head and self.rows > MOST_CHOOSING_ROWS

    @property
    def tokens(self) -> int:
        return self.group_size or self.rows

    @property
    def group_count(self) -> int:
        return self.groups.rows if self.groups else 0


@dataclass(frozen=True)
class Activations:
    """Activations with a row for each token, or for each pick, in the forms that some weights need."""

    x: Buffer | None
    operand: Operand | None
    norm: RmsNorm | None = None
    by_pick: bool = False


@dataclass(frozen=True)
class ProductPart:
    matrix: Matrix
    out: Buffer | None
    bias: Vector | None = None


Parts = Mapping[int, ProductPart]  # by their places among a launch's targets


@dataclass(frozen=True)
class ProductTarget:
    matrix: Matrix  # float weights have plain rows, `band_bytes` apart
    out: Annotated[Buffer | None, Pointer("float")]
    bias: Vector | None
    out_stride: int
    type: int  # its place in the kernel's list of types

    DERIVED = ("scales",)

    @property
    def scales(self) -> Vector | None:
        return self.matrix.scales


@dataclass(frozen=True)
class Targets:
    """Work is dealt in slabs of rows. Without experts, the targets' slabs follow one another.

    With them, the routed matrices start at target 0 and the shared ones at 2. Gate and up slabs alternate.
    """

    at: Annotated[tuple[ProductTarget | None, ...], Length(MAX_TARGETS)]
    ends: Annotated[tuple[int, ...], Length(MAX_TARGETS - 1)]  # in slabs
    gated: bool
    accumulate: bool


@dataclass(frozen=True)
class TokenBatch:
    live: LiveCount
    groups: Annotated[Buffer | None, Pointer("const int")]
    capacity: int  # the bucket's rows, or a group's choices
    picks_per_token: int
    input_by_pick: bool
    experts: int  # the shared one's parts are numbered from here
    router: Routing | None


@dataclass(frozen=True)
class FloatInput:
    """What float weights multiply."""

    x: Buffer
    norm: RmsNorm | None


def quantised(matrix: Matrix) -> bool:
    """One launch can also scale and gate such a matrix's product, and store it as the next op's operand."""
    return matrix.type not in FLOAT_TYPES


def has_expert_biases(batch: RowSet, parts: Parts) -> bool:
    return bool(batch.groups) and any(part.bias for part in parts.values())


def targets_argument(
    batch: RowSet, parts: Parts, kinds: Sequence[TensorType], slab_rows: int, gated: bool, add: bool
) -> tuple[Targets, int]:
    """The `Targets` argument (hip/matmul/targets.h), and how many slabs it has."""
    slabs = [ceil_div(part.matrix.rows, slab_rows) for part in parts.values()]
    if batch.groups and not gated:
        parts = {place // SHARED * SHARED: part for place, part in parts.items()}
    if batch.groups or gated:
        ends, total = [], max(slabs) * (1 + gated)
    else:
        parts = dict(enumerate(parts.values()))
        *ends, total = _slab_ends(slabs, [part.matrix.type for part in parts.values()])
    targets: list[ProductTarget | None] = [None] * MAX_TARGETS
    for place, part in parts.items():
        stride, kind = part.out.stride // 4 if part.out else 0, kinds.index(part.matrix.type)
        targets[place] = ProductTarget(part.matrix, part.out, part.bias, out_stride=stride, type=kind)
    ends += [NEVER] * (MAX_TARGETS - 1 - len(ends))
    return Targets(tuple(targets), tuple(ends), gated=gated, accumulate=add), total


def _slab_ends(slabs: Sequence[int], kinds: Sequence[TensorType]) -> list[int]:
    """Idle slabs fill up a workgroup where the type changes."""
    ends = [0]
    for count, kind, following in zip(slabs, kinds, [*kinds[1:], kinds[-1]], strict=True):
        ends.append(round_up(ends[-1] + count, 1 if kind == following else MOST_STAGED_SLABS))
    return ends[1:]


def batch_argument(batch: RowSet, source: Activations) -> TokenBatch:
    return TokenBatch(
        live=batch.live,
        groups=batch.groups,
        capacity=batch.tokens,
        picks_per_token=batch.picks_per_token,
        input_by_pick=source.by_pick,
        experts=batch.experts,
        router=batch.router,
    )


def cost_of(batch: RowSet, parts: Parts) -> tuple[int, int]:
    """Bytes and operations, when a full bucket's choices spread evenly over the experts."""
    nbytes = operations = 0
    for matrix in (part.matrix for part in parts.values()):
        used = min(batch.used, matrix.experts)
        nbytes += round(matrix.nbytes * (1 - (1 - used / matrix.experts) ** batch.rows))
        operations += 2 * matrix.rows * matrix.columns * batch.rows * used
    return nbytes, operations
