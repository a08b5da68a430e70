"""Launches of hip/matmul/walked_nvidia.hip, for many small groups of experts' tokens."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from ...memory import Matrix, ceil_div
from ..launch import WAVE, Gpu, Kernel, Launch, Lowering
from .layout import BAND_ROWS, CODEBOOK_TYPES, band_stride, tile_row_bytes
from .operand import BLOCK_BYTES, GROUP
from .shapes import SLAB_ROWS, TOKEN_STRIDE, ColumnCut, Problem, Product

WALKED_TOKENS = 8
MOST_WALKED_GROUPS = 1024
CREWS, GATHERERS = 2, 2
CREW_PARTS = 4  # a crew's slabs, times their segments
MOST_FINISHERS = 8
STAGES = 3  # two leave memory idle, and a fourth gains nothing
LIKELY_BYTES = 18 << 20  # of all the experts; more gains nothing
FOLLOWING_TASKS = 2


@dataclass(frozen=True)
class WalkPlan:
    groups: int
    likely_bytes: int = 0  # of each routed matrix, fetched before the experts are known
    following: Matrix | None = None  # what the next launch multiplies
    following_tasks: int = 0  # this launch's, whose share of that is fetched at the end


@dataclass(frozen=True)
class WalkedShape:
    gpu: Gpu
    problem: Problem

    @cached_property
    def cut(self) -> ColumnCut:
        return ColumnCut.of(self.problem, self.problem.segments)

    @property
    def crew_slabs(self) -> int:
        return CREW_PARTS // self.cut.segments

    @property
    def shared_bytes(self) -> int:
        """The size of walk_nvidia.h's SharedMemory."""
        problem = self.problem
        stage = self.crew_slabs * SLAB_ROWS * (problem.blocks * max(map(tile_row_bytes, problem.kinds)) + 1)
        gathered = problem.blocks * BLOCK_BYTES + 2 * GROUP + 8
        sums = 4 * CREWS * self.crew_slabs * self.cut.segments * TOKEN_STRIDE
        tables = 8 * (3 * STAGES + 6) + 4 * MOST_WALKED_GROUPS + 8
        return STAGES * stage + WALKED_TOKENS * (2 * gathered + sums) + tables

    @property
    def fits(self) -> bool:
        """Codebooks would need shared memory too."""
        problem = self.problem
        return (
            problem.sorted_groups
            and problem.tokens == WALKED_TOKENS
            and problem.groups <= MOST_WALKED_GROUPS
            and problem.segments <= CREW_PARTS
            and not any(kind in CODEBOOK_TYPES for kind in problem.kinds)
            and self.shared_bytes <= self.gpu.shared_bytes
        )

    def launches(self, lowering: Lowering, product: Product, finishing: dict[str, int | str]) -> list[Launch]:
        problem, slabs = self.problem, CREWS * self.crew_slabs
        finishers = min(MOST_FINISHERS, GATHERERS * slabs // (1 + problem.gated))
        kernel = Kernel.of(
            "matmul/walked_nvidia.hip",
            "walked_product",
            **problem.type_macros,
            GATED=int(problem.gated),
            BLOCKS=problem.blocks,
            SEGMENT_BLOCKS=self.cut.segment_blocks,
            SEGMENTS=self.cut.segments,
            CREW_SLABS=self.crew_slabs,
            GROUP_TASKS=ceil_div(problem.slabs, slabs),
            STAGES=STAGES,
            FINISHERS=finishers,
            CREWS=CREWS,
            GATHERERS=GATHERERS,
            SHARED_BYTES=self.shared_bytes,
        ).with_options(**finishing)
        waves = slabs * SLAB_ROWS // BAND_ROWS * self.cut.segments + finishers + GATHERERS + 1
        plan = self._plan(product, lowering.handoffs.get(("down", lowering.index)))
        return [Launch(kernel, (self.gpu.units, 1, 1), waves * WAVE, (product, plan), self.shared_bytes)]

    def _plan(self, product: Product, down: Matrix | None) -> WalkPlan:
        """Only the routed experts' first product fetches more than it multiplies."""
        groups, routed = self.problem.groups, product.targets.at[0]
        if not (down and routed):
            return WalkPlan(groups)
        matrix, band = routed.matrix, band_stride(routed.matrix)
        bands = round(LIKELY_BYTES / (matrix.experts * (1 + self.problem.gated) * band))
        bands = min(bands, matrix.rows // BAND_ROWS) if 2 * groups > matrix.experts else 0
        return WalkPlan(groups, bands * band, down, FOLLOWING_TASKS)
