"""Loads weights into the panels that c/matrix.h describes, a piece at a time."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ..memory import ALIGNMENT, Matrix, Region, TensorType, Vector, Weight, round_up, row_bytes
from .calls import PANEL, C, PanelMatrix, Repack, panels
from .codebooks import codebook
from .compiler import address_of, codec_library
from .pages import Memory, reserve
from .pool import ThreadPool
from .routes import Route

PIECE_BYTES = 2 << 20


def panel_bytes(matrix: Matrix) -> int:
    return PANEL * row_bytes(matrix.type, matrix.columns)


def resident_bytes(weight: Weight) -> int:
    if isinstance(weight, Vector):
        return round_up(weight.values.nbytes, ALIGNMENT)
    return round_up(weight.experts * panels(weight) * panel_bytes(weight), ALIGNMENT)


class Weights:
    """The resident weights, and the libraries of their types."""

    def __init__(self, route: Route, pool: ThreadPool) -> None:
        self._route = route
        self._pool = pool
        self._codecs: dict[TensorType, int] = {}
        self._memory: dict[Weight, Memory] = {}
        self.matrices: dict[Matrix, bytes] = {}  # each a packed PanelMatrix

    def address(self, vector: Vector) -> int:
        return self._memory[vector].ctypes.data

    def starts(self) -> dict[Region | Weight, int]:
        return {weight: memory.ctypes.data for weight, memory in self._memory.items()}

    def kernel_name(self, matrix: Matrix) -> str:
        """The name that the compiled code gives itself: type, loop and route."""
        return (ctypes.c_char_p.from_address(self._codecs[matrix.type]).value or b"").decode()

    def load(self, weights: Sequence[Weight], progress: Callable[[int], None]) -> None:
        fresh = [weight for weight in dict.fromkeys(weights) if weight not in self._memory]
        self._build_codecs({weight.type for weight in fresh if isinstance(weight, Matrix)})
        unused = reserve(sum(map(resident_bytes, fresh)))
        for weight in fresh:
            memory, unused = np.split(unused, [resident_bytes(weight)])
            self._memory[weight] = memory
            if isinstance(weight, Vector):
                memory.view(np.float32)[: weight.values.size] = weight.values.reshape(-1)
                progress(weight.values.nbytes)
            else:
                self._load_matrix(weight, memory, progress)

    def _build_codecs(self, types: set[TensorType]) -> None:
        def build(tensor_type: TensorType) -> tuple[TensorType, int]:
            return tensor_type, address_of(codec_library(self._route, tensor_type), "codec")

        with ThreadPoolExecutor(self._pool.threads) as builders:
            self._codecs.update(builders.map(build, types - self._codecs.keys()))

    def _load_matrix(self, matrix: Matrix, memory: Memory, progress: Callable[[int], None]) -> None:
        resident = PanelMatrix(
            codec=self._codecs[matrix.type],
            data=memory.ctypes.data,
            codebook=codebook(matrix.type).ctypes.data,
            scales=self.address(matrix.scales) if matrix.scales else 0,
            rows=matrix.rows,
            columns=matrix.columns,
            panel_bytes=panel_bytes(matrix),
        )
        self.matrices[matrix] = C.pack(resident, None)
        piece_rows = PANEL * max(PIECE_BYTES // panel_bytes(matrix), self._pool.threads)
        for expert in range(matrix.experts):
            for first in range(0, matrix.rows, piece_rows):
                count = min(piece_rows, matrix.rows - first)
                piece = np.ascontiguousarray(matrix.read(expert * matrix.rows + first, count))
                self._pool.call("repack", Repack(resident, expert, first, count, piece.ctypes.data))
                progress(piece.nbytes)
