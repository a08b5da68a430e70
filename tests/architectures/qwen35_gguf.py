"""The seeded Qwen3.5 safetensors models as GGUF files, laid out as llama.cpp's converter does it."""

import re

import numpy as np
from gguf import GGMLQuantizationType as TensorType

from tests.files.qwen35_safetensors import CONFIGS, adjusted, is_centred, shapes
from tests.files.rewriting import floats, save, stored
from tests.files.safetensors_models import seeded, tokenizer_json

OUTSIDE_LAYERS = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
    "mtp.fc": "blk.3.nextn.eh_proj",
    "mtp.norm": "blk.3.nextn.shared_head_norm",
    "mtp.pre_fc_norm_embedding": "blk.3.nextn.enorm",
    "mtp.pre_fc_norm_hidden": "blk.3.nextn.hnorm",
}
IN_LAYERS = {
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "post_attention_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"},
    **{f"self_attn.{part}_norm": f"attn_{part}_norm" for part in "qk"},
    "linear_attn.in_proj_qkv": "attn_qkv",
    "linear_attn.in_proj_z": "attn_gate",
    "linear_attn.in_proj_a": "ssm_alpha",
    "linear_attn.in_proj_b": "ssm_beta",
    "linear_attn.A_log": "ssm_a",
    "linear_attn.dt_bias": "ssm_dt.bias",
    "linear_attn.conv1d": "ssm_conv1d",
    "linear_attn.norm": "ssm_norm",
    "linear_attn.out_proj": "ssm_out",
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
    **{f"mlp.shared_expert.{part}_proj": f"ffn_{part}_shexp" for part in ("gate", "up", "down")},
    "mlp.gate": "ffn_gate_inp",
    "mlp.shared_expert_gate": "ffn_gate_inp_shexp",
    "mlp.experts.gate_up_proj": "ffn_gate_up_exps.weight",
    "mlp.experts.down_proj": "ffn_down_exps.weight",
}
MERGES = {"attn_qkv_gate": ("attn_qkv", "attn_gate"), "ssm_beta_alpha": ("ssm_beta", "ssm_alpha")}
KEYS = {
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.value_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "ssm.conv_kernel": "linear_conv_kernel_dim",
    "ssm.state_size": "linear_key_head_dim",
    "ssm.group_count": "linear_num_key_heads",
    "ssm.time_step_rank": "linear_num_value_heads",
    "expert_count": "num_experts",
    "expert_used_count": "num_experts_per_tok",
    "expert_feed_forward_length": "moe_intermediate_size",
    "expert_shared_feed_forward_length": "shared_expert_intermediate_size",
}


def gguf_name(name):
    stem = name.removesuffix(".weight")
    layer = re.fullmatch(r"(?:model\.layers\.(\d)|mtp\.layers\.0)\.(.+)", stem)
    return (f"blk.{layer[1] or 3}.{IN_LAYERS[layer[2]]}" if layer else OUTSIDE_LAYERS[stem]) + name[
        len(stem) :
    ]


def tiled(values, config):
    """transformers keeps each key head's value heads together. In GGUF, head j has key head j % keys."""
    keys, heads = config["linear_num_key_heads"], config["linear_num_value_heads"]
    grouped = values.reshape(keys, heads // keys, -1)
    return grouped.swapaxes(0, 1).reshape(values.shape)


def converted(name, values, config):
    if is_centred(name):
        return values + 1
    if "linear_attn" not in name or "norm" in name:
        return values
    if "out_proj" in name:
        return tiled(values.T, config).T
    values = -np.exp(values) if "A_log" in name else values.squeeze()
    queries_and_keys = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"]
    first = queries_and_keys if "qkv" in name or "conv1d" in name else 0
    return np.concatenate([values[:first], tiled(values[first:], config)])


def arrays(name):
    """By their GGUF names, none of them merged."""
    config = CONFIGS[name]
    tensors = adjusted(seeded(shapes(config)))
    return {gguf_name(key): converted(key, values, config) for key, values in tensors.items()}


def merged(tensors):
    tensors = dict(tensors)
    for block in [name.removesuffix("ssm_a") for name in tensors if name.endswith("ssm_a")]:
        for whole, parts in MERGES.items():
            rows = [tensors.pop(f"{block}{part}.weight") for part in parts]
            tensors[f"{block}{whole}.weight"] = np.concatenate(rows)
    return tensors


def write(path, name, tensors):
    config = CONFIGS[name]
    keys = {key: config[setting] for key, setting in KEYS.items() if setting in config}
    keys |= {"block_count": 4, "nextn_predict_layers": 1, "rope.freq_base": 1e7, "rope.dimension_count": 64}
    tokens = list(tokenizer_json()["model"]["vocab"])
    tokens += [f"[PAD{token}]" for token in range(len(tokens), config["vocab_size"])]
    metadata = {"general.architecture": name, "tokenizer.ggml.model": "gpt2", "tokenizer.ggml.tokens": tokens}
    metadata |= {f"{name}.{key}": value for key, value in keys.items()}

    def tensor(key, values):
        if values.ndim == 1 or "conv1d" in key or "gate_inp" in key:
            return floats(key, values)
        return stored(key, TensorType.F16, values.shape, values.astype(np.float16))

    return save(path, metadata, {key: tensor(key, values) for key, values in tensors.items()})
