"""Multi-head latent attention, in which all heads share one short key for each position.

The latent is both the value and most of the key. Each head's own key and value matrices are applied to its
query and to its result instead, so they never meet the cache.

    a key, or a head's query    | rotated 64 | latent 512 |
    a value                                  | latent 512 |
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from ...kernels import ops
from ...kernels.memory import Buffer
from ...kernels.ops import LATENT_KEY, LATENT_VALUE, Op, Target
from .attention import AttentionSpec, rope_of
from .block import Block
from .rope import read_rope
from .source import Source

ROTATED = LATENT_KEY - LATENT_VALUE


@dataclass(frozen=True, kw_only=True)
class LatentAttentionSpec(AttentionSpec):
    query_rank: int  # of attn_q_a
    query_dim: int  # of a head in attn_q_b, with its rotated part last
    output_dim: int  # of a head, after attn_v_b

    def ops(self, block: Block, x: Buffer, store_only: bool = False) -> Iterator[Op]:
        run, source, heads = block.run, block.source, self.heads
        key, own = run.buffer("k", LATENT_KEY), run.buffer("own q", heads * self.query_dim)
        latent, narrow = key.columns(LATENT_VALUE, ROTATED), run.buffer("narrow q", self.query_rank)
        parts = {range(LATENT_VALUE): latent, range(LATENT_VALUE, LATENT_KEY): key.columns(ROTATED)}
        targets = [
            Target(source.matrix(block.name("attn_kv_a_mqa"), LATENT_KEY, x.width, part=part), out)
            for part, out in parts.items()
        ]
        if not store_only:
            targets.append(block.target("attn_q_a", narrow))
        rope = rope_of(block, self.rope)
        cache = run.workspace.latent_cache(block.index, LATENT_KEY, LATENT_VALUE)
        store = ops.StoreKv(run.table, key, key, None, rope, cache)

        yield ops.Project(run.live, x, block.norm("attn_norm"), tuple(targets))
        yield ops.AddRows(run.live, None, latent, block.norm("attn_kv_a_norm", LATENT_VALUE), latent)
        if store_only:
            yield store
            return
        norm = block.norm("attn_q_a_norm", narrow.width)
        yield ops.Project(run.live, narrow, norm, (block.target("attn_q_b", own, narrow.width),))
        q, mixed = run.buffer("q", heads * LATENT_KEY), run.buffer("mixed", heads * LATENT_VALUE)
        outputs = run.buffer("head outputs", heads * self.output_dim)
        to_latent = source.matrix(block.name("attn_k_b"), LATENT_VALUE, self.query_dim - ROTATED, heads)
        from_latent = source.matrix(block.name("attn_v_b"), self.output_dim, LATENT_VALUE, heads)
        yield ops.ProjectHeads(run.live, own, to_latent, q, ROTATED)
        yield store
        yield ops.Attend(run.table, q, None, rope, cache, heads, False, mixed, self.first_key, self.scale)
        yield ops.ProjectHeads(run.live, mixed, from_latent, outputs)
        yield block.add(x, "attn_output", outputs)


def read_latent_attention(source: Source) -> LatentAttentionSpec:
    for key, size in (("attention.kv_lora_rank", LATENT_VALUE), ("rope.dimension_count", ROTATED)):
        if source.integer(key) != size:
            raise source.unsupported(f"has {key} = {source.integer(key)}: only {size} can run")
    query_dim = source.integer("attention.key_length_mla", least=ROTATED + 1)
    output_dim = source.integer("attention.value_length_mla")
    for key, size in (("key_length_mla", query_dim), ("value_length_mla", output_dim)):
        if size % 32:
            raise source.unsupported(f"has attention.{key} = {size}: only multiples of 32 can run")
    return LatentAttentionSpec(
        source.integer("attention.head_count"),
        1,
        LATENT_KEY,
        read_rope(source, ROTATED, None, adjacent_pairs=True),
        scale=1 / math.sqrt(query_dim),
        query_rank=source.integer("attention.q_lora_rank"),
        query_dim=query_dim,
        output_dim=output_dim,
    )
