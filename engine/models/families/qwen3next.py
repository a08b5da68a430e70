"""Qwen3-Next and Qwen3-Coder-Next: Qwen3.5's layers, but with each key head's value heads together."""

from __future__ import annotations

from dataclasses import replace

from ..delta_net import read_delta_net
from ..family import Family, LayerSpec
from ..source import Source
from . import qwen35


def read_layers(source: Source, count: int) -> list[LayerSpec]:
    attention, network = qwen35.gated_attention(source), qwen35.feed_forward(source)
    delta_net = replace(read_delta_net(source), grouped=True)
    return [
        LayerSpec(delta_net if qwen35.is_recurrent(source, i) else attention, network) for i in range(count)
    ]


FAMILY = Family(
    ("qwen3next",), read_layers, refuse=qwen35.refuse_ollama, mtp=qwen35.FAMILY.mtp, pre_tokenizer="qwen2"
)
