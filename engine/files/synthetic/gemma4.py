"""A generated Gemma 4 model's keys and tensors."""

from __future__ import annotations

from collections.abc import Iterator

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Quant

from .keys import new_header
from .shapes import Gemma4Shape
from .weights import Recipe, matrix, norm, sensitive_quant


def _slides(shape: Gemma4Shape, layer: int) -> bool:
    return (layer + 1) % shape.period != 0


def _kv_heads(shape: Gemma4Shape, layer: int) -> int:
    return shape.sliding_kv_heads if _slides(shape, layer) else shape.full_kv_heads


def _stores(shape: Gemma4Shape, layer: int) -> bool:
    return layer < shape.layers - shape.sharing_layers


def _ffn(shape: Gemma4Shape, layer: int) -> int:
    return shape.ffn if _stores(shape, layer) else shape.sharing_ffn or shape.ffn


def header(shape: Gemma4Shape, architecture: str = "gemma4") -> gguf.GGUFWriter:
    layers = range(shape.layers)
    header = new_header(architecture, shape.layers, 131_072 if shape.layer_input else 262_144, shape.hidden)
    header.add_feed_forward_length([_ffn(shape, layer) for layer in layers])
    header.add_head_count(shape.heads)
    header.add_head_count_kv([_kv_heads(shape, layer) for layer in layers])
    header.add_layer_norm_rms_eps(1e-6)
    header.add_final_logit_softcapping(30.0)
    header.add_sliding_window(shape.window)
    header.add_array(
        f"{architecture}.attention.sliding_window_pattern", [_slides(shape, layer) for layer in layers]
    )
    header.add_uint32(f"{architecture}.attention.shared_kv_layers", shape.sharing_layers)
    header.add_uint32(f"{architecture}.embedding_length_per_layer_input", shape.layer_input)
    for suffix, dim, base in (("", 2 * shape.head_dim, 1e6), ("_swa", shape.head_dim, 1e4)):
        for key in ("attention.key_length", "attention.value_length", "rope.dimension_count"):
            header.add_uint32(f"{architecture}.{key}{suffix}", dim)
        header.add_float32(f"{architecture}.rope.freq_base{suffix}", base)
    if shape.experts:
        header.add_expert_count(shape.experts)
        header.add_expert_used_count(shape.experts_used)
        header.add_expert_feed_forward_length(shape.expert_ffn)
    return header


def recipes(shape: Gemma4Shape) -> Iterator[Recipe]:
    yield matrix("token_embd", shape.vocab, shape.hidden, quant=Quant.Q6_K)
    # Logits with a standard deviation near 3. The signs keep a token from predicting itself for ever.
    yield Recipe("output_norm.weight", (shape.hidden,), span=(-5.2, 5.2))
    turning = np.arange(shape.head_dim) < shape.head_dim // 4
    yield Recipe("rope_freqs.weight", turning.shape, data=np.where(turning, 1, 1e30).astype(np.float32))
    if inputs := shape.layers * shape.layer_input:
        yield matrix("per_layer_token_embd", shape.vocab, inputs, quant=Quant.Q6_K)
        yield matrix("per_layer_model_proj", inputs, shape.hidden, quant=Quant.BF16)
        yield norm("per_layer_proj_norm", shape.layer_input)
    for layer in range(shape.layers):
        yield from _attention(shape, layer)
        yield from _feed_forward(shape, layer)
        yield Recipe(f"blk.{layer}.layer_output_scale.weight", (1,), span=(0.8, 1.0))


def _attention(shape: Gemma4Shape, layer: int) -> Iterator[Recipe]:
    prefix, hidden, slides = f"blk.{layer}.", shape.hidden, _slides(shape, layer)
    dim = shape.head_dim * (1 if slides else 2)
    keys, gain = _kv_heads(shape, layer) * dim, 1.4 * dim**-0.25  # the norms stand in for a score scale
    yield norm(prefix + "attn_norm", hidden)
    yield matrix(prefix + "attn_q", shape.heads * dim, hidden)
    yield norm(prefix + "attn_q_norm", dim, gain)
    if _stores(shape, layer):
        yield matrix(prefix + "attn_k", keys, hidden)
        yield norm(prefix + "attn_k_norm", dim, gain)
        if slides or shape.layer_input:
            yield matrix(prefix + "attn_v", keys, hidden, quant=sensitive_quant(layer, shape.layers))
    yield matrix(prefix + "attn_output", hidden, shape.heads * dim)
    yield norm(prefix + "post_attention_norm", hidden)


def _feed_forward(shape: Gemma4Shape, layer: int) -> Iterator[Recipe]:
    prefix, hidden, wide = f"blk.{layer}.", shape.hidden, sensitive_quant(layer, shape.layers)
    yield norm(prefix + "ffn_norm", hidden)
    yield matrix(prefix + "ffn_gate", _ffn(shape, layer), hidden)
    yield matrix(prefix + "ffn_up", _ffn(shape, layer), hidden)
    yield matrix(prefix + "ffn_down", hidden, _ffn(shape, layer), quant=wide)
    yield norm(prefix + "post_ffw_norm", hidden)
    if shape.experts:
        yield matrix(prefix + "ffn_gate_inp", shape.experts, hidden, quant=Quant.F32)
        yield Recipe(prefix + "ffn_gate_inp.scale", (hidden,), span=(0.8 * hidden**0.5, 1.2 * hidden**0.5))
        yield matrix(prefix + "ffn_gate_up_exps", shape.experts, 2 * shape.expert_ffn, hidden)
        yield matrix(prefix + "ffn_down_exps", shape.experts, hidden, shape.expert_ffn, quant=wide)
        yield Recipe(prefix + "ffn_down_exps.scale", (shape.experts,), span=(0.8, 1.2))
        for name in ("pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2"):
            yield norm(prefix + name, hidden)
    if shape.layer_input:
        yield matrix(prefix + "inp_gate", shape.layer_input, hidden)
        yield matrix(prefix + "proj", hidden, shape.layer_input)
        yield norm(prefix + "post_norm", hidden)
