"""Rotary position embedding: which of a head's values turn, and how fast."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...kernels.arithmetic import rope_frequencies
from .source import Source


@dataclass(frozen=True)
class RopeSpec:
    frequencies: tuple[float, ...]  # one for each pair; the rest of the head does not turn
    adjacent_pairs: bool = False  # (2i, 2i + 1), where NeoX has (i, i + pairs)


def read_rope(source: Source, head_dim: int, layer: int | None, adjacent_pairs: bool) -> RopeSpec:
    rotated = source.integer("rope.dimension_count", head_dim, layer=layer)
    check_rotated(source, rotated, head_dim)
    pairs = rotated // 2
    frequencies = np.array(rope_frequencies(source.number("rope.freq_base", 10_000.0, layer), pairs))
    if source.has("rope_freqs.weight"):  # Llama 3's scaling
        frequencies /= source.vector("rope_freqs.weight", pairs).values
    scaling = str(source.setting("rope.scaling.type", "linear"))
    if scaling == "linear":
        for key in ("rope.scaling.factor", "rope.scale_linear"):  # the second is its older name
            if source.setting(key):
                frequencies /= source.number(key)
                break
    elif scaling != "none":
        raise source.unsupported(f"needs {scaling[:20]!r} rope scaling, which is not supported")
    return RopeSpec(tuple(frequencies.tolist()), adjacent_pairs)


def check_rotated(source: Source, rotated: int, head_dim: int) -> None:
    if rotated > head_dim:
        raise source.fault(f"has rope.dimension_count = {rotated}, for heads of {head_dim}")
    if rotated % 8 or not rotated:
        raise source.unsupported(f"has rope.dimension_count = {rotated}: only multiples of 8 can run")
