"""NVIDIA's launch shapes for products. The defaults and the times here come from whole layers on Hopper."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ...memory import TensorType
from ..launch import Gpu
from .layout import CODEBOOK_TYPES, ceil_div, tile_row_bytes
from .shapes import SLAB_ROWS, LaunchShape, Problem, StreamedShape, Tiling, segment_blocks, streamed
from .staged_nvidia import RESERVED_SHARED_BYTES, TeamShape, TeamTiling

# A block of these takes so many registers that a wave has room for just one band.
BULKY_TYPES = (TensorType.Q8_0, TensorType.Q5_1, *CODEBOOK_TYPES)
MOST_STREAMED_TOKENS = 8
MOST_SPLIT_TOKENS, MOST_SPLIT_BYTES = 512, 48 << 20
TEAM_CANDIDATES = 5

# Microseconds for a team's block, by its tokens: among enough other teams, and alone.
BLOCK_TIMES = {
    16: (0.42, 0.85),
    32: (0.5, 0.87),
    64: (0.58, 1.05),
    96: (0.64, 1.1),
    128: (0.7, 1.15),
    160: (0.87, 1.4),
    176: (0.96, 1.5),
}


def group_size(expected_tokens: float) -> int:
    return next((size for size in (4, 8, 16, 32, 64, 128) if size >= 1.5 * expected_tokens + 1), 160)


def shapes_for(gpu: Gpu, problem: Problem) -> list[LaunchShape]:
    if problem.tokens <= MOST_STREAMED_TOKENS:
        return [*_streamed_shapes(gpu, problem)]
    return [*_team_shapes(gpu, problem)]


def _streamed_shapes(gpu: Gpu, problem: Problem) -> list[StreamedShape]:
    """Memory sets the pace, and it is busiest when all the workgroups are resident at once."""
    tokens = 4 if problem.tokens <= 4 else 8
    load, bulky = problem.slabs_per_unit(gpu, tokens), any(kind in BULKY_TYPES for kind in problem.kinds)
    room = 24 if tokens == 4 else 20  # waves that a unit's registers hold
    if bulky or (tokens == 8 and len(problem.kinds) > 1):
        room = 16
    narrow, wide = Tiling(tokens, 16, room), Tiling(tokens, 32, 16)
    fitted = streamed(problem, narrow, 0 if problem.groups else 2, max(4, room // load))
    shapes = [_spread(gpu, fitted, load), fitted, streamed(problem, narrow)]
    if bulky:
        return shapes
    wide_shapes = [streamed(problem, wide, waves=waves) for waves in (16, 4)]
    if load > 8 and (problem.groups or tokens == 8):
        return wide_shapes[::-1] + shapes
    if not problem.gated and (load > 6 or (load % 2 == 0 and problem.blocks >= 16)):  # two fit in a unit
        return wide_shapes + shapes
    return shapes + wide_shapes


def _spread(gpu: Gpu, shape: StreamedShape, load: int) -> StreamedShape:
    """Claims shared memory, so that workgroups which start early cannot crowd onto the first free units."""
    if not 1 < load <= 6:
        return shape
    claim = (gpu.shared_bytes + RESERVED_SHARED_BYTES) // (load + 1) - RESERVED_SHARED_BYTES + 128
    return replace(shape, shared_bytes=max(shape.shared_bytes, claim))


def _team_shapes(gpu: Gpu, problem: Problem) -> list[TeamShape]:
    shapes = [_fitted(gpu, problem, tiling) for tiling in _team_tilings(problem)]
    return sorted((shape for shape in shapes if shape.stages >= 2), key=_microseconds)[:TEAM_CANDIDATES]


def _team_tilings(problem: Problem) -> Iterator[TeamTiling]:
    covering = next((size for size in BLOCK_TIMES if size >= problem.tokens), 128)
    sizes = [covering] if problem.groups else [size for size in BLOCK_TIMES if size <= 2 * problem.tokens]
    sum_bytes = 4 * problem.segments * problem.tokens * problem.slabs * SLAB_ROWS
    may_split = not problem.groups and problem.tokens <= MOST_SPLIT_TOKENS and sum_bytes <= MOST_SPLIT_BYTES
    for size in sizes:
        yield from (TeamTiling(teams, size) for teams in ((1, 2, 3) if size <= 64 else (1, 2)))
        if may_split and problem.segments > 1 and size <= 128:
            yield from (TeamTiling(teams, size, split=True) for teams in (1, 2, 3))


def _fitted(gpu: Gpu, problem: Problem, tiling: TeamTiling) -> TeamShape:
    """Holds as many weights as the registers can, and takes longer stages wherever four fit."""
    most_tokens = (64 if tiling.split else 0) if tiling.teams > 2 else 64 if problem.groups else 128
    if tiling.tokens <= most_tokens and not any(kind in BULKY_TYPES for kind in problem.kinds):
        tiling = replace(tiling, held_halves=16)
    if problem.groups and tiling.tokens > 128:
        tiling = replace(tiling, step_halves=2)
    if 64 < tiling.tokens <= 128:
        for passes in (32, 16):
            longer = TeamShape(gpu, problem, replace(tiling, chunks=2, passes=passes), ahead=4)
            if longer.stages >= 4:
                return longer
    return TeamShape(gpu, problem, tiling, ahead=4)


def _microseconds(shape: TeamShape) -> float:
    problem, tiling = shape.problem, shape.tiling
    together, alone = BLOCK_TIMES[tiling.tokens]
    heavy = max(map(tile_row_bytes, problem.kinds)) > tile_row_bytes(TensorType.Q4_K)
    block = max(tiling.teams * together, alone) * (1.1 if heavy else 1)
    rounds = ceil_div(shape.tasks, shape.gpu.units)
    if not tiling.split:
        return rounds * (problem.blocks * block + 2 + tiling.tokens / 32)
    sum_bytes = 4 * problem.segments * problem.tokens * problem.slabs * SLAB_ROWS
    return rounds * (segment_blocks(problem.blocks) * block + 0.3) + 5 + sum_bytes / 3.2e6
