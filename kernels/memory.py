"""Descriptions of device memory. They hold no addresses, so one list of ops suits any backend."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .tensor_types import BLOCK_SIZES
from .tensor_types import TensorType as TensorType

ALIGNMENT = 256
F32: np.dtype[Any] = np.dtype(np.float32)
I32: np.dtype[Any] = np.dtype(np.int32)
U8: np.dtype[Any] = np.dtype(np.uint8)

TENSOR_TYPES = tuple(kind for kind in TensorType if kind != TensorType.F8_E4M3)  # those of matrices
FLOAT_TYPES = (TensorType.F32, TensorType.F16, TensorType.BF16)


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def row_bytes(tensor_type: int, columns: int) -> int:
    block_values, block_bytes = BLOCK_SIZES[tensor_type]
    return columns // block_values * block_bytes


@dataclass(frozen=True, eq=False)
class Region:
    """One allocation, aligned to ALIGNMENT. Its contents start undefined, NaNs included."""

    name: str
    nbytes: int


@dataclass(frozen=True)
class Buffer:
    """A view of a region as `rows` rows of `width` elements, `stride` bytes apart."""

    region: Region
    offset: int
    rows: int
    width: int
    stride: int
    dtype: np.dtype[Any] = F32

    @staticmethod
    def new(name: str, rows: int, width: int, dtype: np.dtype[Any] = F32) -> Buffer:
        """A contiguous buffer in a region of its own."""
        stride = width * dtype.itemsize
        return Buffer(Region(name, rows * stride), 0, rows, width, stride, dtype)

    @property
    def row_nbytes(self) -> int:
        return self.width * self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.rows * self.row_nbytes

    @property
    def contiguous(self) -> bool:
        return self.rows == 1 or self.stride == self.row_nbytes

    @property
    def whole_rows(self) -> Buffer:
        """The contiguous buffer of which this one is the first columns."""
        return replace(self, width=self.stride // self.dtype.itemsize)

    def take(self, rows: int, first: int = 0) -> Buffer:
        assert 0 <= first <= first + rows <= self.rows
        offset = self.offset + first * self.stride
        return Buffer(self.region, offset, rows, self.width, self.stride, self.dtype)

    def columns(self, width: int, first: int = 0) -> Buffer:
        assert 0 <= first <= first + width <= self.width
        offset = self.offset + first * self.dtype.itemsize
        return Buffer(self.region, offset, self.rows, width, self.stride, self.dtype)


@dataclass(frozen=True, eq=False)
class Matrix:
    """Weights of shape [experts, rows, columns] in a GGUF type; `columns` is a multiple of 32.

    `read(first, count)` gives rows as the file holds them, uint8 [count, row_bytes], numbered
    across experts. It copies, and is safe to call from several threads. A backend reads a piece
    at a time and keeps its own layout, so memory never holds a tensor twice.

    `scales` has a factor for each expert, which multiplies its products before any bias. Embed takes none.
    """

    name: str
    type: TensorType
    rows: int
    columns: int
    read: Callable[[int, int], NDArray[np.uint8]] = field(repr=False)
    experts: int = 1
    scales: Vector | None = None
    large_inputs: bool = False  # what it multiplies may pass f16's largest value

    @property
    def nbytes(self) -> int:
        return self.experts * self.rows * row_bytes(self.type, self.columns)


@dataclass(frozen=True, eq=False)
class Vector:
    """Small float32 weights, such as a norm's."""

    name: str
    values: NDArray[np.float32] = field(repr=False)


Weight = Matrix | Vector
