"""A generated LFM2 model's keys and tensors."""

from __future__ import annotations

from collections.abc import Iterator

import gguf
from gguf import GGMLQuantizationType as Quant

from .keys import new_header
from .shapes import Lfm2Shape
from .weights import Recipe, matrix, norm, sensitive_quant

HEAD_DIM, GROUP, TAPS, DENSE_LAYERS, EXPERTS_USED = 64, 4, 3, 2, 4


def header(shape: Lfm2Shape) -> gguf.GGUFWriter:
    heads = shape.hidden // HEAD_DIM
    header = new_header("lfm2moe" if shape.experts else "lfm2", shape.layers, 128_000, shape.hidden)
    header.add_feed_forward_length(shape.ffn)
    header.add_head_count(heads)
    header.add_head_count_kv([heads // GROUP * (layer in shape.attention) for layer in range(shape.layers)])
    header.add_layer_norm_rms_eps(1e-5)
    header.add_rope_freq_base(1e6)
    header.add_shortconv_l_cache(TAPS)
    if shape.experts:
        header.add_expert_count(shape.experts)
        header.add_expert_used_count(EXPERTS_USED)
        header.add_expert_feed_forward_length(shape.expert_ffn)
        header.add_leading_dense_block_count(DENSE_LAYERS)
        header.add_expert_gating_func(gguf.ExpertGatingFuncType.SIGMOID)
    return header


def recipes(shape: Lfm2Shape) -> Iterator[Recipe]:
    hidden = shape.hidden
    yield matrix("token_embd", shape.vocab, hidden, quant=Quant.Q6_K)
    yield norm("token_embd_norm", hidden, 3.0)
    for layer in range(shape.layers):
        prefix, wide = f"blk.{layer}.", sensitive_quant(layer, shape.layers)
        yield norm(prefix + "attn_norm", hidden)
        if layer in shape.attention:
            yield matrix(prefix + "attn_q", hidden, hidden)
            yield matrix(prefix + "attn_k", hidden // GROUP, hidden)
            yield matrix(prefix + "attn_v", hidden // GROUP, hidden, quant=wide)
            yield norm(prefix + "attn_q_norm", HEAD_DIM, 1.4)
            yield norm(prefix + "attn_k_norm", HEAD_DIM, 1.4)
            yield matrix(prefix + "attn_output", hidden, hidden)
        else:
            yield matrix(prefix + "shortconv.in_proj", 3 * hidden, hidden)
            yield matrix(prefix + "shortconv.conv", hidden, TAPS, quant=Quant.F32)
            yield matrix(prefix + "shortconv.out_proj", hidden, hidden)
        yield norm(prefix + "ffn_norm", hidden)
        suffix, stack, inner = "", list[int](), shape.ffn
        if shape.experts and layer >= DENSE_LAYERS:
            suffix, stack, inner = "_exps", [shape.experts], shape.expert_ffn
            yield matrix(prefix + "ffn_gate_inp", shape.experts, hidden, quant=Quant.F32)
            yield Recipe(prefix + "exp_probs_b.bias", (shape.experts,), span=(-0.02, 0.02))
        yield matrix(prefix + "ffn_gate" + suffix, *stack, inner, hidden)
        yield matrix(prefix + "ffn_up" + suffix, *stack, inner, hidden)
        yield matrix(prefix + "ffn_down" + suffix, *stack, hidden, inner, quant=wide)
