"""Which launch shapes suit a product. The first of each list is the default; `samebit tune` times the rest.

NVIDIA's defaults come from timing whole layers on an H100. AMD's come from its published sizes and rates.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cache

from ...memory import TensorType
from ..launch import Gpu
from .layout import CODEBOOK_TYPES, tile_row_bytes
from .shapes import LaunchShape, Problem, Tiling, shape_of

# A block of these takes so many registers that a wave has room for just one band.
BULKY_TYPES = (TensorType.Q8_0, TensorType.Q5_1, *CODEBOOK_TYPES)
# Such tiles take about a sixth fewer instructions for each token. That repays a half-empty last one.
LARGE_GROUP = 64
RESERVED_SHARED_BYTES = 1024  # what an NVIDIA workgroup takes beyond its own


@cache
def shapes_for(gpu: Gpu, problem: Problem) -> list[LaunchShape]:
    if gpu.vendor == "amd":
        shapes = _amd(gpu, problem)
    else:
        shapes = (_nvidia_few_tokens if problem.tokens <= 8 else _nvidia_many_tokens)(gpu, problem)
    return list(dict.fromkeys(shapes))


def group_size(gpu: Gpu, tokens: int, used: int, experts: int) -> int:
    """How many of an expert's tokens are multiplied together: enough for all of most experts' tokens."""
    expected = tokens * used / experts
    if gpu.vendor == "nvidia" and expected >= 2 * LARGE_GROUP:
        return LARGE_GROUP
    sizes = (4, 16, 32) if gpu.vendor == "amd" else (4, 8, 16, 32)
    return min(tokens, next((size for size in sizes if size >= 2 * expected), sizes[-1]))


def _amd(gpu: Gpu, problem: Problem) -> list[LaunchShape]:
    def split(tiling: Tiling) -> list[LaunchShape]:
        return [shape_of(gpu, problem, tiling, waves=waves) for waves in (8, 4, 16)]

    if problem.tokens <= 4:
        return split(Tiling(0, 1 if problem.tokens == 1 else 4, 32, 16))
    small, medium, large = (shape_of(gpu, problem, Tiling(1, tokens, 16, 8)) for tokens in (16, 32, 64))
    unstaged = split(Tiling(0, 16, 16, 16))
    if problem.tokens <= 16:
        return [*unstaged, small]
    if problem.slabs_per_unit(gpu, 32) < 4:  # too few staged workgroups to go round
        return [unstaged[0], small, medium]
    if problem.tokens % 64 or problem.slabs_per_unit(gpu, 64) < 4:
        return [medium, small, large]
    return [large, medium]


def _bulky(problem: Problem) -> bool:
    return any(kind in BULKY_TYPES for kind in problem.kinds)


def _nvidia_few_tokens(gpu: Gpu, problem: Problem) -> list[LaunchShape]:
    """Memory sets the pace, and it is busiest when all the workgroups are resident at once."""
    tokens = 4 if problem.tokens <= 4 else 8
    load = problem.slabs_per_unit(gpu, tokens)
    room = 24 if tokens == 4 else 20  # waves that a unit's registers hold
    if _bulky(problem) or (tokens == 8 and len(problem.kinds) > 1):
        room = 16
    narrow, wide = Tiling(0, tokens, 16, room), Tiling(0, tokens, 32, 16)
    fitted = shape_of(gpu, problem, narrow, 0 if problem.groups else 2, max(4, room // load))
    shapes = [_spread(gpu, fitted, load), fitted, shape_of(gpu, problem, narrow)]
    if _bulky(problem):
        return shapes
    wide_shapes = [shape_of(gpu, problem, wide, waves=waves) for waves in (16, 4)]
    if problem.groups and load > 8:
        return wide_shapes[::-1] + shapes
    if not problem.gated and (load > 6 or (load % 2 == 0 and problem.blocks >= 16)):  # two fit in a unit
        return wide_shapes + shapes
    return shapes + wide_shapes


def _spread(gpu: Gpu, shape: LaunchShape, load: int) -> LaunchShape:
    """Claims shared memory, so that workgroups which start early cannot crowd onto the first free units."""
    if not 1 < load <= 6:
        return shape
    claim = (gpu.shared_bytes + RESERVED_SHARED_BYTES) // (load + 1) - RESERVED_SHARED_BYTES + 128
    return replace(shape, shared_bytes=max(shape.shared_bytes, claim))


def _nvidia_many_tokens(gpu: Gpu, problem: Problem) -> list[LaunchShape]:
    """Arithmetic sets the pace, so what counts is an even load for each unit. An early start upsets that."""
    tokens, load = problem.tokens, problem.slabs_per_unit(gpu, 16)
    fewer = 2 if _bulky(problem) else 1  # resident waves, each with more registers
    light = not _bulky(problem) and max(map(tile_row_bytes, problem.kinds)) <= tile_row_bytes(TensorType.Q4_K)

    def late(tiling: Tiling, waves: int = 0) -> LaunchShape:
        return replace(shape_of(gpu, problem, tiling, waves=waves), early=False)

    narrow = Tiling(0, 16, 16, 16 // fewer)
    if load <= 2:
        split = shape_of(gpu, problem, narrow, waves=narrow.waves // load)
    elif light and not problem.groups:
        split = late(Tiling(0, 16, 32, 12), 4)
    else:
        split = late(narrow, 4 if load <= 4 else 8)
    small, medium = (late(Tiling(2, size, 16, 4, 4 // fewer)) for size in (16, 32))
    large = late(Tiling(2, 64, 16, 8, 2 // fewer))
    tiles = load * (1 + problem.gated)  # of 32 rows by 16 tokens, for each unit
    if tiles <= 5 or (tokens % 16 and tiles <= 20):
        return [split, small, medium]
    if tokens % 32 == 16 or tiles <= 8:
        return [small, split, medium]
    return [large, medium] if tokens % 64 == 0 and tiles > 150 else [medium, small, large]
