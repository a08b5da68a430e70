"""Nemotron's experts: each is down relu(up u)^2, with no gate."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ...kernels import ops
from ...kernels.memory import Buffer
from ...kernels.ops import Op, RmsNorm, SharedExpert, Target
from .block import Block
from .feed_forward import ExpertsSpec
from .source import whole_blocks

MOST_SHARED_PARTS = 4


@dataclass(frozen=True)
class SquaredExpertsSpec(ExpertsSpec):
    """x += a mix of routed experts, and the shared one.

    With a `latent` width, the routed ones lie between ffn_latent_down and ffn_latent_up. The router and
    the shared expert read u either way.
    """

    latent: int = 0

    def ops(self, block: Block, x: Buffer) -> Iterator[Op]:
        if self.used > self.experts:
            raise block.source.fault(f"has expert_used_count = {self.used}, but {self.experts} experts")
        run, norm = block.run, block.norm(self.norm) if self.norm else None
        scores = run.buffer("scores", self.experts)
        router = block.source.float_matrix(block.name("ffn_gate_inp"), self.experts, x.width)
        yield ops.Project(run.live, x, norm, (Target(router, scores),))
        if not self.latent:
            yield self._experts(block, x, norm, scores, self._shared(block), None)
            return
        latent, mix = run.buffer("latent", self.latent), run.buffer("latent mix", self.latent)
        ups, inner = run.buffer("ups", self.shared_inner), run.buffer("inner", self.shared_inner)
        targets = block.target("ffn_latent_down", latent), block.target("ffn_up_shexp", ups)
        yield ops.Project(run.live, x, norm, targets)
        yield ops.Activate(run.live, ups, ups, self.activation, inner)
        yield block.add(x, "ffn_down_shexp", inner)
        yield self._experts(block, latent, None, scores, None, mix)
        yield block.add(x, "ffn_latent_up", mix)

    def _experts(
        self,
        block: Block,
        x: Buffer,
        norm: RmsNorm | None,
        scores: Buffer,
        shared: SharedExpert | None,
        out: Buffer | None,
    ) -> Op:
        up = block.source.matrix(block.name("ffn_up_exps"), self.inner, x.width, self.experts)
        down = block.source.matrix(block.name("ffn_down_exps"), x.width, self.inner, self.experts)
        given = block.run.live, x, norm, scores, self.used, ops.SwiGlu(None, up, down), shared, out
        selection_bias = block.source.vector(block.name("exp_probs_b.bias"), self.experts)
        return ops.Experts(*given, self.activation, self.gating, selection_bias, self.mixing_scales(block))

    def _shared(self, block: Block) -> SharedExpert:
        """In parts as wide as a routed expert, where it can be, so that a GPU runs them all together."""
        source, (parts, rest) = block.source, divmod(self.shared_inner, self.inner)
        up = source.matrix(block.name("ffn_up_shexp"), self.shared_inner, block.width)
        down = source.matrix(block.name("ffn_down_shexp"), block.width, self.shared_inner)
        if 1 < parts <= MOST_SHARED_PARTS and not rest and whole_blocks(down, self.inner):
            up, down = source.rows_as_experts(up, parts), source.columns_as_experts(down, parts)
        return SharedExpert(ops.SwiGlu(None, up, down), None)
