"""Small seeded safetensors models. Needs only NumPy, so that transformers' environment can use it."""

import json

import numpy as np

VOCAB = 320
COMMON = {
    "vocab_size": VOCAB,
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-5,
    "rope_theta": 50_000.0,
    "hidden_act": "silu",
    "tie_word_embeddings": False,
    "eos_token_id": 258,
}
LLAMA3_SCALING = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
MOE = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 64, "norm_topk_prob": True}
YARN = {"rope_type": "yarn", "factor": 16.0, "original_max_position_embeddings": 32}
EVERY_YARN_KEY = YARN | {
    "beta_fast": 3.0,
    "beta_slow": 0.5,
    "truncate": False,
    "mscale": 2.0,
    "mscale_all_dim": 1.0,
}
SECOND_LAYER_SLIDES = {"use_sliding_window": True, "sliding_window": 21, "max_window_layers": 1}
CONFIGS = {
    "llama": COMMON | {"model_type": "llama", "tie_word_embeddings": True},
    "llama3": COMMON | {"model_type": "llama", "rope_scaling": LLAMA3_SCALING},
    "qwen2": COMMON | {"model_type": "qwen2", "tie_word_embeddings": True},
    "qwen3": COMMON | {"model_type": "qwen3", "head_dim": 128},
    "qwen3moe": COMMON | {"model_type": "qwen3_moe", "head_dim": 128} | MOE,
    "qwen3-yarn": COMMON | {"model_type": "qwen3", "head_dim": 128, "rope_scaling": YARN},
    "mistral-window": COMMON
    | {"model_type": "mistral", "sliding_window": 21, "rope_scaling": EVERY_YARN_KEY},
    "qwen2-window": COMMON | {"model_type": "qwen2"} | SECOND_LAYER_SLIDES,
}
TEMPLATE = "{% for message in messages %}{{ message.content }}<|im_end|>{% endfor %}"


def shapes(config):
    hidden, head, kind = config["hidden_size"], config["head_dim"], config["model_type"]
    queries, keys = config["num_attention_heads"] * head, config["num_key_value_heads"] * head
    yield "model.embed_tokens.weight", (VOCAB, hidden)
    yield "model.norm.weight", (hidden,)
    if not config["tie_word_embeddings"]:
        yield "lm_head.weight", (VOCAB, hidden)
    for index in range(config["num_hidden_layers"]):
        layer = f"model.layers.{index}"
        yield f"{layer}.input_layernorm.weight", (hidden,)
        yield f"{layer}.post_attention_layernorm.weight", (hidden,)
        yield f"{layer}.self_attn.o_proj.weight", (hidden, queries)
        for part, rows in (("q", queries), ("k", keys), ("v", keys)):
            yield f"{layer}.self_attn.{part}_proj.weight", (rows, hidden)
            if kind == "qwen2":
                yield f"{layer}.self_attn.{part}_proj.bias", (rows,)
            if kind.startswith("qwen3") and part != "v":
                yield f"{layer}.self_attn.{part}_norm.weight", (head,)
        if experts := config.get("num_experts", 0):
            yield f"{layer}.mlp.gate.weight", (experts, hidden)
        width = config["moe_intermediate_size" if experts else "intermediate_size"]
        for mlp in [f"mlp.experts.{expert}" for expert in range(experts)] or ["mlp"]:
            yield f"{layer}.{mlp}.gate_proj.weight", (width, hidden)
            yield f"{layer}.{mlp}.up_proj.weight", (width, hidden)
            yield f"{layer}.{mlp}.down_proj.weight", (hidden, width)


def weights(config, seed=0):
    return seeded(shapes(config), seed)


def seeded(named_shapes, seed=0):
    """Values that bfloat16 and float16 both hold exactly. Every tensor matters to the output."""
    rng, tensors = np.random.RandomState(seed), {}  # this generator's stream is frozen
    for name, shape in named_shapes:
        if "norm" in name:
            values = rng.uniform(0.8, 1.8, shape)
        else:
            values = rng.standard_normal(shape) * (0.5 if name.endswith("bias") else shape[-1] ** -0.5)
        values = (np.round(values * 2**14) / 2**14).astype(np.float32)
        tensors[name] = (values.view(np.uint32) & 0xFFFF0000).view(np.float32)
    return tensors


def write_safetensors(path, tensors, dtype="BF16"):
    entries, data = {"__metadata__": {"format": "pt"}}, b""
    for name, values in tensors.items():
        forms = {"BF16": (values.view(np.uint32) >> 16).astype("<u2"), "F16": values.astype("<f2")}
        raw = forms.get(dtype, values).tobytes()
        span = [len(data), len(data) + len(raw)]
        entries[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": span}
        data += raw
    header = json.dumps(entries).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + data)


def byte_alphabet():
    hidden = [byte for byte in range(256) if not (33 <= byte <= 126 or 161 <= byte <= 255) or byte == 173]
    return [chr(256 + hidden.index(byte) if byte in hidden else byte) for byte in range(256)]


def added_token(token, content, special=True):
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {"id": token, "content": content, "special": special} | flags


def tokenizer_json():
    """Id N < 256 is byte N. Then come two merged tokens and two added ones."""
    vocab = {text: token for token, text in enumerate([*byte_alphabet(), "th", "the"])}
    return {
        "version": "1.0",
        "added_tokens": [added_token(258, "<|im_end|>"), added_token(259, "<think>", special=False)],
        "pre_tokenizer": {
            "type": "ByteLevel",
            "add_prefix_space": False,
            "trim_offsets": True,
            "use_regex": True,
        },
        "model": {"type": "BPE", "vocab": vocab, "merges": ["t h", "th e"]},
    }


def write_json(path, value):
    path.write_text(json.dumps(value))


def write_safetensors_model(folder, name="llama", *, tensors=None, dtype="BF16", shards=1, **changes):
    return write_folder(folder, CONFIGS[name] | changes, tensors or weights(CONFIGS[name]), dtype, shards)


def write_folder(folder, config, tensors, dtype, shards=1):
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / "config.json", config)
    write_json(folder / "tokenizer.json", tokenizer_json())
    write_json(folder / "tokenizer_config.json", {"eos_token": "<|im_end|>", "chat_template": TEMPLATE})
    if shards == 1:
        write_safetensors(folder / "model.safetensors", tensors, dtype)
        return folder
    files = {
        name: f"model-{index % shards + 1:05}-of-{shards:05}.safetensors"
        for index, name in enumerate(tensors)
    }
    for file in set(files.values()):
        write_safetensors(
            folder / file, {name: tensors[name] for name in files if files[name] == file}, dtype
        )
    write_json(folder / "model.safetensors.index.json", {"metadata": {}, "weight_map": files})
    return folder
