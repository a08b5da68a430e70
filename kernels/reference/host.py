"""The reference's memory, and the arithmetic that its ops share."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..memory import Buffer, Matrix, Region
from ..ops import ACTIVATION_BLOCK, RmsNorm
from ..table import COUNTS, ROW, SAMPLE, SEQUENCE, StepTable
from ..tensor_types import dequantize

Array = NDArray[Any]


class Host:
    def __init__(self, int8_products: bool) -> None:
        self.int8_products = int8_products
        self.regions: dict[Region, NDArray[np.uint8]] = {}
        self.matrices: dict[Matrix, Array] = {}

    def load(self, matrix: Matrix) -> None:
        values = dequantize(matrix.read(0, matrix.experts * matrix.rows), matrix.type)
        self.matrices[matrix] = values.reshape(matrix.experts, matrix.rows, matrix.columns)

    def view(self, buffer: Buffer) -> Array:
        shape, strides = (buffer.rows, buffer.width), (buffer.stride, buffer.dtype.itemsize)
        return np.ndarray(shape, buffer.dtype, self.regions[buffer.region], buffer.offset, strides)

    def live(self, buffer: Buffer, count: Buffer) -> Array:
        return self.view(buffer)[: self.view(count)[0, 0]]

    def records(self, buffer: Buffer, record: np.dtype[np.void]) -> Array:
        return self.view(buffer).reshape(-1).view(record)

    def count(self, table: StepTable, name: str) -> int:
        return int(self.records(table.counts, COUNTS)[name][0])

    def rows(self, table: StepTable) -> Array:
        return self.records(table.rows, ROW)[: self.count(table, "rows")]

    def sequences(self, table: StepTable) -> Array:
        return self.records(table.sequences, SEQUENCE)[: self.count(table, "sequences")]

    def samples(self, table: StepTable, count: str) -> Array:
        return self.records(table.samples, SAMPLE)[: self.count(table, count)]


def rows_of(sequence: np.void) -> slice:
    return slice(sequence["first_row"], sequence["first_row"] + sequence["rows"])


def sigmoid(x: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(np.asarray(x, np.float64) / 2))


def silu(x: Array) -> Array:
    return np.asarray(x * sigmoid(x))


def softmax(x: Array) -> Array:
    weights = np.exp(x.astype(np.float64) - x.max(-1, keepdims=True))
    return np.asarray(weights / weights.sum(-1, keepdims=True))


def normalized(x: Array, norm: RmsNorm | None) -> Array:
    x = x.astype(np.float64)
    if norm is None:
        return x
    return np.asarray(x / np.sqrt((x * x).mean(-1, keepdims=True) + norm.eps) * norm.weight.values)


def int8_blocks(x: Array) -> tuple[Array, Array]:
    """Codes [..., blocks, 32] and scales [..., blocks, 1], in float32 as the kernels make them."""
    blocks = x.astype(np.float32).reshape(*x.shape[:-1], x.shape[-1] // ACTIVATION_BLOCK, ACTIVATION_BLOCK)
    top = np.abs(blocks).max(-1, keepdims=True)
    inverse = np.divide(np.float32(127), top, out=np.zeros_like(top), where=top > 0)
    return np.rint(blocks * inverse), top / np.float32(127)
