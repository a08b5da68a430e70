"""NVIDIA's launch shapes for products. The defaults and the times here come from whole layers on Hopper."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...memory import Matrix, TensorType, ceil_div
from ..launch import Gpu
from .layout import CODEBOOK_TYPES, tile_row_bytes
from .operand import block_count
from .parts import quantised
from .resident_nvidia import ResidentShape
from .shapes import SLAB_ROWS, LaunchShape, Problem, exclusive_bytes, segment_blocks
from .staged_nvidia import TeamShape, TeamTiling
from .streamed_nvidia import Prefetches, StreamedShape, Tiling, streamed
from .walked_nvidia import WALKED_TOKENS, WalkedShape

# A block of these takes so many registers that a wave has room for just one band.
BULKY_TYPES = (TensorType.Q8_0, TensorType.Q5_1, *CODEBOOK_TYPES)
MOST_STREAMED_TOKENS = 8
FEWEST_WALKED, MOST_WALKED = 0.5, 6  # tokens that an expert can expect
LEAST_RESIDENT_SLABS = 32  # a kernel of its own is not worth compiling for less
MOST_SPLIT_TOKENS, MOST_SPLIT_BYTES = 512, 48 << 20
TEAM_CANDIDATES = 4

# Microseconds for a team's block, by its tokens: among enough other teams, and alone.
BLOCK_TIMES = {
    16: (0.42, 0.85),
    32: (0.47, 0.85),
    64: (0.56, 1.05),
    96: (0.68, 1.1),
    128: (0.7, 1.15),
    160: (0.88, 1.4),
    176: (1.02, 1.6),
}


def group_size(gpu: Gpu, expected_tokens: float, matrices: Sequence[Matrix]) -> int:
    if FEWEST_WALKED <= expected_tokens <= MOST_WALKED and _can_walk(gpu, matrices):
        return WALKED_TOKENS
    return next((size for size in (4, 8, 16, 32, 64, 128) if size >= 1.5 * expected_tokens + 1), 160)


def _can_walk(gpu: Gpu, matrices: Sequence[Matrix]) -> bool:
    """A gate and an up matrix of different types share a launch only in smaller groups."""
    kinds = tuple({matrix.type for matrix in matrices})
    if len(kinds) != 1 or not quantised(matrices[0]):
        return False
    blocks = block_count(matrices[0].columns)
    return WalkedShape(gpu, Problem(kinds, 2, blocks, WALKED_TOKENS, 1, True, sorted_groups=True)).fits


def shapes_for(gpu: Gpu, problem: Problem) -> list[LaunchShape]:
    if problem.tokens > MOST_STREAMED_TOKENS:
        return [*_team_shapes(gpu, problem)]
    others = _streamed_shapes(gpu, problem)
    if (walked := WalkedShape(gpu, problem)).fits:
        return [walked, *others]
    if not (resident := ResidentShape(gpu, problem, _bulky(problem))).fits:
        return [*others]
    # With eight tokens it fills its units' registers, which on half of them or fewer was slower.
    least_slabs = LEAST_RESIDENT_SLABS if problem.tokens <= 4 else gpu.units // 2 + 1
    return [resident, *others] if problem.slabs >= least_slabs else [*others, resident]


def _bulky(problem: Problem) -> bool:
    return any(kind in BULKY_TYPES for kind in problem.kinds)


def _streamed_shapes(gpu: Gpu, problem: Problem) -> list[StreamedShape]:
    """Memory sets the pace, and it is busiest when all the workgroups are resident at once."""
    tokens = 4 if problem.tokens <= 4 else 8
    load, bulky = problem.slabs_per_unit(gpu, tokens), _bulky(problem)
    room = 24 if tokens == 4 else 20  # waves that a unit's registers hold
    if bulky or (tokens == 8 and len(problem.kinds) > 1):
        room = 16
    narrow, waves = Tiling(tokens, 16, room), max(4, room // load)
    plain = streamed(problem, narrow, waves)
    ahead = replace(plain, prefetches=Prefetches(early=2, ahead=2))
    slotted = streamed(problem, replace(narrow, with_slot=True), waves)
    # Fewer waves leave a unit room for the next kernel to start, and with slots they need no others' cover.
    few = streamed(problem, Tiling(tokens, 16, 16, with_slot=True), max(4, 16 // load))
    wide = [] if bulky else [streamed(problem, Tiling(tokens, 32, 16), count) for count in (2, 16)]
    if problem.groups:
        if load >= 8:
            return [*wide, plain]
        crowd = _spread(gpu, plain, load)
        pair = [few, crowd] if problem.tokens == 1 and load <= 2 else [crowd, few]
        return [*pair, plain, *wide]
    if load <= 2:
        early = Prefetches(early=2 if problem.blocks <= 36 else 0)
        return [replace(few, prefetches=early), _spread(gpu, ahead, load), *wide[1:]]
    if load > 6:
        return [plain, slotted, *wide] if bulky or tokens == 8 else [slotted, plain, *wide]
    if problem.blocks <= 8:
        crowd = _spread(gpu, plain, load)
        return [few, crowd, ahead] if tokens == 4 and load <= 4 and not problem.gated else [crowd, few, ahead]
    return [_spread(gpu, ahead, load), ahead, few, plain]


def _spread(gpu: Gpu, shape: StreamedShape, load: int) -> StreamedShape:
    if not 1 < load <= 6:
        return shape
    return replace(shape, shared_bytes=max(shape.shared_bytes, exclusive_bytes(gpu, load)))


def _team_shapes(gpu: Gpu, problem: Problem) -> list[TeamShape]:
    shapes = [_fitted(gpu, problem, tiling) for tiling in _team_tilings(problem)]
    return sorted((shape for shape in shapes if shape.stages >= 2), key=_microseconds)[:TEAM_CANDIDATES]


def _split_bytes(problem: Problem) -> int:
    """What its segments' sums take, if each is a task of its own."""
    return 4 * problem.segments * problem.tokens * problem.slabs * SLAB_ROWS


def _team_tilings(problem: Problem) -> Iterator[TeamTiling]:
    covering = next((size for size in BLOCK_TIMES if size >= problem.tokens), 128)
    # The widest tiles leave no registers for several types' loops, or for a bulky type beside another.
    crowded = len(problem.kinds) > (1 if _bulky(problem) else 2)
    most = min(2 * problem.tokens, 128) if crowded else 2 * problem.tokens
    sizes = [covering] if problem.groups else [size for size in BLOCK_TIMES if size <= most]
    may_split = (
        not problem.groups
        and problem.tokens <= MOST_SPLIT_TOKENS
        and _split_bytes(problem) <= MOST_SPLIT_BYTES
    )
    for size in sizes:
        yield from (TeamTiling(teams, size) for teams in ((1, 2, 3) if size <= 64 else (1, 2)))
        if may_split and problem.segments > 1 and size <= 128:
            yield from (TeamTiling(teams, size, split=True) for teams in (1, 2, 3))


def _fitted(gpu: Gpu, problem: Problem, tiling: TeamTiling) -> TeamShape:
    """Holds as many weights as the registers can, and takes longer stages wherever four fit."""
    most_tokens = (64 if tiling.split else 0) if tiling.teams > 2 else 64 if problem.groups else 128
    if tiling.tokens <= most_tokens and not _bulky(problem):
        tiling = replace(tiling, held_halves=16)
    if problem.groups and tiling.tokens > 128:
        tiling = replace(tiling, step_halves=2)
    chunks = 4 if tiling.tokens <= 32 else 2 if tiling.tokens <= 128 else 1
    passes = (32, 16) if tiling.tokens % 32 == 0 and tiling.teams < 3 else (16,)
    for tokens in passes:
        shape = TeamShape(gpu, problem, replace(tiling, stage_chunks=chunks, pass_tokens=tokens))
        if shape.stages >= (4 if tiling.tokens > 64 else 2):
            return shape
    return TeamShape(gpu, problem, replace(tiling, pass_tokens=passes[0]))


def _microseconds(shape: TeamShape) -> float:
    problem, tiling = shape.problem, shape.tiling
    together, alone = BLOCK_TIMES[tiling.tokens]
    heavy = max(map(tile_row_bytes, problem.kinds)) > tile_row_bytes(TensorType.Q4_K)
    block = max(tiling.teams * together, alone) * (1.1 if heavy else 1)
    rounds = ceil_div(shape.tasks, shape.gpu.units)
    if not tiling.split:
        return rounds * (problem.blocks * block + 2 + tiling.tokens / 32)
    return rounds * (segment_blocks(problem.blocks) * block + 0.3) + 5 + _split_bytes(problem) / 3.2e6
