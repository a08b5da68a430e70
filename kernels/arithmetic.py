"""The version of the arithmetic, and the few functions that the host adds to it.

libm and NumPy round differently from one machine to the next, so no value that reaches a reply may come
from them. `decimal` rounds exp and ln correctly everywhere. c/elementary.h is the CPU kernels' counterpart.
"""

from __future__ import annotations

from decimal import Context, Decimal
from functools import lru_cache

# Raise it whenever a bit of any reply changes on any device, then record the digests in tests/arithmetic.
# `system_fingerprint` hashes it, so replies and records from releases with one version are comparable.
ARITHMETIC_VERSION = 2

_DIGITS = Context(prec=30, traps=[])


def exp(x: float) -> float:
    return float(_DIGITS.exp(Decimal(x)))


def log(x: float) -> float:
    return float(_DIGITS.ln(Decimal(x)))


@lru_cache(maxsize=16)  # every layer asks
def rope_frequencies(base: float, pairs: int) -> tuple[float, ...]:
    """base ** (-i / pairs), for each pair of rotated dimensions."""
    step = _DIGITS.divide(_DIGITS.ln(Decimal(base)), -pairs)
    return tuple(float(_DIGITS.exp(_DIGITS.multiply(step, pair))) for pair in range(pairs))
