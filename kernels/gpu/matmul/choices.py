"""Which launch shapes suit a product. The first of each list is the default; `samebit tune` times all."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from ...memory import Matrix
from ..launch import Gpu
from . import choices_amd, choices_nvidia
from .shapes import LaunchShape, Problem


@cache
def shapes_for(gpu: Gpu, problem: Problem) -> list[LaunchShape]:
    shapes = (choices_amd if gpu.vendor == "amd" else choices_nvidia).shapes_for(gpu, problem)
    return list(dict.fromkeys(shapes))


def group_size(gpu: Gpu, tokens: int, used: int, experts: int, matrices: Sequence[Matrix] = ()) -> int:
    """How many of an expert's tokens are multiplied together: enough for all of most experts' tokens.

    `matrices` are those of routed experts' first product.
    """
    expected = tokens * used / experts
    amd = gpu.vendor == "amd"
    size = choices_amd.group_size(expected) if amd else choices_nvidia.group_size(gpu, expected, matrices)
    return min(tokens, size)
