"""Launches of hip/matmul/resident_nvidia.hip, for up to four tokens with no experts."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from ...memory import ceil_div, round_up
from ..launch import WAVE, Gpu, Kernel, Launch, Lowering
from .layout import BAND_ROWS, tile_row_bytes
from .parts import NEVER
from .shapes import SLAB_ROWS, TOKEN_STRIDE, ColumnCut, Problem, Product
from .streamed_nvidia import copied_codebooks

MOST_RESIDENT_TOKENS = 4
WAVES = 16
LISTED_TILE_BYTES, BARRIER_BYTES, OTHER_BYTES = 16, 8, 32


@dataclass(frozen=True)
class Deal:
    """How many slabs, or gate and up pairs, the workgroups have."""

    each: int
    with_one_more: int  # so many of the first


@dataclass(frozen=True)
class ResidentShape:
    gpu: Gpu
    problem: Problem
    bulky: bool  # whether its types need more than 64 registers
    slots: int = 2
    claim: int = 0  # the least shared memory that a workgroup takes
    sums_bytes: int = 17000
    pace: int = 1
    even: int = 0

    @cached_property
    def cut(self) -> ColumnCut:
        return ColumnCut.of(self.problem)

    @property
    def fits(self) -> bool:
        problem = self.problem
        if problem.groups or problem.tokens > MOST_RESIDENT_TOKENS:
            return False
        return (
            self._wave_tasks <= WAVE
            and self.shared_bytes(accumulate=True, normed_output=True) <= self.gpu.shared_bytes
        )

    def shared_bytes(self, accumulate: bool, normed_output: bool) -> int:
        """The codebooks and `Shared`."""
        problem = self.problem
        slot = BAND_ROWS * max(map(tile_row_bytes, problem.kinds)) + LISTED_TILE_BYTES + BARRIER_BYTES
        task = self.cut.segment_blocks * LISTED_TILE_BYTES + BAND_ROWS
        fetched = sum(16 * (WAVE if wanted else 1) for wanted in (accumulate, normed_output))
        own = WAVES * (self.slots * slot + self._wave_tasks * task + 3 * WAVE)
        own += self._batch_units * (self._unit_sums_bytes + fetched)
        return round_up(4 * len(copied_codebooks(problem)) + own + OTHER_BYTES, 16)

    def launches(self, lowering: Lowering, product: Product, finishing: dict[str, int | str]) -> list[Launch]:
        accumulate, normed_output = product.targets.accumulate, bool(product.output.gain)
        nbytes = self.shared_bytes(accumulate, normed_output)
        kernel = Kernel.of(
            "matmul/resident_nvidia.hip",
            "resident_product",
            **self._macros,
            COLUMNS=product.input.columns,
            SIZE_STRIDE=product.input.size_stride,
            NORMED=int(bool(product.input.gain)),
            NORMED_OUTPUT=int(normed_output),
            ACCUMULATE=int(accumulate),
            ONE_TARGET=int(product.targets.ends[0] == NEVER),
            SHARED_BYTES=nbytes,
        ).with_options(**finishing)
        workgroups = (
            ceil_div(self._units, self._most_units) if self.even else min(self._units, self.gpu.units)
        )
        arguments = product, Deal(*divmod(self._units, workgroups))
        return [Launch(kernel, (workgroups, 1, 1), WAVES * WAVE, arguments, max(nbytes, self.claim))]

    @cached_property
    def _macros(self) -> dict[str, int | str]:
        codebooks = copied_codebooks(self.problem)
        return {
            **self.problem.type_macros,
            "CODEBOOK_START": codebooks.start,
            "CODEBOOK_WORDS": len(codebooks),
            "TOKENS": MOST_RESIDENT_TOKENS,
            "KEPT_TOKENS": self._kept_tokens,
            "WAVE_ROWS": BAND_ROWS,
            "ALL_WAVES": WAVES,
            "SLOTS": self.slots,
            "SEGMENT_BLOCKS": self.cut.segment_blocks,
            "GATED": int(self.problem.gated),
            "BATCH_UNITS": self._batch_units,
            "BATCHES": self._batches,
            "BULKY": int(self.bulky),
            "PACE": self.pace,
        }

    @property
    def _units(self) -> int:
        """Slabs, or gate and up pairs."""
        return self.problem.slabs >> self.problem.gated

    @property
    def _most_units(self) -> int:
        return ceil_div(self._units, self.gpu.units)

    @property
    def _kept_tokens(self) -> int:
        """Those whose sums have room."""
        return 1 if self.problem.tokens == 1 else MOST_RESIDENT_TOKENS

    @property
    def _unit_sums_bytes(self) -> int:
        return 4 * self.cut.segments * self._kept_tokens * TOKEN_STRIDE << self.problem.gated

    @cached_property
    def _batches(self) -> int:
        return ceil_div(self._most_units, min(max(1, self.sums_bytes // self._unit_sums_bytes), WAVES))

    @cached_property
    def _batch_units(self) -> int:
        return ceil_div(self._most_units, self._batches)

    @cached_property
    def _wave_tasks(self) -> int:
        tasks = (self._batch_units << self.problem.gated) * self.cut.segments * SLAB_ROWS // BAND_ROWS
        return self._batches * ceil_div(tasks, WAVES)
