"""Ops that keep no state between steps."""

from __future__ import annotations

import numpy as np

from .. import ops
from ..memory import FLOAT_TYPES, Matrix, Vector
from ..table import IMAGE_ROW
from .host import Array, Host, int8_blocks, normalized, rows_of, sigmoid, silu, softmax


def multiply(host: Host, weight: Matrix, u: Array, expert: int = 0) -> Array:
    if host.int8_products and weight.type not in FLOAT_TYPES:
        codes, scales = int8_blocks(u)
        u = (codes.astype(np.float64) * scales).reshape(u.shape)
    scale = weight.scales.values[expert] if weight.scales else 1
    return np.asarray(u @ host.matrices[weight][expert].T * scale)


def activated(activation: ops.Activation, gate: Array, up: Array) -> Array:
    gate = gate.astype(np.float64)
    if activation == "clamped":
        gate = np.minimum(gate, 7)
        return np.asarray(gate * sigmoid(1.702 * gate) * (np.clip(up, -7, 7) + 1))
    if activation == "relu":
        return np.asarray(np.maximum(gate, 0) * up)
    if activation == "gelu":
        return np.asarray(gate / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (gate + 0.044715 * gate**3))) * up)
    return np.asarray((silu if activation == "silu" else sigmoid)(gate) * up)


def swiglu(host: Host, weights: ops.SwiGlu, activation: ops.Activation, u: Array, expert: int = 0) -> Array:
    def biased(weight: Matrix, bias: Vector | None, x: Array) -> Array:
        product = multiply(host, weight, x, expert)
        return np.asarray(product + bias.values.reshape(weight.experts, -1)[expert]) if bias else product

    up = biased(weights.up, weights.up_bias, u)
    gate = biased(weights.gate, weights.gate_bias, u) if weights.gate else up
    return biased(weights.down, weights.down_bias, activated(activation, gate, up))


def embed(host: Host, op: ops.Embed) -> None:
    sampled = host.view(op.sampled).reshape(-1)
    tokens = [token if token >= 0 else sampled[~token] for token in host.rows(op.table)["token"]]
    host.view(op.out)[: len(tokens)] = host.matrices[op.weight][0, tokens]


def angles(host: Host, op: ops.Angles) -> None:
    positions = host.rows(op.table)["position"][:, None] + op.lead
    magnitude = op.magnitude * (1 + op.temperature * np.log(1 + positions // op.span))
    if op.images:
        positions = positions + host.records(op.images, IMAGE_ROW)["shifts"][: len(positions), op.axes]
    radians = positions * np.array(op.frequencies)
    host.view(op.out)[: len(radians)] = magnitude * np.hstack([np.cos(radians), np.sin(radians)])


def inject(host: Host, op: ops.Inject) -> None:
    x = host.live(op.x, op.live)
    numbers = host.records(op.images, IMAGE_ROW)["vector"][: len(x)]
    vectors = host.view(op.vectors)[numbers[numbers > 0] - 1]
    x[numbers > 0] = x[numbers > 0] + vectors if op.accumulate else vectors


def normalize(host: Host, op: ops.Normalize) -> None:
    host.live(op.out, op.live)[:] = normalized(host.live(op.x, op.live), op.norm)


def add_rows(host: Host, op: ops.AddRows) -> None:
    y = host.live(op.y, op.live)
    runs = y.reshape(-1, op.run)
    if op.pair:
        z = host.live(op.pair.z, op.live).reshape(runs.shape)
        runs = normalized(runs, op.pair.y_norm) + normalized(z, op.pair.z_norm)
    total = normalized(runs, op.norm).reshape(y.shape) + (host.live(op.x, op.live) if op.x else 0)
    host.live(op.out, op.live)[:] = total * op.scale


def activate(host: Host, op: ops.Activate) -> None:
    gates, ups = host.live(op.gates, op.live), host.live(op.ups, op.live)
    host.live(op.out, op.live)[:] = activated(op.activation, gates, ups)


def cap_logits(host: Host, op: ops.CapLogits) -> None:
    logits = host.live(op.logits, op.live)
    scaled = logits.astype(np.float64) * op.scale
    logits[:] = (op.cap * np.tanh(scaled / op.cap) if op.cap else scaled) + (op.bias.values if op.bias else 0)


def project(host: Host, op: ops.Project) -> None:
    u = normalized(host.live(op.x, op.live), op.norm)
    for target in op.targets:
        out = host.live(target.out, op.live)
        y = multiply(host, target.weight, u) + (target.bias.values if target.bias else 0)
        out[:] = out + y if op.accumulate else y


def project_heads(host: Host, op: ops.ProjectHeads) -> None:
    x, columns = host.live(op.x, op.live), op.weight.columns
    parts: list[Array] = []
    for head, u in enumerate(np.split(x, op.heads, 1)):
        parts += u[:, columns:], multiply(host, op.weight, u[:, :columns].astype(np.float64), head)
    host.live(op.out, op.live)[:] = np.hstack(parts)


def gated_project(host: Host, op: ops.GatedProject) -> None:
    u = normalized(host.live(op.x, op.live), op.norm)
    host.live(op.out, op.live)[:] = activated(
        op.activation, multiply(host, op.gate, u), multiply(host, op.up, u)
    )


def _route(op: ops.Experts, scores: Array) -> tuple[Array, Array]:
    """Each row's experts, best first, and their mixing weights."""
    merits = scores
    if op.gating == "sigmoid":
        merits = sigmoid(scores) + (op.selection_bias.values if op.selection_bias else 0)
    chosen = np.argsort(-merits, kind="stable")[:, : op.used]
    best = np.take_along_axis(scores, chosen, 1)
    mixing = softmax(best) if op.gating == "softmax" else sigmoid(best) / sigmoid(best).sum(1, keepdims=True)
    return chosen, mixing * (op.mixing_scales.values[chosen] if op.mixing_scales else 1)


def experts(host: Host, op: ops.Experts) -> None:
    x, scores = host.live(op.x, op.live), host.live(op.scores, op.live)
    u = normalized(x, op.norm)
    chosen, mixing = _route(op, scores)
    mix = np.zeros_like(u)
    for expert in np.unique(chosen):
        rows, ranks = np.nonzero(chosen == expert)
        mix[rows] += mixing[rows, ranks, None] * swiglu(host, op.routed, op.activation, u[rows], expert)
    if op.shared:
        weight = sigmoid(host.live(op.shared.score, op.live)) if op.shared.score else 1
        for part in range(op.shared.parts):
            mix += weight * swiglu(host, op.shared.weights, op.activation, u, part)
    host.live(op.out or op.x, op.live)[:] = mix if op.out else x + mix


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
