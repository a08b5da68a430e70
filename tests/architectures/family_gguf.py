"""The cases of family_cases.py as GGUF files, laid out as llama.cpp's converter does it."""

import re

import numpy as np
from gguf import GGMLQuantizationType as TensorType

from tests.architectures import qwen35_gguf
from tests.architectures.family_cases import CASES, adjusted, is_centred
from tests.architectures.running import recorded
from tests.files.rewriting import floats, save, stored
from tests.files.safetensors_models import VOCAB, seeded, tokenizer_json

_STREAM_GATES = {
    "attn_hyper_connection": "hc_attn",
    "mlp_hyper_connection": "hc_ffn",
    "hyper_connection_mixer": "output_hc",
}
_STREAM_GATE_PARTS = {
    "hc_norm": "norm",
    "input_mix_weight_down": "down",
    "input_mix_weight_up": "up",
    "block_inject_weight": "inject",
}
NAMES = {
    "embed_tokens": "token_embd",
    "norm": "output_norm",
    "lm_head": "output",
    "embed_tokens_per_layer": "per_layer_token_embd",
    "per_layer_model_projection": "per_layer_model_proj",
    "per_layer_projection_norm": "per_layer_proj_norm",
    # In layers.
    "input_layernorm": "attn_norm",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in ("q", "k", "v", "gate")},
    **{f"self_attn.{part}_norm": f"attn_{part}_norm" for part in "qk"},
    "self_attn.o_proj": "attn_output",
    "self_attn.sinks": "attn_sinks.weight",
    "post_attention_layernorm": "post_attention_norm",
    "pre_feedforward_layernorm": "ffn_norm",
    "pre_feedforward_layernorm_2": "pre_ffw_norm_2",
    **{f"post_feedforward_layernorm{end}": f"post_ffw_norm{end}" for end in ("", "_1", "_2")},
    **{f"{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
    **{f"shared_experts.{part}_proj": f"ffn_{part}_shexp" for part in ("gate", "up", "down")},
    **{f"experts.{part}_proj": f"ffn_{part}_exps.weight" for part in ("gate_up", "down")},
    **{f"experts.{part}_proj_bias": f"ffn_{part}_exps.bias" for part in ("gate_up", "down")},
    **dict.fromkeys(["gate", "router", "router.proj"], "ffn_gate_inp"),
    **dict.fromkeys(["gate.e_score_correction_bias", "e_score_correction_bias"], "exp_probs_b.bias"),
    "router.scale": "ffn_gate_inp.scale",
    "router.per_expert_scale": "ffn_down_exps.scale",
    "per_layer_input_gate": "inp_gate",
    "per_layer_projection": "proj",
    "post_per_layer_input_norm": "post_norm",
    "layer_scalar": "layer_output_scale.weight",
    # Qwen3-Next and Flash-Next.
    **{name: ours for name, ours in qwen35_gguf.IN_LAYERS.items() if name.startswith("linear_attn")},
    "linear_attn.in_proj_qkvz": "ssm_in",
    "linear_attn.in_proj_ba": "ssm_ba",
    **{f"shared_expert.{part}_proj": f"ffn_{part}_shexp" for part in ("gate", "up", "down")},
    "shared_expert_gate": "ffn_gate_inp_shexp",
    **{
        f"{module}.{part}": f"{prefix}_{ours}"
        for module, prefix in _STREAM_GATES.items()
        for part, ours in _STREAM_GATE_PARTS.items()
    },
    "self_attn.indexer.index_qk_proj": "indexer.qk_proj",
    **{f"self_attn.indexer.{part}_layernorm": f"indexer.{part}_norm" for part in "qk"},
    **{f"ple.{part}_proj": f"ple_{part}" for part in ("key", "value")},
    **{f"ple.{part}": f"ple_{part}" for part in ("norm_key", "norm_query", "norm_conv", "conv1d")},
    "ple.ple_embedding.ngram_embedding": "per_layer_token_embd",
    # Latent attention.
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in ("q_a", "q_b", "kv_b")},
    **{f"self_attn.{part}_layernorm": f"attn_{part}_norm" for part in ("q_a", "kv_a")},
    "self_attn.kv_a_proj_with_mqa": "attn_kv_a_mqa",
    # Nemotron, whose every branch is a layer's "mixer".
    "embeddings": "token_embd",
    "norm_f": "output_norm",
    **{f"mixer.{part}_proj": f"ssm_{part}" for part in ("in", "out")},
    **{f"mixer.{part}": f"ssm_{part}" for part in ("conv1d", "norm")},
    **{"mixer.A_log": "ssm_a", "mixer.D": "ssm_d", "mixer.dt_bias": "ssm_dt.bias"},
    **{f"mixer.{part}_proj": f"attn_{part}" for part in "qkv"},
    "mixer.o_proj": "attn_output",
    "mixer.gate": "ffn_gate_inp",
    "mixer.gate.e_score_correction_bias": "exp_probs_b.bias",
    **{f"mixer.experts.{part}_proj": f"ffn_{part}_exps.weight" for part in ("up", "down")},
    **{f"mixer.shared_experts.{part}_proj": f"ffn_{part}_shexp" for part in ("up", "down")},
    **{"mixer.fc1_latent_proj": "ffn_latent_down", "mixer.fc2_latent_proj": "ffn_latent_up"},
    # LFM2.
    "embedding_norm": "token_embd_norm",
    "operator_norm": "attn_norm",
    "ffn_norm": "ffn_norm",
    **{f"conv.{part}": f"shortconv.{part}" for part in ("conv", "in_proj", "out_proj")},
    **{f"self_attn.{part}_layernorm": f"attn_{part}_norm" for part in "qk"},
    "self_attn.out_proj": "attn_output",
    **{"w1": "ffn_gate", "w2": "ffn_down", "w3": "ffn_up", "expert_bias": "exp_probs_b.bias"},
}


def gguf_name(name):
    layer, stem, end = re.fullmatch(
        r"(?:layers\.(\d+)\.)?(?:mlp\.|feed_forward\.)?(.+?)(\.weight|\.bias)?", name
    ).groups("")
    return (f"blk.{layer}." if layer else "") + NAMES[stem] + end


def converted(case, name, values):
    """The GGUF tensors that one of transformers' becomes."""
    if case.architecture == "qwen4exp" and "linear_attn" in name:
        return {gguf_name(name): qwen35_gguf.converted(name, values, case.config)}
    values, name = values + is_centred(case, name), gguf_name(name)
    if name.endswith("ssm_a"):
        values = -np.exp(values)
    if case.architecture == "nemotron_h_moe":
        name = name.replace(".output_norm", ".attn_norm")
        values = values.reshape(case.config["n_groups"], -1) if "ssm_norm" in name else values
    if name.endswith("indexer.qk_proj.weight"):
        parts = np.split(values, [-case.config["indexer_head_dim"]])
        return {name.replace("qk", part): rows for part, rows in zip("qk", parts, strict=True)}
    if name.endswith("per_layer_token_embd.weight"):
        name = "per_layer_token_embd.weight"
    if case.architecture == "gpt-oss" and "_exps" in name:
        values = values.swapaxes(1, 2) if name.endswith("weight") else values
        if "gate_up" in name:  # their rows alternate
            return {name.replace("gate_up", part): values[:, at::2] for at, part in enumerate(("gate", "up"))}
    if case.architecture == "minimax-m2":
        name = name.replace("post_attention_norm", "ffn_norm")
    if case.architecture in ("deepseek2", "mistral3"):
        name = name.replace("post_attention_norm", "ffn_norm")
    if "attn_kv_b" in name:
        by_head = values.reshape(case.config["num_attention_heads"], -1, values.shape[1])
        keys, values = np.split(by_head, [case.config["qk_nope_head_dim"]], axis=1)
        return {name.replace("kv_b", "k_b"): keys.swapaxes(1, 2), name.replace("kv_b", "v_b"): values}
    if case.architecture in ("muse-glimmer", "mistral3") and name.endswith(
        ("attn_q.weight", "attn_k.weight")
    ):
        size = case.config["head_dim"]
        adjacent = values.reshape(-1, 2, size // 2, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        if case.architecture == "mistral3":
            return {name: adjacent}
        gain = case.config["qk_scale_factor"] if "attn_q" in name else 1.0
        return {name: adjacent, name.replace(".weight", "_norm.weight"): np.full(size, gain)}
    return {name: values}


def arrays(name):
    case, tensors = CASES[name], {}
    for key, values in adjusted(case, seeded(recorded(name)["shapes"].items())).items():
        tensors |= converted(case, key, values)
    if case.architecture == "gemma4":  # a quarter of the pairs turn
        tensors["rope_freqs.weight"] = np.where(np.arange(32) < 8, 1, 1e30)
    return tensors


def write(path, name, tensors=None, keys=()):
    """A key that starts with a dot is the architecture's, and None removes one."""
    prefix = CASES[name].architecture
    tokens = list(tokenizer_json()["model"]["vocab"])
    tokens += [f"[PAD{token}]" for token in range(len(tokens), VOCAB)]
    metadata = {"general.architecture": prefix, "tokenizer.ggml.tokens": tokens}
    metadata |= {"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": "gpt-2"}
    metadata |= {f"{prefix}.{key}": value for key, value in CASES[name].keys.items()}
    metadata |= {prefix * key.startswith(".") + key: value for key, value in dict(keys).items()}

    def tensor(key, values):
        if values.ndim == 1 or key.endswith("bias") or "gate_inp" in key:
            return floats(key, np.ascontiguousarray(values))
        return stored(key, TensorType.F16, values.shape, np.ascontiguousarray(values, np.float16))

    kept = {key: value for key, value in metadata.items() if value is not None}
    return save(path, kept, {key: tensor(key, values) for key, values in (tensors or arrays(name)).items()})
