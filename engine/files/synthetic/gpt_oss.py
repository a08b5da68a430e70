"""A generated gpt-oss model's keys and tensors: MXFP4 experts and Q8_0 elsewhere, as it is published."""

from __future__ import annotations

from collections.abc import Iterator

import gguf
from gguf import GGMLQuantizationType as Quant

from .keys import new_header
from .shapes import GptOssShape
from .weights import Recipe, matrix, norm

HEAD_DIM, EXPERTS_USED = 64, 4


def header(shape: GptOssShape) -> gguf.GGUFWriter:
    header = new_header("gpt-oss", shape.layers, 131_072, shape.hidden, gguf.LlamaFileType.MOSTLY_MXFP4_MOE)
    header.add_feed_forward_length(shape.hidden)
    header.add_head_count(shape.heads)
    header.add_head_count_kv(shape.kv_heads)
    header.add_key_length(HEAD_DIM)
    header.add_value_length(HEAD_DIM)
    header.add_sliding_window(shape.window)
    header.add_layer_norm_rms_eps(1e-5)
    header.add_rope_freq_base(150_000.0)
    header.add_rope_scaling_type(gguf.RopeScalingType.YARN)
    header.add_rope_scaling_factor(32.0)
    header.add_rope_scaling_orig_ctx_len(4096)
    header.add_expert_count(shape.experts)
    header.add_expert_used_count(EXPERTS_USED)
    header.add_expert_feed_forward_length(shape.hidden)
    return header


def _biased(name: str, *dims: int, quant: Quant = Quant.Q8_0) -> Iterator[Recipe]:
    yield matrix(name, *dims, quant=quant)
    yield Recipe(f"{name}.bias", dims[:-1], span=(-0.1, 0.1))


def recipes(shape: GptOssShape) -> Iterator[Recipe]:
    hidden, queries, keys = shape.hidden, shape.heads * HEAD_DIM, shape.kv_heads * HEAD_DIM
    # The embedding is as large as a branch's result, or the biases would send all tokens to the same experts.
    yield Recipe("token_embd.weight", (shape.vocab, hidden), Quant.Q8_0, gain=hidden**0.5)
    yield norm("output_norm", hidden, 3.0)
    yield matrix("output", shape.vocab, hidden, quant=Quant.Q8_0)
    for layer in range(shape.layers):
        prefix = f"blk.{layer}."
        yield norm(prefix + "attn_norm", hidden)
        for part, rows in (("attn_q", queries), ("attn_k", keys), ("attn_v", keys)):
            yield from _biased(prefix + part, rows, hidden)
        yield Recipe(prefix + "attn_sinks.weight", (shape.heads,), span=(0.0, 4.0))
        yield from _biased(prefix + "attn_output", hidden, queries)
        yield norm(prefix + "post_attention_norm", hidden)
        yield from _biased(prefix + "ffn_gate_inp", shape.experts, hidden, quant=Quant.F32)
        for part in ("gate", "up", "down"):
            yield from _biased(f"{prefix}ffn_{part}_exps", shape.experts, hidden, hidden, quant=Quant.MXFP4)
