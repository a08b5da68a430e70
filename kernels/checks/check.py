"""What a check is, and the two ways in which it judges."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..backend import Backend


@dataclass(frozen=True)
class CheckResult:
    error: float  # relative to float64
    tolerance: float
    differences: tuple[str, ...]  # the runs whose bits were not those of the first
    digest: str  # of the first run's bits, to compare routes and thread counts

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance and not self.differences

    def __str__(self) -> str:
        return ", ".join([f"error {self.error:.1e} (limit {self.tolerance:.0e})", *self.differences])


@dataclass(frozen=True)
class Check:
    name: str
    run: Callable[[Backend], CheckResult]

    @property
    def family(self) -> str:
        """The name's leading words, before its types and sizes."""
        return " ".join(takewhile(lambda word: word.isalpha() and word.islower(), self.name.split("-")[:2]))


def relative_error(values: NDArray[Any], expected: NDArray[Any]) -> float:
    """NaN if any value is, which passes no tolerance."""
    expected = expected.astype(np.float64)
    return float(np.linalg.norm(values - expected) / np.linalg.norm(expected))


def same_bits(a: NDArray[Any], b: NDArray[Any]) -> bool:
    return a.shape == b.shape and a.tobytes() == b.tobytes()
