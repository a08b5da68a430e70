"""Attention over paged keys and values. A page is [token, head] rows in GGUF's own encoding."""

from __future__ import annotations

import numpy as np

from .. import ops
from ..memory import Buffer, Vector
from ..table import IMAGE_ROW, PAGE_TOKENS
from .host import Array, Host, int8_blocks, normalized, rows_of, sigmoid, softmax

Q8_BLOCK = np.dtype([("scale", "f2"), ("codes", "i1", 32)])


def _rotated(host: Host, x: Array, rope: ops.Rope | None) -> Array:
    if rope is None:
        return x
    half = rope.angles.width // 2
    cos, sin = np.split(host.view(rope.angles)[: len(x), None], 2, -1)
    if rope.adjacent_pairs:
        first, second = slice(0, 2 * half, 2), slice(1, 2 * half, 2)
    else:
        first, second = slice(0, half), slice(half, 2 * half)
    a, b, out = x[..., first], x[..., second], x.copy()
    out[..., first], out[..., second] = a * cos - b * sin, b * cos + a * sin
    return out


def _encoded(x: Array, cache_type: ops.CacheType) -> Array:
    if cache_type == "f16":
        return x.astype(np.float16).reshape(len(x), -1).view(np.uint8)
    codes, scales = int8_blocks(x)
    blocks = np.empty(codes.shape[:-1], Q8_BLOCK)
    blocks["scale"], blocks["codes"] = scales[..., 0], codes
    return blocks.reshape(len(x), -1).view(np.uint8)


def _decoded(raw: Array, cache_type: ops.CacheType) -> Array:
    if cache_type == "f16":
        return raw.view(np.float16).astype(np.float64)
    blocks = raw.view(Q8_BLOCK)
    return np.asarray(blocks["codes"] * blocks["scale"][..., None].astype(np.float64))


def _pages(host: Host, buffer: Buffer) -> Array:
    return host.view(buffer).reshape(buffer.rows, PAGE_TOKENS, -1)


def store_kv(host: Host, op: ops.StoreKv) -> None:
    rows, cache = host.rows(op.table), op.cache
    shape = (len(rows), cache.heads, -1)
    k = _rotated(host, normalized(host.view(op.k)[: len(rows)].reshape(shape), op.norm), op.rope)
    v = host.view(op.v)[: len(rows)].reshape(shape)
    if op.value_eps:
        v = v / np.sqrt(np.square(v, dtype=np.float64).mean(-1, keepdims=True) + op.value_eps)
    places = rows["page"], rows["position"] % PAGE_TOKENS
    _pages(host, cache.keys)[places] = _encoded(k, cache.key_type)
    if not cache.latent:
        _pages(host, cache.values)[places] = _encoded(v, cache.value_type)


def _shares(scores: Array, sinks: Vector | None) -> Array:
    if sinks is None:
        return softmax(scores)
    return softmax(np.concatenate([scores, sinks.values.reshape(*scores.shape[:2], 1)], -1))[..., :-1]


def attend(host: Host, op: ops.Attend) -> None:
    cache, count, dim = op.cache, host.count(op.table, "rows"), op.cache.head_dim
    inputs = host.view(op.q)[:count].reshape(count, op.heads, -1)
    q = _rotated(host, normalized(inputs[..., :dim], op.norm), op.rope)
    out = np.zeros((count, op.heads, cache.value_dim))
    for sequence in host.sequences(op.table):
        first = max(op.first_key, sequence["start"] + 1 - op.window) if op.window else op.first_key
        positions = np.arange(first, sequence["start"] + sequence["rows"])
        pages = host.view(op.table.pages)[0, sequence["first_page"] + positions // PAGE_TOKENS]
        places, shape = (pages, positions % PAGE_TOKENS), (len(positions), cache.heads)
        k = _decoded(_pages(host, cache.keys)[places], cache.key_type).reshape(*shape, dim).transpose(1, 2, 0)
        v = _decoded(_pages(host, cache.values)[places], cache.value_type)
        v = v.reshape(*shape, dim)[..., -cache.value_dim :].transpose(1, 0, 2)
        for position, row in enumerate(range(count)[rows_of(sequence)], sequence["start"]):
            end = position + 1 - first
            ahead = host.records(op.images, IMAGE_ROW)["ahead"][row] if op.images else 0
            last = end + ahead if op.causal else len(positions)
            seen = slice(max(end - op.window, 0) if op.window else 0, last)
            if seen.stop > 0:
                scores = q[row].reshape(cache.heads, -1, dim) @ k[..., seen] * op.score_scale
                out[row] = (_shares(scores, op.sinks) @ v[:, seen]).reshape(op.heads, -1)
    if op.gated:
        out *= sigmoid(inputs[..., dim:])
    host.view(op.out)[:count] = out.reshape(count, -1)
