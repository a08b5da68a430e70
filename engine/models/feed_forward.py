"""Gated feed-forward networks: one for all tokens, or a mixture of experts."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ...kernels import ops
from ...kernels.memory import Buffer, Matrix, Vector
from ...kernels.ops import Activation, Gating, Op, RmsNorm, SwiGlu, Target
from .accounting import refuse_other_values
from .block import Block
from .source import Source

SIGMOID_KEYS = ("expert_gating_func", "expert_weights_scale")  # what `read_sigmoid_experts` honours
SIGMOID = 2


@dataclass(frozen=True)
class DenseSpec:
    """x += ffn_down activation(ffn_gate u, ffn_up u), with u = norm(x)."""

    norm: str | None  # its tensor's name
    inner: int
    activation: Activation = "silu"

    def ops(self, block: Block, x: Buffer) -> Iterator[Op]:
        norm, inner = block.norm(self.norm) if self.norm else None, block.run.buffer("inner", self.inner)
        weights = _swiglu(block, "", self.inner)
        assert weights.gate
        yield ops.GatedProject(block.run.live, x, norm, weights.gate, weights.up, inner, self.activation)
        target = Target(weights.down, block.out or x)
        yield ops.Project(block.run.live, inner, None, (target,), accumulate=not block.out)


@dataclass(frozen=True)
class ExpertsSpec:
    """x += a mix of the `used` experts that ffn_gate_inp scores highest; ops.Experts says how."""

    norm: str | None  # its tensor's name
    inner: int
    experts: int
    used: int
    shared_inner: int = 0  # of an expert that every token takes; 0 for none
    shared_gate: bool = True  # whether that is behind the sigmoid of ffn_gate_inp_shexp
    activation: Activation = "silu"
    biased: bool = False  # the router and the routed experts' three matrices
    gating: Gating = "softmax"  # sigmoid takes exp_probs_b as its selection bias, where the file has it
    mixing_scale: float = 1.0

    def ops(self, block: Block, x: Buffer) -> Iterator[Op]:
        def router(part: str, scores: Buffer) -> Target:
            weight = block.source.float_matrix(block.name(part), scores.width, x.width)
            return Target(weight, scores, _bias(block, part, scores.width) if self.biased else None)

        if self.used > self.experts:
            raise block.source.fault(f"uses {self.used} of its {self.experts} experts")
        run, norm, shared = block.run, block.norm(self.norm) if self.norm else None, None
        scores = run.buffer("scores", self.experts)
        routers = [router("ffn_gate_inp", scores)]
        if self.shared_inner:
            score = run.buffer("shared score", 1) if self.shared_gate else None
            shared = ops.SharedExpert(_swiglu(block, "_shexp", self.shared_inner), score)
            routers += [router("ffn_gate_inp_shexp", score)] if score else []
        yield ops.Project(run.live, x, self.router_norm(block, norm), tuple(routers))
        yield ops.Experts(
            run.live,
            x,
            norm,
            scores,
            self.used,
            self.routed(block),
            shared,
            block.out,
            self.activation,
            self.gating,
            block.bias("exp_probs_b", self.experts) if self.gating == "sigmoid" else None,
            self.mixing_scales(block),
        )

    def router_norm(self, block: Block, experts_norm: RmsNorm | None) -> RmsNorm | None:
        return experts_norm

    def routed(self, block: Block, down_scaled: bool = True) -> SwiGlu:
        weights = _swiglu(block, "_exps", self.inner, self.experts, self.biased, down_scaled)
        if not self.biased:
            return weights
        sizes = {"gate": self.inner, "up": self.inner, "down": block.width}
        gate, up, down = (
            _bias(block, f"ffn_{part}_exps", self.experts, size) for part, size in sizes.items()
        )
        return replace(weights, gate_bias=gate, up_bias=up, down_bias=down)

    def mixing_scales(self, block: Block) -> Vector | None:
        if self.mixing_scale == 1:
            return None
        return block.source.derived(block.name("mixing"), lambda: np.full(self.experts, self.mixing_scale))


def read_feed_forward(
    source: Source, norm: str | None, layer: int | None = None, shared_expert: bool = False
) -> DenseSpec | ExpertsSpec:
    """From the usual keys: experts if the file counts any. With a `layer`, sizes may be arrays."""
    if not source.integer("expert_count", 0, least=0):
        return read_dense(source, norm, layer)
    shared_inner = source.integer("expert_shared_feed_forward_length", layer=layer) if shared_expert else 0
    return replace(read_experts(source, norm, layer), shared_inner=shared_inner)


def read_dense(source: Source, norm: str | None, layer: int | None = None) -> DenseSpec:
    return DenseSpec(norm, source.integer("feed_forward_length", layer=layer))


def read_experts(source: Source, norm: str | None, layer: int | None = None) -> ExpertsSpec:
    own_size = source.setting("expert_feed_forward_length") is not None
    inner = source.integer("expert_feed_forward_length" if own_size else "feed_forward_length", layer=layer)
    return ExpertsSpec(norm, inner, source.integer("expert_count"), source.integer("expert_used_count"))


def read_sigmoid_experts(source: Source, norm: str) -> ExpertsSpec:
    """For a family that always routes so, whether or not its files say it. Shared experts have no gate."""
    refuse_other_values(source, "expert_gating_func", (0, SIGMOID))
    experts, shared = read_experts(source, norm), source.integer("expert_shared_count", 0, least=0)
    scale = source.number("expert_weights_scale") if source.setting("expert_weights_scale") else 1.0
    return replace(
        experts, shared_inner=shared * experts.inner, shared_gate=False, gating="sigmoid", mixing_scale=scale
    )


def _bias(block: Block, part: str, *shape: int) -> Vector:
    return block.source.vector(block.name(f"{part}.bias"), *shape)


def _swiglu(
    block: Block, suffix: str, inner: int, experts: int = 1, biased: bool = False, down_scaled: bool = True
) -> ops.SwiGlu:
    def matrix(part: str, rows: int, columns: int, share: range | None = None) -> Matrix:
        name = block.name(f"ffn_{part}{suffix}")
        if block.source.has(f"{name}.bias") and not biased:
            raise block.source.unsupported(f"has {name}.bias: FFN biases are not supported")
        return block.source.matrix(name, rows, columns, experts, share, down_scaled or part != "down")

    if block.has(f"ffn_gate_up{suffix}.weight"):
        gate, up = (matrix("gate_up", 2 * inner, block.width, range(at, at + inner)) for at in (0, inner))
    else:
        gate, up = matrix("gate", inner, block.width), matrix("up", inner, block.width)
    return ops.SwiGlu(gate, up, matrix("down", block.width, inner))
