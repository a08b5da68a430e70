"""GLM-4.5 and its kin: a few dense layers, then sigmoid-routed experts beside shared ones."""

from __future__ import annotations

from dataclasses import replace

from ..attention import AttentionSpec, read_attention
from ..family import Family, LayerSpec, MtpSpec
from ..feed_forward import SIGMOID_KEYS, ExpertsSpec, read_dense, read_sigmoid_experts
from ..source import Source

NORM = "post_attention_norm"


def attention(source: Source) -> AttentionSpec:
    """Only the larger models have head norms."""
    normed = any(name.endswith(".attn_q_norm.weight") for name in source.file.tensors)
    return replace(read_attention(source), head_norms=normed)


def experts(source: Source) -> ExpertsSpec:
    return read_sigmoid_experts(source, NORM)


def read_layers(source: Source, count: int) -> list[LayerSpec]:
    dense, mixer = source.integer("leading_dense_block_count", 0, least=0), attention(source)
    return [
        LayerSpec(mixer, read_dense(source, NORM, index) if index < dense else experts(source))
        for index in range(count)
    ]


FAMILY = Family(
    ("glm4moe",),
    read_layers,
    honours=SIGMOID_KEYS,
    large_activations=True,
    mtp=MtpSpec(attention, experts),
    pre_tokenizer="glm4",
)
