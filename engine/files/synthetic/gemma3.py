"""A generated Gemma 3 model's keys and tensors."""

from __future__ import annotations

from collections.abc import Iterator

import gguf
from gguf import GGMLQuantizationType as Quant

from .keys import new_header
from .shapes import Gemma3Shape
from .weights import Recipe, matrix, norm, sensitive_quant


def header(shape: Gemma3Shape) -> gguf.GGUFWriter:
    header = new_header("gemma3", shape.layers, 131_072, shape.hidden)
    header.add_feed_forward_length(shape.ffn)
    header.add_head_count(shape.heads)
    header.add_head_count_kv(shape.kv_heads)
    header.add_key_length(shape.head_dim)
    header.add_value_length(shape.head_dim)
    header.add_sliding_window(shape.window)
    header.add_layer_norm_rms_eps(1e-6)
    header.add_rope_freq_base(1e6)
    header.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
    header.add_rope_scaling_factor(8.0)
    return header


def recipes(shape: Gemma3Shape) -> Iterator[Recipe]:
    hidden, queries, keys = shape.hidden, shape.heads * shape.head_dim, shape.kv_heads * shape.head_dim
    yield matrix("token_embd", shape.vocab, hidden, quant=Quant.Q6_K)
    yield Recipe("output_norm.weight", (hidden,), span=(-5.2, 5.2))  # as for Gemma 4
    for layer in range(shape.layers):
        prefix, wide = f"blk.{layer}.", sensitive_quant(layer, shape.layers)
        for name in ("attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm"):
            yield norm(prefix + name, hidden)
        for part, rows in (("attn_q", queries), ("attn_k", keys)):
            yield matrix(prefix + part, rows, hidden)
            yield norm(f"{prefix}{part}_norm", shape.head_dim, 1.4)
        yield matrix(prefix + "attn_v", keys, hidden, quant=wide)
        yield matrix(prefix + "attn_output", hidden, queries)
        yield matrix(prefix + "ffn_gate", shape.ffn, hidden)
        yield matrix(prefix + "ffn_up", shape.ffn, hidden)
        yield matrix(prefix + "ffn_down", hidden, shape.ffn, quant=wide)
