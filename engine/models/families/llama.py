"""Llama, and all of its shape: attention with rope on adjacent pairs, then SwiGLU or experts."""

from __future__ import annotations

from ..attention import in_each_layer, read_attention
from ..family import Family, LayerSpec
from ..feed_forward import read_feed_forward
from ..source import Source


def read_layers(source: Source, count: int) -> list[LayerSpec]:
    attention = read_attention(source, adjacent_pairs=True)
    network = read_feed_forward(source, norm="ffn_norm")
    return [LayerSpec(each, network) for each in in_each_layer(source, attention, count)]


FAMILY = Family(("llama",), read_layers, honours=("attention.sliding_window",))
