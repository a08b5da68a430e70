"""MiniMax-M2: one norm over all heads of Q and one over K's, then sigmoid-routed experts."""

from __future__ import annotations

from dataclasses import replace

from ..attention import read_attention
from ..family import Family, LayerSpec
from ..feed_forward import SIGMOID_KEYS, read_sigmoid_experts
from ..source import Source


def read_layers(source: Source, count: int) -> list[LayerSpec]:
    attention = replace(read_attention(source), row_norms=True)
    return [LayerSpec(attention, read_sigmoid_experts(source, "ffn_norm"))] * count


FAMILY = Family(("minimax-m2",), read_layers, honours=SIGMOID_KEYS, pre_tokenizer="minimax-m2")
