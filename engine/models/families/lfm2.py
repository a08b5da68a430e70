"""LFM2 and LFM2.5: short convolutions, with Qwen3's attention in the layers that have KV heads.

With experts, the first layers stay dense, and the others route by sigmoid.
"""

from __future__ import annotations

from dataclasses import replace

from ..attention import read_attention
from ..ends import Ends
from ..family import Branch, Family, LayerSpec
from ..feed_forward import SIGMOID_KEYS, read_dense, read_sigmoid_experts
from ..short_convolution import read_short_convolution
from ..source import Source


def mixer(source: Source, layer: int) -> Branch:
    if source.integer("attention.head_count_kv", least=0, layer=layer):
        return replace(read_attention(source, layer), head_norms=True)
    return read_short_convolution(source)


def feed_forward(source: Source, layer: int) -> Branch:
    dense_layers = source.integer("leading_dense_block_count", 0, least=0)
    if layer < dense_layers or not source.integer("expert_count", 0, least=0):
        return read_dense(source, "ffn_norm", layer)
    return read_sigmoid_experts(source, "ffn_norm")


def read_layers(source: Source, count: int) -> list[LayerSpec]:
    return [LayerSpec(mixer(source, layer), feed_forward(source, layer)) for layer in range(count)]


FAMILY = Family(
    ("lfm2", "lfm2moe"),
    read_layers,
    honours=SIGMOID_KEYS,
    read_ends=lambda source: Ends(final_norm="token_embd_norm"),
    pre_tokenizer="lfm2",
)
