"""Safetensors models, imported and run, against what transformers computed from them. See record.py."""

import numpy as np
import pytest
from gguf import GGMLQuantizationType as TensorType

from samebit.engine.files.importer.convert import convert
from samebit.engine.verify.probes import all_logits
from tests.architectures.running import mean_error, outcome, recorded, started
from tests.files.rewriting import contents, save
from tests.files.safetensors_models import CONFIGS, EVERY_YARN_KEY, YARN, write_safetensors_model


def error_of(name, folder, device, **changes):
    """Float16 holds these weights exactly, so any error is the engine's or the import's."""
    convert(write_safetensors_model(folder, name, **changes), folder / "model.gguf", TensorType.F16)
    record = recorded(name)
    return mean_error(
        outcome(folder / "model.gguf", device, record["tokens"]).prompt_logprobs, record["logprobs"]
    )


@pytest.mark.parametrize("name", CONFIGS)
def test_logprobs_match(name, tmp_path, device):
    assert error_of(name, tmp_path, device) < 0.02


@pytest.mark.parametrize(
    ("name", "mistake"),
    [
        ("llama3", {"rope_scaling": None}),
        ("qwen3-yarn", {"rope_scaling": YARN | {"attention_factor": 1.0}}),
        ("mistral-window", {"sliding_window": 22}),
        ("mistral-window", {"rope_scaling": EVERY_YARN_KEY | {"truncate": True}}),
        ("qwen2-window", {"layer_types": ["sliding_attention"] * 2}),
    ],
)
def test_the_comparison_notices_a_mistake(name, mistake, tmp_path, device):
    assert error_of(name, tmp_path, device, **mistake) > 0.1


@pytest.mark.parametrize(
    ("name", "vision"), [("qwen2", "qwen2vl"), ("qwen3", "qwen3vl"), ("qwen3moe", "qwen3vlmoe")]
)
def test_on_text_a_vision_model_is_its_text_family(name, vision, tmp_path, device):
    convert(write_safetensors_model(tmp_path, name), tmp_path / "model.gguf", TensorType.F16)
    metadata, tensors = contents(tmp_path / "model.gguf")
    pairs, record = CONFIGS[name]["head_dim"] // 2, recorded(name)
    keys = {key.replace(f"{name}.", f"{vision}."): value for key, value in metadata.items()}
    keys |= {"general.architecture": vision, f"{vision}.rope.dimension_sections": [pairs - 20, 10, 10, 0]}
    ours = outcome(save(tmp_path / "vision.gguf", keys, tensors), device, record["tokens"])
    assert mean_error(ours.prompt_logprobs, record["logprobs"]) < 0.02


def divergences(logits, record):
    """Each position's KL(theirs || ours): exact over their best tokens, and unbiased over the tail."""
    shifted = logits - logits.max(axis=1, keepdims=True)
    ours = np.take_along_axis(shifted, np.array(record["ids"]), axis=1)
    ours = ours - np.log(np.exp(shifted).sum(axis=1, keepdims=True, dtype=np.float64))
    theirs, best = np.array(record["logprobs"]), record["best"]
    terms = np.expm1(ours - theirs) - (ours - theirs)  # their mean under `theirs` is the KL
    weights = np.exp(theirs[:, :best])
    return (weights * terms[:, :best]).sum(axis=1) + (1 - weights.sum(axis=1)) * terms[:, best:].mean(axis=1)


def test_smollm_agrees_on_real_text(smollm, device):
    record = recorded("smollm")
    with started(smollm, device, context=1024) as engine:
        logits = all_logits(engine, record["tokens"])
    assert divergences(logits, record).mean() <= 0.01
    assert np.mean(logits.argmax(axis=1) == np.array(record["ids"])[:, 0]) >= 0.95
