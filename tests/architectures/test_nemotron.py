"""What is particular to Nemotron. test_families.py compares it with transformers."""

import math

import numpy as np
import pytest

from samebit.engine.files.model_file import ModelFile
from samebit.engine.files.synthetic import write_header_only
from samebit.engine.models import squared_experts
from samebit.engine.models.model import Model
from samebit.engine.models.support import check_supported
from samebit.engine.models.workspace import Pass
from samebit.engine.options import EngineOptions
from samebit.engine.protocol import Job, Sampling
from samebit.engine.verify.hardware import check_layers
from samebit.engine.verify.probes import complete
from samebit.kernels.devices import open_backend
from samebit.kernels.errors import Unsupported
from samebit.kernels.memory import I32, Buffer
from samebit.kernels.reference.backend import ReferenceBackend
from samebit.server.bench.models import BenchModel
from tests.architectures import test_families as families
from tests.architectures.family_gguf import arrays, write
from tests.architectures.running import mean_error, outcome, recorded, started
from tests.architectures.test_families import LIMIT, error_of
from tests.architectures.test_qwen35 import head_errors, swapped
from tests.files.refusals import refused
from tests.files.rewriting import split_off_mtp
from tests.files.safetensors_models import seeded

PLAIN, LATENT = "nemotron_h_moe", "nemotron_h_moe-latent"
HEAD_KEYS = {
    ".block_count": 5,
    ".nextn_predict_layers": 1,
    ".feed_forward_length": [0, 64, 0, 0, 64],
    ".attention.head_count_kv": [0, 0, 2, 0, 2],
}


@pytest.mark.parametrize(
    ("name", "field", "value"),
    [
        (PLAIN, "feed_forward.activation", "silu"),
        (PLAIN, "feed_forward.gating", "softmax"),
        (PLAIN, "mixer.rope.frequencies", (1.0,) * 16),
        (LATENT, "feed_forward.mixing_scale", 1.0),
    ],
)
def test_a_mistake_is_noticed(name, field, value, tmp_path, monkeypatch):
    families.test_a_mistake_in_a_family_is_noticed(name, field, value, tmp_path, monkeypatch)


@pytest.mark.parametrize(
    ("ending", "value"),
    [
        *((ending, 0) for ending in ("ssm_d", "ssm_dt.bias", "ssm_conv1d.bias", "exp_probs_b.bias")),
        ("ssm_a", -1),
        ("ssm_norm.weight", 1.3),
    ],
)
def test_a_tensor_that_had_no_effect_would_be_noticed(ending, value, tmp_path):
    families.test_a_tensor_that_had_no_effect_would_be_noticed(PLAIN, ending, value, tmp_path)


def test_groups_in_another_order_would_be_noticed(tmp_path):
    """The two groups' B change places."""
    tensors = arrays(PLAIN)
    for part, first in (("ssm_in.weight", 768), ("ssm_conv1d.weight", 384), ("ssm_conv1d.bias", 384)):
        rows = tensors[f"blk.0.{part}"][first : first + 256]
        rows[:] = np.roll(rows, 128, 0)
    assert error_of(PLAIN, tmp_path, "reference", tensors) > 2 * LIMIT


def test_the_rms_epsilon_wins_where_a_file_has_both(tmp_path):
    keys = {".attention.layer_norm_rms_epsilon": 1e-2, ".attention.layer_norm_epsilon": 1e-6}
    assert error_of(PLAIN, tmp_path, "reference", keys=keys) < LIMIT
    assert error_of(PLAIN, tmp_path, "reference", keys={".attention.layer_norm_epsilon": 1e-6}) > 2 * LIMIT


@pytest.mark.parametrize(
    "keys",
    [
        {".rope.scaling.type": "longrope", ".rope.dimension_count": 84, ".rope.scaling.attn_factor": 2.0},
        {".expert_used_count": [0, 3, 0, 0], ".expert_feed_forward_length": [0, 64, 0, 0]},
        {".expert_feed_forward_length": None, ".expert_gating_func": 2, ".moe_latent_size": 0},
        HEAD_KEYS | {".block_count": 4},  # its MTP block was stripped
    ],
)
def test_other_ways_of_writing_the_keys_give_the_same_model(keys, tmp_path):
    assert error_of(PLAIN, tmp_path, "reference", keys=keys) < LIMIT


def test_a_convolution_may_have_no_bias(tmp_path):
    tensors, prompt = arrays(PLAIN), list(range(9))
    zeroed = {key: values * (not key.endswith("conv1d.bias")) for key, values in tensors.items()}
    absent = {key: values for key, values in tensors.items() if not key.endswith("conv1d.bias")}
    outcomes = [outcome(write(tmp_path / "a.gguf", PLAIN, each), "cpu", prompt) for each in (zeroed, absent)]
    assert outcomes[0] == outcomes[1]


def test_scales_reach_every_part_of_the_shared_expert(tmp_path, device):
    tensors = arrays(PLAIN)
    for part in ("up_shexp", "down_shexp", "up_exps"):
        tensors[f"blk.1.ffn_{part}.weight"] *= 4
        tensors[f"blk.1.ffn_{part}.scale"] = np.full(8 if "exps" in part else 1, 0.25)
    assert error_of(PLAIN, tmp_path, device, tensors) < LIMIT


def test_a_shared_expert_may_stay_whole(tmp_path, device, monkeypatch):
    monkeypatch.setattr(squared_experts, "MOST_SHARED_PARTS", 1)
    assert error_of(PLAIN, tmp_path, device) < LIMIT


def test_a_quantised_shared_expert_is_the_same_whole_or_in_parts(generated, monkeypatch):
    in_parts = outcome(generated("tiny-nemotron", True), "reference", list(range(300, 320)))
    monkeypatch.setattr(squared_experts, "MOST_SHARED_PARTS", 1)
    whole = outcome(generated("tiny-nemotron", True), "reference", list(range(300, 320)))
    assert mean_error(in_parts.prompt_logprobs, whole.prompt_logprobs) < 1e-3


def with_head(name):
    """See record_nemotron_head.py."""
    tensors = arrays(name)
    attention, experts = (
        {key.removeprefix(layer): values for key, values in tensors.items() if key.startswith(layer)}
        for layer in ("blk.2.", "blk.1.")
    )
    experts["post_attention_norm.weight"] = experts.pop("attn_norm.weight")
    block = attention | experts | seeded(recorded(f"{name}-head")["shapes"].items(), 1)
    return tensors | {f"blk.4.{key}": values for key, values in block.items()}


@pytest.mark.parametrize("name", [PLAIN, LATENT])
def test_the_mtp_block_matches_transformers_general_one(name, tmp_path, device):
    errors = head_errors(write(tmp_path / "a.gguf", name, with_head(name), HEAD_KEYS), f"{name}-head", device)
    print(f"{name}'s head on {device}: mean logprob errors {errors}")
    assert errors.max() < 0.02


def test_the_comparison_notices_a_swap_in_the_block(tmp_path):
    tensors = swapped(with_head(PLAIN), "blk.4.attn_norm", "blk.4.post_attention_norm")
    assert (
        head_errors(write(tmp_path / "a.gguf", PLAIN, tensors, HEAD_KEYS), f"{PLAIN}-head", "cpu").min() > 0.1
    )


def test_the_block_drafts_alike_from_a_file_of_its_own(tmp_path, device):
    whole, prompt = write(tmp_path / "a.gguf", LATENT, with_head(LATENT), HEAD_KEYS), list(range(20, 40))
    (tmp_path / "apart").mkdir()
    trunk, head = split_off_mtp(whole, tmp_path / "apart")
    inside = outcome(whole, device, prompt, 12, draft="mtp", draft_max=2)
    assert inside.drafts and inside.reply == outcome(trunk, device, prompt, 12).reply
    assert outcome(trunk, device, prompt, 12, draft="mtp", draft_max=2, draft_model=str(head)) == inside


def test_a_long_copy_that_is_accepted_in_part_leaves_the_bits_of_a_prompt(tmp_path, device):
    """Cheap enough for the emulated GPU. The copy outgrows the log, so the recurrence must catch up."""
    path, phrase = write(tmp_path / "model.gguf", PLAIN), [7] * 6
    hot = Sampling(temperature=1e3, seed=3, logit_bias=((7, 1e5), (8, 1e5 - 2e3)))  # about one 8 in eight
    with started(path, device, context=128, draft="ngram", draft_max=1, copy_max=31) as engine:
        job = Job(prompt=phrase * 6, max_tokens=48, sampling=hot, use_cache=False, record=True)
        (decoded,) = complete(engine, [job])
        whole = job.prompt + [token.id for token in decoded.tokens]
        (scored,) = complete(engine, [Job(prompt=whole, max_tokens=0, prompt_logprobs=True, use_cache=False)])
    assert any(len(span.drafted or ()) > span.end - span.start - 1 > 1 for span in decoded.spans[:-1])
    assert scored.prompt_logprobs[-48:] == decoded.tokens


@pytest.mark.parametrize("name", [PLAIN, LATENT])
def test_each_layer_can_be_verified(name, tmp_path, device):
    path = write(tmp_path / "model.gguf", name, with_head(name), HEAD_KEYS)
    options = EngineOptions(model=str(path))
    finding = check_layers(Model(ModelFile(path)), options, lambda: open_backend(device), ReferenceBackend)
    assert finding.verdict == "pass", finding


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("ssm.state_size", 64),
        ("ssm.conv_kernel", 3),
        ("ssm.inner_size", 480),
        ("ssm.time_step_rank", 3),
        ("expert_count", None),
        ("expert_group_count", 2),
        ("expert_gating_func", 1),
        ("expert_weights_norm", False),
        ("expert_weights_norm", None),
        ("attention.sliding_window", 16),
        ("attention.scale", 0.5),
    ],
)
def test_a_variant_is_refused_by_name_and_may_go_to_the_fallback(key, value, tmp_path):
    with refused(key) as caught:
        check_supported(write(tmp_path / "model.gguf", PLAIN, keys={f".{key}": value}))
    assert caught.type is Unsupported


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({".ssm.group_count": 4}, "ssm.group_count"),
        ({".ssm.group_count": 1, ".ssm.time_step_rank": 65, ".ssm.inner_size": 65 * 64}, "ssm.group_count"),
        ({".ssm.group_count": 3}, "blk.0.ssm_"),
        ({".expert_used_count": 9}, "expert_used_count"),
        ({".feed_forward_length": [0, 64]}, "layer 2 in nemotron_h_moe.feed_forward_length"),
        ({".attention.layer_norm_epsilon": None}, "attention.layer_norm_epsilon"),
        ({".moe_latent_size": 32}, "blk.1.ffn_latent_down.weight"),
    ],
)
def test_keys_that_do_not_fit_are_named(keys, named, tmp_path):
    with refused(named):
        check_supported(write(tmp_path / "model.gguf", PLAIN, keys=keys))


@pytest.mark.parametrize(
    "part", ["0.ssm_in.weight", "3.ssm_d", "1.exp_probs_b.bias", "1.ffn_up_shexp.weight"]
)
def test_a_missing_tensor_is_named(part, tmp_path):
    families.test_a_missing_tensor_is_named(LATENT, f"blk.{part}", tmp_path)


@pytest.mark.parametrize("tensor", ["blk.1.ffn_gate_exps.weight", "blk.1.ffn_up_exps.bias"])
def test_a_tensor_that_it_has_no_place_for_is_named(tensor, tmp_path):
    with refused(tensor):
        check_supported(write(tmp_path / "model.gguf", PLAIN, arrays(PLAIN) | {tensor: np.ones((8, 64))}))


def hollow(shape, folder):
    write_header_only(shape, path := folder / "hollow.gguf")
    return ModelFile(path)


@pytest.mark.parametrize(
    ("shape", "billions", "attention", "states"),
    [("nemotron-nano", 31.6, 6, 23 * 64), ("nemotron-super", 120.7, 8, 40 * 128)],
)
def test_a_generated_shape_has_the_real_sizes(tmp_path, shape, billions, attention, states):
    model, run = Model(hollow(shape, tmp_path)), Pass.measuring()
    model.trunk(run, Buffer.new("sampled", 1, 2, I32))
    head = f"blk.{model.config.layers}."
    weights = sum(math.prod(t.shape) for name, t in model.file.tensors.items() if not name.startswith(head))
    assert round(weights / 1e9, 1) == billions
    assert run.workspace.pools.pages.claimed == attention * 64 * 2 * 256 * 2
    assert 1 < run.workspace.pools.slots.claimed / (states * 64 * 128 * 4) < 1.1


def test_the_benchmark_counts_the_states_that_a_step_reads(tmp_path):
    model = BenchModel("nano", hollow("nemotron-nano", tmp_path), generated=True)
    crowd = 10_000  # so large that it already reads every expert
    assert model.step_bytes(crowd + 1, 0) - model.step_bytes(crowd, 0) == 23 * 64 * 64 * 128 * 4
