"""A generated Ministral 3 or Muse Glimmer model's keys and tensors."""

from __future__ import annotations

from collections.abc import Iterator

import gguf

from .keys import new_header
from .shapes import DenseShape
from .weights import Recipe, end_recipes, matrix, norm, sensitive_quant

HEAD_DIM = 128
MUSE = "muse-glimmer"


def header(shape: DenseShape) -> gguf.GGUFWriter:
    header = new_header(shape.architecture, shape.layers, 131_072, shape.hidden)
    header.add_feed_forward_length(shape.ffn)
    header.add_head_count(shape.heads)
    header.add_head_count_kv(shape.kv_heads)
    header.add_key_length(HEAD_DIM)
    header.add_value_length(HEAD_DIM)
    header.add_layer_norm_rms_eps(1e-5)
    header.add_rope_freq_base(5e5)
    if shape.architecture == MUSE:
        header.add_sliding_window(shape.span)
        header.add_logit_scale(0.9)
        header.add_final_logit_softcapping(20.0)
    else:
        header.add_rope_scaling_type(gguf.RopeScalingType.YARN)
        header.add_rope_scaling_factor(16.0)
        header.add_rope_scaling_orig_ctx_len(shape.span)
        header.add_rope_scaling_yarn_log_mul(1.0)
        header.add_attn_temperature_scale(0.1)
    return header


def recipes(shape: DenseShape) -> Iterator[Recipe]:
    hidden, queries, keys = shape.hidden, shape.heads * HEAD_DIM, shape.kv_heads * HEAD_DIM
    yield from end_recipes(shape.vocab, hidden)
    for layer in range(shape.layers):
        prefix, wide = f"blk.{layer}.", sensitive_quant(layer, shape.layers)
        yield norm(prefix + "attn_norm", hidden)
        yield matrix(prefix + "attn_q", queries, hidden)
        yield matrix(prefix + "attn_k", keys, hidden)
        yield matrix(prefix + "attn_v", keys, hidden, quant=wide)
        yield matrix(prefix + "attn_output", hidden, queries)
        yield norm(prefix + "ffn_norm", hidden)
        yield matrix(prefix + "ffn_gate", shape.ffn, hidden)
        yield matrix(prefix + "ffn_up", shape.ffn, hidden)
        yield matrix(prefix + "ffn_down", hidden, shape.ffn, quant=wide)
        if shape.architecture == MUSE:
            yield matrix(prefix + "attn_gate", queries, hidden)
            yield norm(prefix + "attn_q_norm", HEAD_DIM, 2.0)
            yield norm(prefix + "attn_k_norm", HEAD_DIM)
            yield norm(prefix + "post_attention_norm", hidden)
            yield norm(prefix + "post_ffw_norm", hidden)
