"""Mamba-2 in float64. A slot keeps its past as the op's docstring draws it."""

from __future__ import annotations

import numpy as np

from ..mamba_ops import MAMBA_HEAD_DIM, MAMBA_STATE_DIM, MAMBA_STEP_FLOATS, Mamba
from ..ops import CONV_TAPS
from .host import Array, Host, rows_of, silu
from .recurrent import convolved, keep_by_position


def _parts(op: Mamba, row: Array) -> list[Array]:
    """The time steps with their decays, v, and B, each with a row for every head."""
    steps, v, b = np.split(row, np.cumsum([MAMBA_STEP_FLOATS, MAMBA_HEAD_DIM]) * op.heads)
    return [steps.reshape(op.heads, -1), v.reshape(op.heads, -1), _by_head(op, b)]


def _by_head(op: Mamba, by_group: Array) -> Array:
    return np.repeat(by_group.reshape(op.groups, MAMBA_STATE_DIM), op.group_heads, 0)


def _taken_in(op: Mamba, state: Array, record: Array) -> Array:
    steps, v, b = _parts(op, record.astype(np.float64))
    return np.asarray(steps[:, 1, None, None] * state + b[:, :, None] * (steps[:, :1] * v)[:, None])


def mamba(host: Host, op: Mamba) -> None:
    for sequence in host.sequences(op.table):
        rows, start, slot = rows_of(sequence), int(sequence["start"]), sequence["slot"]
        ring = host.view(op.state.ring)[slot].reshape(op.ring_length, -1)
        log = host.view(op.state.log)[slot].reshape(op.log_length, -1)
        stored = host.view(op.state.matrices)[slot].reshape(op.heads, MAMBA_STATE_DIM, MAMBA_HEAD_DIM)
        inputs, certain = host.view(op.vbc)[rows], sequence["rows"] - sequence["drafts"]
        kept = len(inputs) if sequence["drafts"] <= op.state.max_drafts else certain

        mixed = convolved(op.conv.values.reshape(CONV_TAPS, -1), inputs, ring, start) + op.conv_bias.values
        steps = np.zeros((len(inputs), op.heads, MAMBA_STEP_FLOATS))
        steps[..., 0] = np.logaddexp(0, host.view(op.dt)[rows].astype(np.float64) + op.time_bias.values)
        steps[..., 1] = np.exp(op.decay_rate.values * steps[..., 0])
        records, c = np.hsplit(np.hstack([steps.reshape(len(inputs), -1), silu(mixed)]), [op.record_width])

        state = stored.astype(np.float64) if start else np.zeros(stored.shape)
        for position in range(start - sequence["replay"], start):
            state = _taken_in(op, state, log[position % len(log)])
        y = np.empty((len(inputs), op.heads, MAMBA_HEAD_DIM))
        for t, record in enumerate(records):
            state = _taken_in(op, state, record)
            y[t] = (_by_head(op, c[t])[:, None] @ state)[:, 0] + op.skip.values[:, None] * _parts(op, record)[
                1
            ]
            if t == certain - 1:
                stored[:] = state
        keep_by_position(ring, inputs[:kept], start)
        keep_by_position(log, records[certain:kept], start + certain)

        gated = (y.reshape(len(y), -1) * silu(host.view(op.z)[rows])).reshape(len(y), op.groups, -1)
        scaled = gated / np.sqrt((gated * gated).mean(-1, keepdims=True) + op.norm.eps)
        host.view(op.out)[rows] = scaled.reshape(len(y), -1) * op.norm.weight.values
