"""Launch shapes for weights that are not quantised. None of them changes a bit.

NVIDIA's come from timing a router and a vision tower's matrices, and AMD's from the cost model.
"""

from __future__ import annotations

from dataclasses import asdict, dataclass

from ...memory import ceil_div
from ..launch import WAVE, Gpu

FLOAT_STEP = 4 * WAVE  # columns
HALF_STEP_BYTES = 64


@dataclass(frozen=True)
class FloatTiling:
    """floats.hip explains the terms."""

    tokens: int
    wave_rows: int
    in_flight: int = 1
    slabs: int = 4
    token_waves: int = 1
    stages: int = 0

    @property
    def shared_bytes(self) -> int:
        return self.stages * (self.slabs * self.wave_rows + self.token_waves * self.tokens) * 4 * FLOAT_STEP


@dataclass(frozen=True)
class HalfTiling:
    """halves.hip explains the terms."""

    row_tiles: int
    token_tiles: int
    in_flight: int = 1
    row_waves: int = 1
    token_waves: int = 1
    stages: int = 0

    @property
    def rows(self) -> int:
        return 16 * self.row_tiles * self.row_waves

    @property
    def tokens(self) -> int:
        return 16 * self.token_tiles * self.token_waves

    @property
    def threads(self) -> int:
        return WAVE * (self.row_waves * self.token_waves if self.stages else 4)

    @property
    def shared_bytes(self) -> int:
        return self.stages * (self.rows + self.tokens) * HALF_STEP_BYTES


def macros_of(tiling: FloatTiling | HalfTiling) -> dict[str, int]:
    return {name.upper(): value for name, value in asdict(tiling).items()}


def float_tiling(gpu: Gpu, tokens: int, columns: int, stageable: bool) -> FloatTiling:
    steps = ceil_div(columns, FLOAT_STEP)

    def evenly(most: int) -> int:
        return ceil_div(steps, ceil_div(steps, most))

    amd = gpu.vendor == "amd"
    # On AMD, rows that lie a power of two apart use all of memory's channels only with 8 steps in flight.
    if tokens == 1:
        return FloatTiling(1, 1, evenly(8 if amd else 16))
    if tokens <= (64 if amd else 16):
        return FloatTiling(2, 1 if amd or tokens <= 8 else 2, evenly(8))
    if amd and tokens <= 384:
        return FloatTiling(4, 2, 4) if tokens <= 128 else FloatTiling(4, 4, 2)
    if tokens <= 32 and stageable:
        return FloatTiling(2, 4, evenly(8), slabs=2, token_waves=4)
    if tokens <= 512 and not amd:
        return FloatTiling(4, 4, 2, slabs=2, token_waves=2)
    return FloatTiling(8, 8, slabs=2, token_waves=2, stages=4) if stageable and not amd else FloatTiling(8, 8)


def half_tiling(gpu: Gpu, tokens: int) -> HalfTiling:
    if tokens <= 16:
        return HalfTiling(1, 1, 4 if gpu.vendor == "amd" else 8)
    if gpu.vendor == "amd":
        return HalfTiling(4, 2)
    if tokens <= 128:
        return HalfTiling(2, 2, 4)
    return HalfTiling(4, 4) if tokens <= 512 else HalfTiling(2, 2, row_waves=2, token_waves=2, stages=4)
