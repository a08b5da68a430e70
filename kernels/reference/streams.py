"""Ops on a residual of several streams."""

from __future__ import annotations

import numpy as np

from .. import stream_ops
from ..memory import Buffer
from .host import Array, Host, sigmoid, silu


def _streams(host: Host, buffer: Buffer, live: Buffer, width: int) -> Array:
    rows = host.live(buffer, live)
    return rows.astype(np.float64).reshape(len(rows), buffer.width // width, width)


def _store(host: Host, out: Buffer, values: Array) -> None:
    host.view(out)[: len(values)] = values.reshape(len(values), out.width)


def apply_silu(host: Host, op: stream_ops.Silu) -> None:
    _store(host, op.out, silu(host.live(op.x, op.live)))


def normalize(host: Host, op: stream_ops.NormalizeStreams) -> None:
    x = _streams(host, op.x, op.live, op.x.width // op.streams)
    weights = op.norm.weight.values.reshape(op.streams, -1)
    _store(host, op.out, x / np.sqrt((x * x).mean(-1, keepdims=True) + op.norm.eps) * weights)


def mix(host: Host, op: stream_ops.MixStreams) -> None:
    x, gates = (_streams(host, buffer, op.live, op.out.width) for buffer in (op.x, op.gates))
    _store(host, op.out, (sigmoid(gates) * x).sum(1))


def add(host: Host, op: stream_ops.AddToStreams) -> None:
    x, y = (_streams(host, buffer, op.live, op.y.width) for buffer in (op.x, op.y))
    _store(host, op.x, x + 2 * sigmoid(_streams(host, op.gates, op.live, 1)) * y)


def gate(host: Host, op: stream_ops.GateStreams) -> None:
    width = op.value.width
    keys, queries, value = (
        _streams(host, buffer, op.live, width) for buffer in (op.keys, op.queries, op.value)
    )
    match = (keys * queries).sum(-1, keepdims=True) / np.sqrt(width)
    _store(host, op.out, sigmoid(np.sign(match) * np.sqrt(np.maximum(np.abs(match), 1e-6))) * value)
