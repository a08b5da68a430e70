"""SigLIP, which takes tiles of one size, with the endings of SmolVLM and Gemma 3."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator

from ...kernels.backend import Program
from ...kernels.encoder_ops import PoolRows
from ...kernels.ops import Normalize, Op
from .patches import Array, PatchGrid, table_taps
from .transformer import Transformer


class SiglipNetwork(Transformer):
    def position_taps(self, grid: PatchGrid) -> Array:
        return table_taps((grid.rows * grid.width + grid.columns, 1))

    def programs(self) -> Iterator[Program]:
        patches, table = (
            self.read_patches(),
            self.weights.vector("v.position_embd.weight", self.rows, self.width),
        )
        yield [patches, *self.embed_patches(patches.out), self.add_positions(table)]
        for index in range(self.layers):
            yield from self.layer(index)
        yield [self.weights.layer_norm("v.post_ln", self.live, self.x, self.x), *self.make_tokens()]

    @abstractmethod
    def make_tokens(self) -> Iterator[Op]: ...


class SmolVlmNetwork(SiglipNetwork):
    def make_tokens(self) -> Iterator[Op]:
        merged = self.merged(self.x)
        linear = self.weights.linear("mm.model.fc", self.projector.width, merged.width)
        return self.project(merged, (linear, self.out), live=self.live_tokens)


class Gemma3Network(SiglipNetwork):
    def make_tokens(self) -> Iterator[Op]:
        live, pooled = self.live_tokens, self.pooled()
        yield PoolRows(live, self.x, self.group, 1 / self.group, None, None, pooled)
        yield Normalize(live, pooled, self.weights.rms_norm("mm.soft_emb_norm", self.width), pooled)
        linear = self.weights.transposed("mm.input_projection", self.projector.width, self.width)
        yield from self.project(pooled, (linear, self.out), live=live)
