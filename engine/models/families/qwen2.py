"""Qwen2 and Qwen2.5: attention with NeoX rope, then SwiGLU. Q, K and V usually have biases."""

from __future__ import annotations

from ..attention import read_attention
from ..family import Family, LayerSpec
from ..feed_forward import read_feed_forward
from ..source import Source


def read_layers(source: Source, count: int) -> list[LayerSpec]:
    attention = read_attention(source)
    return [LayerSpec(attention, read_feed_forward(source, norm="ffn_norm"))] * count


FAMILY = Family(("qwen2",), read_layers, honours=("attention.sliding_window",), pre_tokenizer="qwen2")
