"""AMD's launch shapes for products. The defaults come from the cost model of docs/predictions.md."""

from __future__ import annotations

from ..launch import Gpu
from .shapes import LaunchShape, Problem
from .staged_amd import WaveShape, WaveTiling

TILINGS = {
    4: [WaveTiling(4, 4, 1, 3), WaveTiling(4, 2, 2, 3)],
    16: [WaveTiling(16, 4, 1, 3), WaveTiling(16, 4, 2, 3)],
    32: [WaveTiling(32, 4, 1, 3), WaveTiling(32, 4, 2, 2)],
    64: [WaveTiling(64, 4, 2, 1), WaveTiling(64, 8, 1, 2)],
    128: [WaveTiling(128, 8, 2, 1), WaveTiling(64, 4, 2, 1)],
}


def group_size(expected_tokens: float) -> int:
    return next((size for size in TILINGS if size >= max(16, 2 * expected_tokens)), max(TILINGS))


def shapes_for(gpu: Gpu, problem: Problem) -> list[LaunchShape]:
    import os
    if os.environ.get("T"):
        return [WaveShape(gpu, problem, WaveTiling(*t[:4]), *t[4:]) for t in eval(os.environ["T"])]
    size = next((size for size in TILINGS if problem.tokens <= size), max(TILINGS))
    return [WaveShape(gpu, problem, tiling) for tiling in TILINGS[size]]
