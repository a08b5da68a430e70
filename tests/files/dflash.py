"""A DFlash or DFlash2 drafter with seeded weights, for any model."""

import gguf
import numpy as np

from samebit.engine.files.model_file import ModelFile
from tests.files.rewriting import floats, save, stored

HEADS, KV_HEADS, DIM, INNER, LAYERS, WINDOW, TAPS, GROUP, RANK = 4, 2, 64, 128, 2, 24, 2, 16, 32


def dflash_contents(target, second, quantized=True, flat=False):
    """Its first layer slides, and its second sees everything. A `flat` one favours no token."""
    vocabulary, width = ModelFile(target).tensors["token_embd.weight"].shape
    rng, tensors = np.random.default_rng(second), {}
    settings = {
        "block_count": LAYERS,
        "block_size": 8 if second else 12,
        "embedding_length": width,
        "feed_forward_length": INNER,
        "target_layers": [2, 1],
        "rope.freq_base": 1e4,
        "attention.head_count": HEADS,
        "attention.head_count_kv": KV_HEADS,
        "attention.key_length": DIM,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "attention.sliding_window": WINDOW,
        "attention.sliding_window_pattern": [True, False],
    }

    def matrix(name, rows, columns, gain=1.0):
        values = rng.normal(0, gain * columns**-0.5, (rows, columns)).astype(np.float32)
        kind = gguf.GGMLQuantizationType.Q8_0 if quantized else gguf.GGMLQuantizationType.F32
        tensors[f"{name}.weight"] = stored(name, kind, values.shape, gguf.quantize(values, kind))

    def norm(name, size):
        tensors[f"{name}.weight"] = floats(name, rng.uniform(0.5, 1.5, size))

    matrix("fc", width, 2 * width)
    if flat:
        tensors["output.weight"] = floats("output.weight", np.ones((vocabulary, width)))
    norm("enc.output_norm", width)
    norm("output_norm", width)
    for block in (f"blk.{index}" for index in range(LAYERS)):
        for name, size in (
            ("attn_norm", width),
            ("ffn_norm", width),
            ("attn_q_norm", DIM),
            ("attn_k_norm", DIM),
        ):
            norm(f"{block}.{name}", size)
        for name, rows in (("q", HEADS * DIM), ("k", KV_HEADS * DIM), ("v", KV_HEADS * DIM)):
            matrix(f"{block}.attn_{name}", rows, width)
        matrix(f"{block}.attn_output", width, HEADS * DIM)
        matrix(f"{block}.ffn_gate", INNER, width)
        matrix(f"{block}.ffn_up", INNER, width)
        matrix(f"{block}.ffn_down", width, INNER)
        for name in (f"{block}.attn_conv", f"{block}.ffn_conv") if second else ():
            tensors[f"{name}_base"] = floats(name, rng.uniform(0, 1, (2, TAPS, width)))
            matrix(f"{name}_proj", 2 * TAPS * width // GROUP, width, 0.3)
    if second:
        settings |= {"conv_kernel_size": TAPS, "conv_group_size": GROUP, "attention.causal": False}
        settings |= {"selector_rank": RANK, "selector_top_k": 16}
        matrix("selector_hidden", RANK, width)
        matrix("selector_predecessor", vocabulary, RANK, 3)
        matrix("selector_successor", vocabulary, RANK, 3)
    metadata = {f"dflash.{key}": value for key, value in settings.items()}
    return metadata | {
        "general.architecture": "dflash",
        "tokenizer.ggml.mask_token_id": vocabulary - 1,
    }, tensors


def write_dflash(path, target, second, **form):
    return save(path, *dflash_contents(target, second, **form))
