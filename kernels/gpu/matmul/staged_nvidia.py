"""Launches of hip/matmul/staged_nvidia.hip, with `arrange` before it and perhaps `join` after."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

from ...memory import Buffer, ceil_div
from ...structs import Pointer
from ..launch import WAVE, Gpu, Kernel, Launch, Lowering
from .layout import tile_row_bytes
from .operand import BLOCK_BYTES, Operand
from .parts import TokenBatch
from .shapes import SLAB_ROWS, TOKEN_STRIDE, ColumnCut, Problem, Product

ARRANGE_THREADS = 128
ARRANGED_WAVE_COLUMNS = 1024
JOIN_THREADS = 128
JOINED_TOKENS = 4
TEAM_ROWS, TEAM_THREADS = 64, 128
BLOCK_CHUNKS = 4
MOST_STAGES = 9
ROW_TILES_TOGETHER = 8


@dataclass(frozen=True)
class ArrangedTiles:
    values: Annotated[Buffer, Pointer("u8")]
    factors: Annotated[Buffer, Pointer("float")]  # [tile][token]: its norm's scale, times 2^shift
    per_group: int  # or in all, without groups


@dataclass(frozen=True)
class SegmentSums:
    sums: Annotated[Buffer | None, Pointer("float")]  # [segment][token][row]
    token_stride: int
    segment_stride: int


@dataclass(frozen=True)
class ArrangeArguments:
    batch: TokenBatch
    input: Operand
    eps: float
    tiles: ArrangedTiles


@dataclass(frozen=True)
class TaskList:
    tiles: ArrangedTiles
    partials: SegmentSums
    groups: int
    row_tiles: int
    run: int  # tiles of rows that meet one tile of tokens, before the next one comes


@dataclass(frozen=True)
class TeamTiling:
    """What the kernel is compiled for; it explains the terms."""

    teams: int
    tokens: int
    split: bool = False
    stage_chunks: int = 1
    step_halves: int = 4
    held_halves: int = 4
    pass_tokens: int = 16

    @property
    def registers(self) -> tuple[int, int]:
        """For a team's threads and the feeder's, where the teams need more than an equal share."""
        sums = self.tokens // (1 + self.split)
        if self.teams == 1 or sums <= (64 if self.teams == 2 else 48):
            return 0, 0
        return (232, 40) if self.teams == 2 else (160, 32)


@dataclass(frozen=True)
class TeamShape:
    gpu: Gpu
    problem: Problem
    tiling: TeamTiling

    @cached_property
    def cut(self) -> ColumnCut:
        return ColumnCut.of(self.problem)

    @cached_property
    def row_tiles(self) -> int:
        return ceil_div(self.problem.slabs * SLAB_ROWS, self.tiling.teams * TEAM_ROWS)

    @cached_property
    def token_tiles(self) -> int:
        return ceil_div(self.problem.tokens, self.tiling.tokens)

    @cached_property
    def tasks(self) -> int:
        tiles = self.row_tiles * self.token_tiles * max(1, self.problem.groups)
        return tiles * (self.problem.segments if self.tiling.split else 1)

    def shared_bytes(self, stages: int) -> int:
        """The size of pipeline_nvidia.h's SharedMemory."""
        tiling, block_stages = self.tiling, BLOCK_CHUNKS // self.tiling.stage_chunks
        ring = stages * (tiling.tokens * BLOCK_BYTES // block_stages + 16)
        slots = ceil_div(stages - 1, block_stages) + 1
        weights = slots * tiling.teams * TEAM_ROWS * max(map(tile_row_bytes, self.problem.kinds))
        turned = tiling.pass_tokens * TOKEN_STRIDE * TEAM_ROWS // SLAB_ROWS
        return ring + weights + (0 if tiling.split else tiling.teams * 4 * (turned + 2 * tiling.tokens))

    @cached_property
    def stages(self) -> int:
        """As many as fit. The kernel needs two."""
        room = self.gpu.shared_bytes
        return next((count for count in range(MOST_STAGES, 0, -1) if self.shared_bytes(count) <= room), 0)

    def launches(self, lowering: Lowering, product: Product, finishing: dict[str, int | str]) -> list[Launch]:
        problem, tiling, scratch = self.problem, self.tiling, lowering.scratch
        places = max(1, problem.groups) * self.token_tiles * tiling.tokens
        tiles = ArrangedTiles(
            scratch.take("arranged operand", places * problem.blocks * BLOCK_BYTES),
            scratch.take("token factors", 4 * places),
            self.token_tiles,
        )
        rows = self.row_tiles * tiling.teams * TEAM_ROWS
        sums = scratch.take("segment sums", 4 * problem.segments * places * rows) if tiling.split else None
        run = self.row_tiles if problem.groups else ROW_TILES_TOGETHER
        tasks = TaskList(tiles, SegmentSums(sums, rows, places * rows), problem.groups, self.row_tiles, run)
        registers = tiling.registers[0]
        multiplying = Launch(
            self._kernel.with_options(**({} if tiling.split else finishing)),
            (min(self.tasks, self.gpu.units), 1, 1),
            tiling.teams * TEAM_THREADS + (TEAM_THREADS if registers else WAVE),
            (product, tasks),
            self.shared_bytes(self.stages),
        )
        joining = [self._joining(product, tasks, finishing)] if tiling.split else []
        return [self._arranging(product, tiles, finishing), multiplying, *joining]

    @cached_property
    def _kernel(self) -> Kernel:
        tiling = self.tiling
        return Kernel.of(
            "matmul/staged_nvidia.hip",
            "staged_product",
            **self.problem.type_macros,
            GATED=int(self.problem.gated and not tiling.split),
            TEAMS=tiling.teams,
            TOKENS=tiling.tokens,
            SPLIT=int(tiling.split),
            STAGES=self.stages,
            STAGE_CHUNKS=tiling.stage_chunks,
            STEP_HALVES=tiling.step_halves,
            HELD_HALVES=tiling.held_halves,
            PASS_TOKENS=tiling.pass_tokens,
            TEAM_REGISTERS=tiling.registers[0],
            FEEDER_REGISTERS=tiling.registers[1],
            SHARED_BYTES=self.shared_bytes(self.stages),
        )

    def _arranging(self, product: Product, tiles: ArrangedTiles, finishing: dict[str, int | str]) -> Launch:
        problem = self.problem
        kernel = Kernel.of(
            "matmul/arrange_nvidia.hip", "arrange", GROUPED=int(problem.groups > 0), TOKENS=self.tiling.tokens
        ).with_options(HEAD_GROUPS=finishing.get("HEAD_GROUPS", 0))
        parts = ceil_div(problem.blocks * BLOCK_BYTES // 2, ARRANGED_WAVE_COLUMNS)
        grid = (ceil_div(problem.tokens * WAVE, ARRANGE_THREADS), parts, max(1, problem.groups))
        arguments = ArrangeArguments(product.batch, product.input, product.eps, tiles)
        return Launch(kernel, grid, ARRANGE_THREADS, (arguments,))

    def _joining(self, product: Product, tasks: TaskList, finishing: dict[str, int | str]) -> Launch:
        problem = self.problem
        kernel = Kernel.of("matmul/join.hip", "join", GROUPED=0).with_options(**finishing)
        waves = problem.slabs // (1 + problem.gated)
        grid = (ceil_div(waves * WAVE, JOIN_THREADS), ceil_div(problem.tokens, JOINED_TOKENS), 1)
        return Launch(kernel, grid, JOIN_THREADS, (product, tasks))
