"""An mmproj file's weights, in the forms that the ops take."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import gguf
import numpy as np
from numpy.typing import NDArray

from ...kernels.encoder_ops import LayerNorm
from ...kernels.memory import FLOAT_TYPES, Buffer, Matrix, TensorType, Vector, round_up, row_bytes
from ...kernels.ops import ACTIVATION_BLOCK, RmsNorm
from ..files.header import quoted
from ..models.source import Source

Bounds = tuple[float, float]
UNBOUNDED: Bounds = (-math.inf, math.inf)


def padded(width: int) -> int:
    """Zeros fill a width up to this, which changes no result."""
    return round_up(width, ACTIVATION_BLOCK)


@dataclass(frozen=True)
class Linear:
    matrix: Matrix
    bias: Vector | None = None
    input_bounds: Bounds = UNBOUNDED
    output_bounds: Bounds = UNBOUNDED


class TowerWeights(Source):
    """A name stands for its `.weight` and whatever else the file has under it."""

    @property
    def eps(self) -> float:
        return self.number("vision.attention.layer_norm_epsilon")

    def optional_vector(self, name: str, size: int) -> Vector | None:
        return self.vector(name, size) if self.has(name) else None

    def layer_norm(self, name: str, live: Buffer, x: Buffer, out: Buffer, eps: float = 0) -> LayerNorm:
        weight, bias = self.vector(f"{name}.weight", x.width), self.optional_vector(f"{name}.bias", x.width)
        return LayerNorm(live, x, weight, bias, eps or self.eps, out)

    def rms_norm(self, name: str, size: int) -> RmsNorm:
        return RmsNorm(self.vector(f"{name}.weight", size), self.eps)

    def plain_rms_norm(self, size: int) -> RmsNorm:
        ones = self._once(f"{size} ones", Vector, lambda: Vector("ones", np.ones(size, np.float32)))
        return RmsNorm(ones, self.eps)

    def linear(self, name: str, rows: int, columns: int) -> Linear:
        """Both of its sizes are padded."""
        tensor = self.tensor(f"{name}.weight", rows, columns)
        return self._linear(name, tensor.type, rows, columns, tensor.read)

    def transposed(self, name: str, rows: int, columns: int) -> Linear:
        tensor = self.tensor(f"{name}.weight", columns, rows)
        kind = tensor.type if tensor.type in FLOAT_TYPES else TensorType.F16
        return self._computed(name, kind, rows, columns, lambda: tensor.values().reshape(columns, rows).T)

    def patch_embedding(self, rows: int, side: int) -> Linear:
        """Qwen's kernel has a part for each of two frames, and a still image is both."""
        name, columns = "v.patch_embd", 3 * side * side
        is_kernel = len(self.tensor(f"{name}.weight").shape) == 4
        shape = (rows, 3, side, side) if is_kernel else (rows, columns)
        names = filter(self.has, (f"{name}.weight", f"{name}.weight.1"))
        frames = [self.tensor(frame, *shape) for frame in names]
        kind = TensorType.F16 if [frame.type for frame in frames] == [TensorType.F16] else TensorType.F32
        return self._computed(
            name, kind, rows, columns, lambda: np.sum([frame.values() for frame in frames], 0)
        )

    def _computed(
        self, name: str, kind: TensorType, rows: int, columns: int, values: Callable[[], NDArray[np.float32]]
    ) -> Linear:
        def read(first: int, count: int) -> NDArray[np.uint8]:
            chosen = np.ascontiguousarray(values().reshape(rows, columns)[first : first + count])
            return np.asarray(gguf.quantize(chosen, gguf.GGMLQuantizationType(kind))).view(np.uint8)

        return self._linear(name, kind, rows, columns, read)

    def _linear(
        self,
        name: str,
        kind: TensorType,
        rows: int,
        columns: int,
        read: Callable[[int, int], NDArray[np.uint8]],
    ) -> Linear:
        def read_padded(first: int, count: int) -> NDArray[np.uint8]:
            """Zero bytes are zeros in every type."""
            result = np.zeros((count, row_bytes(kind, padded(columns))), np.uint8)
            if first < rows:
                stored = read(first, min(count, rows - first))
                result[: len(stored), : stored.shape[1]] = stored
            return result

        matrix = Matrix(f"{name}.weight", kind, padded(rows), padded(columns), read_padded, large_inputs=True)
        if bias := self.optional_vector(f"{name}.bias", rows):
            bias = Vector(bias.name, np.pad(bias.values, (0, matrix.rows - rows)))
        return Linear(matrix, bias, self._bounds(f"{name}.input"), self._bounds(f"{name}.output"))

    def _bounds(self, name: str) -> Bounds:
        low, high = (
            self.vector(f"{name}_{end}", 1).values.item() if self.has(f"{name}_{end}") else absent
            for end, absent in zip(("min", "max"), UNBOUNDED, strict=True)
        )
        if not low <= high:
            raise self.fault(f"is damaged: {name}_min is not below {name}_max")
        return low, high

    def refuse_unread(self) -> None:
        """Audio towers share the file, and are left alone."""
        for name in self.file.tensors:
            if name not in self.used and name.startswith(("v.", "mm.")) and not name.startswith("mm.a."):
                raise self.unsupported(
                    f"has the tensor {quoted(name)}, for which samebit's tower has no place:"
                    " its results would be wrong"
                )
