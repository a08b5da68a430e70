"""Gemma 4's mixture of experts, which runs beside a dense network."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace

from ...kernels.memory import Buffer, Vector
from ...kernels.ops import NormedPair, Op, RmsNorm, SwiGlu
from .block import Block
from .family import OutputNorm
from .feed_forward import DenseSpec, ExpertsSpec


@dataclass(frozen=True)
class ParallelExperts:
    """x += output(post_ffw_norm_1(dense(x)) + post_ffw_norm_2(experts(x)))."""

    dense: DenseSpec
    experts: ExpertsSpec
    output: OutputNorm

    def ops(self, block: Block, x: Buffer) -> Iterator[Op]:
        y, z = block.run.buffer("branch", x.width), block.run.buffer("mix", x.width)
        yield from self.dense.ops(replace(block, out=y), x)
        yield from _ScaledExperts(**asdict(self.experts)).ops(replace(block, out=z), x)
        pair = NormedPair(block.norm("post_ffw_norm_1"), z, block.norm("post_ffw_norm_2"))
        yield self.output.add(block, x, y, pair)


class _ScaledExperts(ExpertsSpec):
    """The router has a norm of its own. The experts' scales go into the mix, where they cost no launch."""

    def router_norm(self, block: Block, experts_norm: RmsNorm | None) -> RmsNorm:
        assert experts_norm
        scale = block.source.vector(block.name("ffn_gate_inp.scale"), block.width)
        weights = block.source.derived(
            block.name("router norm"), lambda: scale.values / math.sqrt(block.width)
        )
        return replace(experts_norm, weight=weights)

    def routed(self, block: Block, down_scaled: bool = False) -> SwiGlu:
        return super().routed(block, down_scaled)

    def mixing_scales(self, block: Block) -> Vector | None:
        return block.source.scales(block.name("ffn_down_exps"), self.experts)
