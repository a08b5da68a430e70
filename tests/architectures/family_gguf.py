"""The cases of family_cases.py as GGUF files, laid out as llama.cpp's converter does it."""

import re

import numpy as np
from gguf import GGMLQuantizationType as TensorType

from tests.architectures.family_cases import CASES, adjusted, is_centred
from tests.architectures.running import recorded
from tests.files.rewriting import floats, save, stored
from tests.files.safetensors_models import VOCAB, seeded, tokenizer_json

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
}


def gguf_name(name):
    layer, stem, end = re.fullmatch(r"(?:layers\.(\d+)\.)?(?:mlp\.)?(.+?)(\.weight|\.bias)?", name).groups("")
    return (f"blk.{layer}." if layer else "") + NAMES[stem] + end


def converted(case, name, values):
    """The GGUF tensors that one of transformers' becomes."""
    values, name = values + is_centred(case, name), gguf_name(name)
    if case.architecture == "gpt-oss" and "_exps" in name:
        values = values.swapaxes(1, 2) if name.endswith("weight") else values
        if "gate_up" in name:  # their rows alternate
            return {name.replace("gate_up", part): values[:, at::2] for at, part in enumerate(("gate", "up"))}
    if case.architecture == "minimax-m2":
        name = name.replace("post_attention_norm", "ffn_norm")
    if case.architecture == "muse-glimmer" and name.endswith(("attn_q.weight", "attn_k.weight")):
        size = case.config["head_dim"]
        adjacent = values.reshape(-1, 2, size // 2, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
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
