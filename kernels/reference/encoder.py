"""The ops of encoders."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import encoder_ops as ops
from .host import Array, Host, softmax

QUERY_ROWS = 512  # at a time, which bounds the scores' memory


def read_patches(host: Host, op: ops.ReadPatches) -> None:
    pixels, levels = host.view(op.pixels).reshape(-1, 3), op.levels.values.reshape(3, 256)
    square = (np.arange(op.side)[:, None] * host.view(op.image_width)[0, 0] + np.arange(op.side)).ravel()
    patches = pixels[host.live(op.corners, op.live) + square]
    values = np.hstack([levels[channel][patches[..., channel]] for channel in range(3)])
    host.live(op.out, op.live)[:] = np.pad(values, [(0, 0), (0, op.out.width - values.shape[1])])


def add_from_table(host: Host, op: ops.AddFromTable) -> None:
    x, table = host.live(op.x, op.live), op.table.values.reshape(-1, op.x.width)
    taps = host.records(op.taps, ops.TABLE_TAPS)[: len(x)]
    x[:] = x + np.einsum("rt,rtc->rc", taps["weights"].astype(np.float64), table[taps["entries"]])


def layer_norm(host: Host, op: ops.LayerNorm) -> None:
    x = host.live(op.x, op.live).astype(np.float64)
    standard = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + op.eps)
    host.live(op.out, op.live)[:] = standard * op.weight.values + (op.bias.values if op.bias else 0)


def gelu(host: Host, op: ops.Gelu) -> None:
    x = host.live(op.x, op.live).astype(np.float64)
    if op.exact:
        odd = np.vectorize(math.erf, [float])(x / math.sqrt(2))
    else:
        odd = np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))
    host.live(op.x, op.live)[:] = x * (1 + odd) / 2


def clamp(host: Host, op: ops.Clamp) -> None:
    host.live(op.out, op.live)[:] = np.clip(host.live(op.x, op.live), op.low, op.high)


def pool_rows(host: Host, op: ops.PoolRows) -> None:
    out = host.live(op.out, op.live)
    groups = host.view(op.x)[: len(out) * op.group].reshape(len(out), op.group, op.x.width)
    shifted = op.scale * groups.sum(1, np.float64) - (op.shift.values if op.shift else 0)
    out[:] = shifted * (op.gain.values if op.gain else 1)


def average_rows(host: Host, op: ops.AverageRows) -> None:
    out = host.live(op.out, op.live)
    for row, (first, count) in zip(out, host.view(op.spans), strict=False):
        row[:] = host.view(op.x)[first : first + count].mean(0, np.float64)


def _rotated(heads: Array, angles: Array, distance: int) -> Array:
    """`heads` is [heads, rows, head_dim]."""
    spans = heads.reshape(*heads.shape[:2], -1, 2, distance)
    first, second = spans[..., 0, :], spans[..., 1, :]
    cos, sin = (half.reshape(len(angles), -1, distance) for half in np.split(angles, 2, 1))
    return np.stack([first * cos - second * sin, second * cos + first * sin], -2).reshape(heads.shape)


def attend_within(host: Host, op: ops.AttendWithin) -> None:
    blocks = host.records(op.blocks, ops.RUN_BLOCK)[: host.view(op.live_blocks)[0, 0]]
    for opening in blocks[np.unique(blocks["run_first_block"])]:
        rows = slice(opening["first_row"], opening["first_row"] + opening["run_rows"])
        q, k, v = (
            host.view(buffer)[rows].astype(np.float64).reshape(-1, op.heads, op.head_dim).swapaxes(0, 1)
            for buffer in (op.q, op.k, op.v)
        )
        if op.angles:
            q, k = (_rotated(heads, host.view(op.angles)[rows], op.pair_distance) for heads in (q, k))
        for first in range(0, q.shape[1], QUERY_ROWS):
            some = slice(first, first + QUERY_ROWS)
            mixed = softmax(q[:, some] @ k.swapaxes(1, 2) * op.scale) @ v
            host.view(op.out)[rows][some] = np.hstack(list(mixed))


RUN: dict[type, Callable[[Host, Any], None]] = {
    ops.ReadPatches: read_patches,
    ops.AddFromTable: add_from_table,
    ops.LayerNorm: layer_norm,
    ops.Gelu: gelu,
    ops.Clamp: clamp,
    ops.PoolRows: pool_rows,
    ops.AverageRows: average_rows,
    ops.AttendWithin: attend_within,
}
