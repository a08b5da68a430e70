"""Random operands, and a backend that is handed whatever a program needs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from itertools import cycle
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from ..backend import Backend, Plan, Program
from ..memory import FLOAT_TYPES, Buffer, Matrix, Region, TensorType, Vector, Weight, round_up
from ..ops import RmsNorm, regions_of, weights_of
from ..tensor_types import BLOCK_SIZES, dequantize

# Where a block keeps its f16 scales, when that is not just at its start.
SCALE_OFFSETS = {
    TensorType.Q4_1: (0, 2),
    TensorType.Q5_1: (0, 2),
    TensorType.Q2_K: (80, 82),
    TensorType.Q3_K: (108,),
    TensorType.Q4_K: (0, 2),
    TensorType.Q5_K: (0, 2),
    TensorType.Q6_K: (208,),
}


def _random_blocks(kind: TensorType, count: int, scale: float, rng: np.random.Generator) -> NDArray[np.uint8]:
    blocks = rng.integers(0, 256, (count, BLOCK_SIZES[kind][1]), np.uint8)

    def halves() -> NDArray[np.uint16]:
        values = scale * rng.uniform(0.5, 1.5, count) * rng.choice([-1, 1], count)
        return np.asarray(values, np.float16).view(np.uint16)

    if kind == TensorType.MXFP4:
        blocks[:, 0] = round(np.log2(scale)) + 127 + rng.integers(-1, 2, count)
    elif kind == TensorType.NVFP4:  # E4M3, whose subnormals count steps of 2 ** -9
        exponent = round(np.log2(scale)) + 7
        least = 8 * exponent - 4 if exponent > 0 else 1
        blocks[:, :4] = rng.integers(least, least + 9, (count, 4))
    elif kind == TensorType.IQ1_M:  # its scale is spread over the top four bits of four words
        words = blocks[:, 48:].view(np.uint16)
        words[:] = words & 0x0FFF | halves()[:, None] >> np.arange(0, 16, 4, dtype=np.uint16) << 12
    else:
        for offset in SCALE_OFFSETS.get(kind, (0,)):
            blocks[:, offset : offset + 2].view(np.uint16)[:, 0] = halves()
    return blocks


@cache
def _unit_rms(kind: TensorType) -> float:
    values = dequantize(_random_blocks(kind, 64, 1.0, np.random.default_rng(0)), kind)
    return float(np.sqrt(np.mean(values**2)))


def random_rows(kind: TensorType, rows: int, columns: int, rng: np.random.Generator) -> NDArray[np.uint8]:
    """Rows in the file's encoding, with every code and sub-scale random, and a variance of 1 / columns."""
    if kind in FLOAT_TYPES:
        values = rng.standard_normal((rows, columns), np.float32) / np.float32(columns**0.5)
        return (
            np.asarray(gguf.quantize(values, gguf.GGMLQuantizationType(kind)))
            .view(np.uint8)
            .reshape(rows, -1)
        )
    count = rows * columns // BLOCK_SIZES[kind][0]
    return _random_blocks(kind, count, columns**-0.5 / _unit_rms(kind), rng).reshape(rows, -1)


class Operands:
    """Seeded weights. Exactly representable values would hide a changed order of addition."""

    def __init__(self, seed: int = 0, scaled: bool = False) -> None:
        """If `scaled`, three matrices in four have scales."""
        self.rng = np.random.default_rng(seed)
        self._has_scales = cycle([scaled, scaled, scaled, False])

    def matrix(self, kind: TensorType, rows: int, columns: int, experts: int = 1) -> Matrix:
        data = random_rows(kind, experts * rows, columns, self.rng)
        scales = self.vector(experts, 0.3, 3.0) if next(self._has_scales) else None
        return Matrix(
            kind.name, kind, rows, columns, lambda at, count: data[at : at + count].copy(), experts, scales
        )

    def vector(self, size: int, low: float = -1.0, high: float = 1.0) -> Vector:
        return Vector("vector", self.rng.uniform(low, high, size).astype(np.float32))

    def norm(self, size: int, gain: float = 1.0) -> RmsNorm:
        return RmsNorm(self.vector(size, 0.5 * gain, 1.5 * gain), 1e-6)

    @staticmethod
    def activations(rows: int, width: int) -> Buffer:
        return Buffer.new("activations", rows, round_up(width, 4)).columns(width)


class Rig(Operands):
    def __init__(self, backend: Backend, seed: int = 0) -> None:
        super().__init__(seed)
        self.backend = backend
        self._resident: set[Region | Weight] = set()

    def compile(self, programs: Sequence[Program]) -> list[Plan]:
        """Loads the programs' weights, and allocates their regions filled with NaNs."""
        every_op = [op for program in programs for op in program]
        regions = [region for region in regions_of(every_op) if region not in self._resident]
        weights = [weight for weight in weights_of(every_op) if weight not in self._resident]
        self._resident.update(regions, weights)
        self.backend.allocate(regions)
        self.backend.load(weights)
        for region in regions:
            everything = Buffer(region, 0, 1, region.nbytes, region.nbytes, np.dtype(np.uint8))
            self.backend.write(everything, np.full(region.nbytes, 0xFF, np.uint8))
        return self.backend.compile(programs)

    def write(self, buffer: Buffer, values: NDArray[Any]) -> None:
        """Fills the buffer's first rows, and all else in it with NaNs."""
        target = buffer.whole_rows
        padded = np.full((target.rows, target.row_nbytes), 0xFF, np.uint8).view(buffer.dtype)
        padded[: len(values), : buffer.width] = values
        self.backend.write(target, padded)

    def read(self, buffer: Buffer) -> NDArray[Any]:
        return self.backend.fetch(buffer.whole_rows)()[:, : buffer.width].copy()
