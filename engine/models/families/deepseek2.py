"""GLM-4.7-Flash, whose files carry DeepSeek's architecture: latent attention, and GLM-4.5's experts."""

from __future__ import annotations

from ..family import Family, LayerSpec, MtpSpec
from ..feed_forward import SIGMOID_KEYS, ExpertsSpec, read_dense, read_sigmoid_experts
from ..latent_attention import read_latent_attention
from ..source import Source

GLM_VOCABULARY = 154_880  # its early files do not say that they route by sigmoid


def experts(source: Source) -> ExpertsSpec:
    return read_sigmoid_experts(source, "ffn_norm")


def read_layers(source: Source, count: int) -> list[LayerSpec]:
    dense, mixer = source.integer("leading_dense_block_count", 0, least=0), read_latent_attention(source)
    return [
        LayerSpec(mixer, read_dense(source, "ffn_norm", index) if index < dense else experts(source))
        for index in range(count)
    ]


def refuse_deepseeks_own(source: Source) -> None:
    if not any(name.endswith(".attn_k_b.weight") for name in source.file.tensors):
        raise source.unsupported("has no attn_k_b: convert it again, with a llama.cpp that splits attn_kv_b")
    if not source.integer("attention.q_lora_rank", 0, least=0):
        raise source.unsupported("has no attention.q_lora_rank: a plain attn_q is not supported")
    if str(source.setting("rope.scaling.type")) == "yarn":
        raise source.unsupported("sets deepseek2.rope.scaling.type to yarn, which is not supported")
    is_glm = source.tensor("token_embd.weight").rows == GLM_VOCABULARY
    if not is_glm and not source.integer("expert_gating_func", 0, least=0):
        raise source.unsupported("routes by softmax (it sets no expert_gating_func), which is not supported")
    if not is_glm and source.setting("expert_weights_norm") is None:
        raise source.unsupported("does not set expert_weights_norm: only normalised shares are supported")


FAMILY = Family(
    ("deepseek2",),
    read_layers,
    honours=SIGMOID_KEYS,
    refuse=refuse_deepseeks_own,
    large_activations=True,
    mtp=MtpSpec(read_latent_attention, experts),
    pre_tokenizer="glm4",
)
