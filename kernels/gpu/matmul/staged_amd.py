"""Launches of hip/matmul/product_amd.hip, and of dots_amd.hip, which gives its bits."""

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

    @property
    def kernel(self) -> Kernel:
        return Kernel.of("matmul/product_amd.hip", "product", BANDS=self.bands, AHEAD=self.ahead)


@dataclass(frozen=True)
class DotTiling:
    tokens: int
    waves: int
    ahead: int
    spare_bytes: int = 0

    @property
    def slabs(self) -> int:
        return self.waves

    @property
    def kernel(self) -> Kernel:
        return Kernel.of("matmul/dots_amd.hip", "product", AHEAD=self.ahead)


@dataclass(frozen=True)
class WaveShape:
    problem: Problem
    tiling: WaveTiling | DotTiling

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
        span = codebook_span(self.problem.kinds)
        return span if 4 * len(span) <= MAX_CODEBOOK_BYTES else range(0)

    def launches(self, lowering: Lowering, product: Product, finishing: dict[str, int | str]) -> list[Launch]:
        tiling = self.tiling
        kernel = Kernel.of(
            tiling.kernel.source,
            tiling.kernel.entry,
            **dict(tiling.kernel.defines),
            **self.problem.type_macros,
            GATED=int(self.problem.gated),
            TOKENS=tiling.tokens,
            ROW_WAVES=tiling.waves,
            CODEBOOK_START=self.codebooks.start,
            CODEBOOK_WORDS=len(self.codebooks),
        ).with_options(**finishing)
        claim = max(0, tiling.spare_bytes - 4 * len(self.codebooks))
        return [Launch(kernel, self.grid, tiling.waves * WAVE, (product,), claim)]
