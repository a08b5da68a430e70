"""What a product's launch shapes are made for, and those of hip/matmul/product.hip. None changes a bit."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Protocol

from ...memory import Buffer, TensorType, Vector
from ...structs import SPLICED, Pointer
from ..launch import Gpu, Kernel, Launch, Lowering
from .layout import WAVE, ceil_div, codebook_span, tile_row_bytes
from .operand import BLOCK, GROUP, Operand
from .parts import Targets, TokenBatch

SLAB_ROWS = 32
MAX_CODEBOOK_BYTES = 24 << 10
MAX_SEGMENTS = 8
TOKEN_STRIDE = SLAB_ROWS + 4  # floats from one token's sums to the next, in shared memory
NEVER_STAGED_TOKENS = 4


def segment_blocks(blocks: int) -> int:
    """The arithmetic's one parameter, which therefore depends on nothing but the matrix's width."""
    return max(2, ceil_div(blocks, MAX_SEGMENTS))


@dataclass(frozen=True)
class Problem:
    kinds: tuple[TensorType, ...]
    slabs: int
    blocks: int
    tokens: int  # in a batch: the bucket, or one group of an expert's
    groups: int  # 0 without experts
    gated: bool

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


@dataclass(frozen=True)
class Tiling:
    """What product.hip is compiled for."""

    tokens: int
    wave_rows: int
    waves: int  # the most in a workgroup, which caps each one's registers
    with_slot: bool = False


@dataclass(frozen=True)
class Prefetches:
    """What a wave brings to the second-level cache."""

    early: int = 0  # blocks after its first, while it waits for its inputs
    ahead: int = 0  # and later, the block that is so far on


@dataclass(frozen=True)
class StreamedShape:
    kernel: Kernel
    grid: tuple[int, int, int]
    threads: int
    shared_bytes: int
    cut: ColumnCut
    prefetches: Prefetches = Prefetches()

    def launches(self, lowering: Lowering, product: Product, finishing: dict[str, int | str]) -> list[Launch]:
        kernel = self.kernel.with_options(**finishing)
        return [Launch(kernel, self.grid, self.threads, (product, self.prefetches), self.shared_bytes)]


def _copied_codebooks(problem: Problem) -> range:
    """Look-ups set the pace when tokens are few, and are quicker in shared memory if a copy can pay."""
    span = codebook_span(problem.kinds)
    return span if problem.blocks >= 8 and 4 * len(span) <= MAX_CODEBOOK_BYTES else range(0)


def streamed(problem: Problem, tiling: Tiling, waves: int = 0) -> StreamedShape:
    """The tiling fitted to a problem with at most `waves` waves."""
    slabs, codebooks = 1 + problem.gated, _copied_codebooks(problem)
    row_waves = slabs * SLAB_ROWS // tiling.wave_rows
    cut = ColumnCut.of(problem, (waves or tiling.waves) // row_waves)
    kernel = Kernel.of(
        "matmul/product.hip",
        "product",
        **problem.type_macros,
        CODEBOOK_START=codebooks.start,
        CODEBOOK_WORDS=len(codebooks),
        TOKENS=tiling.tokens,
        WAVE_ROWS=tiling.wave_rows,
        WITH_SLOT=int(tiling.with_slot),
        MOST_THREADS=tiling.waves * WAVE,
    )
    token_words = 2 * SLAB_ROWS + 1 + cut.segments * slabs * TOKEN_STRIDE + problem.blocks * BLOCK // GROUP
    slot_bytes = tiling.with_slot * (tiling.wave_rows * max(map(tile_row_bytes, problem.kinds)) + 16)
    return StreamedShape(
        kernel,
        (ceil_div(problem.tokens, tiling.tokens), ceil_div(problem.slabs, slabs), max(1, problem.groups)),
        row_waves * cut.splits * WAVE,
        4 * (len(codebooks) + tiling.tokens * token_words) + row_waves * cut.splits * slot_bytes,
        cut,
    )
