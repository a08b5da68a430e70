"""Qwen3: attention with a norm on each head of Q and K, then SwiGLU or experts."""

from __future__ import annotations

from dataclasses import replace

from ..attention import read_attention
from ..family import Family, LayerSpec
from ..feed_forward import read_feed_forward
from ..source import Source


def read_layers(source: Source, count: int) -> list[LayerSpec]:
    attention = replace(read_attention(source), head_norms=True)
    return [LayerSpec(attention, read_feed_forward(source, norm="ffn_norm"))] * count


FAMILY = Family(
    ("qwen3", "qwen3moe"), read_layers, honours=("attention.sliding_window",), pre_tokenizer="qwen2"
)
