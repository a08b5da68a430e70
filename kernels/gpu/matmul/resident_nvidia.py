"""Launches of hip/matmul/resident_nvidia.hip, for few tokens with no experts."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from ...memory import ceil_div, round_up
from ..launch import WAVE, Gpu, Kernel, Launch, Lowering
from .layout import BAND_ROWS, tile_row_bytes
from .parts import NEVER
from .shapes import SLAB_ROWS, TOKEN_STRIDE, ColumnCut, Problem, Product, exclusive_bytes
from .streamed_nvidia import copied_codebooks

WAVES = 16
MOST_SUMS_BYTES = 41_000  # of a batch
MOST_ROOMY_BYTES = 120_000  # a wave has a third slot only within this
LISTED_TILE_BYTES, BARRIER_BYTES, OTHER_BYTES = 16, 8, 48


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

    @cached_property
    def cut(self) -> ColumnCut:
        return ColumnCut.of(self.problem)

    @property
    def fits(self) -> bool:
        if self.problem.groups or self._wave_tasks > WAVE:
            return False
        return self.shared_bytes <= self.gpu.shared_bytes

    @property
    def shared_bytes(self) -> int:
        """The most that any product of this shape takes."""
        return self._bytes_with(self._slots)

    def _bytes_with(self, slots: int, accumulate: bool = True, normed_output: bool = True) -> int:
        """The codebooks and `Shared`."""
        problem = self.problem
        slot = BAND_ROWS * max(map(tile_row_bytes, problem.kinds)) + LISTED_TILE_BYTES + BARRIER_BYTES
        task = self.cut.segment_blocks * LISTED_TILE_BYTES + BAND_ROWS
        fetched = sum(4 * self._tokens * (WAVE if wanted else 1) for wanted in (accumulate, normed_output))
        own = WAVES * (slots * slot + self._wave_tasks * task + 3 * WAVE)
        own += self._batch_outputs * (self._output_sums_bytes + fetched)
        return round_up(4 * len(copied_codebooks(problem)) + own + OTHER_BYTES, 16)

    def launches(self, lowering: Lowering, product: Product, finishing: dict[str, int | str]) -> list[Launch]:
        accumulate, normed_output = product.targets.accumulate, bool(product.output.gain)
        nbytes = self._bytes_with(self._slots, accumulate, normed_output)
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
        workgroups, claim = self._workgroups, max(nbytes, exclusive_bytes(self.gpu, 1))
        arguments = product, Deal(*divmod(self._outputs, workgroups))
        return [Launch(kernel, (workgroups, 1, 1), WAVES * WAVE, arguments, claim)]

    @cached_property
    def _macros(self) -> dict[str, int | str]:
        codebooks = copied_codebooks(self.problem)
        return {
            **self.problem.type_macros,
            "CODEBOOK_START": codebooks.start,
            "CODEBOOK_WORDS": len(codebooks),
            "TOKENS": self._tokens,
            "KEPT_TOKENS": self._kept_tokens,
            "WAVE_ROWS": BAND_ROWS,
            "ALL_WAVES": WAVES,
            "SLOTS": self._slots,
            "SEGMENT_BLOCKS": self.cut.segment_blocks,
            "GATED": int(self.problem.gated),
            "BATCH_OUTPUTS": self._batch_outputs,
            "BATCHES": self._batches,
            "BULKY": int(self.bulky),
        }

    @property
    def _outputs(self) -> int:
        """Slabs, or gate and up pairs."""
        return self.problem.slabs >> self.problem.gated

    @property
    def _most_outputs(self) -> int:
        return ceil_div(self._outputs, self.gpu.units)

    @property
    def _workgroups(self) -> int:
        """Equal loads leave some units free to start the next kernel, which pays at these sizes."""
        evens_out = self._most_outputs >= 4 if self.problem.gated else self._most_outputs <= 2
        if evens_out:
            return ceil_div(self._outputs, self._most_outputs)
        return min(self._outputs, self.gpu.units)

    @cached_property
    def _slots(self) -> int:
        return 3 if self._bytes_with(3) <= MOST_ROOMY_BYTES else 2

    @property
    def _tokens(self) -> int:
        return 4 if self.problem.tokens <= 4 else 8

    @property
    def _kept_tokens(self) -> int:
        """Those whose sums have room."""
        return 1 if self.problem.tokens == 1 else self._tokens

    @property
    def _output_sums_bytes(self) -> int:
        return 4 * self.cut.segments * self._kept_tokens * TOKEN_STRIDE << self.problem.gated

    @cached_property
    def _batches(self) -> int:
        room, finished = max(1, MOST_SUMS_BYTES // self._output_sums_bytes), 4 * WAVES // self._tokens
        return ceil_div(self._most_outputs, min(room, finished))

    @cached_property
    def _batch_outputs(self) -> int:
        return ceil_div(self._most_outputs, self._batches)

    @cached_property
    def _wave_tasks(self) -> int:
        tasks = (self._batch_outputs << self.problem.gated) * self.cut.segments * SLAB_ROWS // BAND_ROWS
        return self._batches * ceil_div(tasks, WAVES)
