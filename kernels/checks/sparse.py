"""Checks of sparse attention and its indexer, each alone: one block chosen otherwise would hide all else."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from .. import ops, sparse_ops
from ..arithmetic import rope_frequencies
from ..backend import Backend, Program
from ..memory import I32, U8, Buffer, round_up
from ..ops import CacheType, KvCache
from ..sparse_ops import KEY_BLOCK, BlockKeys
from ..table import StepTable, bucket_for
from .check import Check, CheckResult
from .mixers import ATTENTION_TOLERANCE
from .playback import (
    DRAFTS,
    LENGTHS,
    SLOTS,
    Array,
    Subject,
    in_steps,
    judge,
    normal_rows,
    pages_needed,
    usual_schedules,
)
from .rig import Operands

# Rounding to f16 may swap two blocks whose scores nearly tie. A wrong rope or mean gives over 0.2.
NEAR_TIES = 0.03
LONG_LENGTHS = (2150, 9)  # more blocks than a workgroup has threads, and more pages than one task scores
LONG_STEP = 500


def _pages(lengths: Sequence[int], *sizes: int) -> list[Buffer]:
    step = round_up(max(sizes), 256)
    pool = Buffer.new("pages", pages_needed(lengths), 256 + len(sizes) * step, U8)
    return [pool.columns(size, 256 + index * step) for index, size in enumerate(sizes)]


def _chosen(rows: int, keep: int) -> Buffer:
    return replace(Operands.activations(rows, keep), dtype=I32)


class _Indexer:
    def __init__(self, heads: int, dim: int, keep: int, lengths: Sequence[int]) -> None:
        make, rows = Operands(), bucket_for(min(sum(lengths), LONG_STEP))
        self.make, self.chosen = make, _chosen(rows, keep)
        self.q, self.k, self.angles = (make.activations(rows, w) for w in (heads * dim, dim, dim // 2))
        self.keys = BlockKeys(_pages(lengths, BlockKeys.page_bytes(dim))[0], dim, max(lengths) + 16)
        size = (KEY_BLOCK - 1 + DRAFTS) * (dim + self.angles.width)
        self.ring = Buffer.new("slots", SLOTS, 64 + size).columns(size, 64)

    def program(
        self, table: StepTable, turns: Sequence[float], norms: Sequence[ops.RmsNorm | None]
    ) -> Program:
        n = table.rows.rows
        rope = ops.Rope(self.angles.take(n), False)
        return [
            ops.Angles(table, tuple(turns), rope.angles),
            sparse_ops.StoreBlockKeys(table, self.k.take(n), norms[0], rope, self.keys, self.ring),
            sparse_ops.ChooseBlocks(table, self.q.take(n), norms[1], rope, self.keys, self.chosen.take(n)),
        ]


def _choice(heads: int, dim: int, keep: int, backend: Backend) -> CheckResult:
    layer = _Indexer(heads, dim, keep, LENGTHS)
    norms = [layer.make.norm(dim) for _ in range(2)]
    program = partial(layer.program, turns=rope_frequencies(1e4, dim // 4), norms=norms)
    inputs = {buffer: normal_rows(layer.make.rng, buffer.width) for buffer in (layer.q, layer.k)}
    return judge(backend, Subject(program, inputs, [layer.chosen]), usual_schedules(), NEAR_TIES)


def _exact_choice(backend: Backend) -> CheckResult:
    """Each query reads one column of the keys, whose values differ clearly. Two thirds tie at zero."""
    dim, lengths = 32, LONG_LENGTHS
    layer = _Indexer(1, dim, 100, lengths)
    rng, blocks = layer.make.rng, max(lengths) // KEY_BLOCK
    ranks = rng.permuted(np.tile(np.arange(blocks)[:, None], dim), axis=0)
    k = np.repeat(ranks - 2 * blocks // 3 + 0.5, KEY_BLOCK, 0)
    inputs = {
        layer.k: [k[:length] for length in lengths],
        layer.q: [np.eye(dim)[rng.integers(dim, size=length)] for length in lengths],
    }
    program = partial(layer.program, turns=[0.0] * (dim // 4), norms=[None, None])
    schedules = {
        "large steps": in_steps(lengths, (LONG_STEP,), DRAFTS, 1),
        "mixed steps": in_steps(lengths, (1, LONG_STEP, 4, 30), DRAFTS, 2),
    }
    return judge(backend, Subject(program, inputs, [layer.chosen], lengths), schedules, 0.0)


def _random_choices(rng: np.random.Generator, keep: int, length: int) -> Array:
    chosen = np.zeros((length, keep), np.int32)
    for position, row in enumerate(chosen):
        blocks = np.sort(rng.permutation((position + 1) // KEY_BLOCK)[:keep])
        row[: len(blocks)] = blocks
    return chosen


def _attention(
    heads: int,
    kv_heads: int,
    dim: int,
    types: tuple[CacheType, CacheType],
    keep: int,
    first_key: int,
    lengths: Sequence[int],
    backend: Backend,
) -> CheckResult:
    """By the schedule, the masked end of a row's own block holds NaNs, rejected drafts or true keys."""
    make, rows = Operands(), bucket_for(sum(lengths))
    keys, values = _pages(lengths, *(KvCache.page_bytes(kind, kv_heads, dim) for kind in types))
    cache = KvCache(keys, values, *types, kv_heads, dim, max(lengths) + 16)
    q, k, v, out = (make.activations(rows, count * dim) for count in (2 * heads, kv_heads, kv_heads, heads))
    angles, chosen = make.activations(rows, dim // 4), _chosen(rows, keep)
    q_norm, k_norm = make.norm(dim, 2.0), make.norm(dim)

    def program(table: StepTable) -> Program:
        n = table.rows.rows
        rope = ops.Rope(angles.take(n), False)
        return [
            ops.Angles(table, tuple(rope_frequencies(1e4, dim // 8)), rope.angles),
            sparse_ops.StoreSparseKv(table, k.take(n), v.take(n), k_norm, rope, cache),
            sparse_ops.SparseAttend(
                table, q.take(n), q_norm, rope, cache, heads, chosen.take(n), out.take(n), first_key
            ),
        ]

    inputs = {buffer: normal_rows(make.rng, buffer.width, lengths) for buffer in (q, k, v)}
    inputs[chosen] = [_random_choices(make.rng, keep, length) for length in lengths]
    return judge(
        backend, Subject(program, inputs, [out], lengths), usual_schedules(lengths), ATTENTION_TOLERANCE
    )


def checks() -> Iterator[Check]:
    yield Check("choose-blocks-4x128", partial(_choice, 4, 128, 9))
    yield Check("choose-blocks-5x32", partial(_choice, 5, 32, 12))
    yield Check("choose-blocks-537-exactly", _exact_choice)
    cases: list[tuple[int, int, int, tuple[CacheType, CacheType], int, int, Sequence[int]]] = [
        (12, 1, 256, ("f16", "f16"), 6, 0, (70, 9)),
        (4, 2, 64, ("q8_0", "q8_0"), 5, 1, (70, 9)),
        (3, 1, 32, ("q8_0", "f16"), 70, 0, (330, 9)),  # several segments on every backend
    ]
    for case in cases:
        heads, kv_heads, dim, types, keep, first_key, _ = case
        name = (
            f"sparse-attention-{heads}over{kv_heads}x{dim}-{'-'.join(types)}-top{keep}{'-from1' * first_key}"
        )
        yield Check(name, partial(_attention, *case))
