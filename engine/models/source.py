"""Typed access to a model file's settings and weights. Whatever is amiss is named in one line."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from ...kernels.errors import SamebitError, Unsupported
from ...kernels.memory import TENSOR_TYPES, Matrix, TensorType, Vector, Weight, row_bytes
from ...kernels.ops import ACTIVATION_BLOCK, RmsNorm
from ...kernels.tensor_types import BLOCK_SIZES
from ..files.model_file import TABLE, ModelFile, Tensor

EPS_KEY = "attention.layer_norm_rms_epsilon"

W = TypeVar("W", bound=Weight)


class Source:
    """Asking twice for a weight gives the same object, so a backend loads it once."""

    def __init__(self, file: ModelFile) -> None:
        self.file = file
        self.used: set[str] = set()  # the tensors that were asked for
        self.large_inputs = False  # as in Matrix; the family says
        self.other_eps_key: str | None = (
            None  # where its files may have the norms' epsilon, if not in EPS_KEY
        )
        self._weights: dict[str, Weight] = {}

    def fault(self, what: str) -> SamebitError:
        return SamebitError(f"{self.file.path} {what}")

    def unsupported(self, what: str) -> Unsupported:
        return Unsupported(f"{self.file.path} {what}")

    def setting(self, key: str, default: object = None) -> object:
        return self.file.metadata.get(f"{self.file.architecture}.{key}", default)

    def _required(self, key: str, default: object, layer: int | None) -> object:
        """An array has a value for each layer. With no `layer` to pick one, they must all be equal."""
        value = self.setting(key, default)
        if value is None:
            raise self.fault(f"lacks the setting {self.file.architecture}.{key}")
        if isinstance(value, np.ndarray) and layer is not None:
            if layer >= len(value):
                raise self.fault(f"has no value for layer {layer} in {self.file.architecture}.{key}")
            return value[layer].item()
        if isinstance(value, np.ndarray) and len(value):
            if len(np.unique(value)) > 1:
                raise self.unsupported(f"has a {self.file.architecture}.{key} that differs between layers")
            return value[0].item()
        return value

    def integer(self, key: str, default: int | None = None, least: int = 1, layer: int | None = None) -> int:
        value = self._required(key, default, layer)
        if not isinstance(value, int) or value < least:
            raise self.fault(f"needs one integer of at least {least} for {self.file.architecture}.{key}")
        return value

    def number(self, key: str, default: float | None = None, layer: int | None = None) -> float:
        value = self._required(key, default, layer)
        if not isinstance(value, int | float) or not 0 < value < math.inf:
            raise self.fault(f"needs one positive number for {self.file.architecture}.{key}")
        return float(value)

    def has(self, name: str) -> bool:
        return name in self.file.tensors

    def tensor(self, name: str, *shape: int) -> Tensor:
        """With no shape given, any will do. Dimensions of one are ignored."""
        if not self.has(name):
            hint = ": if that has a file of its own, name it with --shard" * (name == TABLE)
            raise self.fault(f"lacks the tensor {name}{hint}")
        tensor = self.file.tensors[name]
        if shape and [size for size in tensor.shape if size != 1] != [size for size in shape if size != 1]:
            raise self.fault(f"has {name} of shape {list(tensor.shape)}, but its settings need {list(shape)}")
        self.used.add(name)
        return tensor

    def _once(self, key: str, kind: type[W], make: Callable[[], W]) -> W:
        if key not in self._weights:
            self._weights[key] = make()
        weight = self._weights[key]
        assert isinstance(weight, kind)
        return weight

    def vector(self, name: str, *shape: int, part: slice = slice(None)) -> Vector:
        def make() -> Vector:
            return Vector(name, np.ascontiguousarray(self.tensor(name, *shape).values().reshape(-1)[part]))

        return self._once(f"{name}@{part.start}", Vector, make)

    def derived(self, name: str, make: Callable[[], NDArray[np.floating]]) -> Vector:
        """Small weights that are worked out from the file's, under a name that no tensor has."""
        return self._once(name, Vector, lambda: Vector(name, make().astype(np.float32)))

    def norm(self, name: str, size: int) -> RmsNorm:
        key = self.other_eps_key if self.other_eps_key and self.setting(EPS_KEY) is None else EPS_KEY
        return RmsNorm(self.vector(f"{name}.weight", size), self.number(key))

    def matrix(
        self,
        name: str,
        rows: int,
        columns: int,
        experts: int = 1,
        part: range | None = None,
        scaled: bool = True,
    ) -> Matrix:
        """`part` picks each expert's share of the rows from a fused tensor.

        Unless `scaled`, the caller applies the matrix's `scales`.
        """
        share = part or range(rows)

        def make() -> Matrix:
            tensor = self.tensor(f"{name}.weight", experts, rows, columns)
            if tensor.type not in TENSOR_TYPES:
                raise self.unsupported(f"has {tensor.name} in {tensor.type.name}, which no matrix can be")
            if columns % ACTIVATION_BLOCK:
                raise self.unsupported(
                    f"has {tensor.name} with {columns} columns: only multiples of 32 can run"
                )
            read = tensor.read if part is None else _share_reader(tensor, rows, share)
            scales = self.scales(name, experts) if scaled else None
            return Matrix(
                tensor.name, tensor.type, len(share), columns, read, experts, scales, self.large_inputs
            )

        return self._once(f"{name}@{share.start}", Matrix, make)

    def rows_of(self, name: str, rows: int, columns: int, runs: Sequence[range]) -> Matrix:
        """These runs of a matrix's rows, one after another."""

        def make() -> Matrix:
            whole, order = self.matrix(name, rows, columns), np.concatenate(runs)

            def read(first: int, count: int) -> NDArray[np.uint8]:
                wanted = order[first : first + count]
                pieces = np.split(wanted, np.flatnonzero(np.diff(wanted) != 1) + 1)
                return np.concatenate([whole.read(int(piece[0]), len(piece)) for piece in pieces])

            return replace(whole, rows=len(order), read=read)

        return self._once(f"{name} from row {runs[0].start}", Matrix, make)

    def columns_of(self, name: str, rows: int, columns: int, part: range) -> Matrix:
        """One of several equal runs of a matrix's columns."""

        def make() -> Matrix:
            whole = self.matrix(name, rows, columns)
            if not whole_blocks(whole, len(part)):
                raise self.unsupported(f"has {whole.name} in {whole.type.name}, whose blocks cross its parts")
            kept = slice(row_bytes(whole.type, part.start), row_bytes(whole.type, part.stop))
            return replace(whole, columns=len(part), read=lambda *run: whole.read(*run)[:, kept].copy())

        return self._once(f"{name}:{part.start}", Matrix, make)

    def rows_as_experts(self, whole: Matrix, parts: int) -> Matrix:
        """Equal runs of a plain matrix's rows, each as one expert's."""
        return self._as_experts(whole, parts, replace(whole, rows=whole.rows // parts))

    def columns_as_experts(self, whole: Matrix, parts: int) -> Matrix:
        """The same for runs of its columns, which must be `whole_blocks`."""

        def read(first: int, count: int) -> NDArray[np.uint8]:
            return np.concatenate(
                [
                    np.hsplit(whole.read(row, run), parts)[expert]
                    for expert, row, run in _runs_by_expert(first, count, whole.rows)
                ]
            )

        return self._as_experts(whole, parts, replace(whole, columns=whole.columns // parts, read=read))

    def _as_experts(self, whole: Matrix, parts: int, each: Matrix) -> Matrix:
        name, scale = f"{whole.name} in {parts} parts", whole.scales
        scales = scale and self.derived(f"scales of {name}", lambda: np.repeat(scale.values, parts))
        return self._once(name, Matrix, lambda: replace(each, experts=parts, scales=scales))

    def scales(self, matrix: str, experts: int) -> Vector | None:
        name = f"{matrix}.scale"
        if not self.has(name):
            return None
        if (count := math.prod(self.tensor(name).shape)) != experts:
            raise self.unsupported(f"has {count} values in {name}: only one for each matrix is supported")
        scales = self.vector(name, experts)
        if not np.isfinite(scales.values).all():
            raise self.fault(f"is damaged: {name} is not finite")
        return scales

    def embedding(self, name: str, rows: int, columns: int) -> Matrix:
        if self.has(f"{name}.scale"):
            raise self.unsupported(f"has {name}.scale: an embedding with a scale is not supported")
        return self.matrix(name, rows, columns)

    def float_matrix(self, name: str, rows: int, columns: int) -> Matrix:
        """A small matrix in float32, whatever its type in the file."""

        def make() -> Matrix:
            tensor = self.tensor(f"{name}.weight", rows, columns)

            def read(first: int, count: int) -> NDArray[np.uint8]:
                return tensor.values().reshape(rows, columns)[first : first + count].view(np.uint8)

            return Matrix(name, TensorType.F32, rows, columns, read)

        return self._once(name, Matrix, make)


def whole_blocks(matrix: Matrix, columns: int) -> bool:
    """Whether its rows can be cut after so many columns."""
    return columns % max(BLOCK_SIZES[matrix.type][0], ACTIVATION_BLOCK) == 0


def _runs_by_expert(first: int, count: int, rows: int) -> Iterator[tuple[int, int, int]]:
    """Rows that are numbered across experts of `rows` each, as (expert, first row, count)."""
    end = first + count
    while first < end:
        expert, row = divmod(first, rows)
        run = min(end - first, rows - row)
        yield expert, row, run
        first += run


def _share_reader(tensor: Tensor, rows: int, share: range) -> Callable[[int, int], NDArray[np.uint8]]:
    def read(first: int, count: int) -> NDArray[np.uint8]:
        runs = _runs_by_expert(first, count, len(share))
        return np.concatenate(
            [tensor.read(expert * rows + share.start + row, run) for expert, row, run in runs]
        )

    return read
