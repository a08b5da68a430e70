"""A generated GLM or MiniMax model's keys and tensors. They differ in their attention."""

from __future__ import annotations

from collections.abc import Iterator

import gguf
from gguf import GGMLQuantizationType as Quant

from .keys import new_header
from .shapes import GlmShape
from .weights import Recipe, end_recipes, make_draftable, matrix, next_token_recipes, norm, sensitive_quant

HEAD_DIM, ROTATED = 128, 64
LATENT, LATENT_HEAD_DIM = 512, 256  # the second is a head's size before and after it meets the latent


def header(shape: GlmShape) -> gguf.GGUFWriter:
    header = new_header(shape.architecture, _blocks(shape), 131_072, shape.hidden)
    header.add_feed_forward_length(shape.dense_ffn or shape.expert_ffn)
    header.add_head_count(shape.heads)
    header.add_head_count_kv(shape.kv_heads)
    header.add_key_length(LATENT + ROTATED if shape.query_rank else HEAD_DIM)
    header.add_value_length(LATENT if shape.query_rank else HEAD_DIM)
    header.add_layer_norm_rms_eps(1e-5)
    header.add_rope_freq_base(1e6)
    header.add_rope_dimension_count(ROTATED)
    header.add_expert_count(shape.experts)
    header.add_expert_used_count(shape.experts_used)
    header.add_expert_feed_forward_length(shape.expert_ffn)
    header.add_expert_gating_func(gguf.ExpertGatingFuncType.SIGMOID)
    if shape.is_glm:
        header.add_nextn_predict_layers(1)
        header.add_leading_dense_block_count(1)
        header.add_expert_shared_count(1)
        header.add_expert_weights_norm(True)
        header.add_expert_weights_scale(shape.mixing_scale)
    if shape.query_rank:
        header.add_q_lora_rank(shape.query_rank)
        header.add_kv_lora_rank(LATENT)
        header.add_key_length_mla(LATENT_HEAD_DIM)
        header.add_value_length_mla(LATENT_HEAD_DIM)
    return header


def recipes(shape: GlmShape, draftable: bool) -> Iterator[Recipe]:
    for recipe in _recipes(shape):
        if draftable and shape.is_glm:  # the MTP block has experts, so it repeats the first layer that does
            recipe = make_draftable(recipe, shape, repeated=1)
        yield recipe


def _blocks(shape: GlmShape) -> int:
    return shape.layers + shape.is_glm


def _recipes(shape: GlmShape) -> Iterator[Recipe]:
    yield from end_recipes(shape.vocab, shape.hidden, shape.tied)
    for layer in range(_blocks(shape)):
        prefix, is_mtp = f"blk.{layer}.", layer == shape.layers
        wide = sensitive_quant(1 if is_mtp else layer, _blocks(shape))  # a repeated tensor keeps its type
        yield norm(prefix + "attn_norm", shape.hidden)
        yield from _latent_attention(shape, prefix) if shape.query_rank else _attention(shape, prefix, wide)
        yield from _feed_forward(shape, layer, wide)
        if is_mtp:
            yield from next_token_recipes(prefix, shape.hidden)


def _attention(shape: GlmShape, prefix: str, wide: Quant) -> Iterator[Recipe]:
    for part, heads in (("q", shape.heads), ("k", shape.kv_heads), ("v", shape.kv_heads)):
        name, rows = f"{prefix}attn_{part}", heads * HEAD_DIM
        yield matrix(name, rows, shape.hidden, quant=wide if part == "v" else Quant.Q4_K)
        if shape.is_glm:
            yield Recipe(f"{name}.bias", (rows,), span=(-0.02, 0.02))
        elif part != "v":
            yield norm(f"{name}_norm", rows, 1.4)
    yield matrix(prefix + "attn_output", shape.hidden, shape.heads * HEAD_DIM)


def _latent_attention(shape: GlmShape, prefix: str) -> Iterator[Recipe]:
    heads, hidden = shape.heads, shape.hidden
    yield matrix(prefix + "attn_q_a", shape.query_rank, hidden)
    yield norm(prefix + "attn_q_a_norm", shape.query_rank, 1.4)
    yield matrix(prefix + "attn_q_b", heads * LATENT_HEAD_DIM, shape.query_rank)
    yield matrix(prefix + "attn_kv_a_mqa", LATENT + ROTATED, hidden)
    yield norm(prefix + "attn_kv_a_norm", LATENT)
    yield matrix(prefix + "attn_k_b", heads, LATENT, LATENT_HEAD_DIM - ROTATED)
    yield matrix(prefix + "attn_v_b", heads, LATENT_HEAD_DIM, LATENT)
    yield matrix(prefix + "attn_output", hidden, heads * LATENT_HEAD_DIM)


def _feed_forward(shape: GlmShape, layer: int, wide: Quant) -> Iterator[Recipe]:
    prefix, hidden = f"blk.{layer}.", shape.hidden

    def swiglu(suffix: str, inner: int, *stack: int) -> Iterator[Recipe]:
        yield matrix(f"{prefix}ffn_gate{suffix}", *stack, inner, hidden)
        yield matrix(f"{prefix}ffn_up{suffix}", *stack, inner, hidden)
        yield matrix(f"{prefix}ffn_down{suffix}", *stack, hidden, inner, quant=wide)

    yield norm(prefix + ("post_attention_norm" if shape.architecture == "glm4moe" else "ffn_norm"), hidden)
    if shape.is_glm and layer == 0:
        yield from swiglu("", shape.dense_ffn)
        return
    yield matrix(prefix + "ffn_gate_inp", shape.experts, hidden, quant=Quant.F32)
    # Small, so that all experts are used alike, and the same in every layer, so that a block can be repeated.
    yield Recipe(prefix + "exp_probs_b.bias", (shape.experts,), span=(-0.01, 0.01), twin="exp_probs_b")
    yield from swiglu("_exps", shape.expert_ffn, shape.experts)
    if shape.is_glm:
        yield from swiglu("_shexp", shape.expert_ffn)
