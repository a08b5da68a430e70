"""Softmax attention over a paged KV cache."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ...kernels import ops
from ...kernels.memory import Buffer
from ...kernels.ops import HEAD_DIMS, Op
from .block import Block
from .rope import RopeSpec, check_rotated, read_rope
from .source import Source


@dataclass(frozen=True)
class AttentionSpec:
    """x += attn_output attend(rope(attn_q u), rope(attn_k u), attn_v u), with u = attn_norm(x).

    Each of the four matrices has a bias where the file has one.
    """

    heads: int
    kv_heads: int
    head_dim: int
    rope: RopeSpec
    window: int = 0  # or 0 for none. No family masks past it yet, so the shortest ends the model's context
    scale: float | None = None  # of the scores; None is head_dim ** -0.5
    head_norms: bool = False  # attn_q_norm and attn_k_norm, before rope
    gated: bool = False  # attn_q also gives each head a gate, whose sigmoid scales its output
    first_key: int = 0  # earlier positions are never seen

    def ops(self, block: Block, x: Buffer, store_only: bool = False) -> Iterator[Op]:
        """`store_only` fills the cache, and leaves x as it is."""
        run, dim = block.run, self.head_dim
        # A family may have set these itself.
        _check_heads(block.source, self.heads, self.kv_heads, dim, dim)
        check_rotated(block.source, 2 * len(self.rope.frequencies), dim)
        q = run.buffer("q", self.heads * dim * (2 if self.gated else 1))
        k, v = run.buffer("k", self.kv_heads * dim), run.buffer("v", self.kv_heads * dim)
        mixed = run.buffer("mixed", self.heads * dim)
        q_norm, k_norm = (block.norm(f"attn_{part}_norm", dim) if self.head_norms else None for part in "qk")
        rope = ops.Rope(run.angles(self.rope.frequencies), self.rope.adjacent_pairs)
        cache = run.workspace.kv_cache(block.index, self.kv_heads, dim)
        targets = block.targets("attn_qkv", {"attn_q": q, "attn_k": k, "attn_v": v})

        yield ops.Project(run.live, x, block.norm("attn_norm"), targets[1:] if store_only else targets)
        yield ops.StoreKv(run.table, k, v, k_norm, rope, cache)
        if not store_only:
            yield ops.Attend(
                run.table, q, q_norm, rope, cache, self.heads, self.gated, mixed, self.first_key, self.scale
            )
            yield block.add(x, "attn_output", mixed)


def read_attention(source: Source, layer: int | None = None, adjacent_pairs: bool = False) -> AttentionSpec:
    """From the usual keys. With a `layer`, each may be an array with a value for every layer."""
    heads = source.integer("attention.head_count", layer=layer)
    kv_heads = source.integer("attention.head_count_kv", heads, layer=layer)
    dim = source.integer("attention.key_length", source.integer("embedding_length") // heads, layer=layer)
    _check_heads(source, heads, kv_heads, dim, source.integer("attention.value_length", dim, layer=layer))
    window = source.integer("attention.sliding_window", 0, least=0, layer=layer)
    return AttentionSpec(heads, kv_heads, dim, read_rope(source, dim, layer, adjacent_pairs), window)


def _check_heads(source: Source, heads: int, kv_heads: int, key_dim: int, value_dim: int) -> None:
    if key_dim not in HEAD_DIMS or value_dim != key_dim:
        raise source.unsupported(
            f"has attention heads of {key_dim}: keys and values must both be one of {HEAD_DIMS}"
        )
    if heads % kv_heads:
        raise source.fault(f"has {heads} attention heads, which {kv_heads} KV heads do not divide")
