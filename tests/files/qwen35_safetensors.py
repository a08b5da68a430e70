"""Small Qwen3.5 safetensors models with an MTP head. Like safetensors_models.py, this needs only NumPy."""

import numpy as np

# Attention lies below a DeltaNet layer, and no two head counts are equal, so that no mix-up cancels out.
COMMON = {
    "vocab_size": 320,
    "hidden_size": 128,
    "num_hidden_layers": 3,
    "mtp_num_hidden_layers": 1,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 256,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_conv_kernel_dim": 4,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-6,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e7,
        "partial_rotary_factor": 0.25,
        "mrope_section": [11, 11, 10],
        "mrope_interleaved": True,
    },
    "eos_token_id": 258,
}
DENSE = {"architectures": ["Qwen3_5ForCausalLM"], "model_type": "qwen3_5_text", "intermediate_size": 192}
MOE = {"architectures": ["Qwen3_5MoeForCausalLM"], "model_type": "qwen3_5_moe_text", "num_experts": 8}
MOE |= {"num_experts_per_tok": 2, "moe_intermediate_size": 64, "shared_expert_intermediate_size": 96}
CONFIGS = {
    "qwen35": COMMON | DENSE | {"tie_word_embeddings": True},
    "qwen35moe": COMMON | MOE | {"tie_word_embeddings": False},
}


def shapes(config):
    hidden = config["hidden_size"]
    yield "model.embed_tokens.weight", (config["vocab_size"], hidden)
    if not config["tie_word_embeddings"]:
        yield "lm_head.weight", (config["vocab_size"], hidden)
    for norm in ("model.norm", "mtp.norm", "mtp.pre_fc_norm_embedding", "mtp.pre_fc_norm_hidden"):
        yield f"{norm}.weight", (hidden,)
    yield "mtp.fc.weight", (hidden, 2 * hidden)
    layers = {f"model.layers.{index}": kind for index, kind in enumerate(config["layer_types"])}
    for layer, kind in (layers | {"mtp.layers.0": "full_attention"}).items():
        mixer = attention(config) if kind == "full_attention" else delta_net(config)
        norms = {"input_layernorm.weight": (hidden,), "post_attention_layernorm.weight": (hidden,)}
        for name, shape in (norms | mixer | feed_forward(config)).items():
            yield f"{layer}.{name}", shape


def attention(config):
    hidden, head = config["hidden_size"], config["head_dim"]
    queries, keys = config["num_attention_heads"] * head, config["num_key_value_heads"] * head
    parts = {"q_proj": (2 * queries, hidden), "k_proj": (keys, hidden), "v_proj": (keys, hidden)}
    parts |= {"o_proj": (hidden, queries), "q_norm": (head,), "k_norm": (head,)}
    return {f"self_attn.{name}.weight": shape for name, shape in parts.items()}


def delta_net(config):
    hidden, heads, head = (
        config["hidden_size"],
        config["linear_num_value_heads"],
        config["linear_key_head_dim"],
    )
    channels = (2 * config["linear_num_key_heads"] + heads) * head
    parts = {"in_proj_qkv": (channels, hidden), "in_proj_z": (heads * head, hidden)}
    parts |= {"in_proj_a": (heads, hidden), "in_proj_b": (heads, hidden), "out_proj": (hidden, heads * head)}
    parts |= {"conv1d": (channels, 1, config["linear_conv_kernel_dim"]), "norm": (head,)}
    named = {f"{name}.weight": shape for name, shape in parts.items()} | {
        "A_log": (heads,),
        "dt_bias": (heads,),
    }
    return {f"linear_attn.{name}": shape for name, shape in named.items()}


def feed_forward(config):
    hidden = config["hidden_size"]

    def swiglu(name, inner):
        parts = {"gate": (inner, hidden), "up": (inner, hidden), "down": (hidden, inner)}
        return {f"{name}.{part}_proj.weight": shape for part, shape in parts.items()}

    if not (experts := config.get("num_experts")):
        return swiglu("mlp", config["intermediate_size"])
    inner = config["moe_intermediate_size"]
    return swiglu("mlp.shared_expert", config["shared_expert_intermediate_size"]) | {
        "mlp.gate.weight": (experts, hidden),
        "mlp.shared_expert_gate.weight": (1, hidden),
        "mlp.experts.gate_up_proj": (experts, 2 * inner, hidden),
        "mlp.experts.down_proj": (experts, hidden, inner),
    }


def is_centred(name):
    """These norms multiply by one plus their weight."""
    return "norm" in name and "linear_attn" not in name


def adjusted(tensors):
    """Seeded values in Qwen3.5's conventions, with DeltaNet heads that remember from 2 to 200 tokens."""
    for name, values in tensors.items():
        if is_centred(name):
            values -= 1
        if name.endswith("dt_bias"):
            values -= np.arange(len(values))
    return tensors
