"""Gemma 4's tower, and the 12B's embedder, which has no layers."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from ...kernels.backend import Program
from ...kernels.encoder_ops import PoolRows
from ...kernels.memory import Buffer, Vector
from ...kernels.ops import Activate, AddRows, Normalize, Op
from ...kernels.tensor_types import dequantize
from .network import Network
from .patches import Array, PatchGrid, grid_angles, table_taps
from .transformer import Transformer
from .weights import padded

ROPE_BASE = 100
EMBEDDER_EPS = 1e-5
POSITIONS = "v.position_embd.weight"


class Gemma4Ends(Network):
    """What the two share: a position table for each axis, and the last projection."""

    @property
    def longest_side(self) -> int:
        """The tables go far past any image that fits, and only this much of them is loaded."""
        return min(self.weights.tensor(POSITIONS).rows // 2, super().longest_side)

    def positions(self) -> Vector:
        length = self.weights.tensor(POSITIONS).rows // 2
        tensor = self.weights.tensor(POSITIONS, 2, length, self.width)
        stored = np.vstack([tensor.read(axis * length, self.longest_side) for axis in range(2)])
        return Vector(POSITIONS, dequantize(stored, tensor.type).ravel())

    def position_taps(self, grid: PatchGrid) -> Array:
        return table_taps((grid.columns, 1), (self.longest_side + grid.rows, 1))

    def make_tokens(self, x: Buffer) -> Iterator[Op]:
        yield Normalize(self.live_tokens, x, self.weights.plain_rms_norm(self.width), x)
        linear = self.weights.linear("mm.input_projection", self.projector.width, self.width)
        yield from self.project(x, (linear, self.out), live=self.live_tokens)


class Gemma4Embedder(Gemma4Ends):
    def programs(self) -> Iterator[Program]:
        def norm(number: int, x: Buffer) -> Op:
            return self.weights.layer_norm(f"v.patch_norm.{number}", self.live, x, x, EMBEDDER_EPS)

        patches = self.read_patches()
        yield [
            patches,
            norm(1, patches.out),
            *self.embed_patches(patches.out),
            norm(2, self.x),
            self.add_positions(self.positions()),
            norm(3, self.x),
            *self.make_tokens(self.x),
        ]


class Gemma4Network(Gemma4Ends, Transformer):
    @property
    def pair_distance(self) -> int:
        return self.head_dim // 4

    def widest(self) -> int:
        return max(super().widest(), 2 * padded(self.inner))

    def inputs(self, pixels: Array, grid: PatchGrid) -> dict[Buffer, Array]:
        angles = grid_angles(grid.columns, grid.rows, ROPE_BASE, self.head_dim)
        return super().inputs(pixels, grid) | {self.angles: angles}

    def programs(self) -> Iterator[Program]:
        patches, pooled = self.read_patches(gain=2, shift=-1), self.pooled()
        yield [patches, *self.embed_patches(patches.out), self.add_positions(self.positions())]
        for index in range(self.layers):
            yield from self.layer(index)
        shift, gain = (
            self.weights.optional_vector(f"v.std_{part}", self.width) for part in ("bias", "scale")
        )
        scale = math.sqrt(self.width) / self.group
        yield [
            PoolRows(self.live_tokens, self.x, self.group, scale, shift, gain, pooled),
            *self.make_tokens(pooled),
        ]

    def attention(self, block: str) -> Iterator[Op]:
        weights = self.weights
        yield Normalize(self.live, self.x, weights.rms_norm(f"{block}.ln1", self.width), self.u)
        yield from self.project_qkv(block)
        norms = [weights.rms_norm(f"{block}.attn_{part}_norm", self.head_dim) for part in "qk"]
        for heads, norm in zip(self.qkv(), [*norms, weights.plain_rms_norm(self.head_dim)], strict=True):
            yield AddRows(self.live, None, heads, norm, heads)
        yield self.attend(scale=1)
        branch = self.wide(self.width)
        yield from self.project(self.u, (weights.linear(f"{block}.attn_out", self.width, self.width), branch))
        yield AddRows(
            self.live, self.x, branch, weights.rms_norm(f"{block}.attn_post_norm", self.width), self.x
        )

    def feed_forward(self, block: str) -> Iterator[Op]:
        weights, inner = self.weights, padded(self.inner)
        gates, ups = (self.wide(2 * inner).columns(inner, at) for at in (0, inner))
        gate, up = (weights.linear(f"{block}.ffn_{part}", self.inner, self.width) for part in ("gate", "up"))
        yield Normalize(self.live, self.x, weights.rms_norm(f"{block}.ln2", self.width), self.u)
        yield from self.project(self.u, (gate, gates), (up, ups))
        yield Activate(self.live, gates, ups, "gelu", gates)
        yield from self.project(gates, (weights.linear(f"{block}.ffn_down", self.width, self.inner), self.u))
        norm = weights.rms_norm(f"{block}.ffn_post_norm", self.width)
        scale = weights.optional_vector(f"{block}.out_scale.weight", 1)
        yield AddRows(self.live, self.x, self.u, norm, self.x, scale.values.item() if scale else 1.0)
