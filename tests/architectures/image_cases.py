"""Seeded text models for the recorded towers of tests/vision, which are 32 wide. It needs only NumPy."""

import runpy
from pathlib import Path

import numpy as np

families = runpy.run_path(str(Path(__file__).with_name("family_cases.py")))
PLACEHOLDER, VISION_START = 300, 301
SECTIONS = [8, 4, 4]  # time also has the pairs that the others leave


def _narrow(case, config=(), keys=()):
    return case.having({"hidden_size": 32, **dict(config)}, {"embedding_length": 32, **dict(keys)})


_MROPE = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": SECTIONS, "mrope_interleaved": True}
# The text model, and a token's side in pixels. Flash-Next has Qwen3-VL's tower, without deepstack.
TOWERS = {"qwen4exp": "qwen3vl"}
CASES = {
    "qwen3vl": (
        _narrow(
            families["case"]("qwen3vl", "qwen3_vl_text", 3, {"rope_parameters": _MROPE}, {}),
            keys={"rope.freq_base": 100.0, "rope.dimension_sections": [*SECTIONS, 0]},
        ),
        12,
    ),
    "qwen4exp": (
        _narrow(
            families["CASES"]["qwen4exp"],
            {"indexer_budget": 32},
            {"attention.indexer.top_k": 32, "rope.dimension_sections": [3, 3, 2, 0]}
            | {"ple.image_token_id": PLACEHOLDER, "embedding_length_per_layer_input": 8},
        ),
        12,
    ),
    # With a layer after the full one, or no reply would show how that masks the image.
    "gemma3": (_narrow(families["CASES"]["gemma3"], {"num_hidden_layers": 7}, {"block_count": 7}), 24),
    "gemma4": (
        _narrow(families["CASES"]["gemma4-e"], {"use_bidirectional_attention": "vision", "pad_token_id": 0}),
        18,
    ),
}


def parts(image):
    """Of a prompt that shows the image twice, and outgrows a sliding window."""
    words = np.random.RandomState(1).randint(256, size=24).tolist()
    return [[*words[:4], VISION_START], image, [*words[4:21], VISION_START], image, words[21:]]
