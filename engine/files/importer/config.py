"""A safetensors model's config.json: what it may say, and the same facts as GGUF metadata."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from gguf import GGUFWriter
from msgspec import Meta, Struct
from numpy.typing import NDArray

from ....kernels.arithmetic import rope_frequencies
from ....kernels.errors import SamebitError
from ..header import quoted
from .layout import CONFIG, read_json

ARCHITECTURES = {
    "llama": "llama",
    "mistral": "llama",
    "qwen2": "qwen2",
    "qwen3": "qwen3",
    "qwen3_moe": "qwen3moe",
}

Size = Annotated[int, Meta(gt=0, lt=1 << 31)]
Positive = Annotated[float, Meta(gt=0, lt=1e30)]


class _Kind(Struct):
    model_type: str


class RopeParameters(Struct):
    rope_type: str | None = None
    type: str | None = None  # the older name of rope_type
    rope_theta: Positive | None = None
    factor: Positive = 8.0
    low_freq_factor: Positive = 1.0
    high_freq_factor: Positive = 4.0
    original_max_position_embeddings: Size = 8192

    @property
    def kind(self) -> str:
        return self.rope_type or self.type or "default"


class SafetensorsConfig(_Kind):
    vocab_size: Size
    hidden_size: Size
    intermediate_size: Size
    num_hidden_layers: Size
    num_attention_heads: Size
    num_key_value_heads: Size | None = None
    head_dim: Size | None = None
    max_position_embeddings: Size = 2048
    rms_norm_eps: Positive = 1e-6
    hidden_act: str = "silu"
    tie_word_embeddings: bool | None = None
    rope_theta: Positive | None = None
    rope_scaling: RopeParameters | None = None
    rope_parameters: RopeParameters | None = None  # transformers 5 keeps both of the above here
    sliding_window: Size | None = None
    use_sliding_window: bool | None = None
    num_experts: Size | None = None
    num_local_experts: Size | None = None
    num_experts_per_tok: Size = 8
    moe_intermediate_size: Size = 768
    norm_topk_prob: bool = False
    quantization_config: dict[str, Any] | None = None
    bos_token_id: int | None = None
    eos_token_id: int | list[int] | None = None

    @property
    def architecture(self) -> str:
        return ARCHITECTURES[self.model_type]

    @property
    def kv_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def experts(self) -> int:
        return (self.num_experts or self.num_local_experts or 128) if self.architecture == "qwen3moe" else 0

    @property
    def rope(self) -> RopeParameters:
        return self.rope_scaling or self.rope_parameters or RopeParameters()

    @property
    def rope_base(self) -> float:
        return self.rope.rope_theta or self.rope_theta or 10_000.0

    @property
    def context(self) -> int:
        """Within its window, a model with sliding attention is one with full attention."""
        slides = self.model_type == "mistral" or self.use_sliding_window
        window = self.sliding_window if slides else None
        return min(self.max_position_embeddings, window or self.max_position_embeddings)


def read_config(folder: Path) -> SafetensorsConfig:
    path = folder / CONFIG
    kind = read_json(path, _Kind).model_type
    if kind not in ARCHITECTURES:
        raise SamebitError(
            f"cannot import safetensors of the type {quoted(kind)} (only {', '.join(ARCHITECTURES)}): "
            "use a GGUF file of the model"
        )
    config = read_json(path, SafetensorsConfig)
    rope_kinds = ("default", "llama3") if config.architecture == "llama" else ("default",)
    unsupported = {
        "weights that are already quantised": config.quantization_config,
        f"the activation {quoted(config.hidden_act)}": config.hidden_act not in ("silu", "swish"),
        f"the rope scaling {quoted(config.rope.kind)}": config.rope.kind not in rope_kinds,
        "experts without norm_topk_prob": config.experts and not config.norm_topk_prob,
        f"heads of size {config.head_size}": config.head_size % 2 or not config.head_size,
    }
    for feature, present in unsupported.items():
        if present:
            raise SamebitError(f"cannot import {folder}: no support for {feature}")
    return config


def add_hyperparameters(header: GGUFWriter, config: SafetensorsConfig) -> None:
    header.add_block_count(config.num_hidden_layers)
    header.add_context_length(config.context)
    header.add_embedding_length(config.hidden_size)
    header.add_feed_forward_length(config.intermediate_size)
    header.add_head_count(config.num_attention_heads)
    header.add_head_count_kv(config.kv_heads)
    header.add_key_length(config.head_size)
    header.add_value_length(config.head_size)
    header.add_layer_norm_rms_eps(config.rms_norm_eps)
    header.add_rope_freq_base(config.rope_base)
    header.add_rope_dimension_count(config.head_size)
    header.add_vocab_size(config.vocab_size)
    if config.experts:
        header.add_expert_count(config.experts)
        header.add_expert_used_count(config.num_experts_per_tok)
        header.add_expert_feed_forward_length(config.moe_intermediate_size)


def llama3_rope_divisors(config: SafetensorsConfig) -> NDArray[np.float32]:
    """Slow frequencies are divided by the factor, fast ones are kept, and those between are blended."""
    rope = config.rope
    frequencies = np.array(rope_frequencies(config.rope_base, config.head_size // 2))
    turns = rope.original_max_position_embeddings * frequencies / (2 * math.pi)
    above, span = turns - rope.low_freq_factor, rope.high_freq_factor - rope.low_freq_factor
    kept = np.clip(above / span, 0, 1) if span > 0 else (above >= 0).astype(np.float64)
    return np.asarray(1 / ((1 - kept) / rope.factor + kept), np.float32)
