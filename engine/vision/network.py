"""What every kind of tower is made of: its buffers, and the steps that they share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from ...kernels import encoder_ops as ops
from ...kernels.backend import Program
from ...kernels.memory import I32, U8, Buffer, Vector
from ...kernels.ops import Op, Project, Target
from ...kernels.table import words
from .patches import Array, PatchGrid
from .projector import Projector
from .weights import UNBOUNDED, Linear, TowerWeights, padded


def reshaped(buffer: Buffer, rows: int, width: int) -> Buffer:
    """Another contiguous view of the start of its region."""
    assert 4 * rows * width <= buffer.region.nbytes
    return Buffer(buffer.region, 0, rows, width, 4 * width)


class Network(ABC):
    """Its ops are made once, for `tokens` at most, and an image's tables say how many rows are live."""

    def __init__(self, weights: TowerWeights, projector: Projector, tokens: int) -> None:
        self.weights, self.projector = weights, projector
        self.group = projector.merge**2
        self.width = weights.integer("vision.embedding_length")
        for width in (self.width, projector.width):
            if width != padded(width):
                raise weights.unsupported(f"has a width of {width}: only multiples of 32 can run")
        self.tokens, self.rows = tokens, tokens * self.group
        self._counts = Buffer.new("image counts", 1, 4, I32)
        self.live, self.live_tokens, self.live_blocks, self._image_width = (
            self._counts.columns(1, at) for at in range(4)
        )
        self._pixels = Buffer.new("pixels", 1, 3 * tokens * projector.token_side**2, U8)
        self._corners = Buffer.new("patch corners", self.rows, 1, I32)
        self._taps = Buffer.new("position taps", self.rows, words(ops.TABLE_TAPS), I32)
        self.x = Buffer.new("patch states", self.rows, self.width)
        self.u = Buffer.new("patch branch", self.rows, self.width)
        self._clamped = Buffer.new("clamped patch branch", self.rows, self.width)
        self._wide = Buffer.new("patch products", self.rows, self.widest())
        self.out = Buffer.new("image vectors", tokens, projector.out_width)

    @abstractmethod
    def programs(self) -> Iterator[Program]:
        """To run in order. Other programs may run between two of them."""

    @abstractmethod
    def position_taps(self, grid: PatchGrid) -> Array: ...

    @property
    def longest_side(self) -> int:
        """In patches."""
        return self.tokens * self.projector.merge

    def widest(self) -> int:
        """The most that `wide` is asked for, for each patch."""
        return padded(3 * self.projector.patch**2)

    def wide(self, width: int, rows: int = 0) -> Buffer:
        """All of these share their memory."""
        return reshaped(self._wide, rows or self.rows, width)

    def inputs(self, pixels: Array, grid: PatchGrid) -> dict[Buffer, Array]:
        """What to write before the first program runs."""
        patches, width = len(grid.rows), pixels.shape[1]
        counts = patches, patches // self.group, -(-patches // ops.BLOCK_ROWS), width
        return {
            self._counts: np.array(counts, np.int32),
            self._pixels: np.ascontiguousarray(pixels),
            self._corners: ((grid.rows * width + grid.columns) * self.projector.patch).astype(np.int32),
            self._taps: self.position_taps(grid).view(np.int32),
        }

    def read_patches(self, gain: float = 1, shift: float = 0) -> ops.ReadPatches:
        """A value is gain * (byte / 255 - mean) / std + shift."""
        side, mean, std = (
            self.projector.patch,
            np.c_[list(self.projector.mean)],
            np.c_[list(self.projector.std)],
        )
        levels = Vector(
            "levels", (gain * (np.arange(256) / 255 - mean) / std + shift).astype(np.float32).ravel()
        )
        out = self.wide(padded(3 * side * side))
        return ops.ReadPatches(self.live, self._pixels, self._corners, self._image_width, side, levels, out)

    def embed_patches(self, patches: Buffer) -> Iterator[Op]:
        return self.project(patches, (self.weights.patch_embedding(self.width, self.projector.patch), self.x))

    def add_positions(self, table: Vector) -> Op:
        return ops.AddFromTable(self.live, self._taps, table, self.x)

    def project(
        self, x: Buffer, *products: tuple[Linear, Buffer], live: Buffer | None = None, add: bool = False
    ) -> Iterator[Op]:
        """Each product goes to its buffer, or with `add` is added to it. Bounds may change x."""
        live = live or self.live
        all_bounds = list(dict.fromkeys(linear.input_bounds for linear, _ in products))
        for bounds in all_bounds:
            source = x if bounds in (UNBOUNDED, all_bounds[-1]) else self._clamped
            if bounds != UNBOUNDED:
                yield ops.Clamp(live, x, *bounds, source)
            targets = (
                Target(each.matrix, out, each.bias) for each, out in products if each.input_bounds == bounds
            )
            yield Project(live, source, None, tuple(targets), accumulate=add)
        for linear, out in products:
            if linear.output_bounds != UNBOUNDED:
                if add:
                    raise self.weights.unsupported(
                        f"clamps {linear.matrix.name}, which this kind of tower cannot"
                    )
                yield ops.Clamp(live, out, *linear.output_bounds, out)

    def merged(self, buffer: Buffer) -> Buffer:
        """A row for each token: its patches side by side."""
        return reshaped(buffer, self.tokens, self.group * self.width)

    def pooled(self) -> Buffer:
        """Room for a row for each token."""
        return self.u.take(self.tokens)

    def level(self, level: int = 0) -> Buffer:
        return self.out.columns(self.projector.width, level * self.projector.width)
