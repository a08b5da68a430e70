"""Seeded cases for families that are not imported from safetensors.

Each has transformers' configuration and, written apart from it, the keys of its GGUF file. This needs
only NumPy, so that transformers' environment can use it.
"""

from typing import NamedTuple

import numpy as np

WINDOW = 24
SLIDING, FULL, RECURRENT = "sliding_attention", "full_attention", "linear_attention"


class Case(NamedTuple):
    architecture: str
    config: dict
    keys: dict

    def having(self, config, keys):
        return Case(self.architecture, self.config | config, self.keys | keys)


def case(architecture, model_type, layers, config, keys):
    sizes = {"vocab_size": 320, "hidden_size": 96, "intermediate_size": 160, "num_hidden_layers": layers}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32, "rms_norm_eps": 1e-6}
    sizes |= dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"])
    usual = {"block_count": layers, "context_length": 512, "embedding_length": 96, "feed_forward_length": 160}
    usual |= {
        "attention.head_count": 4,
        "attention.head_count_kv": 2,
        "attention.layer_norm_rms_epsilon": 1e-6,
    }
    usual |= {"attention.key_length": 32, "attention.value_length": 32}
    return Case(architecture, {"model_type": model_type} | sizes | config, usual | keys)


def _gemma3(layers, score_scale):
    ropes = {
        SLIDING: {"rope_type": "default", "rope_theta": 1e4},
        FULL: {"rope_type": "linear", "rope_theta": 1e6, "factor": 8.0},
    }
    config = {"sliding_window": WINDOW, "query_pre_attn_scalar": score_scale, "rope_parameters": ropes}
    keys = {"attention.sliding_window": WINDOW, "rope.freq_base": 1e6}
    keys |= {"rope.scaling.type": "linear", "rope.scaling.factor": 8.0}
    return case("gemma3", "gemma3_text", layers, config, keys)


def _gemma4(layers):
    slides = [layer % 2 == 0 for layer in range(layers)]
    config = {"layer_types": [SLIDING if each else FULL for each in slides], "sliding_window": WINDOW}
    config |= {"global_head_dim": 64, "final_logit_softcapping": 6.0, "hidden_size_per_layer_input": 0}
    keys = {"attention.sliding_window_pattern": slides, "attention.sliding_window": WINDOW}
    keys |= {"final_logit_softcapping": 6.0, "rope.freq_base": 1e6, "rope.freq_base_swa": 1e4}
    for key in ("attention.key_length", "attention.value_length", "rope.dimension_count"):
        keys |= {key: 64, f"{key}_swa": 32}
    return case("gemma4", "gemma4_text", layers, config, keys)


def _experts(inner):
    return {"expert_count": 8, "expert_used_count": 3, "expert_feed_forward_length": inner}


_YARN = {"factor": 32.0, "original_max_position_embeddings": 4096, "truncate": False, "rope_theta": 150_000.0}
_MINISTRAL_ROPE = {
    "rope_type": "yarn",
    "rope_theta": 1e4,
    "factor": 32.0,
    "original_max_position_embeddings": 16,
}
_MINISTRAL_ROPE |= {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.3}
_HALF_ROPE = {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.5}


def _delta_net(architecture, model_type, kinds):
    """No two head counts are equal, so that no mix-up cancels out."""
    config = {"layer_types": kinds, "linear_num_key_heads": 2, "linear_num_value_heads": 6}
    config |= {"num_experts": 8, "num_experts_per_tok": 3, "rope_parameters": _HALF_ROPE}
    config |= {"moe_intermediate_size": 64, "shared_expert_intermediate_size": 32, "linear_key_head_dim": 128}
    keys = {"ssm.group_count": 2, "ssm.time_step_rank": 6, "ssm.state_size": 128, "ssm.conv_kernel": 4}
    keys |= _experts(64) | {"expert_shared_feed_forward_length": 32, "rope.dimension_count": 16}
    return case(architecture, model_type, len(kinds), config, keys)


def _flash_next():
    config = {"output_gate_type": "sigmoid", "hc_count": 4, "hc_lowrank": 32}
    keys = {"hyper_connection.count": 4, "hyper_connection.low_rank": 32}
    config |= {"indexer_n_heads": 8, "indexer_kv_heads": 1, "indexer_head_dim": 64}
    keys |= {"attention.indexer.head_count": 8, "attention.indexer.key_length": 64}
    # At this budget, no row's last chosen block nearly ties with the next, so rounding cannot swap them.
    config |= {"indexer_budget": 56, "indexer_compress_ratio": 4}
    keys |= {"attention.indexer.top_k": 56, "attention.compress_ratios": [4, 0]}
    # The recorded tokens have the boundary three times. transformers derives the hash's numbers.
    config |= {"ple_layer_ids": [2], "heads_per_ngram": 2, "ngram_vocab_size_base": 60, "eos_token_id": 313}
    keys |= {"ple.layers": [1], "ple.heads_per_ngram": 2, "ple.ngram_size": 3, "ple.eos_token_id": 313}
    keys |= {"ple.head_vocab_sizes": [61, 67, 71, 73], "ple.head_offsets": [0, 61, 128, 199]}
    multipliers = np.array([25912437101140037, 21043097849633001, 26491075874708125], np.uint64)
    keys |= {
        "ple.layer_multipliers": multipliers,
        "ple.conv_kernel": 4,
        "embedding_length_per_layer_input": 24,
    }
    config["rope_parameters"] = _HALF_ROPE | {"mrope_section": [3, 3, 2], "mrope_interleaved": True}
    return _delta_net("qwen4exp", "qwen4_exp_text", [FULL, RECURRENT]).having(config, keys)


def _lfm2(architecture, model_type):
    config = {"layer_types": ["conv", FULL, "conv"], "norm_eps": 1e-6, "block_auto_adjust_ff_dim": False}
    config |= {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4}}
    return case(
        architecture, model_type, 3, config, {"attention.head_count_kv": [0, 2, 0], "shortconv.l_cache": 3}
    )


def _nemotron(shared, latent=None):
    """Six heads in two groups, and a Mamba layer on each side of attention."""
    kinds = [RECURRENT, "moe", FULL, RECURRENT]
    config = {"layers_block_type": kinds, "mamba_num_heads": 6, "n_groups": 2, "layer_norm_epsilon": 1e-2}
    config |= {"n_routed_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 64}
    config |= {"moe_shared_expert_intermediate_size": shared, "moe_latent_size": latent}
    config |= {"routed_scaling_factor": 2.5, "chunk_size": 32}
    keys = {"feed_forward_length": [0, 64, 0, 0], "attention.head_count_kv": [0, 0, 2, 0]}
    keys |= {"attention.layer_norm_rms_epsilon": None, "attention.layer_norm_epsilon": 1e-2}
    keys |= {"ssm.time_step_rank": 6, "ssm.group_count": 2, "ssm.inner_size": 384, "ssm.state_size": 128}
    keys |= _experts(64) | {"expert_shared_feed_forward_length": shared, "moe_latent_size": latent}
    keys |= {"expert_weights_scale": 2.5, "expert_weights_norm": True}
    keys |= {"ssm.conv_kernel": 4, "rope.dimension_count": 32}
    return case("nemotron_h_moe", "nemotron_h", len(kinds), config, keys)


CASES = {
    "nemotron_h_moe": _nemotron(shared=128),
    "nemotron_h_moe-latent": _nemotron(shared=160, latent=32),
    "qwen3next": _delta_net("qwen3next", "qwen3_next", [RECURRENT, FULL]),
    "qwen4exp": _flash_next(),
    "lfm2": _lfm2("lfm2", "lfm2"),
    "lfm2moe": _lfm2("lfm2moe", "lfm2_moe").having(
        {"num_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 64, "num_dense_layers": 1},
        _experts(64) | {"leading_dense_block_count": 1, "expert_gating_func": 2},
    ),
    "gemma3": _gemma3(6, score_scale=32),
    "gemma4": _gemma4(2).having(
        {"attention_k_eq_v": True, "num_global_key_value_heads": 1}, {"attention.head_count_kv": [2, 1]}
    ),
    "gemma4-moe": _gemma4(2).having(
        {"enable_moe_block": True, "num_experts": 8, "top_k_experts": 3, "moe_intermediate_size": 96},
        _experts(96),
    ),
    "gemma4-e": _gemma4(6).having(
        {"hidden_size_per_layer_input": 32, "vocab_size_per_layer_input": 320}
        | {"num_kv_shared_layers": 2, "use_double_wide_mlp": True},
        {"embedding_length_per_layer_input": 32, "attention.shared_kv_layers": 2}
        | {"feed_forward_length": [160] * 4 + [320] * 2},
    ),
    "gpt-oss": case(
        "gpt-oss",
        "gpt_oss",
        2,
        {"num_local_experts": 8, "num_experts_per_tok": 3, "sliding_window": WINDOW}
        | {"rope_parameters": {"rope_type": "yarn"} | _YARN},
        _experts(160)
        | {"attention.sliding_window": WINDOW, "rope.freq_base": 150_000.0, "rope.scaling.type": "yarn"}
        | {"rope.scaling.factor": 32.0, "rope.scaling.original_context_length": 4096},
    ),
    "glm4moe": case(
        "glm4moe",
        "glm4_moe",
        2,
        {"n_routed_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 64, "n_shared_experts": 2}
        | {"routed_scaling_factor": 2.5, "use_qk_norm": True, "attention_bias": True}
        | {"rope_parameters": _HALF_ROPE},
        _experts(64)
        | {"expert_shared_count": 2, "expert_weights_scale": 2.5, "expert_weights_norm": True}
        | {"leading_dense_block_count": 1, "rope.dimension_count": 16},
    ),
    "deepseek2": case(
        "deepseek2",
        "glm4_moe_lite",
        2,
        {"n_routed_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 64, "q_lora_rank": 64}
        | {"num_key_value_heads": 4, "head_dim": 64, "qk_nope_head_dim": 32, "v_head_dim": 64},
        _experts(64)
        | {"expert_shared_count": 1, "expert_weights_scale": 1.8, "expert_weights_norm": True}
        | {"leading_dense_block_count": 1, "rope.dimension_count": 64, "expert_gating_func": 2}
        | {"attention.head_count_kv": 1, "attention.key_length": 576, "attention.value_length": 512}
        | {"attention.key_length_mla": 96, "attention.value_length_mla": 64}
        | {"attention.q_lora_rank": 64, "attention.kv_lora_rank": 512},
    ),
    "mistral3": case(
        "mistral3",
        "ministral3",
        2,
        {"max_position_embeddings": 512, "rope_parameters": _MINISTRAL_ROPE},
        {"rope.scaling.type": "yarn", "rope.scaling.factor": 32.0, "rope.scaling.original_context_length": 16}
        | {"rope.scaling.yarn_log_multiplier": 1.0, "attention.temperature_scale": 0.3},
    ),
    "minimax-m2": case(
        "minimax-m2",
        "minimax_m2",
        2,
        {"num_local_experts": 8, "num_experts_per_tok": 3, "rope_parameters": _HALF_ROPE},
        _experts(160) | {"expert_gating_func": 2, "rope.dimension_count": 16},
    ),
    "muse-glimmer": case(
        "muse-glimmer",
        "muse_glimmer_text",
        4,
        {"sliding_window": WINDOW, "final_logit_softcapping": 6.0, "output_multiplier": 0.7}
        | {"qk_scale_factor": 2.0},
        {"attention.sliding_window": WINDOW, "final_logit_softcapping": 6.0, "logit_scale": 0.7},
    ),
}


def is_centred(case, name):
    """Whether transformers adds one to this norm's weights."""
    if case.architecture in ("qwen3next", "qwen4exp"):
        return "norm" in name and "linear_attn" not in name
    endings = {"gemma3": "norm.weight", "muse-glimmer": "layernorm.weight"}
    return name.endswith(endings.get(case.architecture, ()))


def adjusted(case, tensors):
    """Seeded values, moved to where each tensor matters. They stay exact in float16."""

    def moved(name, values):
        if name.endswith(("layer_scalar", "per_expert_scale", "router.scale")):
            return np.where(values > 0, 1.5, 0.5) * (8 if "router.scale" in name else 1)
        if name.endswith("dt_bias"):
            return values - np.arange(len(values))  # so that heads remember from 2 to 200 tokens
        if name.endswith("ngram_embedding.weight"):
            return values * 4
        if name.endswith("sinks"):
            return values + 4
        if case.architecture == "gemma4" and name.endswith("q_norm.weight"):
            return values / 8  # in place of a scale on the scores
        if case.architecture == "gpt-oss" and name.endswith("gate_up_proj"):
            return values * 8  # so that both clamps act
        if case.architecture == "gpt-oss" and name.endswith("down_proj"):
            return values / 16
        if case.architecture.startswith("gemma") and "layers.1.pre_feedforward_layernorm." in name:
            return values * 512  # ffn_down's input then passes float16's range, as in trained models
        if case.architecture == "muse-glimmer" and name.endswith("o_proj.weight"):
            return values / 512  # so that its norm's own epsilon matters
        return values * 2 if name in ("norm.weight", "norm_f.weight") else values

    return {
        name: (moved(name, values) - is_centred(case, name)).astype(np.float32)
        for name, values in tensors.items()
    }
