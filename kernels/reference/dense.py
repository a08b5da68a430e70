"""Ops that keep no state between steps."""

from __future__ import annotations

import numpy as np

from .. import ops
from ..memory import FLOAT_TYPES, Matrix
from .host import Array, Host, int8_blocks, normalized, rows_of, sigmoid, silu, softmax


def multiply(host: Host, weight: Matrix, u: Array, expert: int = 0) -> Array:
    if weight.type not in FLOAT_TYPES:
        codes, scales = int8_blocks(u)
        u = (codes.astype(np.float64) * scales).reshape(u.shape)
    scale = weight.scales.values[expert] if weight.scales else 1
    return np.asarray(u @ host.matrices[weight][expert].T * scale)


def swiglu(host: Host, weights: ops.SwiGlu, u: Array, expert: int = 0) -> Array:
    inner = silu(multiply(host, weights.gate, u, expert)) * multiply(host, weights.up, u, expert)
    return multiply(host, weights.down, inner, expert)


def embed(host: Host, op: ops.Embed) -> None:
    sampled = host.view(op.sampled).reshape(-1)
    tokens = [token if token >= 0 else sampled[~token] for token in host.rows(op.table)["token"]]
    host.view(op.out)[: len(tokens)] = host.matrices[op.weight][0, tokens]


def angles(host: Host, op: ops.Angles) -> None:
    radians = np.outer(host.rows(op.table)["position"], op.frequencies)
    host.view(op.out)[: len(radians)] = np.hstack([np.cos(radians), np.sin(radians)])


def normalize(host: Host, op: ops.Normalize) -> None:
    host.live(op.out, op.live)[:] = normalized(host.live(op.x, op.live), op.norm)


def project(host: Host, op: ops.Project) -> None:
    u = normalized(host.live(op.x, op.live), op.norm)
    for target in op.targets:
        out = host.live(target.out, op.live)
        y = multiply(host, target.weight, u) + (target.bias.values if target.bias else 0)
        out[:] = out + y if op.accumulate else y


def gated_project(host: Host, op: ops.GatedProject) -> None:
    u = normalized(host.live(op.x, op.live), op.norm)
    host.live(op.out, op.live)[:] = silu(multiply(host, op.gate, u)) * multiply(host, op.up, u)


def experts(host: Host, op: ops.Experts) -> None:
    x, scores = host.live(op.x, op.live), host.live(op.scores, op.live)
    u = normalized(x, op.norm)
    chosen = np.argsort(-scores, kind="stable")[:, : op.used]
    mixing = softmax(np.take_along_axis(scores, chosen, 1))
    mix = np.zeros_like(u)
    for expert in np.unique(chosen):
        rows, ranks = np.nonzero(chosen == expert)
        mix[rows] += mixing[rows, ranks, None] * swiglu(host, op.routed, u[rows], expert)
    if op.shared:
        mix += sigmoid(host.live(op.shared.score, op.live)) * swiglu(host, op.shared.weights, u)
    x[:] = x + mix


def gather(host: Host, op: ops.Gather) -> None:
    rows = host.samples(op.table, "logit_rows")["row"]
    host.view(op.out)[: len(rows)] = host.view(op.x)[rows]


def convolve(host: Host, op: ops.Convolve) -> None:
    for sequence in host.sequences(op.table):
        x, deltas, out = (host.view(buffer)[rows_of(sequence)] for buffer in (op.x, op.deltas, op.out))
        weights = np.repeat(deltas.astype(np.float64), op.group, 1) + op.base.values
        total = out.astype(np.float64) if op.accumulate else np.zeros(out.shape)
        for back, tap in enumerate(np.split(weights, op.taps, 1)[: len(x)]):
            total[back:] += tap[back:] * x[: len(x) - back]
        out[:] = total
