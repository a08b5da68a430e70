"""Launches of hip/matmul/product_amd.hip."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from ...memory import ceil_div
from ..launch import WAVE, Kernel, Launch, Lowering
from .layout import BAND_ROWS, codebook_span
from .shapes import MAX_CODEBOOK_BYTES, SLAB_ROWS, ColumnCut, Problem, Product

TILE_TOKENS = 16


@dataclass(frozen=True)
class WaveTiling:
    """What the kernel is compiled for; it explains the terms."""

    tokens: int
    waves: int
    bands: int
    ahead: int
    spare_bytes: int = 0  # of shared memory, claimed so that fewer workgroups are resident

    @property
    def slabs(self) -> int:
        return self.waves * self.bands * BAND_ROWS // SLAB_ROWS


@dataclass(frozen=True)
class WaveShape:
    problem: Problem
    tiling: WaveTiling

    @cached_property
    def cut(self) -> ColumnCut:
        return ColumnCut(self.problem.blocks, segments=1, splits=1, split_segments=1)

    @cached_property
    def grid(self) -> tuple[int, int, int]:
        """Neighbours share their weights, which are then read from memory once."""
        problem, tiling = self.problem, self.tiling
        return (
            ceil_div(problem.tokens, tiling.tokens),
            ceil_div(problem.slabs, tiling.slabs),
            max(1, problem.groups),
        )

    @cached_property
    def codebooks(self) -> range:
        """A look-up in global memory would wait for the weights that were asked for before it."""
        span = codebook_span(self.problem.kinds)
        return span if 4 * len(span) <= MAX_CODEBOOK_BYTES else range(0)

    def launches(self, lowering: Lowering, product: Product, finishing: dict[str, int | str]) -> list[Launch]:
        tiling = self.tiling
        kernel = Kernel.of(
            "matmul/product_amd.hip",
            "product",
            **self.problem.type_macros,
            GATED=int(self.problem.gated),
            TOKENS=tiling.tokens,
            ROW_WAVES=tiling.waves,
            BANDS=tiling.bands,
            AHEAD=tiling.ahead,
            CODEBOOK_START=self.codebooks.start,
            CODEBOOK_WORDS=len(self.codebooks),
        ).with_options(**finishing)
        claim = max(0, tiling.spare_bytes - 4 * len(self.codebooks))
        return [Launch(kernel, self.grid, tiling.waves * WAVE, (product,), claim)]
