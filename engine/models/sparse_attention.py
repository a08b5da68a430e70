"""Attention over the blocks of keys that a small indexer scores highest."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ...kernels import ops, sparse_ops
from ...kernels.memory import I32, U8, Buffer
from ...kernels.ops import Op
from ...kernels.sparse_ops import KEY_BLOCK, MAX_SPARSE_GROUP, BlockKeys
from .attention import AttentionSpec, read_attention, rope_of
from .block import Block
from .source import Source

# What the GPU's kernels have room for.
DIMS = (32, 64, 96, 128, 256)
MOST_INDEX_WIDTH = 1024  # of all the indexer's query heads
MOST_KEYS = 16384


@dataclass(frozen=True, kw_only=True)
class SparseAttentionSpec(AttentionSpec):
    """Gated attention with head norms, on x as it is given.

    A row sees its unfinished block and the `blocks` best of the complete ones, as ChooseBlocks says.
    """

    index_heads: int
    index_dim: int
    blocks: int

    def ops(self, block: Block, x: Buffer, store_only: bool = False) -> Iterator[Op]:
        run, workspace, table, dim = block.run, block.run.workspace, block.run.table, self.head_dim
        q, mixed = run.buffer("q", 2 * self.heads * dim), run.buffer("mixed", self.heads * dim)
        k, v = (run.buffer(name, self.kv_heads * dim) for name in "kv")
        index_q = run.buffer("index q", self.index_heads * self.index_dim)
        index_k, chosen = run.buffer("index k", self.index_dim), run.buffer("chosen blocks", self.blocks)
        queries, *stored = block.targets("attn_qkv", {"attn_q": q, "attn_k": k, "attn_v": v})
        stored.append(block.target("indexer.k_proj", index_k))
        targets = stored if store_only else [queries, *stored, block.target("indexer.q_proj", index_q)]
        rope = rope_of(block, self.rope)
        assert rope
        cache = workspace.kv_cache(block.index, self.kv_heads, dim)
        pages = workspace.pools.pages.claim(
            f"block keys {block.index}", BlockKeys.page_bytes(self.index_dim), U8
        )
        keys = BlockKeys(pages, self.index_dim, cache.context)
        ring = workspace.ring(f"block ring {block.index}", KEY_BLOCK - 1, self.index_dim + rope.angles.width)

        yield ops.Project(run.live, x, None, tuple(targets))
        yield sparse_ops.StoreSparseKv(table, k, v, block.norm("attn_k_norm", dim), rope, cache)
        yield sparse_ops.StoreBlockKeys(
            table, index_k, block.norm("indexer.k_norm", keys.dim), rope, keys, ring
        )
        if not store_only:
            chosen, q_norm = replace(chosen, dtype=I32), block.norm("attn_q_norm", dim)
            yield sparse_ops.ChooseBlocks(
                table, index_q, block.norm("indexer.q_norm", keys.dim), rope, keys, chosen
            )
            yield sparse_ops.SparseAttend(
                table, q, q_norm, rope, cache, self.heads, chosen, mixed, self.first_key
            )
            yield block.add(x, "attn_output", mixed)


def read_sparse_attention(source: Source) -> SparseAttentionSpec:
    def refuse(key: str, allowed: str) -> Exception:
        return source.unsupported(f"has attention.{key} = {source.setting(f'attention.{key}')}: {allowed}")

    dense = read_attention(source)
    heads, dim, top_k = (
        source.integer(f"attention.indexer.{key}") for key in ("head_count", "key_length", "top_k")
    )
    if dense.head_dim not in DIMS:
        raise refuse("key_length", f"with sparse attention it must be one of {DIMS}")
    if dense.heads > MAX_SPARSE_GROUP * dense.kv_heads:
        raise refuse("head_count", f"with sparse attention a KV head has at most {MAX_SPARSE_GROUP}")
    if dim not in DIMS or dim < 2 * len(dense.rope.frequencies):
        raise refuse("indexer.key_length", f"it must be one of {DIMS}, and hold the rope")
    if heads * dim > MOST_INDEX_WIDTH:
        raise refuse("indexer.head_count", f"at most {MOST_INDEX_WIDTH // dim} of that length can run")
    if top_k % KEY_BLOCK or top_k > MOST_KEYS:
        raise refuse("indexer.top_k", f"only multiples of {KEY_BLOCK} up to {MOST_KEYS} can run")
    return SparseAttentionSpec(
        dense.heads,
        dense.kv_heads,
        dense.head_dim,
        dense.rope,
        head_norms=True,
        gated=True,
        index_heads=heads,
        index_dim=dim,
        blocks=top_k // KEY_BLOCK,
    )


def check_block_size(source: Source, layer: int) -> None:
    size = source.integer("attention.compress_ratios", least=0, layer=layer)
    if size != KEY_BLOCK:
        cause = (
            "the converter lost it, so convert the model again" if size == 0 else f"only {KEY_BLOCK} can run"
        )
        raise source.unsupported(
            f"has {size} in attention.compress_ratios for attention layer {layer}: {cause}"
        )
