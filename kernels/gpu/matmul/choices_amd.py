"""AMD's launch shapes for products."""

from __future__ import annotations

from ..launch import Gpu
from .shapes import LaunchShape, Problem, Tiling, streamed


def group_size(expected_tokens: float) -> int:
    return 16


def shapes_for(gpu: Gpu, problem: Problem) -> list[LaunchShape]:
    return [streamed(problem, Tiling(16, 16, 16), waves=waves) for waves in (8, 4, 16)]
