"""Ministral 3 and Devstral 2: Llama's layers with YaRN, and queries that grow past the original context."""

from __future__ import annotations

from dataclasses import replace

from ..attention import in_each_layer, read_attention
from ..family import Family, LayerSpec
from ..feed_forward import read_feed_forward
from ..rope import read_temperature
from ..source import Source


def read_layers(source: Source, count: int) -> list[LayerSpec]:
    attention = replace(read_attention(source, adjacent_pairs=True), temperature=read_temperature(source))
    network = read_feed_forward(source, norm="ffn_norm")
    return [LayerSpec(each, network) for each in in_each_layer(source, attention, count)]


FAMILY = Family(
    ("mistral3",),
    read_layers,
    honours=("attention.sliding_window", "attention.temperature_scale"),
    pre_tokenizer="tekken",
)
