"""Mamba-2: a mixer whose state of fixed size decays, and takes in each token."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...kernels.mamba_ops import MAMBA_HEAD_DIM, MAMBA_STATE_DIM, MAX_MAMBA_GROUP, Mamba
from ...kernels.memory import Buffer
from ...kernels.ops import CONV_TAPS, Op, Project, RmsNorm
from .block import Block
from .short_convolution import read_taps
from .source import Source


@dataclass(frozen=True)
class MambaSpec:
    """x += ssm_out mamba(z, vbc, dt), which are the parts of ssm_in attn_norm(x)."""

    heads: int
    groups: int

    @property
    def state_floats(self) -> int:
        return Mamba.state_floats(self.heads)

    def ops(self, block: Block, x: Buffer) -> Iterator[Op]:
        run, source, heads, groups = block.run, block.source, self.heads, self.groups
        inner, channels = heads * MAMBA_HEAD_DIM, Mamba.channel_count(heads, groups)
        z, mixed = run.buffer("z", inner), run.buffer("mixed", inner)
        vbc, dt = (
            run.recurrent_input("q", channels, block.index),
            run.recurrent_input("dt", heads, block.index),
        )
        norm, record = block.norm("attn_norm"), Mamba.record_floats(heads, groups)
        gains = source.vector(block.name("ssm_norm.weight"), groups, inner // groups)
        no_bias = source.derived(f"{channels} zeros", lambda: np.zeros(channels))

        source.tensor(block.name("ssm_in.weight"))  # its parts never come apart, so a file must have it
        yield Project(
            run.live, x, norm, block.targets("ssm_in", {"ssm_z": z, "ssm_vbc": vbc, "ssm_time": dt})
        )
        yield Mamba(
            run.table,
            vbc,
            z,
            dt,
            conv=read_taps(block, "ssm_conv1d", channels, CONV_TAPS),
            conv_bias=block.bias("ssm_conv1d", channels) or no_bias,
            decay_rate=source.vector(block.name("ssm_a"), heads),
            time_bias=source.vector(block.name("ssm_dt.bias"), heads),
            skip=source.vector(block.name("ssm_d"), heads),
            norm=RmsNorm(gains, norm.eps),
            groups=groups,
            state=run.workspace.recurrent_state(block.index, self.state_floats, channels, record),
            out=mixed,
        )
        yield block.add(x, "ssm_out", mixed)


def read_mamba(source: Source) -> MambaSpec:
    heads, groups = source.integer("ssm.time_step_rank"), source.integer("ssm.group_count")
    for key, supported in (("ssm.state_size", MAMBA_STATE_DIM), ("ssm.conv_kernel", CONV_TAPS)):
        if source.integer(key) != supported:
            raise source.unsupported(f"has {key} = {source.integer(key)}, and only {supported} is supported")
    if (inner := source.integer("ssm.inner_size")) != heads * MAMBA_HEAD_DIM:
        raise source.unsupported(
            f"has ssm.inner_size = {inner} over ssm.time_step_rank = {heads} heads:"
            f" only heads of {MAMBA_HEAD_DIM} can run"
        )
    if heads % groups:
        raise source.fault(f"has {heads} Mamba heads, which ssm.group_count = {groups} does not divide")
    if heads > groups * MAX_MAMBA_GROUP:
        raise source.unsupported(
            f"has ssm.group_count = {groups} for {heads} heads: at most {MAX_MAMBA_GROUP} can share a group"
        )
    return MambaSpec(heads, groups)
