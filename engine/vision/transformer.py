"""The layers of a tower."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from ...kernels import encoder_ops as ops
from ...kernels.backend import Program
from ...kernels.memory import I32, Buffer
from ...kernels.ops import Op
from ...kernels.table import words
from .network import Network
from .patches import Array, PatchGrid
from .projector import Projector
from .weights import TowerWeights, padded


class Transformer(Network):
    """A tower with layers. Unless a kind says otherwise they are a plain ViT's: LayerNorms and a GELU."""

    def __init__(self, weights: TowerWeights, projector: Projector, tokens: int) -> None:
        self.layers = weights.integer("vision.block_count")
        self.heads = weights.integer("vision.attention.head_count")
        self.inner = weights.integer("vision.feed_forward_length")
        super().__init__(weights, projector, tokens)
        self.head_dim = self.width // self.heads
        if self.width % (4 * self.heads) or self.head_dim > ops.MAX_ENCODER_HEAD_DIM:
            raise weights.unsupported(
                f"has heads of {self.width / self.heads:g}: only multiples of 4 up to"
                f" {ops.MAX_ENCODER_HEAD_DIM} can run"
            )
        if weights.setting("use_silu"):
            raise weights.unsupported("sets clip.use_silu: only towers with GELU can run")
        self._blocks = Buffer.new("patch blocks", -(-self.rows // ops.BLOCK_ROWS), words(ops.RUN_BLOCK), I32)
        self.angles = Buffer.new("patch angles", self.rows, self.head_dim)

    def widest(self) -> int:
        return max(super().widest(), 3 * self.width, padded(self.inner))

    def inputs(self, pixels: Array, grid: PatchGrid) -> dict[Buffer, Array]:
        return super().inputs(pixels, grid) | {self._blocks: ops.run_blocks([len(grid.rows)]).view(np.int32)}

    def layer(self, index: int) -> list[Program]:
        return [list(branch(f"v.blk.{index}")) for branch in (self.attention, self.feed_forward)]

    def qkv(self) -> list[Buffer]:
        return [self.wide(3 * self.width).columns(self.width, part * self.width) for part in range(3)]

    def project_qkv(self, block: str) -> Iterator[Op]:
        """From u."""
        width = self.width
        if self.weights.has(f"{block}.attn_qkv.weight"):
            fused = self.weights.linear(f"{block}.attn_qkv", 3 * width, width)
            return self.project(self.u, (fused, self.wide(3 * width)))
        linears = (self.weights.linear(f"{block}.attn_{part}", width, width) for part in "qkv")
        return self.project(self.u, *zip(linears, self.qkv(), strict=True))

    def attend(self, scale: float) -> Op:
        """To u."""
        q, k, v = self.qkv()
        angles = self.angles if self.pair_distance else None
        return ops.AttendWithin(
            self.live_blocks, self._blocks, q, k, v, self.heads, scale, self.u, angles, self.pair_distance
        )

    @property
    def pair_distance(self) -> int:
        """Between the two values of a head that rope turns together; 0 for no rope."""
        return 0

    def attention(self, block: str) -> Iterator[Op]:
        yield self.weights.layer_norm(f"{block}.ln1", self.live, self.x, self.u)
        yield from self.project_qkv(block)
        yield self.attend(1 / math.sqrt(self.head_dim))
        out = self.weights.linear(f"{block}.attn_out", self.width, self.width)
        yield from self.project(self.u, (out, self.x), add=True)

    def feed_forward(self, block: str) -> Iterator[Op]:
        up, down, inner = f"{block}.ffn_up", f"{block}.ffn_down", self.wide(padded(self.inner))
        if self.weights.tensor(f"{up}.weight").shape[-1] != self.width:  # older converters swapped the names
            up, down = down, up
        yield self.weights.layer_norm(f"{block}.ln2", self.live, self.x, self.u)
        yield from self.project(self.u, (self.weights.linear(up, self.inner, self.width), inner))
        yield ops.Gelu(self.live, inner, exact=False)
        yield from self.project(inner, (self.weights.linear(down, self.width, self.inner), self.x), add=True)
