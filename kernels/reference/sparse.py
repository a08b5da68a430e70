"""Attention over chosen blocks of keys, and the indexer that chooses them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .. import ops, sparse_ops
from ..memory import Buffer
from ..sparse_ops import KEY_BLOCK
from ..table import PAGE_TOKENS, StepTable
from . import attention
from .host import Array, Host, normalized, rows_of, sigmoid, softmax

PAGE_BLOCKS = PAGE_TOKENS // KEY_BLOCK


def _rows(host: Host, table: StepTable) -> Iterator[tuple[int, int, Array]]:
    """Each row's number and position, and its sequence's pages."""
    sequences, pages = host.sequences(table), host.view(table.pages)[0]
    for number, row in enumerate(host.rows(table)):
        yield number, int(row["position"]), pages[sequences[row["sequence"]]["first_page"] :]


def _block_keys(host: Host, keys: sparse_ops.BlockKeys) -> Array:
    return host.view(keys.pages).view(np.float16).reshape(-1, PAGE_BLOCKS, keys.dim)


def store_block_keys(host: Host, op: sparse_ops.StoreBlockKeys) -> None:
    for sequence in host.sequences(op.table):
        ring, rows = host.view(op.ring)[sequence["slot"]].reshape(op.ring_length, -1), rows_of(sequence)
        entries = np.hstack([host.view(op.k)[rows], host.view(op.rope.angles)[rows]])
        for entry, row in zip(entries, host.rows(op.table)[rows], strict=True):
            position = int(row["position"])
            ring[position % len(ring)] = entry
            if (position + 1) % KEY_BLOCK == 0:
                block = ring[np.arange(position + 1 - KEY_BLOCK, position + 1) % len(ring)]
                mean = normalized(block[:, : op.k.width].mean(0, np.float64), op.norm)
                at = (position + 1 - KEY_BLOCK) % len(ring) * op.entry_width + op.k.width
                angles = op.ring.take(1, int(sequence["slot"])).columns(op.rope.angles.width, at)
                key = attention._rotated(host, mean[None, None], replace(op.rope, angles=angles))
                _block_keys(host, op.keys)[row["page"], position % PAGE_TOKENS // KEY_BLOCK] = key[0, 0]


def choose_blocks(host: Host, op: sparse_ops.ChooseBlocks) -> None:
    count, chosen = host.count(op.table, "rows"), host.view(op.chosen)
    heads = host.view(op.q)[:count].reshape(count, -1, op.keys.dim)
    q = attention._rotated(host, normalized(heads, op.norm), op.rope).astype(np.float16).astype(np.float64)
    for row, position, pages in _rows(host, op.table):
        blocks = np.arange((position + 1) // KEY_BLOCK)
        keys = _block_keys(host, op.keys)[pages[blocks // PAGE_BLOCKS], blocks % PAGE_BLOCKS]
        scores = np.maximum(q[row] @ keys.T, 0).sum(0)
        best = np.sort(np.argsort(-scores, kind="stable")[: op.chosen.width])
        chosen[row] = np.pad(best, (0, op.chosen.width - len(best)))


def store_kv(host: Host, op: sparse_ops.StoreSparseKv) -> None:
    attention.store_kv(host, ops.StoreKv(op.table, op.k, op.v, op.norm, op.rope, op.cache))


def attend(host: Host, op: sparse_ops.SparseAttend) -> None:
    cache, count, dim = op.cache, host.count(op.table, "rows"), op.cache.head_dim

    def cached(side: Buffer, kind: ops.CacheType, pages: Array, positions: Array) -> Array:
        stored = host.view(side).reshape(side.rows, PAGE_TOKENS, -1)
        raw = stored[pages[positions // PAGE_TOKENS], positions % PAGE_TOKENS]
        return attention._decoded(raw, kind).reshape(len(positions), cache.heads, dim).swapaxes(0, 1)

    inputs = host.view(op.q)[:count].reshape(count, op.heads, 2 * dim)
    q = attention._rotated(host, normalized(inputs[..., :dim], op.norm), op.rope)
    q = q.reshape(count, cache.heads, -1, dim)
    out = np.zeros_like(q)
    for row, position, pages in _rows(host, op.table):
        complete = (position + 1) // KEY_BLOCK
        blocks = np.append(host.view(op.chosen)[row, :complete], complete)
        positions = (blocks[:, None] * KEY_BLOCK + np.arange(KEY_BLOCK)).reshape(-1)
        if len(positions := positions[(positions >= op.first_key) & (positions <= position)]):
            k = cached(cache.keys, cache.key_type, pages, positions)
            v = cached(cache.values, cache.value_type, pages, positions)
            out[row] = softmax(q[row] @ k.swapaxes(1, 2) / np.sqrt(dim)) @ v
    host.view(op.out)[:count] = out.reshape(count, -1) * sigmoid(inputs[..., dim:]).reshape(count, -1)
