"""LFM2 and LFM2.5: short convolutions, with Qwen3's attention in the layers that have KV heads.

With experts, the first layers stay dense, and the others route by sigmoid.
"""

from __future__ import annotations

from dataclasses import replace

from ..attention import read_attention
from ..ends import Ends
from ..family import Branch, Family, LayerSpec
from ..feed_forward import read_dense, read_experts
from ..short_convolution import read_short_convolution
from ..source import Source

SIGMOID = 2


def mixer(source: Source, layer: int) -> Branch:
    if source.integer("attention.head_count_kv", least=0, layer=layer):
        return replace(read_attention(source, layer), head_norms=True)
    return read_short_convolution(source)


def feed_forward(source: Source, layer: int) -> Branch:
    dense_layers = source.integer("leading_dense_block_count", 0, least=0)
    if layer < dense_layers or not source.integer("expert_count", 0, least=0):
        return read_dense(source, "ffn_norm", layer)
    if (gating := source.integer("expert_gating_func", SIGMOID, least=0)) != SIGMOID:
        raise source.unsupported(f"has expert_gating_func = {gating}: only {SIGMOID}, a sigmoid, can run")
    scale = source.number("expert_weights_scale") if source.setting("expert_weights_scale") else 1.0
    return replace(read_experts(source, "ffn_norm", layer), gating="sigmoid", mixing_scale=scale)


def read_layers(source: Source, count: int) -> list[LayerSpec]:
    return [LayerSpec(mixer(source, layer), feed_forward(source, layer)) for layer in range(count)]


FAMILY = Family(
    ("lfm2", "lfm2moe"),
    read_layers,
    honours=("expert_gating_func", "expert_weights_scale"),
    read_ends=lambda source: Ends(final_norm="token_embd_norm"),
    pre_tokenizer="lfm2",
)
