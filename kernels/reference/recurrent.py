"""Ops that keep state in a sequence's slot."""

from __future__ import annotations

import numpy as np

from .. import ops
from ..ops import CONV_TAPS, DELTA_DIM, DELTA_RECORD
from .host import Array, Host, normalized, rows_of, sigmoid, silu


def convolved(taps: Array, inputs: Array, ring: Array, start: int) -> Array:
    earlier = [ring[p % len(ring)] if p >= 0 else 0 * inputs[0] for p in range(start - CONV_TAPS + 1, start)]
    window = np.vstack([*earlier, inputs]).astype(np.float64)
    return np.asarray(np.sum([tap * window[j : j + len(inputs)] for j, tap in enumerate(taps)], 0))


def keep_by_position(ring: Array, rows: Array, start: int) -> None:
    for position, row in enumerate(rows, start):
        ring[position % len(ring)] = row


def _apply(state: Array, record: Array) -> Array:
    k, update, decay = record[:, :DELTA_DIM], record[:, DELTA_DIM : 2 * DELTA_DIM], record[:, 2 * DELTA_DIM]
    return np.asarray(state * decay[:, None, None] + k[:, :, None].astype(np.float64) * update[:, None])


def delta_net(host: Host, op: ops.DeltaNet) -> None:
    heads = op.value_heads
    key_head = np.arange(heads) // (heads // op.key_heads) if op.grouped else np.arange(heads) % op.key_heads
    for sequence in host.sequences(op.table):
        rows, start, slot = rows_of(sequence), int(sequence["start"]), sequence["slot"]
        ring = host.view(op.state.ring)[slot].reshape(-1, op.qkv.width)
        log = host.view(op.state.log)[slot].reshape(-1, heads, DELTA_RECORD)
        stored = host.view(op.state.matrices)[slot].reshape(heads, DELTA_DIM, DELTA_DIM)

        inputs, certain = host.view(op.qkv)[rows], sequence["rows"] - sequence["drafts"]
        logs = sequence["drafts"] <= op.state.max_drafts
        taps = op.conv.values.reshape(-1, CONV_TAPS).T
        mixed = silu(convolved(taps, inputs, ring, start)).reshape(sequence["rows"], -1, DELTA_DIM)
        keep_by_position(ring, inputs if logs else inputs[:certain], start)
        q, k, v = np.split(mixed, [op.key_heads, 2 * op.key_heads], 1)
        q, k = ((x / np.sqrt((x * x).sum(-1, keepdims=True) + 1e-6))[:, key_head] for x in (q, k))
        beta = sigmoid(host.view(op.beta)[rows])
        time = np.logaddexp(0, host.view(op.alpha)[rows].astype(np.float64) + op.time_bias.values)
        decay = np.exp(op.decay_rate.values * time)

        state = stored.astype(np.float64) if start else np.zeros(stored.shape)
        for position in range(start - sequence["replay"], start):
            state = _apply(state, log[position % len(log)])
        out, record = np.empty_like(v), np.zeros((heads, DELTA_RECORD))
        for t in range(sequence["rows"]):
            update = beta[t, :, None] * (v[t] - decay[t, :, None] * (k[t, :, None] @ state)[:, 0])
            record[:, : 2 * DELTA_DIM + 1] = np.hstack([k[t], update, decay[t, :, None]])
            state = _apply(state, record)
            out[t] = (q[t, :, None] @ state)[:, 0] / DELTA_DIM**0.5
            if t == certain - 1:
                stored[:] = state
            elif t >= certain and logs:
                log[(start + t) % len(log)] = record
        gate = (sigmoid if op.sigmoid_gate else silu)(host.view(op.z)[rows])
        host.view(op.out)[rows] = normalized(out, op.norm).reshape(gate.shape) * gate


def ring_convolve(host: Host, op: ops.RingConvolve) -> None:
    for sequence in host.sequences(op.table):
        rows, start = rows_of(sequence), int(sequence["start"])
        ring = host.view(op.ring)[sequence["slot"]].reshape(op.ring_length, -1)
        inputs = host.view(op.x)[rows] * (host.view(op.in_gate)[rows] if op.in_gate else np.float32(1))
        before = range(start - op.history, start)
        earlier = [ring[p % len(ring)] if p >= 0 else np.zeros(op.x.width) for p in before]
        window = np.vstack([*earlier, inputs]).astype(np.float64)
        taps = op.weights.values.reshape(op.taps, -1)
        out = np.sum([tap * window[t * op.dilation :][: len(inputs)] for t, tap in enumerate(taps)], 0)
        out = (silu(out) if op.activated else out) * (host.view(op.out_gate)[rows] if op.out_gate else 1)
        host.view(op.out)[rows] = out + (host.view(op.out)[rows] if op.accumulate else 0)
        keep_by_position(ring, inputs, start)


def remember(host: Host, op: ops.Remember) -> None:
    for sequence in host.sequences(op.table):
        ring = host.view(op.ring)[sequence["slot"]].reshape(-1, op.x.width)
        keep_by_position(ring, host.view(op.x)[rows_of(sequence)], sequence["start"])


def pair_with_previous(host: Host, op: ops.PairWithPrevious) -> None:
    for sequence in host.sequences(op.table):
        rows, start = rows_of(sequence), sequence["start"]
        ring = host.view(op.ring)[sequence["slot"]].reshape(-1, op.hidden.width)
        first = ring[(start - 1) % len(ring)] if start else np.zeros(op.hidden.width)
        previous = np.vstack([first, host.view(op.hidden)[rows][:-1]])
        halves = normalized(host.view(op.x)[rows], op.x_norm), normalized(previous, op.hidden_norm)
        host.view(op.out)[rows] = np.hstack(halves)
