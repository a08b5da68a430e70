"""Launch shapes for hip/matmul/product.hip. None of them changes a bit."""

from __future__ import annotations

from dataclasses import dataclass

from ...memory import TensorType, round_up
from ..launch import Gpu, Kernel
from .layout import ceil_div, codebook_span
from .operand import BLOCK_BYTES

WAVE = 32
SLAB_ROWS = 32
MAX_CODEBOOK_BYTES = 24 << 10
MAX_SEGMENTS = 8
TOKEN_STRIDE = SLAB_ROWS + 4  # floats from one token's sums to the next, in shared memory
STAGED_TOKEN_BYTES = BLOCK_BYTES + 8
# A staged workgroup's waves meet at barriers in their type's loop, so they must all have one type.
MOST_STAGED_SLABS = 4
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
    def key(self) -> str:
        kinds = "+".join(kind.name for kind in self.kinds)
        name = "gated" if self.gated else "product"
        sizes = f"slabs={self.slabs} blocks={self.blocks} tokens={self.tokens} groups={self.groups}"
        return f"{name} {kinds} {sizes}"


@dataclass(frozen=True)
class Tiling:
    """What a kernel is compiled for; product.hip explains the terms."""

    stages: int
    tokens: int
    wave_rows: int
    waves: int  # in a workgroup: exactly if staged, or else at most
    resident: int = 1  # workgroups that must fit in a multiprocessor's registers

    def kernel(
        self, kinds: tuple[TensorType, ...], grouped: bool = False, codebooks: range = range(0)
    ) -> Kernel:
        return Kernel.of(
            "matmul/product.hip",
            "product",
            TYPES=",".join(kind.name for kind in kinds),
            GROUPED=int(grouped),
            CODEBOOK_START=codebooks.start,
            CODEBOOK_WORDS=len(codebooks),
            STAGES=self.stages,
            TOKENS=self.tokens,
            WAVE_ROWS=self.wave_rows,
            MOST_THREADS=self.waves * WAVE,
            RESIDENT=self.resident,
        )


@dataclass(frozen=True)
class ColumnCut:
    """How a product's columns are cut into segments and dealt to waves."""

    segment_blocks: int  # the arithmetic's only parameter
    segments: int
    splits: int  # how many waves share a row's segments
    split_segments: int  # and how many each takes
    ahead: int  # blocks to prefetch beyond a wave's first, while it waits for its inputs


@dataclass(frozen=True)
class LaunchShape:
    kernel: Kernel
    grid: tuple[int, int, int]
    threads: int
    shared_bytes: int
    cut: ColumnCut
    early: bool = True  # as in Launch


def _copied_codebooks(problem: Problem, tiling: Tiling) -> range:
    """Look-ups set the pace when tokens are few, and are quicker in shared memory if a copy can pay."""
    span = codebook_span(problem.kinds)
    pays = not tiling.stages and problem.blocks >= 8 and 4 * len(span) <= MAX_CODEBOOK_BYTES
    return span if pays else range(0)


def shape_of(gpu: Gpu, problem: Problem, tiling: Tiling, ahead: int = 0, waves: int = 0) -> LaunchShape:
    """The tiling fitted to a problem with at most `waves` waves, which prefetch `ahead` blocks."""
    slab_waves, length = SLAB_ROWS // tiling.wave_rows, segment_blocks(problem.blocks)
    segments = ceil_div(problem.blocks, length)
    if tiling.stages:
        slabs, wave_segments, kept_segments = tiling.waves // slab_waves, segments, 1
        assert MOST_STAGED_SLABS % slabs == 0 and problem.tokens > NEVER_STAGED_TOKENS
        stages = tiling.stages * tiling.tokens * STAGED_TOKEN_BYTES
    else:
        slabs, kept_segments, stages = 1 + problem.gated, segments, 0
        wave_segments = ceil_div(segments, max(1, (waves or tiling.waves) // (slabs * slab_waves)))
    shared = stages + 4 * (round_up(tiling.tokens, 4) + kept_segments * tiling.tokens * slabs * TOKEN_STRIDE)
    codebooks = _copied_codebooks(problem, tiling)
    splits = ceil_div(segments, wave_segments)
    return LaunchShape(
        tiling.kernel(problem.kinds, problem.groups > 0, codebooks),
        (ceil_div(problem.tokens, tiling.tokens), ceil_div(problem.slabs, slabs), max(1, problem.groups)),
        slabs * slab_waves * splits * WAVE,
        shared + 4 * len(codebooks),
        ColumnCut(length, segments, splits, wave_segments, ahead),
    )
