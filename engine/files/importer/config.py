"""A safetensors model's config.json: what it may say, and the same facts as GGUF metadata."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from gguf import GGUFWriter, RopeScalingType
from msgspec import Meta, Struct
from numpy.typing import NDArray

from ....kernels.arithmetic import log, rope_frequencies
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
WITH_TOWER = ("idefics3", "smolvlm")  # their text model is described in `text_config`
ENCODER_TYPES = ("bert", "roberta", "xlm-roberta", "camembert")  # see bert/

Size = Annotated[int, Meta(gt=0, lt=1 << 31)]
Positive = Annotated[float, Meta(gt=0, lt=1e30)]


class _Kind(Struct):
    model_type: str


class RopeParameters(Struct):
    rope_type: str | None = None
    type: str | None = None  # the older name of rope_type
    rope_theta: Positive | None = None
    factor: Positive | None = None
    low_freq_factor: Positive = 1.0
    high_freq_factor: Positive = 4.0
    original_max_position_embeddings: Size | None = None
    # The rest are YaRN's.
    beta_fast: Positive | None = None
    beta_slow: Positive | None = None
    attention_factor: Positive | None = None
    mscale: Annotated[float, Meta(ge=0, lt=1e30)] | None = None
    mscale_all_dim: Annotated[float, Meta(ge=0, lt=1e30)] | None = None
    truncate: bool | None = None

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
    max_window_layers: int = 28  # of Qwen's layers, so many come first and do not slide
    layer_types: list[str] | None = None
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
        """Qwen's instructions for YaRN leave max_position_embeddings as it was."""
        rope, stated = self.rope, self.max_position_embeddings
        if rope.kind == "yarn" and rope.factor and rope.original_max_position_embeddings:
            return max(stated, int(min(rope.factor * rope.original_max_position_embeddings, 2**31 - 1)))
        return stated

    @property
    def window(self) -> int:
        slides = self.model_type == "mistral" or (self.use_sliding_window and self.architecture != "llama")
        return (self.sliding_window or 0) if slides else 0


class _WithTower(Struct):
    text_config: SafetensorsConfig


def has_tower(folder: Path) -> bool:
    return read_json(folder / CONFIG, _Kind).model_type in WITH_TOWER


def model_type(folder: Path) -> str:
    return read_json(folder / CONFIG, _Kind).model_type


def read_config(folder: Path) -> SafetensorsConfig:
    """Of the text model."""
    path = folder / CONFIG
    kind = model_type(folder)
    nested = read_json(path, _WithTower).text_config if kind in WITH_TOWER else None
    kind = nested.model_type if nested else kind
    if kind not in ARCHITECTURES:
        known = ", ".join((*ARCHITECTURES, *WITH_TOWER, *ENCODER_TYPES))
        raise SamebitError(
            f"cannot import safetensors of the type {quoted(kind)} (only {known}): "
            "use a GGUF file of the model"
        )
    config = nested or read_json(path, SafetensorsConfig)
    rope_kinds: tuple[str, ...] = ("default", "llama3") if config.architecture == "llama" else ("default",)
    rope_kinds += ("yarn",)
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
    if config.window:
        _add_window(header, config)
    if config.rope.kind == "yarn":
        _add_yarn(header, config)
    if config.experts:
        header.add_expert_count(config.experts)
        header.add_expert_used_count(config.num_experts_per_tok)
        header.add_expert_feed_forward_length(config.moe_intermediate_size)


def _add_window(header: GGUFWriter, config: SafetensorsConfig) -> None:
    header.add_sliding_window(config.window)
    if config.model_type in ("qwen2", "qwen3"):  # in the others, every layer slides
        # A layer count that the tensors do not bear out is refused later.
        by_depth = [i >= config.max_window_layers for i in range(min(config.num_hidden_layers, 1 << 16))]
        by_type = [kind == "sliding_attention" for kind in config.layer_types or ()]
        header.add_sliding_window_pattern(by_type or by_depth)


def _add_yarn(header: GGUFWriter, config: SafetensorsConfig) -> None:
    rope, stated = config.rope, config.max_position_embeddings
    original = rope.original_max_position_embeddings or stated
    factor, magnitude = rope.factor or stated / original, rope.attention_factor
    if not magnitude and rope.mscale and rope.mscale_all_dim:
        growth = 0.1 * log(max(factor, 1))
        magnitude = (1 + rope.mscale * growth) / (1 + rope.mscale_all_dim * growth)
    header.add_rope_scaling_type(RopeScalingType.YARN)
    header.add_rope_scaling_orig_ctx_len(original)
    numbers = {"factor": factor, "yarn_attn_factor": magnitude}
    numbers |= {"yarn_beta_fast": rope.beta_fast, "yarn_beta_slow": rope.beta_slow}
    for key, value in numbers.items():
        if value:
            header.add_float32(f"{config.architecture}.rope.scaling.{key}", value)
    if rope.truncate is not None:
        header.add_bool(f"{config.architecture}.rope.scaling.yarn_truncate", rope.truncate)


def llama3_rope_divisors(config: SafetensorsConfig) -> NDArray[np.float32]:
    """Slow frequencies are divided by the factor, fast ones are kept, and those between are blended."""
    rope = config.rope
    frequencies = np.array(rope_frequencies(config.rope_base, config.head_size // 2))
    turns = (rope.original_max_position_embeddings or 8192) * frequencies / (2 * math.pi)
    above, span = turns - rope.low_freq_factor, rope.high_freq_factor - rope.low_freq_factor
    kept = np.clip(above / span, 0, 1) if span > 0 else (above >= 0).astype(np.float64)
    return np.asarray(1 / ((1 - kept) / (rope.factor or 8.0) + kept), np.float32)
