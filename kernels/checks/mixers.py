"""Checks of the ops that carry state from step to step: attention, DeltaNet and the hidden ring."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from .. import ops
from ..arithmetic import rope_frequencies
from ..backend import Backend, Program
from ..memory import I32, U8, Buffer, TensorType, round_up
from ..ops import CONV_TAPS, DELTA_DIM, DELTA_RECORD, CacheType, KvCache, RecurrentState
from ..reference.backend import ReferenceBackend
from ..storage import digest
from ..table import PAGE_TOKENS, HostTable, StepTable, bucket_for
from .check import Check, CheckResult, relative_error, same_bits
from .playback import (
    DRAFTS,
    LARGE_LENGTHS,
    LENGTHS,
    SLOTS,
    Array,
    Schedule,
    Subject,
    in_blocks,
    judge,
    normal_rows,
    pages_needed,
    usual_schedules,
    with_long_drafts,
)
from .rig import Operands, Rig

ATTENTION_TOLERANCE = 3e-3  # queries and softmax weights may be f16
LONG_CHUNK = 512
REPEATS = 5


@dataclass(frozen=True)
class Heads:
    heads: int
    kv_heads: int
    dim: int
    gated: bool
    key_type: CacheType = "f16"
    value_type: CacheType = "f16"
    first_key: int = 0
    scale: float | None = None
    window: int = 0
    causal: bool = True
    sinks: bool = False
    keys_as_values: bool = False  # and normalised, as in Gemma 4
    magnitude: float = 1.0  # of the angles; 0 for no rope

    @property
    def latent(self) -> int:
        return ops.LATENT_VALUE if self.dim == ops.LATENT_KEY else 0

    def __str__(self) -> str:
        options = "-gated" * self.gated + "-from1" * self.first_key + f"-by{self.scale}" * bool(self.scale)
        options += f"-window{self.window}" * bool(self.window) + "-ahead" * (not self.causal)
        options += "-sinks" * self.sinks + "-kv" * self.keys_as_values
        options += "-unturned" * (not self.magnitude) + "-yarn" * (self.magnitude > 1)
        return f"{self.heads}over{self.kv_heads}x{self.dim}-{self.key_type}-{self.value_type}{options}"


SLIDING = Heads(8, 1, 64, False, window=37, sinks=True, magnitude=1.35)  # as in gpt-oss


class AttentionLayer:
    """Gated heads are like Qwen3.5's, with norms and a partial rope; the others are like Llama's."""

    def __init__(self, shape: Heads, lengths: Sequence[int], rows: int) -> None:
        make, dim = Operands(), shape.dim
        self.shape, self.rng = shape, make.rng
        types, latent = (shape.key_type, shape.value_type), shape.latent
        sizes = [KvCache.page_bytes(kind, shape.kv_heads, dim) for kind in types]
        pool = Buffer.new(
            "pages", pages_needed(lengths), 256 + sum(round_up(size, 256) for size in sizes), U8
        )
        keys, values = pool.columns(sizes[0], 256), pool.columns(sizes[1], 256 + round_up(sizes[0], 256))
        context = max(lengths) + 16
        self.cache = KvCache(keys, keys if latent else values, *types, shape.kv_heads, dim, context, latent)
        self.q = make.activations(rows, shape.heads * dim * (1 + shape.gated))
        self.k, self.v = (make.activations(rows, shape.kv_heads * dim) for _ in range(2))
        if shape.keys_as_values or latent:
            self.v = self.k
        self.out = make.activations(rows, shape.heads * self.cache.value_dim)
        self.angles = make.activations(rows, dim // 4 if shape.gated else dim - latent)
        # The gain makes a few keys matter, so that losing one shows.
        self.q_norm = make.norm(dim, 2.0) if shape.gated else None
        self.k_norm = make.norm(dim) if shape.gated else None
        self.sinks = make.vector(shape.heads, -2, 12) if shape.sinks else None  # below and above the scores

    def queries(self, lengths: Sequence[int]) -> list[Array]:
        return [2 * rows for rows in normal_rows(self.rng, self.q.width, lengths)]

    def program(self, table: StepTable) -> Program:
        n, shape, half = table.rows.rows, self.shape, self.angles.width // 2
        angles, q, k, out = (each.take(n) for each in (self.angles, self.q, self.k, self.out))
        rope = ops.Rope(angles, not shape.gated) if shape.magnitude else None
        v, eps = self.v.take(n), 0.3 if shape.keys_as_values else None
        return [
            ops.Angles(table, rope_frequencies(1e4, half), angles, magnitude=shape.magnitude),
            ops.StoreKv(table, k, v, self.k_norm, rope, self.cache, eps),
            ops.Attend(
                table,
                q,
                self.q_norm,
                rope,
                self.cache,
                shape.heads,
                shape.gated,
                out,
                shape.first_key,
                shape.scale,
                shape.window,
                shape.causal,
                self.sinks,
            ),
        ]


def _attention(shape: Heads, lengths: Sequence[int], backend: Backend) -> CheckResult:
    layer = AttentionLayer(shape, lengths, bucket_for(sum(lengths)))
    inputs = {buffer: normal_rows(layer.rng, buffer.width, lengths) for buffer in (layer.k, layer.v)}
    subject = Subject(layer.program, inputs | {layer.q: layer.queries(lengths)}, [layer.out], lengths)
    schedules = usual_schedules(lengths) if shape.causal else _block_schedules(lengths)
    return judge(backend, subject, schedules, ATTENTION_TOLERANCE)


def _block_schedules(lengths: Sequence[int]) -> dict[str, Schedule]:
    """Blocks of 13 rows start at odd and even positions, and cross pages."""
    return {"together": in_blocks(lengths, 13, True), "alone": in_blocks(lengths, 13, False)}


class _Window(NamedTuple):
    """Some of a sequence's last rows, and how many rows of the other sign follow them in their step."""

    start: int
    end: int
    negated: int = 0


def _long_attention(shape: Heads, keys: int, backend: Backend) -> CheckResult:
    """Fills the cache without attending. Then the last 8 tokens attend, together and in parts.

    Each part is followed by nothing, and then by keys and values of the opposite sign. The pages before
    a step's window are given up, as a cache may do: their entries name a page of NaNs.
    """
    layer = AttentionLayer(shape, [keys], LONG_CHUNK)
    k, v = (normal_rows(layer.rng, buffer.width, [keys])[0] for buffer in (layer.k, layer.v))
    q, tail = layer.queries([8])[0], keys - 8
    pages = layer.rng.permutation(layer.cache.keys.rows)
    whole = Buffer.new("table", 1, StepTable.size(LONG_CHUNK, 1, 1, len(pages)), I32)
    tables = [StepTable.within(whole, rows, 1, 1) for rows in (LONG_CHUNK, 1, 2, 4, 8)]
    programs = [layer.program(tables[0])[:-1], *map(layer.program, tables[1:])]

    def attend(backend: Backend, windows: Sequence[_Window]) -> list[Array]:
        rig = Rig(backend)
        plans = {
            table.rows.rows: (table, plan) for table, plan in zip(tables, rig.compile(programs), strict=True)
        }

        def step(bucket: int, start: int, end: int, negated: int = 0) -> None:
            table, plan = plans[bucket]
            host, positions = HostTable(table), np.arange(start, end)
            host.counts[0], host.sequences[0] = (end - start, 1, 0, 0), (0, end - start, start, 0, 0, 0, 0, 0)
            host.rows["position"][: end - start] = positions
            host.rows["page"][: end - start] = pages[positions // PAGE_TOKENS]
            host.pages[: len(pages)] = pages
            if shape.window:
                host.pages[: max(start + 1 - shape.window, 0) // PAGE_TOKENS] = pages[-1]
            backend.write(whole, host.used(len(pages)))
            signs = np.where(positions < end - negated, 1, -1)[:, None]
            rig.write(layer.k.take(bucket), k[start:end] * signs)
            rig.write(layer.v.take(bucket), v[start:end] * signs)
            plan.run()

        for side in (layer.cache.keys, layer.cache.values):
            backend.write(side.take(1, int(pages[-1])), np.full((1, side.width), 0xFF, np.uint8))
        for start in range(0, keys, LONG_CHUNK):
            step(LONG_CHUNK, start, min(start + LONG_CHUNK, keys))
        outputs = []
        for start, end, negated in windows:
            rig.write(layer.q.take(8), q[start:])
            rig.write(layer.out.take(8), np.empty((0, layer.out.width)))
            step(bucket_for(end + negated - start), tail + start, tail + end + negated, negated)
            outputs.append(rig.read(layer.out.take(end - start)))
        return outputs

    windows = [_Window(0, 8)] * REPEATS + [_Window(start, 8) for start in range(1, 8)]
    windows += [_Window(end - 1, end) for end in (1, 2)] + [_Window(0, end, 8 - end) for end in (5, 6)]
    runs = attend(backend, windows)
    first = runs[0]
    differences = tuple(
        f"queries {start} to {end - 1}" + f", before {negated} of the other sign" * bool(negated)
        for (start, end, negated), run in zip(windows, runs, strict=True)
        if not same_bits(run, first[start:end])
    )
    error = relative_error(first, attend(ReferenceBackend(), windows[:1])[0])
    return CheckResult(error, ATTENTION_TOLERANCE, differences, digest(first.tobytes()))


def _delta_net(
    key_heads: int,
    value_heads: int,
    drafts: int,
    backend: Backend,
    lengths: Sequence[int] = LENGTHS,
    grouped: bool = False,
    sigmoid_gate: bool = False,
) -> CheckResult:
    make, rows = Operands(), bucket_for(sum(lengths))
    channels, inner = (2 * key_heads + value_heads) * DELTA_DIM, value_heads * DELTA_DIM
    widths = (
        inner * DELTA_DIM,
        RecurrentState.ring_length(drafts) * channels,
        RecurrentState.log_length(drafts) * value_heads * DELTA_RECORD,
    )
    slots = Buffer.new("slots", SLOTS, 64 + sum(widths))
    matrices, ring, log = (slots.columns(width, 64 + sum(widths[:i])) for i, width in enumerate(widths))
    qkv, z, alpha, beta, out = (
        make.activations(rows, w) for w in (channels, inner, *[value_heads] * 2, inner)
    )
    conv, norm = make.vector(channels * CONV_TAPS), make.norm(DELTA_DIM)
    rate, bias = make.vector(value_heads, -2, -0.05), make.vector(value_heads, -5, 0)
    inputs = {buffer: normal_rows(make.rng, buffer.width, lengths) for buffer in (qkv, z, alpha, beta)}
    inputs[alpha][0][20], inputs[alpha][0][21] = 100, -100  # softplus must not overflow

    def program(table: StepTable) -> Program:
        n, state = table.rows.rows, RecurrentState(matrices, ring, log, drafts)
        given = qkv.take(n), z.take(n), alpha.take(n), beta.take(n)
        op = ops.DeltaNet(table, *given, conv, rate, bias, norm, key_heads, value_heads, state, out.take(n))
        return [replace(op, grouped=grouped, sigmoid_gate=sigmoid_gate)]

    schedules = usual_schedules(lengths, drafts)
    if small_steps := schedules.get("small steps"):
        schedules["drafts too long to log"] = with_long_drafts(small_steps, drafts)
    return judge(backend, Subject(program, inputs, [out], lengths), schedules, 2e-5)


def _attention_then_project(backend: Backend) -> CheckResult:
    """A backend may hand the output straight to the next matrix, as int8."""
    rows = bucket_for(sum(LENGTHS))
    layer, make = AttentionLayer(Heads(4, 2, 256, gated=True), LENGTHS, rows), Operands(1)
    weight, y = make.matrix(TensorType.Q4_K, 64, layer.out.width), make.activations(rows, 64)
    inputs = {buffer: normal_rows(layer.rng, buffer.width) for buffer in (layer.q, layer.k, layer.v)}

    def program(table: StepTable) -> Program:
        n = table.rows.rows
        project = ops.Project(table.live_rows, layer.out.take(n), None, (ops.Target(weight, y.take(n)),))
        return [*layer.program(table), project]

    # An error of 1e-3 before the rounding to int8 changes one code in ten, each by 1/50 of a value.
    return judge(backend, Subject(program, inputs, [y]), usual_schedules(), 1e-2)


def _pair_with_previous(backend: Backend) -> CheckResult:
    make, width, rows = Operands(), 192, bucket_for(sum(LENGTHS))
    x, hidden, out = (make.activations(rows, columns) for columns in (width, width, 2 * width))
    ring = Buffer.new("slots", SLOTS, 64 + (DRAFTS + 2) * width).columns((DRAFTS + 2) * width, 64)
    x_norm, hidden_norm = make.norm(width), make.norm(width)

    def program(table: StepTable) -> Program:
        n = table.rows.rows
        return [
            ops.PairWithPrevious(table, x.take(n), x_norm, hidden.take(n), ring, hidden_norm, out.take(n)),
            ops.Remember(table, hidden.take(n), ring),
        ]

    inputs = {buffer: normal_rows(make.rng, width) for buffer in (x, hidden)}
    return judge(backend, Subject(program, inputs, [out]), usual_schedules(), 1e-6)


def _convolve(backend: Backend) -> CheckResult:
    make, width, rows, taps, group = Operands(), 1200, bucket_for(sum(LENGTHS)), 3, 16
    x, mixed, out = (make.activations(rows, width) for _ in range(3))
    deltas, base = make.activations(rows, taps * width // group), make.vector(taps * width)

    def program(table: StepTable) -> Program:
        n = table.rows.rows
        return [
            ops.Convolve(table, x.take(n), base, deltas.take(n), taps, group, mixed.take(n)),
            ops.Convolve(
                table, mixed.take(n), base, deltas.take(n), taps, group, out.take(n), accumulate=True
            ),
        ]

    inputs = {buffer: normal_rows(make.rng, buffer.width) for buffer in (x, deltas, mixed, out)}
    return judge(backend, Subject(program, inputs, [mixed, out]), _block_schedules(LENGTHS), 1e-6)


def _long_cases() -> Iterator[tuple[Heads, int]]:
    """Every length meets every pair of cache types, while head counts, sizes and the gate rotate."""
    types: tuple[CacheType, ...] = ("f16", "q8_0")
    short = [
        (16, 8),
        (32, 8),
        (1, 1),
        (6, 2),
        (5, 1),
        (12, 2),
        (7, 1),
        (8, 1),
        (4, 1),
        (2, 1),
        (32, 8),
        (16, 8),
    ]
    heads = [*short, (8, 2), (6, 1), (8, 1), (3, 1)]
    for index, (keys, key_type, value_type) in enumerate(product((1031, 2048, 4103, 32768), types, types)):
        gated = (index + index // 4) % 2 == 0
        yield Heads(*heads[index], (64, 128, 256)[(index + 2) % 3], gated, key_type, value_type), keys


def checks() -> Iterator[Check]:
    for shape in (
        Heads(4, 2, 256, gated=True),
        Heads(6, 1, 256, gated=True, first_key=1),
        Heads(4, 1, 256, True, "q8_0", "q8_0"),
        Heads(9, 3, 64, gated=False),
        Heads(9, 3, 64, gated=False, scale=0.3),
        Heads(7, 1, 128, False, "q8_0", "f16"),
        Heads(2, 2, 32, False, "f16", "q8_0"),
        Heads(16, 1, 96, gated=False),
    ):
        yield Check(f"attention-{shape}", partial(_attention, shape, LENGTHS))
    yield Check("attention-1500-tokens", partial(_attention, Heads(4, 1, 128, gated=True), (1500, 300, 9)))
    for shape in (
        Heads(2, 1, 64, gated=False, window=150),
        Heads(4, 1, 128, False, "q8_0", "q8_0", window=48, causal=False),
    ):
        yield Check(f"attention-{shape}", partial(_attention, shape, (800, 70, 9)))
    yield Check(
        "attention-4over2x128-ahead", partial(_attention, Heads(4, 2, 128, True, causal=False), LENGTHS)
    )
    for shape in (SLIDING, Heads(8, 1, 512, False, keys_as_values=True), Heads(2, 2, 64, True, magnitude=0)):
        yield Check(f"attention-{shape}", partial(_attention, shape, LENGTHS))
    # In each, the window of one of the last rows is the first to leave a page or a segment.
    for shape, keys in (
        (SLIDING, 2176 + 40),
        (Heads(2, 1, 256, False, "q8_0", "q8_0", window=1024, keys_as_values=True), 3072 + 4),
        (Heads(4, 1, 512, False, "q8_0", "q8_0", window=300, sinks=True), 768 + 303),
    ):
        yield Check(f"long-attention-{keys}-{shape}", partial(_long_attention, shape, keys))
    shape = Heads(20, 1, ops.LATENT_KEY, gated=False)
    yield Check(f"attention-{shape}", partial(_attention, shape, (70, 9)))
    shape = Heads(3, 1, ops.LATENT_KEY, False, "q8_0", "q8_0")
    yield Check(f"long-attention-771-{shape}", partial(_long_attention, shape, 771))
    yield Check("attention-handoff", _attention_then_project)
    for shape, keys in _long_cases():
        yield Check(f"long-attention-{keys}-{shape}", partial(_long_attention, shape, keys))
    for key_heads, value_heads, drafts in ((2, 6, 3), (1, 1, 0), (2, 4, 15)):
        name = f"delta-net-{value_heads}over{key_heads}-{drafts}drafts"
        yield Check(name, partial(_delta_net, key_heads, value_heads, drafts))
    yield Check("delta-net-4over2-grouped", partial(_delta_net, 2, 4, DRAFTS, grouped=True))
    yield Check("delta-net-2over1-sigmoid", partial(_delta_net, 1, 2, DRAFTS, sigmoid_gate=True))
    yield Check("delta-net-2000-rows", partial(_delta_net, 1, 2, DRAFTS, lengths=LARGE_LENGTHS))
    yield Check("convolve", _convolve)
    yield Check("hidden-ring", _pair_with_previous)
