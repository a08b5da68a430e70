"""Nemotron 3: each layer is just one branch, of Mamba-2, of attention with no rope, or of experts.

The MTP block has attention and then experts.
"""

from __future__ import annotations

import numpy as np

from ..accounting import refuse_other_values
from ..attention import AttentionSpec, read_heads
from ..family import Family, LayerSpec, MtpSpec
from ..feed_forward import SIGMOID, SIGMOID_KEYS
from ..mamba import read_mamba
from ..rope import NO_ROPE
from ..source import Source
from ..squared_experts import SquaredExpertsSpec

KV_HEADS, HEAD_NORM = "attention.head_count_kv", "post_attention_norm"


def attention(source: Source, layer: int) -> AttentionSpec:
    """Files have keys for a rope, which the model never had."""
    return AttentionSpec(*read_heads(source, layer), NO_ROPE)


def experts(source: Source, layer: int, norm: str) -> SquaredExpertsSpec:
    if not source.integer("expert_count", 0, least=0):
        raise source.unsupported("has no expert_count: dense layers are not supported in this family")
    if source.setting("expert_weights_norm") is None:  # llama.cpp then assumes false, and transformers true
        raise source.unsupported("has no expert_weights_norm, and so does not say how its experts are mixed")
    refuse_other_values(source, "expert_gating_func", (0, SIGMOID))
    own_size = source.setting("expert_feed_forward_length") is not None
    return SquaredExpertsSpec(
        norm,
        inner=source.integer(
            "expert_feed_forward_length" if own_size else "feed_forward_length", layer=layer
        ),
        experts=source.integer("expert_count"),
        used=source.integer("expert_used_count", layer=layer),
        shared_inner=source.integer("expert_shared_feed_forward_length", layer=layer),
        shared_gate=False,
        activation="relu",
        gating="sigmoid",
        mixing_scale=source.number("expert_weights_scale") if source.setting("expert_weights_scale") else 1.0,
        latent=source.integer("moe_latent_size", 0, least=0),
    )


def read_layer(source: Source, layer: int) -> LayerSpec:
    if source.integer("feed_forward_length", least=0, layer=layer):
        return LayerSpec(None, experts(source, layer, "attn_norm"))
    if source.integer(KV_HEADS, least=0, layer=layer):
        return LayerSpec(attention(source, layer), None)
    return LayerSpec(read_mamba(source), None)


def last_layer_with(source: Source, key: str) -> int:
    """The MTP block's where the file counts that, and otherwise a layer of the trunk that is like it."""
    values = source.setting(key)
    return int(max(np.flatnonzero(values), default=0)) if isinstance(values, np.ndarray) else 0


FAMILY = Family(
    ("nemotron_h_moe",),
    lambda source, count: [read_layer(source, layer) for layer in range(count)],
    honours=(*SIGMOID_KEYS, "rope.scaling.alpha", "rope.scaling.attn_factor"),
    large_activations=True,
    other_eps_key="attention.layer_norm_epsilon",
    mtp=MtpSpec(
        lambda source: attention(source, last_layer_with(source, KV_HEADS)),
        lambda source: experts(source, last_layer_with(source, "feed_forward_length"), HEAD_NORM),
        ends_trunk=lambda source, index: not source.has(f"blk.{index}.{HEAD_NORM}.weight"),
    ),
    pre_tokenizer="pixtral",
)
