"""The tower of Qwen3.5, and of Qwen3-VL, which adds deepstack."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ...kernels.backend import Program
from ...kernels.encoder_ops import Gelu
from ...kernels.memory import Buffer
from ...kernels.ops import Op
from .patches import Array, PatchGrid, bilinear_taps, grid_angles
from .transformer import Transformer

ROPE_BASE = 10_000
POSITIONS = "v.position_embd.weight"


class QwenNetwork(Transformer):
    @property
    def pair_distance(self) -> int:
        return self.head_dim // 2

    @property
    def _table_side(self) -> int:
        return math.isqrt(self.weights.tensor(POSITIONS).rows)

    def position_taps(self, grid: PatchGrid) -> Array:
        return bilinear_taps(grid, self._table_side)

    def inputs(self, pixels: Array, grid: PatchGrid) -> dict[Buffer, Array]:
        angles = grid_angles(grid.rows, grid.columns, ROPE_BASE, self.head_dim)
        return super().inputs(pixels, grid) | {self.angles: angles}

    def programs(self) -> Iterator[Program]:
        weights, patches, deepstack = self.weights, self.read_patches(), self.projector.deepstack_layers
        table = weights.vector(POSITIONS, self._table_side**2, self.width)
        yield [patches, *self.embed_patches(patches.out), self.add_positions(table)]
        for index in range(self.layers):
            yield from self.layer(index)
            if index in deepstack:
                name, level = f"v.deepstack.{index}", 1 + deepstack.index(index)
                norm = weights.layer_norm(
                    f"{name}.norm", self.live_tokens, self.merged(self.x), self.merged(self.u)
                )
                yield [norm, *self._merge(f"{name}.fc1", f"{name}.fc2", level)]
        yield [weights.layer_norm("v.post_ln", self.live, self.x, self.u), *self._merge("mm.0", "mm.2", 0)]

    def _merge(self, first: str, second: str, level: int) -> Iterator[Op]:
        merged, live = self.merged(self.u), self.live_tokens
        inner = self.wide(merged.width, self.tokens)
        yield from self.project(
            merged, (self.weights.linear(first, inner.width, merged.width), inner), live=live
        )
        yield Gelu(live, inner, exact=True)
        last = self.weights.linear(second, self.projector.width, inner.width)
        yield from self.project(inner, (last, self.level(level)), live=live)
