"""Gemma, gpt-oss, GLM, MiniMax and Muse against transformers. See record_families.py."""

from dataclasses import replace

import numpy as np
import pytest

from samebit.engine.files.model_file import ModelFile
from samebit.engine.models import attention
from samebit.engine.models.families import FAMILIES
from samebit.engine.models.model import Model
from samebit.engine.models.support import check_supported
from samebit.engine.protocol import Job, Sampling
from samebit.engine.verify.probes import complete
from samebit.kernels.errors import Unsupported
from tests.architectures.family_cases import CASES
from tests.architectures.family_gguf import arrays, write
from tests.architectures.running import mean_error, outcome, recorded, started
from tests.engine import test_oracle
from tests.files.refusals import refused

LIMIT = 0.01


def error_of(name, folder, device, tensors=None, keys=()):
    record, path = recorded(name), write(folder / "model.gguf", name, tensors, keys)
    return mean_error(
        outcome(path, device, record["tokens"], context=128).prompt_logprobs, record["logprobs"]
    )


@pytest.mark.parametrize("name", CASES)
def test_logprobs_match_transformers(name, tmp_path, device):
    error = error_of(name, tmp_path, device)
    print(f"{name} on {device}: mean logprob error {error:.5f}")
    assert error < LIMIT


@pytest.mark.parametrize("name", CASES)
def test_the_oracle_matches(shared, name, device):
    """Its file came from llama.cpp's converter."""
    test_oracle.test_logprobs_match_transformers(shared, device, name, 0.03)


def with_field(spec, path, value):
    """A layer that lacks the part stays as it is."""
    first, _, rest = path.partition(".")
    if not hasattr(spec, first):
        return spec
    return replace(spec, **{first: with_field(getattr(spec, first), rest, value) if rest else value})


@pytest.mark.parametrize(
    ("name", "field", "value"),
    [
        ("gemma3", "feed_forward.activation", "silu"),
        ("gemma3", "mixer.window", 0),
        ("gemma3", "ends.embedding_scale", 1.0),
        ("gemma4", "mixer.value_norm", False),
        ("gemma4", "feed_forward_output.scale", 1.0),
        ("gemma4", "ends.logit_cap", 0.0),
        ("gemma4-moe", "feed_forward.experts.activation", "silu"),
        ("gemma4-moe", "feed_forward.experts.used", 2),
        ("gemma4-e", "last.output.scale", 1.0),
        ("gemma4-e", "mixer.scale", None),
        ("gpt-oss", "feed_forward.activation", "gelu"),
        ("gpt-oss", "mixer.window", 25),
        ("glm4moe", "feed_forward.mixing_scale", 1.0),
        ("deepseek2", "mixer.scale", None),
        ("mistral3", "mixer.temperature", None),
        ("minimax-m2", "feed_forward.used", 4),
        ("muse-glimmer", "mixer_output.eps", None),
        ("muse-glimmer", "ends.embedding_norm", False),
    ],
)
def test_a_mistake_in_a_family_is_noticed(name, field, value, tmp_path, monkeypatch):
    family = FAMILIES[CASES[name].architecture]

    def read_layers(source, count):
        return [with_field(layer, field, value) for layer in family.read_layers(source, count)]

    def read_ends(source):
        return with_field(family.read_ends(source), field.removeprefix("ends."), value)

    mistaken = replace(family, read_layers=read_layers, read_ends=read_ends)
    monkeypatch.setitem(FAMILIES, CASES[name].architecture, mistaken)
    assert error_of(name, tmp_path, "reference") > 2 * LIMIT


@pytest.mark.parametrize(
    ("name", "ending", "value"),
    [
        ("gemma4", "rope_freqs.weight", 1),
        ("gemma4-moe", "ffn_down_exps.scale", 1),
        ("gemma4-moe", "ffn_gate_inp.scale", 8),
        ("gemma4-e", "per_layer_token_embd.weight", 0),
        ("gpt-oss", "attn_sinks.weight", -100),
        *(("gpt-oss", f"ffn_{part}.bias", 0) for part in ("gate_inp", "gate_exps", "up_exps", "down_exps")),
        ("glm4moe", "exp_probs_b.bias", 0),
        ("minimax-m2", "exp_probs_b.bias", 0),
    ],
)
def test_a_tensor_that_had_no_effect_would_be_noticed(name, ending, value, tmp_path):
    tensors = {
        key: np.full_like(old, value) if key.endswith(ending) else old for key, old in arrays(name).items()
    }
    assert error_of(name, tmp_path, "reference", tensors) > 2 * LIMIT


def test_gemma_experts_may_have_separate_gate_and_up_tensors(tmp_path):
    tensors = arrays("gemma4-moe")
    for key in [key for key in tensors if "gate_up" in key]:
        halves = np.split(tensors.pop(key), 2, axis=1)
        tensors |= {
            key.replace("gate_up", part): half for part, half in zip(("gate", "up"), halves, strict=True)
        }
    assert error_of("gemma4-moe", tmp_path, "reference", tensors) < LIMIT


@pytest.mark.parametrize("merged", [False, True])
def test_keys_and_values_left_in_sharing_layers_are_ignored(tmp_path, merged):
    tensors = arrays("gemma4-e")
    for part in ("k", "k_norm", "v"):
        tensors[f"blk.4.attn_{part}.weight"] = tensors[f"blk.0.attn_{part}.weight"]
    for layer in (0, 4) if merged else ():
        parts = [tensors.pop(f"blk.{layer}.attn_{part}.weight") for part in "qkv"]
        tensors[f"blk.{layer}.attn_qkv.weight"] = np.concatenate(parts)
    assert error_of("gemma4-e", tmp_path, "reference", tensors) < LIMIT


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("gemma3", "rope.freq_base_swa", 1e6),
        ("gemma3", "rope.scaling.factor", 1.0),
        ("gemma3", "attention.sliding_window_pattern", 3),
        ("gemma4", "rope.freq_base_swa", 1e6),
        ("gpt-oss", "rope.scaling.yarn_attn_factor", 1.0),
        ("gpt-oss", "attention.sliding_window_pattern", [False, True]),
    ],
)
def test_another_rope_or_pattern_of_windows_is_noticed(name, key, value, tmp_path):
    assert error_of(name, tmp_path, "reference", keys={f".{key}": value}) > 2 * LIMIT


def test_reading_an_earlier_layers_cache_is_noticed(tmp_path, monkeypatch):
    last_like = attention.last_like
    monkeypatch.setattr(attention, "last_like", lambda spec, others: last_like(spec, others[:2]))
    assert error_of("gemma4-e", tmp_path, "reference") > 2 * LIMIT


def test_gemma3_27b_scales_scores_by_its_width(tmp_path):
    tensors = arrays("gemma3")
    first = {key: values for key, values in tensors.items() if key.startswith("blk.0.")}
    tensors |= {f"blk.{index}.{key[6:]}": values for index in range(62) for key, values in first.items()}
    model = Model(ModelFile(write(tmp_path / "deep.gguf", "gemma3", tensors, {".block_count": 62})))
    assert [spec.mixer.scale for spec in model.config.specs] == pytest.approx([(96 / 4) ** -0.5] * 62)


def test_suppressed_tokens_are_never_chosen(tmp_path, device):
    path = write(tmp_path / "model.gguf", "gemma4", keys={"tokenizer.ggml.suppress_tokens": [7, 300]})
    favoured = Sampling(temperature=1.0, logit_bias=((7, 100.0), (300, 100.0), (8, 50.0)))
    with started(path, device) as engine:
        (output,) = complete(
            engine, [Job(prompt=[1, 7], max_tokens=4, sampling=favoured, prompt_logprobs=True)]
        )
    assert [token.id for token in output.tokens] == [8] * 4
    assert -np.inf < output.prompt_logprobs[0].logprob < -1e6


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("gemma3", "attn_logit_softcapping", 50.0),
        ("gemma3", "attention.causal", False),
        ("gemma4", "hidden_activation", "silu"),
        ("gemma4", "attention.scale", 0.125),
        ("gemma4-e", "embedding_length_per_layer_input", 0),
        ("gemma4-moe", "expert_gating_func", 2),
        ("gpt-oss", "swiglu_clamp_exp", 10.0),
        ("gpt-oss", "rope.freq_base_swa", 1e4),
        ("glm4moe", "expert_group_count", 4),
        ("glm4moe", "expert_weights_norm", False),
        *(("deepseek2", "expert_gating_func", value) for value in (None, 1)),
        *(("deepseek2", "expert_weights_norm", value) for value in (None, False)),
        ("deepseek2", "rope.scaling.type", "yarn"),
        ("deepseek2", "attention.q_lora_rank", None),
        ("deepseek2", "attention.kv_lora_rank", 256),
        ("deepseek2", "attention.temperature_scale", 0.1),
        ("minimax-m2", "expert_gating_func", 1),
        ("muse-glimmer", "rope.scaling.factor", 4.0),
    ],
)
def test_a_variant_that_is_not_implemented_is_refused_by_name(name, key, value, tmp_path):
    with refused("no place" if value == 0 and "layer_input" in key else key) as caught:
        check_supported(write(tmp_path / "model.gguf", name, keys={f".{key}": value}))
    assert caught.type is Unsupported


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        ("gemma3", "blk.2.post_ffw_norm.weight"),
        ("gemma4-moe", "blk.1.ffn_gate_inp.scale"),
        ("gemma4-e", "per_layer_model_proj.weight"),
        ("gpt-oss", "blk.0.ffn_up_exps.bias"),
    ],
)
def test_a_missing_tensor_is_named(name, tensor, tmp_path):
    tensors = arrays(name)
    del tensors[tensor]
    with refused(f"lacks the tensor {tensor}"):
        check_supported(write(tmp_path / "model.gguf", name, tensors))
