"""Gated DeltaNet: a mixer with a recurrent state of fixed size in place of a KV cache."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ...kernels import ops
from ...kernels.memory import Buffer
from ...kernels.ops import CONV_TAPS, DELTA_DIM, DELTA_RECORD, Op, Target
from .block import Block
from .source import Source


@dataclass(frozen=True)
class DeltaNetSpec:
    """x += ssm_out delta_net(attn_qkv u, attn_gate u, ssm_alpha u, ssm_beta u), with u = norm(x)."""

    key_heads: int
    value_heads: int
    grouped: bool = False  # as in ops.DeltaNet, and so is the next
    sigmoid_gate: bool = False
    norm: str | None = "attn_norm"

    @property
    def state_floats(self) -> int:
        return self.value_heads * DELTA_DIM**2

    def ops(self, block: Block, x: Buffer) -> Iterator[Op]:
        run, source, heads = block.run, block.source, self.value_heads
        qkv = run.recurrent_input("q", (2 * self.key_heads + heads) * DELTA_DIM, block.index)
        z, mixed = run.buffer("z", heads * DELTA_DIM), run.buffer("mixed", heads * DELTA_DIM)
        alpha, beta = (run.recurrent_input(name, heads, block.index) for name in ("alpha", "beta"))
        group = heads // self.key_heads
        if self.grouped and block.has("ssm_in.weight"):
            values = group * DELTA_DIM
            wide = self._dealt(block, "ssm_in", {qkv: (DELTA_DIM, DELTA_DIM, values), z: (values,)})
        else:
            wide = block.targets("attn_qkv_gate", {"attn_qkv": qkv, "attn_gate": z})
        if self.grouped:
            narrow = self._dealt(block, "ssm_ba", {beta: (group,), alpha: (group,)})
        else:
            narrow = block.targets("ssm_beta_alpha", {"ssm_beta": beta, "ssm_alpha": alpha})

        yield ops.Project(run.live, x, block.norm(self.norm) if self.norm else None, wide + narrow)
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
            state=run.workspace.recurrent_state(
                block.index, self.state_floats, qkv.width, heads * DELTA_RECORD
            ),
            out=mixed,
            grouped=self.grouped,
            sigmoid_gate=self.sigmoid_gate,
        )
        yield block.add(x, "ssm_out", mixed)

    def _dealt(self, block: Block, part: str, outs: dict[Buffer, tuple[int, ...]]) -> tuple[Target, ...]:
        """From a tensor that has, for each key head in turn, a run of rows of each of these lengths.

        An output takes all the key heads' first runs, and then their next.
        """
        rows, first, targets = sum(out.width for out in outs), 0, []
        for out, lengths in outs.items():
            runs = []
            for length in lengths:
                runs += [range(at, at + length) for at in range(first, rows, rows // self.key_heads)]
                first += length
            targets.append(Target(block.source.rows_of(block.name(part), rows, block.width, runs), out))
        return tuple(targets)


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
