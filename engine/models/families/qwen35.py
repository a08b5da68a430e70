"""Qwen3.5 and later: three Gated DeltaNet layers to each of gated attention, and an MTP block.

Every layer ends in SwiGLU, or in experts beside a shared one.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..attention import AttentionSpec, read_attention
from ..delta_net import read_delta_net
from ..family import Branch, Family, LayerSpec, MtpSpec
from ..feed_forward import read_feed_forward
from ..source import Source


def gated_attention(source: Source) -> AttentionSpec:
    return replace(read_attention(source), head_norms=True, gated=True)


def feed_forward(source: Source) -> Branch:
    return read_feed_forward(source, norm="post_attention_norm", shared_expert=True)


def is_recurrent(source: Source, index: int) -> bool:
    """Converters differ in the keys for this, and attention may have an attn_qkv too, so ssm tensors tell."""
    return source.has(f"blk.{index}.ssm_a") or source.has(f"blk.{index}.ssm_out.weight")


def read_layers(source: Source, count: int) -> list[LayerSpec]:
    attention, network = gated_attention(source), feed_forward(source)
    return [
        LayerSpec(read_delta_net(source) if is_recurrent(source, index) else attention, network)
        for index in range(count)
    ]


def ends_trunk(source: Source, index: int) -> bool:
    """The trunk's last block follows a DeltaNet layer, and the MTP block follows attention."""
    return is_recurrent(source, index - 1)


def refuse_ollama(source: Source) -> None:
    kv_heads, names = source.setting("attention.head_count_kv"), source.file.tensors
    sparse_heads = isinstance(kv_heads, np.ndarray) and not kv_heads.all()
    if sparse_heads or any(name.endswith(".ssm_dt") or name.startswith("mtp.") for name in names):
        raise source.unsupported(
            "is in Ollama's dialect of GGUF, whose head order is unknown: use a llama.cpp GGUF"
        )


FAMILY = Family(
    ("qwen35", "qwen35moe"),
    read_layers,
    honours=("attention.sliding_window",),
    refuse=refuse_ollama,
    mtp=MtpSpec(gated_attention, feed_forward, ends_trunk),
    pre_tokenizer="qwen35",
    embedding_heads={"qwen35": "cls.output"},
)
