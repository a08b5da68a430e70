"""The parts of which every supported architecture is made. Each adds its result to the residual x."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from ...kernels import ops
from ...kernels.memory import Buffer, Matrix, Vector
from ...kernels.ops import CONV_TAPS, DELTA_DIM, Op, RmsNorm, Target
from .config import Config, delta_heads
from .source import Source
from .workspace import Pass


@dataclass(frozen=True)
class AttentionStyle:
    adjacent_pairs: bool = False  # of rope
    head_norms: bool = False
    gated: bool = False
    biases: bool = False  # required; otherwise they are used where the file has them


@dataclass(frozen=True)
class Block:
    """One layer of a model, in one program."""

    run: Pass
    source: Source
    config: Config
    index: int

    def name(self, part: str) -> str:
        return f"blk.{self.index}.{part}"

    def has(self, part: str) -> bool:
        return self.source.has(self.name(part))

    def norm(self, part: str, size: int = 0) -> RmsNorm:
        return self.source.norm(self.name(part), size or self.config.width)

    def target(self, part: str, out: Buffer, columns: int = 0, biased: bool = False) -> Target:
        weight = self.source.matrix(self.name(part), out.width, columns or self.config.width)
        return Target(weight, out, self.bias(part, out.width, biased))

    def bias(self, part: str, size: int, required: bool) -> Vector | None:
        name = self.name(f"{part}.bias")
        return self.source.vector(name, size) if required or self.source.has(name) else None

    def add(self, x: Buffer, part: str, inner: Buffer) -> Op:
        return ops.Project(self.run.live, inner, None, (self.target(part, x, inner.width),), accumulate=True)


def angles(run: Pass, config: Config) -> Op:
    return ops.Angles(run.table, config.frequencies, run.buffer("angles", 2 * len(config.frequencies)))


def _targets(block: Block, merged: str, outs: dict[str, Buffer], biased: bool = False) -> tuple[Target, ...]:
    """A target for each part. A file may stack their rows, in this order, in the one tensor `merged`."""
    if not block.has(f"{merged}.weight"):
        return tuple(block.target(part, out, biased=biased) for part, out in outs.items())
    name, source, targets = block.name(merged), block.source, []
    *starts, rows = accumulate((out.width for out in outs.values()), initial=0)
    for start, (part, out) in zip(starts, outs.items(), strict=True):
        weight = source.matrix(name, rows, block.config.width, part=range(start, start + out.width))
        if block.has(f"{merged}.bias"):
            bias: Vector | None = source.vector(f"{name}.bias", rows, part=slice(start, start + out.width))
        else:
            bias = block.bias(part, out.width, biased)
        targets.append(Target(weight, out, bias))
    return tuple(targets)


def attention(
    block: Block, x: Buffer, style: AttentionStyle, first_key: int = 0, store_only: bool = False
) -> Iterator[Op]:
    run, config, dim = block.run, block.config, block.config.head_dim
    q = run.buffer("q", config.heads * dim * (2 if style.gated else 1))
    k, v = run.buffer("k", config.kv_heads * dim), run.buffer("v", config.kv_heads * dim)
    mixed = run.buffer("mixed", config.heads * dim)
    q_norm, k_norm = (block.norm(f"attn_{part}_norm", dim) if style.head_norms else None for part in "qk")
    rope = ops.Rope(run.buffer("angles", 2 * len(config.frequencies)), style.adjacent_pairs)
    cache = run.workspace.kv_cache(block.index, config.kv_heads, dim)
    targets = _targets(block, "attn_qkv", {"attn_q": q, "attn_k": k, "attn_v": v}, style.biases)

    yield ops.Project(run.live, x, block.norm("attn_norm"), targets[1:] if store_only else targets)
    yield ops.StoreKv(run.table, k, v, k_norm, rope, cache)
    if not store_only:
        yield ops.Attend(run.table, q, q_norm, rope, cache, config.heads, style.gated, mixed, first_key)
        yield block.add(x, "attn_output", mixed)


def delta_net(block: Block, x: Buffer) -> Iterator[Op]:
    run, source = block.run, block.source
    key_heads, heads = delta_heads(source)
    qkv = run.buffer("q", (2 * key_heads + heads) * DELTA_DIM)
    z, mixed = run.buffer("z", heads * DELTA_DIM), run.buffer("mixed", heads * DELTA_DIM)
    alpha, beta = run.buffer("alpha", heads), run.buffer("beta", heads)
    wide = _targets(block, "attn_qkv_gate", {"attn_qkv": qkv, "attn_gate": z})
    narrow = _targets(block, "ssm_beta_alpha", {"ssm_beta": beta, "ssm_alpha": alpha})

    yield ops.Project(run.live, x, block.norm("attn_norm"), wide + narrow)
    yield ops.DeltaNet(
        run.table,
        qkv,
        z,
        alpha,
        beta,
        conv=source.vector(block.name("ssm_conv1d.weight"), qkv.width, CONV_TAPS),
        decay_rate=source.vector(block.name("ssm_a"), heads),
        time_bias=source.vector(block.name("ssm_dt.bias"), heads),
        norm=block.norm("ssm_norm", DELTA_DIM),
        key_heads=key_heads,
        value_heads=heads,
        state=run.workspace.delta_state(block.index, qkv.width, heads),
        out=mixed,
    )
    yield block.add(x, "ssm_out", mixed)


def _swiglu(block: Block, suffix: str, inner: int, experts: int = 1) -> ops.SwiGlu:
    width = block.config.width

    def matrix(part: str, rows: int, columns: int, share: range | None = None) -> Matrix:
        if block.has(f"ffn_{part}{suffix}.bias"):
            raise block.source.unsupported(
                f"has {block.name(f'ffn_{part}{suffix}.bias')}: FFN biases are not supported"
            )
        return block.source.matrix(block.name(f"ffn_{part}{suffix}"), rows, columns, experts, share)

    if block.has(f"ffn_gate_up{suffix}.weight"):
        gate, up = (matrix("gate_up", 2 * inner, width, range(at, at + inner)) for at in (0, inner))
    else:
        gate, up = matrix("gate", inner, width), matrix("up", inner, width)
    return ops.SwiGlu(gate, up, matrix("down", width, inner))


def feed_forward(block: Block, x: Buffer, norm: RmsNorm, shared_expert: bool = False) -> Iterator[Op]:
    if block.config.experts:
        yield from _mixture(block, x, norm, shared_expert)
        return
    inner = block.run.buffer("inner", block.source.integer("feed_forward_length"))
    weights = _swiglu(block, "", inner.width)
    yield ops.GatedProject(block.run.live, x, norm, weights.gate, weights.up, inner)
    yield ops.Project(block.run.live, inner, None, (Target(weights.down, x),), accumulate=True)


def _mixture(block: Block, x: Buffer, norm: RmsNorm, shared_expert: bool) -> Iterator[Op]:
    run, source, config = block.run, block.source, block.config
    scores = run.buffer("scores", config.experts)
    routers = [Target(source.float_matrix(block.name("ffn_gate_inp"), config.experts, x.width), scores)]
    shared = None
    if shared_expert:
        weights = _swiglu(block, "_shexp", source.integer("expert_shared_feed_forward_length"))
        shared = ops.SharedExpert(weights, run.buffer("shared score", 1))
        routers.append(
            Target(source.float_matrix(block.name("ffn_gate_inp_shexp"), 1, x.width), shared.score)
        )
    own_size = source.setting("expert_feed_forward_length") is not None
    inner = source.integer("expert_feed_forward_length" if own_size else "feed_forward_length")
    routed = _swiglu(block, "_exps", inner, config.experts)
    yield ops.Project(run.live, x, norm, tuple(routers))
    yield ops.Experts(run.live, x, norm, scores, config.experts_used, routed, shared)
