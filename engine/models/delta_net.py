"""Gated DeltaNet: a mixer with a recurrent state of fixed size in place of a KV cache."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ...kernels import ops
from ...kernels.memory import Buffer
from ...kernels.ops import CONV_TAPS, DELTA_DIM, Op
from .block import Block
from .source import Source


@dataclass(frozen=True)
class DeltaNetSpec:
    """x += ssm_out delta_net(attn_qkv u, attn_gate u, ssm_alpha u, ssm_beta u), with u = attn_norm(x)."""

    key_heads: int
    value_heads: int

    def ops(self, block: Block, x: Buffer) -> Iterator[Op]:
        run, source, heads = block.run, block.source, self.value_heads
        qkv = run.recurrent_input("q", (2 * self.key_heads + heads) * DELTA_DIM, block.index)
        z, mixed = run.buffer("z", heads * DELTA_DIM), run.buffer("mixed", heads * DELTA_DIM)
        alpha, beta = (run.recurrent_input(name, heads, block.index) for name in ("alpha", "beta"))
        wide = block.targets("attn_qkv_gate", {"attn_qkv": qkv, "attn_gate": z})
        narrow = block.targets("ssm_beta_alpha", {"ssm_beta": beta, "ssm_alpha": alpha})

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
            key_heads=self.key_heads,
            value_heads=heads,
            state=run.workspace.delta_state(block.index, qkv.width, heads),
            out=mixed,
        )
        yield block.add(x, "ssm_out", mixed)


def read_delta_net(source: Source) -> DeltaNetSpec:
    for key, supported in (("ssm.state_size", DELTA_DIM), ("ssm.conv_kernel", CONV_TAPS)):
        if source.integer(key) != supported:
            raise source.unsupported(f"has {key} = {source.integer(key)}, and only {supported} is supported")
    key_heads, value_heads = source.integer("ssm.group_count"), source.integer("ssm.time_step_rank")
    if value_heads % key_heads:
        raise source.fault(
            f"has {value_heads} DeltaNet value heads, which {key_heads} key heads do not divide"
        )
    if (inner := source.integer("ssm.inner_size", value_heads * DELTA_DIM)) != value_heads * DELTA_DIM:
        raise source.unsupported(f"has ssm.inner_size = {inner}: only value heads of {DELTA_DIM} can run")
    return DeltaNetSpec(key_heads, value_heads)
