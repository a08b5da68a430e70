"""AMD's launch shapes for products. The defaults come from the cost model of docs/predictions.md."""

from __future__ import annotations

from collections.abc import Sequence

from ...memory import ceil_div
from ..launch import Gpu
from .layout import tile_row_bytes
from .operand import BLOCK
from .shapes import LaunchShape, Problem
from .staged_amd import TILE_TOKENS, DotTiling, WaveShape, WaveTiling

SIMDS = 4  # of a workgroup processor, which is two compute units
WMMA_CLOCKS, WIDENING_CLOCKS = 34, 18  # for 16 columns of a band: with each tile of tokens, and once
FEWEST_TOKENS = 4
RING_REGISTERS, TOKEN_REGISTERS = 160, 9  # in dots_amd.hip: for all the blocks in flight, and a token in one

NARROW, SMALL = WaveTiling(32, 4, 1, 3), WaveTiling(32, 4, 2, 2)
MEDIUM = WaveTiling(64, 8, 2, 1)
# Two of these keep a processor busy. With some compilers a third would fit, and make the last round ragged.
LARGE = WaveTiling(128, 8, 2, 1, spare_bytes=8 << 10)


def group_size(expected_tokens: float) -> int:
    """A last group with few tokens waits for memory. With the largest tile, few others fill that wait."""
    if expected_tokens >= 2 * LARGE.tokens:
        return LARGE.tokens
    if expected_tokens <= 1:  # so that dots can take the groups
        return 2 * FEWEST_TOKENS
    return next((size for size in (TILE_TOKENS, NARROW.tokens) if size >= 2 * expected_tokens), MEDIUM.tokens)


def shapes_for(gpu: Gpu, problem: Problem) -> list[LaunchShape]:
    tilings = _for_one_tile(gpu, problem) if problem.tokens <= TILE_TOKENS else _for_many_tiles(gpu, problem)
    return [WaveShape(problem, tiling) for tiling in tilings]


def _wave_load(gpu: Gpu, problem: Problem) -> float:
    """The waves for each SIMD, if each has one band. A slab has two bands, and a compute unit two SIMDs."""
    return problem.slabs * max(1, problem.groups) / gpu.units


def _for_one_tile(gpu: Gpu, problem: Problem) -> Sequence[WaveTiling | DotTiling]:
    """Memory sets the pace. Where the rows give few waves, each must load further ahead to keep it busy."""
    tokens = FEWEST_TOKENS if problem.tokens <= FEWEST_TOKENS else TILE_TOKENS
    near, far = WaveTiling(tokens, 4, 1, 3), WaveTiling(tokens, 4, 1, 7)
    few_waves = problem.blocks >= 4 and _wave_load(gpu, problem) <= 2
    by_wmma = [far, near] if few_waves else [near, far]
    # WMMA lags behind memory if its weights are very small, or its waves too few to hide their waits.
    small, scarce = min(map(tile_row_bytes, problem.kinds)) < BLOCK // 2, _wave_load(gpu, problem) <= 1
    # A second tile of tokens is cheap if it finds idle SIMDs, or if it is an expert's and so mostly empty.
    tiles = 2 if scarce or (small and problem.groups) else 1
    if not gpu.matching_dots or problem.tokens > tiles * FEWEST_TOKENS:
        return by_wmma
    return [_dots(problem), *by_wmma] if small or scarce else [*by_wmma, _dots(problem)]


def _dots(problem: Problem) -> DotTiling:
    tokens = 1 if problem.tokens == 1 else FEWEST_TOKENS
    block_registers = max(map(tile_row_bytes, problem.kinds)) // 4 + TOKEN_REGISTERS * tokens
    ahead = min(3, RING_REGISTERS // block_registers - 1, problem.blocks - 1)
    return DotTiling(tokens, 4, max(1, ahead))


def _for_many_tiles(gpu: Gpu, problem: Problem) -> list[WaveTiling]:
    if problem.tokens <= NARROW.tokens:
        return [SMALL, NARROW] if _wave_load(gpu, problem) > 4 else [NARROW, SMALL]
    tilings = [LARGE, MEDIUM, NARROW] if problem.tokens > MEDIUM.tokens else [MEDIUM, NARROW]
    if problem.groups:
        return tilings
    return sorted(tilings, key=lambda tiling: _clocks(gpu, problem, tiling))


def _clocks(gpu: Gpu, problem: Problem, tiling: WaveTiling) -> float:
    """The busiest SIMD's time for 16 columns, roughly. Large tiles widen less, but share out worse."""
    token_tiles, row_tiles, _ = WaveShape(problem, tiling).grid
    waves = ceil_div(token_tiles * row_tiles, gpu.units // 2) * tiling.waves / SIMDS
    tiles = ceil_div(problem.tokens, TILE_TOKENS) / token_tiles
    if tiling.tokens <= NARROW.tokens:  # which skips no tile
        tiles = tiling.tokens // TILE_TOKENS
    idle = 0.5  # a SIMD's last wave has none to fill its waits
    return (waves + idle) * tiling.bands * (tiles * WMMA_CLOCKS + WIDENING_CLOCKS)
