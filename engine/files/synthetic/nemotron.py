"""A generated Nemotron model's keys and tensors."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import gguf
from gguf import GGMLQuantizationType as Quant

from .keys import new_header
from .shapes import CONV_KERNEL, NemotronShape
from .weights import EMBEDDING_STD, Recipe, make_draftable, matrix, norm, sensitive_quant

HEAD_DIM, KV_HEADS, MAMBA_HEAD_DIM, STATE_DIM = 128, 2, 64, 128


def _blocks(shape: NemotronShape) -> list[str]:
    """The branches of each, the MTP block's included."""
    return [*shape.pattern, *["*E"] * shape.mtp]


def header(shape: NemotronShape) -> gguf.GGUFWriter:
    blocks = _blocks(shape)
    header = new_header("nemotron_h_moe", len(blocks), 262_144, shape.hidden)
    header.add_feed_forward_length([shape.expert_ffn * ("E" in block) for block in blocks])
    header.add_head_count(shape.heads)
    header.add_head_count_kv([KV_HEADS * ("*" in block) for block in blocks])
    header.add_key_length(HEAD_DIM)
    header.add_value_length(HEAD_DIM)
    header.add_layer_norm_eps(1e-5)
    header.add_ssm_conv_kernel(CONV_KERNEL)
    header.add_ssm_state_size(STATE_DIM)
    header.add_ssm_group_count(shape.mamba_groups)
    header.add_ssm_inner_size(shape.mamba_heads * MAMBA_HEAD_DIM)
    header.add_ssm_time_step_rank(shape.mamba_heads)
    header.add_expert_count(shape.experts)
    header.add_expert_used_count(shape.experts_used)
    header.add_expert_feed_forward_length(shape.expert_ffn)
    header.add_expert_shared_feed_forward_length(2 * shape.expert_ffn)
    header.add_expert_shared_count(1)
    header.add_expert_weights_norm(True)
    header.add_expert_weights_scale(5.0 if shape.latent else 2.5)
    if shape.latent:
        header.add_uint32(f"{header.arch}.moe_latent_size", shape.latent)
    if shape.mtp:
        header.add_nextn_predict_layers(1)
    return header


def _mamba(shape: NemotronShape) -> Iterator[Recipe]:
    heads, groups = shape.mamba_heads, shape.mamba_groups
    inner = heads * MAMBA_HEAD_DIM
    channels = inner + 2 * groups * STATE_DIM
    yield matrix("ssm_in", inner + channels + heads, shape.hidden)
    yield matrix("ssm_conv1d", channels, CONV_KERNEL, quant=Quant.F32)
    yield Recipe("ssm_conv1d.bias", (channels,), span=(-0.1, 0.1))
    yield Recipe("ssm_dt.bias", (heads,), span=(-5.0, 0.0))
    yield Recipe("ssm_a", (heads, 1), span=(-2.0, -0.05))
    yield Recipe("ssm_d", (heads, 1), span=(0.5, 1.5))
    yield Recipe("ssm_norm.weight", (groups, inner // groups), span=(0.8, 1.2))
    yield matrix("ssm_out", shape.hidden, inner)


def _attention(shape: NemotronShape, wide: Quant) -> Iterator[Recipe]:
    yield matrix("attn_q", shape.heads * HEAD_DIM, shape.hidden)
    yield matrix("attn_k", KV_HEADS * HEAD_DIM, shape.hidden)
    yield matrix("attn_v", KV_HEADS * HEAD_DIM, shape.hidden, quant=wide)
    yield matrix("attn_output", shape.hidden, shape.heads * HEAD_DIM)


def _experts(shape: NemotronShape, wide: Quant) -> Iterator[Recipe]:
    hidden, inner, routed = shape.hidden, shape.expert_ffn, shape.latent or shape.hidden
    yield matrix("ffn_gate_inp", shape.experts, hidden, quant=Quant.F32)
    yield Recipe("exp_probs_b.bias", (shape.experts,), span=(-0.02, 0.02))
    if shape.latent:
        yield matrix("ffn_latent_down", routed, hidden)
        yield matrix("ffn_latent_up", hidden, routed)
    yield matrix("ffn_up_exps", shape.experts, inner, routed)
    yield matrix("ffn_down_exps", shape.experts, routed, inner, quant=wide)
    yield matrix("ffn_up_shexp", 2 * inner, hidden)
    yield matrix("ffn_down_shexp", hidden, 2 * inner, quant=wide)


def _block(shape: NemotronShape, layer: int, branches: str) -> Iterator[Recipe]:
    is_mtp, hidden = layer == shape.layers, shape.hidden
    wide = sensitive_quant(shape.pattern.index("E") if is_mtp else layer, shape.layers)
    yield norm("attn_norm", hidden)
    if "M" in branches:
        yield from _mamba(shape)
    if "*" in branches:
        yield from _attention(shape, wide)
    if "E" in branches:
        yield from _experts(shape, wide)
    if is_mtp:
        yield norm("post_attention_norm", hidden)
        yield matrix("nextn.eh_proj", hidden, 2 * hidden)
        yield norm("nextn.enorm", hidden)
        yield norm("nextn.hnorm", hidden)
        yield norm("nextn.shared_head_norm", hidden, 3.0)


def _plain_recipes(shape: NemotronShape) -> Iterator[Recipe]:
    # A squared ReLU is never negative, so every token's branches have much in common. The embedding is as
    # large as all of them together, or that would send all tokens to the same experts.
    embedding = matrix("token_embd", shape.vocab, shape.hidden)
    yield replace(embedding, gain=(shape.layers * shape.hidden) ** 0.5)
    yield norm("output_norm", shape.hidden, 3.0)
    yield matrix("output", shape.vocab, shape.hidden, quant=Quant.Q6_K)
    for layer, branches in enumerate(_blocks(shape)):
        yield from (replace(each, name=f"blk.{layer}.{each.name}") for each in _block(shape, layer, branches))


def _draftable(recipe: Recipe, shape: NemotronShape) -> Recipe:
    """As make_draftable, where the first experts have a layer to themselves."""
    first, head = f"blk.{shape.pattern.index('E')}", f"blk.{shape.layers}"
    if recipe.name == f"{head}.post_attention_norm.weight":
        return replace(recipe, twin=f"{first}.attn_norm.weight")
    block, _, kind = recipe.name.rpartition(".")[0].rpartition(".")
    if block in (first, head) and kind.startswith(("ffn_", "exp_")):
        gain = EMBEDDING_STD if kind.startswith("ffn_down") else 1.0
        return replace(recipe, twin=recipe.name.replace(block, first), gain=gain)
    return make_draftable(recipe, shape)


def recipes(shape: NemotronShape, draftable: bool) -> Iterator[Recipe]:
    return (_draftable(each, shape) if draftable and shape.mtp else each for each in _plain_recipes(shape))
