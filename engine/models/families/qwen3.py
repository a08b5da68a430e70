"""Qwen3 and Qwen3-VL: attention with a norm on each head of Q and K, then SwiGLU or experts."""

from __future__ import annotations

from dataclasses import replace

from ..attention import in_each_layer, read_attention
from ..family import Family, LayerSpec
from ..feed_forward import read_feed_forward
from ..source import Source


def read_layers(source: Source, count: int) -> list[LayerSpec]:
    attention = replace(read_attention(source), head_norms=True)
    network = read_feed_forward(source, norm="ffn_norm")
    return [LayerSpec(each, network) for each in in_each_layer(source, attention, count)]


FAMILY = Family(
    ("qwen3", "qwen3moe", "qwen3vl", "qwen3vlmoe"),
    read_layers,
    honours=("attention.sliding_window",),
    pre_tokenizer="qwen2",
)
