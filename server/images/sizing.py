"""The size at which each kind of tower is shown an image. Images are stretched, never padded or cropped."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from ...engine.vision.projector import GEMMA_BUDGETS, QWEN_LEAST_TOKENS, Projector, ProjectorKind

Size = tuple[int, int]  # width and height


@dataclass(frozen=True)
class TokenBudget:
    """For one image, with all of its tiles."""

    least: int  # only Qwen's towers leave a choice
    most: int


@dataclass(frozen=True)
class Resizing:
    steps: tuple[Size, ...]  # one after the other
    tokens: int
    tiles: Size = (0, 0)  # across and down, if the result is cut up; the whole then follows as one more


def usual_tokens(projector: Projector) -> int:
    if projector.kind == "idefics3":
        return _tiled(projector, (1, 1), math.ceil(projector.longest_side / projector.tile)).tokens
    return projector.usual_tokens


def fewest_tokens(projector: Projector) -> int:
    """The budget of `detail: "low"`."""
    if projector.tile:
        return projector.tile_tokens
    return QWEN_LEAST_TOKENS if projector.kind == "qwen3vl_merger" else GEMMA_BUDGETS[0]


def resizing(projector: Projector, size: Size, budget: TokenBudget) -> Resizing:
    return _RULES[projector.kind](projector, size, budget)


def _in_tokens(projector: Projector, across: int, down: int, most: int) -> Resizing:
    """A thin image keeps one token on its short side, which its long side must pay for."""
    across, down = max(across, 1), max(down, 1)
    across, down = (
        (min(across, most // down), down) if across >= down else (across, min(down, most // across))
    )
    side = projector.token_side
    return Resizing(((across * side, down * side),), across * down)


def _qwen(projector: Projector, size: Size, budget: TokenBudget) -> Resizing:
    """The nearest size, unless that is outside the budget. Python rounds half to even, as Qwen does."""
    side, area = projector.token_side, math.prod(size)
    grid = [round(length / side) for length in size]
    if math.prod(grid) < budget.least:
        scale = math.sqrt(budget.least * side * side / area)
        grid = [math.ceil(length * scale / side) for length in size]
    if math.prod(grid) > budget.most:
        scale = math.sqrt(area / (budget.most * side * side))
        grid = [math.floor(length / scale / side) for length in size]
    return _in_tokens(projector, grid[0], grid[1], budget.most)


def _gemma4(projector: Projector, size: Size, budget: TokenBudget) -> Resizing:
    """Scaled up or down to fill the budget."""
    most = max((each for each in GEMMA_BUDGETS if each <= budget.most), default=budget.most)
    side = projector.token_side
    scale = math.sqrt(most * side * side / math.prod(size))
    grid = [math.floor(length * scale / side) for length in size]
    if 0 in grid:
        grid = [tokens and max(size) // min(size) for tokens in grid]
    return _in_tokens(projector, grid[0], grid[1], most)


def _one_tile(projector: Projector, size: Size, budget: TokenBudget) -> Resizing:
    return Resizing(((projector.tile, projector.tile),), projector.tile_tokens)


def _smolvlm(projector: Projector, size: Size, budget: TokenBudget) -> Resizing:
    """As many tiles on the longer side as the budget allows."""
    for count in range(math.ceil(projector.longest_side / projector.tile), 1, -1):
        if (tiled := _tiled(projector, size, count)).tokens <= budget.most:
            return tiled
    return _tiled(projector, size, 1)


def _tiled(projector: Projector, size: Size, count: int) -> Resizing:
    tile, (width, height) = projector.tile, size
    long, aspect = min(count * tile, projector.longest_side), width / height
    short = int(long / aspect if width >= height else long * aspect)
    short = max(short + short % 2, 1)
    scaled = (long, short) if width >= height else (short, long)
    across, down = (math.ceil(length / tile) for length in scaled)
    steps = (scaled, (across * tile, down * tile))
    if across * down == 1:
        return Resizing(steps, projector.tile_tokens)
    return Resizing(steps, (across * down + 1) * projector.tile_tokens, (across, down))


_RULES: dict[ProjectorKind, Callable[[Projector, Size, TokenBudget], Resizing]] = {
    "qwen3vl_merger": _qwen,
    "gemma4v": _gemma4,
    "gemma4uv": _gemma4,
    "gemma3": _one_tile,
    "idefics3": _smolvlm,
}
