"""A generated Qwen3.5 model's keys and tensors, on which Qwen3-Next's and Flash-Next's build."""

from __future__ import annotations

from collections.abc import Iterator

import gguf
from gguf import GGMLQuantizationType as Quant

from .shapes import CONV_KERNEL, GDN_DIM, HEAD_DIM, ROPE_DIM, ModelShape, Qwen3NextShape
from .weights import Recipe, end_recipes, make_draftable, matrix, next_token_recipes, norm, sensitive_quant


def header(architecture: str, title: str, shape: ModelShape) -> gguf.GGUFWriter:
    """Its keys keep this order, so that a file has the bytes that it always had."""
    header = gguf.GGUFWriter(None, architecture)
    header.add_name(title)
    header.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_K_M)
    header.add_quantization_version(gguf.GGML_QUANT_VERSION)
    header.add_block_count(shape.layers + 1)
    header.add_nextn_predict_layers(1)
    header.add_context_length(262_144)
    header.add_embedding_length(shape.hidden)
    header.add_head_count(shape.heads)
    header.add_head_count_kv(shape.kv_heads)
    header.add_key_length(HEAD_DIM)
    header.add_value_length(HEAD_DIM)
    header.add_layer_norm_rms_eps(1e-6)
    header.add_rope_freq_base(1e7)
    header.add_rope_dimension_count(ROPE_DIM)
    if not isinstance(shape, Qwen3NextShape):
        header.add_rope_dimension_sections([11, 11, 10, 0])
    header.add_full_attention_interval(shape.interval)
    header.add_ssm_conv_kernel(CONV_KERNEL)
    header.add_ssm_state_size(GDN_DIM)
    header.add_ssm_group_count(shape.gdn_k_heads)
    header.add_ssm_time_step_rank(shape.gdn_v_heads)
    header.add_ssm_inner_size(shape.gdn_v_heads * GDN_DIM)
    if shape.experts:
        header.add_expert_count(shape.experts)
        header.add_expert_used_count(shape.experts_used)
        header.add_expert_feed_forward_length(shape.ffn)
        header.add_expert_shared_feed_forward_length(shape.ffn)
    else:
        header.add_feed_forward_length(shape.ffn)
    return header


def recipes(shape: ModelShape, draftable: bool) -> Iterator[Recipe]:
    return (make_draftable(each, shape) if draftable else each for each in _plain_recipes(shape))


def _plain_recipes(shape: ModelShape) -> Iterator[Recipe]:
    yield from end_recipes(shape.vocab, shape.hidden, shape.tied)
    for layer in range(shape.layers + 1):
        yield from _block_recipes(shape, layer)


def _block_recipes(shape: ModelShape, layer: int) -> Iterator[Recipe]:
    prefix, hidden, wide = f"blk.{layer}.", shape.hidden, sensitive_quant(layer, shape.layers + 1)
    is_mtp = layer == shape.layers
    yield norm(prefix + "attn_norm", hidden)
    if is_mtp or (layer + 1) % shape.interval == 0:
        yield matrix(prefix + "attn_q", 2 * shape.heads * HEAD_DIM, hidden)
        yield matrix(prefix + "attn_k", shape.kv_heads * HEAD_DIM, hidden)
        yield matrix(prefix + "attn_v", shape.kv_heads * HEAD_DIM, hidden, quant=wide)
        yield norm(prefix + "attn_q_norm", HEAD_DIM, 1.4)
        yield norm(prefix + "attn_k_norm", HEAD_DIM, 1.4)
        yield matrix(prefix + "attn_output", hidden, shape.heads * HEAD_DIM)
    else:
        values = shape.gdn_v_heads * GDN_DIM
        channels = 2 * shape.gdn_k_heads * GDN_DIM + values
        yield matrix(prefix + "attn_qkv", channels, hidden, quant=wide)
        yield matrix(prefix + "attn_gate", values, hidden)
        yield matrix(prefix + "ssm_alpha", shape.gdn_v_heads, hidden)
        yield matrix(prefix + "ssm_beta", shape.gdn_v_heads, hidden)
        yield matrix(prefix + "ssm_conv1d", channels, CONV_KERNEL, quant=Quant.F32)
        yield Recipe(prefix + "ssm_a", (shape.gdn_v_heads,), span=(-2.0, -0.05))
        yield Recipe(prefix + "ssm_dt.bias", (shape.gdn_v_heads,), span=(-5.0, 0.0))
        yield norm(prefix + "ssm_norm", GDN_DIM)
        yield matrix(prefix + "ssm_out", hidden, values)
    yield norm(prefix + "post_attention_norm", hidden)
    if shape.experts:
        yield matrix(prefix + "ffn_gate_inp", shape.experts, hidden, quant=Quant.F32)
        yield matrix(prefix + "ffn_gate_inp_shexp", hidden, quant=Quant.F32)
    for suffix, stack in [("_exps", (shape.experts,)), ("_shexp", ())] if shape.experts else [("", ())]:
        yield matrix(prefix + "ffn_gate" + suffix, *stack, shape.ffn, hidden)
        yield matrix(prefix + "ffn_up" + suffix, *stack, shape.ffn, hidden)
        yield matrix(prefix + "ffn_down" + suffix, *stack, hidden, shape.ffn, quant=wide)
    if is_mtp:
        yield from next_token_recipes(prefix, hidden)
