"""Qwen2 and 2.5, VL included: attention with NeoX rope, then SwiGLU. Q, K and V usually have biases."""

from __future__ import annotations

from ..attention import in_each_layer, read_attention
from ..family import Family, LayerSpec
from ..feed_forward import read_feed_forward
from ..source import Source


def read_layers(source: Source, count: int) -> list[LayerSpec]:
    attention = read_attention(source)
    network = read_feed_forward(source, norm="ffn_norm")
    return [LayerSpec(each, network) for each in in_each_layer(source, attention, count)]


FAMILY = Family(
    ("qwen2", "qwen2vl"), read_layers, honours=("attention.sliding_window",), pre_tokenizer="qwen2"
)
