"""Launches of hip/matmul/streamed_nvidia.hip, for few tokens."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ...memory import Matrix, ceil_div
from ..launch import WAVE, Kernel, Launch, Lowering
from .layout import codebook_span, tile_row_bytes
from .operand import BLOCK, GROUP
from .shapes import MAX_CODEBOOK_BYTES, SLAB_ROWS, TOKEN_STRIDE, ColumnCut, Problem, Product


@dataclass(frozen=True)
class Tiling:
    """What the kernel is compiled for."""

    tokens: int
    wave_rows: int
    waves: int  # the most in a workgroup, which caps each one's registers
    with_slot: bool = False


@dataclass(frozen=True)
class Prefetches:
    """What a wave brings to the second-level cache."""

    early: int = 0  # blocks after its first, while it waits for its inputs
    ahead: int = 0  # and later, the block that is so far on
    following: Matrix | None = None  # and at its end, a share of its expert's next matrix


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
        prefetches = self.prefetches
        if product.batch.router and product.batch.capacity == 1:  # with more, memory is busy enough
            prefetches = replace(prefetches, following=lowering.handoffs.get(("down", lowering.index)))
        return [Launch(kernel, self.grid, self.threads, (product, prefetches), self.shared_bytes)]


def copied_codebooks(problem: Problem) -> range:
    """Look-ups set the pace when tokens are few, and are quicker in shared memory if a copy can pay."""
    span = codebook_span(problem.kinds)
    return span if problem.blocks >= 8 and 4 * len(span) <= MAX_CODEBOOK_BYTES else range(0)


def streamed(problem: Problem, tiling: Tiling, waves: int = 0) -> StreamedShape:
    """The tiling fitted to a problem with at most `waves` waves."""
    slabs, codebooks = 1 + problem.gated, copied_codebooks(problem)
    row_waves = slabs * SLAB_ROWS // tiling.wave_rows
    cut = ColumnCut.of(problem, (waves or tiling.waves) // row_waves)
    kernel = Kernel.of(
        "matmul/streamed_nvidia.hip",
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
