"""Rotary position embedding: which of a head's values turn, and how fast."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...kernels.arithmetic import log, rope_frequencies
from .source import Source


@dataclass(frozen=True)
class RopeSpec:
    frequencies: tuple[float, ...]  # one for each pair; the rest of the head does not turn
    adjacent_pairs: bool = False  # (2i, 2i + 1), where NeoX has (i, i + pairs)
    magnitude: float = 1.0  # multiplies the cosines and sines
    lead: int = 0  # is added to each row's position


class Temperature(NamedTuple):
    """Queries are multiplied by 1 + scale * ln(1 + position // span), by way of their rope."""

    scale: float
    span: int


NO_ROPE = RopeSpec(())


def read_rope(
    source: Source, head_dim: int, layer: int | None, adjacent_pairs: bool, yarn_truncate: bool = True
) -> RopeSpec:
    """`yarn_truncate` is assumed for a file without that key."""
    pairs = _pairs(source, "rope.dimension_count", head_dim, layer)
    base, magnitude = source.number("rope.freq_base", 10_000.0, layer), 1.0
    frequencies = np.array(rope_frequencies(base, pairs))
    if source.has("rope_freqs.weight"):  # Llama 3's scaling, and Gemma 4's way of stopping most pairs
        divisors = source.vector("rope_freqs.weight", pairs).values
        if not (divisors > 0).all():
            raise source.fault("is damaged: rope_freqs.weight is not all positive")
        frequencies /= divisors
    scaling = str(source.setting("rope.scaling.type", "linear"))
    if scaling == "linear":
        for key in ("rope.scaling.factor", "rope.scale_linear"):  # the second is its older name
            if source.setting(key):
                frequencies /= source.number(key)
                break
    elif scaling == "yarn":
        low, high = yarn_ramp(source, base, pairs, yarn_truncate)
        slowed = np.clip((np.arange(pairs) - low) / (high - low or 0.001), 0, 1)
        frequencies *= 1 - slowed + slowed / source.number("rope.scaling.factor")
        magnitude = _yarn_magnitude(source)
    elif scaling != "none":
        raise source.unsupported(f"needs {scaling[:20]!r} rope scaling, which is not supported")
    return RopeSpec(tuple(frequencies.tolist()), adjacent_pairs, magnitude)


def read_local_rope(source: Source, head_dim: int, layer: int, adjacent_pairs: bool, base: float) -> RopeSpec:
    """For sliding layers, which never look far enough to need scaling. `base` is the default."""
    pairs = _pairs(source, "rope.dimension_count_swa", head_dim, layer)
    frequencies = rope_frequencies(source.number("rope.freq_base_swa", base, layer), pairs)
    return RopeSpec(frequencies, adjacent_pairs)


def yarn_ramp(source: Source, base: float, pairs: int, truncate: bool) -> tuple[float, float]:
    """Pairs up to the first keep their speed, and those from the second on are slowed by the whole factor."""
    if source.number("rope.scaling.yarn_ext_factor", 1) != 1:
        raise source.unsupported("sets rope.scaling.yarn_ext_factor, which is supported only at 1")
    if base <= 1:
        raise source.fault("needs a rope.freq_base above 1 for YaRN")
    context = _original_context(source)

    def pair_that_turns(key: str, usual: float) -> float:
        turns = source.number(f"rope.scaling.{key}", usual)
        return pairs * log(context / (math.tau * turns)) / log(base)

    low, high = pair_that_turns("yarn_beta_fast", 32.0), pair_that_turns("yarn_beta_slow", 1.0)
    if source.integer("rope.scaling.yarn_truncate", truncate, least=0):
        low, high = math.floor(low), math.ceil(high)
    return max(low, 0), min(high, 2 * pairs - 1)


def read_temperature(source: Source) -> Temperature | None:
    scale = _number_or_zero(source, "attention.temperature_scale")
    return Temperature(scale, _original_context(source)) if scale else None


def _original_context(source: Source) -> int:
    stated = source.integer("rope.scaling.original_context_length", 0, least=0)
    return min(stated or source.integer("context_length"), 2**31 - 1)


def _yarn_magnitude(source: Source) -> float:
    growth = 0.1 * log(max(source.number("rope.scaling.factor"), 1))
    usual = (1 + growth) / (1 + _number_or_zero(source, "rope.scaling.yarn_log_multiplier") * growth)
    stated = _number_or_zero(source, "rope.scaling.yarn_attn_factor")
    # The converter also writes DeepSeek-R1-0528-Qwen3's `attn_factor` here. That is the reciprocal of the
    # usual value, and neither transformers nor llama.cpp applies it.
    return usual if not stated or math.isclose(stated * usual, 1, rel_tol=1e-6) else stated


def _number_or_zero(source: Source, key: str) -> float:
    return 0 if np.array_equal(np.asarray(source.setting(key, 0)), 0) else source.number(key)


def _pairs(source: Source, key: str, head_dim: int, layer: int | None) -> int:
    rotated = source.integer(key, head_dim, layer=layer)
    check_rotated(source, rotated, head_dim, key)
    return rotated // 2


def check_rotated(source: Source, rotated: int, head_dim: int, key: str = "rope.dimension_count") -> None:
    if rotated > head_dim:
        raise source.fault(f"has {key} = {rotated}, for heads of {head_dim}")
    if rotated % 8:
        raise source.unsupported(f"has {key} = {rotated}: only multiples of 8 can run")
