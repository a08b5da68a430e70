"""Records a small seeded tower of each kind: llama.cpp's converter writes it, and transformers runs it.

Run it in an environment of its own that has torch, torchvision, Pillow and transformers:

    python tests/vision/record.py PATH/TO/convert_hf_to_gguf.py [KIND...]
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers as hf
from PIL import Image
from safetensors.torch import load_file, save_file

RECORDED = Path(__file__).parent / "recorded"
TEXT = {
    "vocab_size": 64,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "pad_token_id": 0,
}
# Neither the FFN nor a patch is a multiple of 32.
VIT = {"hidden_size": 32, "intermediate_size": 40, "num_hidden_layers": 2, "num_attention_heads": 2}
HALVES = {"image_mean": [0.5, 0.4, 0.6], "image_std": [0.5, 0.3, 0.4], "do_normalize": True}
BYTES = {"image_mean": [0.0] * 3, "image_std": [1.0] * 3}


def qwen3vl():
    vision = {"hidden_size": 32, "intermediate_size": 40, "depth": 3, "num_heads": 2, "patch_size": 6}
    vision |= {"out_hidden_size": 32, "num_position_embeddings": 25, "deepstack_visual_indexes": [0, 1]}
    processor = hf.Qwen2VLImageProcessorPil(patch_size=6, **HALVES)

    def run(model, given):
        found = model.model.get_image_features(given["pixel_values"], given["image_grid_thw"])
        levels = [found.pooler_output, *found.deepstack_features]
        return torch.hstack([level if torch.is_tensor(level) else level[0] for level in levels])

    config = hf.Qwen3VLConfig(text_config=TEXT, vision_config=vision)
    return hf.Qwen3VLForConditionalGeneration(config), processor, (60, 36), run


def smolvlm():
    vision = VIT | {"patch_size": 6, "image_size": 48}
    config = hf.Idefics3Config(
        text_config=TEXT | {"model_type": "llama"}, vision_config=vision, scale_factor=2
    )
    processor = hf.Idefics3ImageProcessorPil(
        do_image_splitting=False, size={"longest_edge": 96}, max_image_size={"longest_edge": 48}, **HALVES
    )

    def run(model, given):
        return model.model.get_image_features(given["pixel_values"]).pooler_output

    return hf.Idefics3ForConditionalGeneration(config), processor, (48, 48), run


def gemma3():
    vision = VIT | {"patch_size": 6, "image_size": 72, "vision_use_head": False}
    config = hf.Gemma3Config(text_config=TEXT, vision_config=vision, mm_tokens_per_image=9)

    def run(model, given):
        return model.model.get_image_features(given["pixel_values"]).pooler_output

    processor = hf.Gemma3ImageProcessorPil(image_seq_length=9, **HALVES)
    return hf.Gemma3ForConditionalGeneration(config), processor, (72, 72), run


def run_gemma4(model, given):
    return model.model.get_image_features(given["pixel_values"], given["image_position_ids"]).pooler_output


def gemma4(**options):
    vision = VIT | {"num_key_value_heads": 2, "head_dim": 16, "patch_size": 6, "position_embedding_size": 16}
    config = hf.Gemma4Config(
        text_config=TEXT | {"hidden_size_per_layer_input": 0},
        vision_config=vision | options,
        audio_config=None,
    )
    processor = hf.Gemma4ImageProcessorPil(patch_size=6, max_soft_tokens=70, **BYTES)
    return hf.Gemma4ForConditionalGeneration(config), processor, (72, 36), run_gemma4


def gemma4_unified():
    vision = {"patch_size": 8, "mm_embed_dim": 32, "mm_posemb_size": 8, "output_proj_dims": 32}
    config = hf.Gemma4UnifiedConfig(
        text_config=TEXT, vision_config=vision, audio_config={"audio_embed_dim": 32}
    )
    processor = hf.Gemma4UnifiedImageProcessor(patch_size=8, max_soft_tokens=70, **BYTES)
    return hf.Gemma4UnifiedForConditionalGeneration(config), processor, (72, 48), run_gemma4


KINDS = {
    "qwen3vl": qwen3vl,
    "smolvlm": smolvlm,
    "gemma3": gemma3,
    "gemma4": lambda: gemma4(standardize=True),
    "gemma4-clamped": lambda: gemma4(use_clipped_linears=True),
    "gemma4-unified": gemma4_unified,
}


def seed(model, rng):
    """Values that f16 holds exactly. Every tensor matters, and each clamp has bounds of its own."""
    for name, tensor in model.state_dict().items():
        if name.endswith(("_min", "_max")):
            values = rng.uniform(0.8, 1.6) * (1 if name.endswith("_max") else -1)
        elif tensor.ndim == 1 and not name.endswith("bias"):
            values = rng.uniform(0.6, 1.4, tensor.shape)
        elif tensor.ndim <= 1 or "pos" in name.split(".", 2)[-1].replace("post", ""):
            values = 0.5 * rng.standard_normal(tensor.shape)
        else:
            values = rng.standard_normal(tensor.shape) * tensor[0].numel() ** -0.5
        tensor.copy_(torch.tensor(values).half())


def name_as_published(path):
    """transformers no longer saves Gemma 3's tower under the names that the converter knows."""
    tensors = load_file(path).items()
    save_file(
        {re.sub(r"^vision_tower\.", r"\g<0>vision_model.", name): t.clone() for name, t in tensors}, path
    )


def record(kind, converter):
    model, processor, (width, height), run = KINDS[kind]()
    seed(model.eval(), np.random.RandomState(0))
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        if kind == "gemma3":
            name_as_published(Path(folder) / "model.safetensors")
        processor.save_pretrained(folder)
        out = Path(folder) / "mmproj.gguf"
        options = ["--mmproj", "--outtype", "f16", "--model-name", kind, "--outfile", out]
        subprocess.run([sys.executable, converter, folder, *options], check=True)
        (RECORDED / f"{kind}.gguf").write_bytes(out.read_bytes())
    pixels = np.random.RandomState(1).randint(256, size=(height, width, 3)).astype(np.uint8)
    found = run(model, processor([Image.fromarray(pixels)], do_resize=False, return_tensors="pt"))
    found = found if torch.is_tensor(found) else found[0]
    fields = {
        "recorded_with": f"transformers {hf.__version__}, float32",
        "size": [width, height],
        "vectors": found.reshape(-1, found.shape[-1]).double().numpy().round(5).tolist(),
    }
    (RECORDED / f"{kind}.json").write_text(json.dumps(fields, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    for kind in sys.argv[2:] or KINDS:
        record(kind, sys.argv[1])
