"""What a product's launch shapes are made for, and what they share. No choice of shape changes a bit."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Protocol

from ...memory import Buffer, TensorType, Vector, ceil_div
from ...structs import SPLICED, Pointer
from ..launch import RESERVED_SHARED_BYTES, Gpu, Launch, Lowering
from .operand import Operand
from .parts import Targets, TokenBatch

SLAB_ROWS = 32
MAX_CODEBOOK_BYTES = 24 << 10
MAX_SEGMENTS = 8
TOKEN_STRIDE = SLAB_ROWS + 4  # floats from one token's sums to the next, in shared memory
NEVER_STAGED_TOKENS = 4  # up to here no stage is shared between waves, so their types may differ


def segment_blocks(blocks: int) -> int:
    """The arithmetic's one parameter, which therefore depends on nothing but the matrix's width."""
    return max(2, ceil_div(blocks, MAX_SEGMENTS))


def exclusive_bytes(gpu: Gpu, load: int) -> int:
    """With so much shared memory, at most `load` workgroups that start early can crowd onto a free unit."""
    return (gpu.shared_bytes + RESERVED_SHARED_BYTES) // (load + 1) - RESERVED_SHARED_BYTES + 128


@dataclass(frozen=True)
class Problem:
    kinds: tuple[TensorType, ...]
    slabs: int
    blocks: int
    tokens: int  # in a batch: the bucket, or one group of an expert's
    groups: int  # 0 without experts
    gated: bool
    sorted_groups: bool = False  # routing.hip has formed them, so the empty ones come last

    def slabs_per_unit(self, gpu: Gpu, tile_tokens: int) -> int:
        """The most slabs, or gate and up pairs of them, that one compute unit gets with such tiles."""
        tiles = ceil_div(self.tokens, tile_tokens) * max(1, self.groups)
        return ceil_div(tiles * self.slabs // (1 + self.gated), gpu.units)

    @property
    def segments(self) -> int:
        return ceil_div(self.blocks, segment_blocks(self.blocks))

    @property
    def type_macros(self) -> dict[str, int | str]:
        return {"TYPES": ",".join(kind.name for kind in self.kinds), "GROUPED": int(self.groups > 0)}

    @property
    def key(self) -> str:
        """Choices that were tuned for int8 products have no `f16` in their keys, and so are passed over."""
        kinds = "+".join(kind.name for kind in self.kinds)
        name = "gated" if self.gated else "product"
        sizes = f"slabs={self.slabs} blocks={self.blocks} tokens={self.tokens} groups={self.groups}"
        return f"{name} {kinds} f16 {sizes}"


@dataclass(frozen=True)
class ColumnCut:
    """How a product's columns are cut into segments and dealt to waves."""

    segment_blocks: int  # the arithmetic's only parameter
    segments: int
    splits: int  # how many waves share a row's segments
    split_segments: int  # and how many each takes

    @staticmethod
    def of(problem: Problem, most_splits: int = 1) -> ColumnCut:
        segments = problem.segments
        each = ceil_div(segments, max(1, most_splits))
        return ColumnCut(segment_blocks(problem.blocks), segments, ceil_div(segments, each), each)


@dataclass(frozen=True)
class Product:
    targets: Targets
    batch: TokenBatch
    input: Operand
    output: Operand  # of the first target
    passed: Buffer | None  # with TO_HEADS: for each token and head, the values that follow the operand's
    codebooks: Annotated[Vector | None, Pointer("const u32")]
    eps: float
    cut: Annotated[ColumnCut, SPLICED]


class LaunchShape(Protocol):
    @property
    def cut(self) -> ColumnCut: ...

    def launches(self, lowering: Lowering, product: Product, finishing: dict[str, int | str]) -> list[Launch]:
        """`finishing` has the macros of hip/matmul/finish.h."""
