"""Which launch shapes suit a product. The first of each list is the default; `samebit tune` times all."""

from __future__ import annotations

from functools import cache

from ..launch import Gpu
from . import choices_amd, choices_nvidia
from .shapes import LaunchShape, Problem


@cache
def shapes_for(gpu: Gpu, problem: Problem) -> list[LaunchShape]:
    shapes = (choices_amd if gpu.vendor == "amd" else choices_nvidia).shapes_for(gpu, problem)
    return list(dict.fromkeys(shapes))


def group_size(gpu: Gpu, tokens: int, used: int, experts: int) -> int:
    """How many of an expert's tokens are multiplied together: enough for all of most experts' tokens."""
    size: int = (choices_amd if gpu.vendor == "amd" else choices_nvidia).group_size(tokens * used / experts)
    return min(tokens, size)
