"""Softmax attention over a paged KV cache."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...kernels import ops
from ...kernels.memory import Buffer
from ...kernels.ops import HEAD_DIMS, Op, RmsNorm
from .block import Block
from .rope import RopeSpec, Temperature, check_rotated, read_local_rope, read_rope
from .source import Source

PATTERN = "attention.sliding_window_pattern"


@dataclass(frozen=True)
class AttentionSpec:
    """x += attn_output attend(rope(attn_q u), rope(attn_k u), attn_v u), with u = attn_norm(x).

    Each of the four matrices has a bias where the file has one.
    """

    heads: int
    kv_heads: int
    head_dim: int
    rope: RopeSpec
    window: int = 0  # a row sees this many positions, its own included; 0 is all of them
    scale: float | None = None  # of the scores; None is head_dim ** -0.5
    head_norms: bool = False  # attn_q_norm and attn_k_norm, before rope
    row_norms: bool = False  # the same tensors, but each over all its heads as one vector
    gated: bool = False  # attn_q also gives each head a gate, whose sigmoid scales its output
    output_gate: bool = False  # the same, but the gates come from attn_gate
    first_key: int = 0  # earlier positions are never seen
    sinks: bool = False  # attn_sinks gives each head's softmax one more score, with no value
    value_norm: bool = False  # each head of V is normalised, with no weight
    values_from_keys: bool = False  # a layer without attn_v takes attn_k u, before its norm and rope
    cache_of: int | None = None  # the layer whose cache it reads, storing nothing
    temperature: Temperature | None = None

    def ops(self, block: Block, x: Buffer, store_only: bool = False) -> Iterator[Op]:
        """`store_only` fills the cache, and leaves x as it is."""
        run, dim = block.run, self.head_dim
        # A family may have set these itself.
        _check_heads(block.source, self.heads, self.kv_heads, dim, dim)
        check_rotated(block.source, 2 * len(self.rope.frequencies), dim)
        q = run.buffer("q", self.heads * dim * (2 if self.gated else 1))
        mixed = run.buffer("mixed", self.heads * dim)
        rope = rope_of(block, self.rope)
        table, owner = run.table_of(self.window), block.index if self.cache_of is None else self.cache_of
        cache = run.workspace.kv_cache(owner, self.kv_heads, dim, self.window)
        stored = self._stored(block)
        # A merged tensor has rows for K and V even in a layer that stores nothing.
        present = self._keys_and_values(block) if block.has("attn_qkv.weight") else stored
        targets = block.targets("attn_qkv", {"attn_q": q} | present)[: 1 + len(stored)]
        if self.output_gate:
            targets += (block.target("attn_gate", run.buffer("gates", mixed.width)),)

        yield ops.Project(run.live, x, block.norm("attn_norm"), targets[1:] if store_only else targets)
        for part, rows in (("q", q), ("k", stored["attn_k"])) if self.row_norms else ():
            yield ops.AddRows(run.live, None, rows, block.norm(f"attn_{part}_norm", rows.width), rows)
        if stored:
            k, v = stored["attn_k"], stored.get("attn_v", stored["attn_k"])
            eps = block.norm("attn_norm").eps if self.value_norm else None
            yield ops.StoreKv(table, k, v, self._head_norm(block, "k"), rope, cache, eps)
        if not store_only:
            sinks = block.source.vector(block.name("attn_sinks.weight"), self.heads) if self.sinks else None
            if self.temperature:
                if 2 * len(self.rope.frequencies) != dim:
                    raise block.source.unsupported("has attention.temperature_scale with a partial rope")
                rope = rope_of(block, self.rope, self.temperature)
            given = table, q, self._head_norm(block, "q"), rope, cache, self.heads, self.gated, mixed
            yield ops.Attend(*given, self.first_key, self.scale, self.window, sinks=sinks)
            if self.output_gate:
                gated = run.buffer("inner", mixed.width)
                yield ops.Activate(run.live, targets[-1].out, mixed, "sigmoid", gated)
                mixed = gated
            yield block.add(x, "attn_output", mixed)

    def _head_norm(self, block: Block, part: str) -> RmsNorm | None:
        return block.norm(f"attn_{part}_norm", self.head_dim) if self.head_norms else None

    def _stored(self, block: Block) -> dict[str, Buffer]:
        """The projections that go into the cache, by their tensors' names."""
        if self.cache_of is not None:
            # Checkpoints carry these for every layer, and some converters keep them.
            block.source.used.update(block.name(f"attn_{part}.weight") for part in ("k", "k_norm", "v"))
            return {}
        return self._keys_and_values(block)

    def _keys_and_values(self, block: Block) -> dict[str, Buffer]:
        has_values = not self.values_from_keys or block.has("attn_v.weight") or block.has("attn_qkv.weight")
        width = self.kv_heads * self.head_dim
        return {f"attn_{part}": block.run.buffer(part, width) for part in ("kv" if has_values else "k")}


def rope_of(block: Block, spec: RopeSpec, temperature: Temperature | None = None) -> ops.Rope | None:
    if not spec.frequencies:
        return None
    angles = block.run.angles(spec.frequencies, spec.magnitude, spec.lead, *temperature or ())
    return ops.Rope(angles, spec.adjacent_pairs)


def read_attention(
    source: Source, layer: int | None = None, adjacent_pairs: bool = False, yarn_truncate: bool = True
) -> AttentionSpec:
    """From the usual keys. With a `layer`, each may be an array with a value for every layer."""
    heads, kv_heads, dim = read_heads(source, layer)
    window = source.integer("attention.sliding_window", 0, least=0, layer=layer)
    rope = read_rope(source, dim, layer, adjacent_pairs, yarn_truncate)
    return AttentionSpec(heads, kv_heads, dim, rope, window)


def in_each_layer(source: Source, spec: AttentionSpec, count: int) -> list[AttentionSpec]:
    """For layers that are all alike, except that the file may take the window from some."""
    return [spec if spec.window and slides(source, i) else replace(spec, window=0) for i in range(count)]


def read_alternating(
    source: Source,
    count: int,
    period: int,
    local_base: float | None = None,
    adjacent_pairs: bool = False,
    yarn_truncate: bool = True,
) -> list[AttentionSpec]:
    """A spec for each layer, of which some may slide. Unless the file says which, every `period`-th is full.

    With a `local_base`, sliding layers have heads and a rope of their own, under the keys that end in _swa.
    """
    specs = []
    for layer in range(count):
        window = source.integer("attention.sliding_window", 0, least=0, layer=layer)
        window = window if window and slides(source, layer, period) else 0
        if window and local_base:
            heads, kv_heads, dim = read_heads(source, layer, sliding=True)
            rope = read_local_rope(source, dim, layer, adjacent_pairs, local_base)
            specs.append(AttentionSpec(heads, kv_heads, dim, rope, window))
        else:
            specs.append(replace(read_attention(source, layer, adjacent_pairs, yarn_truncate), window=window))
    return specs


def slides(source: Source, layer: int, period: int = 0) -> bool:
    """The pattern is a flag for each layer, or a period. With a period of 0, no layer is full."""
    if isinstance(source.setting(PATTERN), np.ndarray):
        return bool(source.integer(PATTERN, least=0, layer=layer))
    period = source.integer(PATTERN, period, least=0)
    return period == 0 or (layer + 1) % period != 0


def share_caches(source: Source, specs: Sequence[AttentionSpec]) -> list[AttentionSpec]:
    """The last attention.shared_kv_layers layers each read the last storing layer of their own kind."""
    storing = specs[: max(len(specs) - source.integer("attention.shared_kv_layers", 0, least=0), 0)]
    sharing = [replace(spec, cache_of=last_like(spec, storing)) for spec in specs[len(storing) :]]
    if any(spec.cache_of is None for spec in sharing):
        raise source.fault("has attention.shared_kv_layers that follow no storing layer of their own kind")
    return [*storing, *sharing]


def last_like(spec: AttentionSpec, others: Sequence[object]) -> int | None:
    """The last of the layers' mixers that stores a cache which `spec` can read."""

    def kind(each: AttentionSpec) -> tuple[int, ...]:
        return each.window, each.kv_heads, each.head_dim

    fitting = [
        index
        for index, other in enumerate(others)
        if isinstance(other, AttentionSpec) and other.cache_of is None and kind(other) == kind(spec)
    ]
    return max(fitting, default=None)


def read_heads(source: Source, layer: int | None, sliding: bool = False) -> tuple[int, int, int]:
    def length(key: str, usual: int) -> int:
        key += "_swa" if sliding and source.setting(f"{key}_swa") is not None else ""
        return source.integer(key, usual, layer=layer)

    heads = source.integer("attention.head_count", layer=layer)
    kv_heads = source.integer("attention.head_count_kv", heads, layer=layer)
    dim = length("attention.key_length", source.integer("embedding_length") // heads)
    _check_heads(source, heads, kv_heads, dim, length("attention.value_length", dim))
    return heads, kv_heads, dim


def _check_heads(source: Source, heads: int, kv_heads: int, key_dim: int, value_dim: int) -> None:
    if key_dim not in HEAD_DIMS or value_dim != key_dim:
        raise source.unsupported(
            f"has attention heads of {key_dim}: keys and values must both be one of {HEAD_DIMS}"
        )
    if heads % kv_heads:
        raise source.fault(f"has {heads} attention heads, which {kv_heads} KV heads do not divide")
