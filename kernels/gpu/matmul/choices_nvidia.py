"""NVIDIA's launch shapes for products. The defaults come from timing whole layers on an H100."""

from __future__ import annotations

from dataclasses import replace

from ...memory import TensorType
from ..launch import Gpu
from .layout import CODEBOOK_TYPES
from .shapes import LaunchShape, Problem, StreamedShape, Tiling, streamed
from .staged_nvidia import RESERVED_SHARED_BYTES, TeamShape, TeamTiling

# A block of these takes so many registers that a wave has room for just one band.
BULKY_TYPES = (TensorType.Q8_0, TensorType.Q5_1, *CODEBOOK_TYPES)
MOST_STREAMED_TOKENS = 8


def group_size(expected_tokens: float) -> int:
    return next((size for size in (4, 8, 16, 32, 64) if size >= 1.5 * expected_tokens + 1), 128)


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
    if problem.groups and load > 8:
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
    size = next((size for size in (16, 32, 64) if problem.tokens <= size), 128)
    tilings = [TeamTiling(3, size, overlap=int(size <= 64)), TeamTiling(2, size)]
    if not problem.groups and problem.tokens <= 128:
        tilings.append(TeamTiling(2, size, True))
    shapes = [TeamShape(gpu, problem, tiling, 4) for tiling in tilings]
    return [shape for shape in shapes if shape.stages >= 2]
