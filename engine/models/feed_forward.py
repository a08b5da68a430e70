"""SwiGLU feed-forward networks: one for all tokens, or a mixture of experts."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ...kernels import ops
from ...kernels.memory import Buffer, Matrix
from ...kernels.ops import Op, Target
from .block import Block
from .source import Source


@dataclass(frozen=True)
class DenseSpec:
    """x += ffn_down (silu(ffn_gate u) * ffn_up u), with u = norm(x)."""

    norm: str  # its tensor's name
    inner: int

    def ops(self, block: Block, x: Buffer) -> Iterator[Op]:
        norm, inner = block.norm(self.norm), block.run.buffer("inner", self.inner)
        weights = _swiglu(block, "", self.inner)
        yield ops.GatedProject(block.run.live, x, norm, weights.gate, weights.up, inner)
        yield ops.Project(block.run.live, inner, None, (Target(weights.down, x),), accumulate=True)


@dataclass(frozen=True)
class ExpertsSpec:
    """x += the `used` experts that ffn_gate_inp scores highest, mixed by a softmax of those scores."""

    norm: str  # its tensor's name
    inner: int
    experts: int
    used: int
    shared_inner: int = 0  # of an expert that every token takes, behind a sigmoid gate; 0 for none

    def ops(self, block: Block, x: Buffer) -> Iterator[Op]:
        def router(part: str, scores: Buffer) -> Target:
            return Target(block.source.float_matrix(block.name(part), scores.width, x.width), scores)

        if self.used > self.experts:
            raise block.source.fault(f"uses {self.used} of its {self.experts} experts")
        run, norm, shared = block.run, block.norm(self.norm), None
        scores = run.buffer("scores", self.experts)
        routers = [router("ffn_gate_inp", scores)]
        if self.shared_inner:
            weights = _swiglu(block, "_shexp", self.shared_inner)
            shared = ops.SharedExpert(weights, run.buffer("shared score", 1))
            routers.append(router("ffn_gate_inp_shexp", shared.score))
        routed = _swiglu(block, "_exps", self.inner, self.experts)
        yield ops.Project(run.live, x, norm, tuple(routers))
        yield ops.Experts(run.live, x, norm, scores, self.used, routed, shared)


def read_feed_forward(
    source: Source, norm: str, layer: int | None = None, shared_expert: bool = False
) -> DenseSpec | ExpertsSpec:
    """From the usual keys: experts if the file counts any. With a `layer`, sizes may be arrays."""
    if not (experts := source.integer("expert_count", 0, least=0)):
        return DenseSpec(norm, source.integer("feed_forward_length", layer=layer))
    own_size = source.setting("expert_feed_forward_length") is not None
    inner = source.integer("expert_feed_forward_length" if own_size else "feed_forward_length", layer=layer)
    shared_inner = source.integer("expert_shared_feed_forward_length", layer=layer) if shared_expert else 0
    return ExpertsSpec(norm, inner, experts, source.integer("expert_used_count"), shared_inner)


def _swiglu(block: Block, suffix: str, inner: int, experts: int = 1) -> ops.SwiGlu:
    def matrix(part: str, rows: int, columns: int, share: range | None = None) -> Matrix:
        if block.has(f"ffn_{part}{suffix}.bias"):
            raise block.source.unsupported(
                f"has {block.name(f'ffn_{part}{suffix}.bias')}: FFN biases are not supported"
            )
        return block.source.matrix(block.name(f"ffn_{part}{suffix}"), rows, columns, experts, share)

    if block.has(f"ffn_gate_up{suffix}.weight"):
        gate, up = (matrix("gate_up", 2 * inner, block.width, range(at, at + inner)) for at in (0, inner))
    else:
        gate, up = matrix("gate", inner, block.width), matrix("up", inner, block.width)
    return ops.SwiGlu(gate, up, matrix("down", block.width, inner))
