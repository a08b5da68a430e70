"""GLM, MiniMax, Ministral and Muse: the traps of each, GLM's MTP blocks, and their generated shapes."""

import math

import numpy as np
import pytest

from samebit.engine.files.model_file import ModelFile
from samebit.engine.files.synthetic import write_header_only
from samebit.engine.models.families.deepseek2 import GLM_VOCABULARY
from samebit.engine.models.model import Model
from samebit.engine.models.support import check_supported
from samebit.engine.models.workspace import Pass
from samebit.kernels import ops
from samebit.kernels.errors import Unsupported
from samebit.kernels.memory import I32, Buffer
from samebit.server.cli.main import main
from tests.architectures import test_families
from tests.architectures.family_gguf import arrays, write
from tests.architectures.running import outcome, recorded
from tests.architectures.test_families import LIMIT, error_of
from tests.architectures.test_qwen35 import head_errors, swapped
from tests.files.dflash import write_dflash
from tests.files.refusals import refused
from tests.files.rewriting import split_off_mtp
from tests.files.safetensors_models import seeded

HEAD_KEYS = {".block_count": 3, ".nextn_predict_layers": 1}
SAMPLED = Buffer.new("sampled", 1, 2, I32)


def with_head(name):
    """See record_glm_heads.py."""
    tensors, own = arrays(name), seeded(recorded(f"{name}-head")["shapes"].items(), 1)
    block = {key.removeprefix("blk.1."): values for key, values in tensors.items() if "blk.1." in key}
    return tensors | {f"blk.2.{key}": values for key, values in (block | own).items()}


@pytest.mark.parametrize("name", ["glm4moe", "deepseek2"])
def test_the_mtp_block_matches_transformers_general_one(name, tmp_path, device):
    errors = head_errors(write(tmp_path / "a.gguf", name, with_head(name), HEAD_KEYS), f"{name}-head", device)
    print(f"{name}'s head on {device}: mean logprob errors {errors}")
    assert errors.max() < 0.02


def test_the_comparison_notices_a_swap_in_the_block(tmp_path):
    path = write(
        tmp_path / "a.gguf", "deepseek2", swapped(with_head("deepseek2"), "enorm", "hnorm"), HEAD_KEYS
    )
    assert head_errors(path, "deepseek2-head", "cpu").min() > 0.1


@pytest.mark.parametrize("name", ["glm4moe", "deepseek2"])
def test_the_block_drafts_alike_from_a_file_of_its_own(name, tmp_path, device):
    whole, prompt = write(tmp_path / "a.gguf", name, with_head(name), HEAD_KEYS), list(range(20, 40))
    (tmp_path / "apart").mkdir()
    trunk, head = split_off_mtp(whole, tmp_path / "apart")
    inside = outcome(whole, device, prompt, 12, draft="mtp", draft_max=2)
    assert inside.drafts and inside.reply == outcome(trunk, device, prompt, 12).reply
    assert outcome(trunk, device, prompt, 12, draft="mtp", draft_max=2, draft_model=str(head)) == inside


@pytest.mark.parametrize(
    ("name", "field", "value"),
    [
        ("deepseek2", "mixer.rope.adjacent_pairs", False),
        ("deepseek2", "feed_forward.mixing_scale", 1.0),
        ("glm4moe", "mixer.rope.adjacent_pairs", True),
        ("minimax-m2", "mixer.rope.adjacent_pairs", True),
        ("mistral3", "mixer.rope.magnitude", 1 + 0.1 * math.log(32)),  # YaRN's usual factor
        ("mistral3", "mixer.rope.adjacent_pairs", False),
        ("muse-glimmer", "mixer.window", 0),
        ("muse-glimmer", "mixer.rope.adjacent_pairs", False),
        ("muse-glimmer", "ends.logit_scale", 1.0),
        ("muse-glimmer", "ends.logit_cap", 0.0),
    ],
)
def test_a_mistake_is_noticed(name, field, value, tmp_path, monkeypatch):
    test_families.test_a_mistake_in_a_family_is_noticed(name, field, value, tmp_path, monkeypatch)


@pytest.mark.parametrize(
    ("name", "ending", "value"),
    [
        *(("deepseek2", f"attn_{part}_a_norm.weight", 1) for part in ("q", "kv")),
        ("deepseek2", "exp_probs_b.bias", 0),
        ("deepseek2", "ffn_down_shexp.weight", 0),
        *(("glm4moe", f"attn_{part}.bias", 0) for part in "qkv"),
        *(("minimax-m2", f"attn_{part}_norm.weight", 1.3) for part in "qk"),
        ("muse-glimmer", "attn_gate.weight", 0),
        ("muse-glimmer", "attn_q_norm.weight", 1),
    ],
)
def test_a_tensor_that_had_no_effect_would_be_noticed(name, ending, value, tmp_path):
    test_families.test_a_tensor_that_had_no_effect_would_be_noticed(name, ending, value, tmp_path)


@pytest.mark.parametrize(
    ("name", "key"), [("glm4moe", "expert_weights_norm"), ("minimax-m2", "expert_gating_func")]
)
def test_routing_needs_no_key(name, key, tmp_path):
    assert error_of(name, tmp_path, "reference", keys={f".{key}": None}) < LIMIT


def test_an_early_flash_file_is_known_by_its_vocabulary(tmp_path):
    tensors = arrays("deepseek2")
    del tensors["output.weight"]
    tensors["token_embd.weight"] = np.zeros((GLM_VOCABULARY, 96), np.float16)
    path = write(tmp_path / "early.gguf", "deepseek2", tensors, {".expert_gating_func": None})
    assert Model(ModelFile(path)).config.specs[1].feed_forward.gating == "sigmoid"


def unsplit(tensors):
    kept = {key: values for key, values in tensors.items() if "attn_k_b" not in key}
    return {key.replace("attn_v_b", "attn_kv_b"): values for key, values in kept.items()}


def conditioned(tensors):
    """As Voxtral's are."""
    return tensors | {"blk.0.ffn_norm_ada_down.weight": np.ones((32, 96))}


@pytest.mark.parametrize(
    ("name", "change", "keys", "message"),
    [
        ("deepseek2", unsplit, {}, "attn_k_b"),
        ("deepseek2", dict, {".expert_group_count": 8}, "expert_group_count"),
        ("deepseek2", dict, {".rope.dimension_count": 32}, "rope.dimension_count"),
        ("deepseek2", dict, {".attention.key_length_mla": 112}, "attention.key_length_mla"),
        ("deepseek2", dict, {".attention.value_length_mla": 48}, "attention.value_length_mla"),
        ("deepseek2", dict, {".attention.sliding_window": 24}, "attention.sliding_window"),
        ("deepseek2", dict, {"general.architecture": "deepseek4"}, "architecture 'deepseek4'"),
        ("glm4moe", dict, {".expert_gating_func": 1}, "expert_gating_func"),
        ("minimax-m2", dict, {".expert_group_count": 2}, "expert_group_count"),
        ("mistral3", dict, {".rope.scaling.type": "longrope"}, "longrope"),
        ("mistral3", dict, {".rope.dimension_count": 16}, "attention.temperature_scale"),
        ("mistral3", conditioned, {}, "ffn_norm_ada_down"),
        ("muse-glimmer", dict, {".attn_logit_softcapping": 50.0}, "attn_logit_softcapping"),
    ],
)
def test_a_variant_is_refused_by_name_and_may_go_to_the_fallback(name, change, keys, message, tmp_path):
    with refused(message) as caught:
        check_supported(write(tmp_path / "model.gguf", name, change(arrays(name)), keys))
    assert caught.type is Unsupported


def test_a_converted_deepseek4_may_go_to_the_fallback(shared):
    with pytest.raises(Unsupported, match="deepseek4"):
        check_supported(shared / "models/oracle/deepseek4-f16.gguf")


@pytest.mark.parametrize(("shape", "causal"), [("tiny-muse", [False, False]), ("tiny", [True, False])])
def test_muses_drafter_sees_its_whole_block_in_sliding_layers_too(generated, tmp_path, shape, causal):
    drafter = write_dflash(tmp_path / "dflash.gguf", generated(shape), second=False)
    program = Model(ModelFile(generated(shape)), ModelFile(drafter)).dflash.draft(Pass.measuring(), SAMPLED)
    assert [op.causal for op in program if isinstance(op, ops.Attend)] == causal


@pytest.mark.parametrize(
    ("shape", "billions", "cached"),
    [
        ("glm-4.7-flash", 30, 47 * 576),
        ("glm-4.5-air", 107, 46 * 2048),
        ("minimax-m2", 229, 62 * 2048),
        ("ministral-14b", 14, 40 * 2048),
        ("muse-glimmer", 28, 52 * 512),
    ],
)
def test_a_generated_shape_has_the_real_sizes(tmp_path, shape, billions, cached):
    write_header_only(shape, tmp_path / "model.gguf")
    model, run = Model(ModelFile(tmp_path / "model.gguf")), Pass.measuring()
    model.trunk(run, SAMPLED)
    head = f"blk.{model.config.layers}."
    weights = sum(math.prod(t.shape) for name, t in model.file.tensors.items() if not name.startswith(head))
    assert round(weights / 1e9) == billions
    assert run.workspace.pools.pages.claimed == cached * 2 * 64


@pytest.mark.parametrize("shape", ["tiny-glm-flash", pytest.param("tiny-muse", marks=pytest.mark.slow)])
def test_verify_passes(generated, device, shape, capsys):
    flags = "--device", device, "-t", "1", "-c", "256", "--prompt-tokens", "150", "--only", "bits"
    assert main(["verify", "-m", str(generated(shape)), *flags]) == 0
    passed = [line for line in capsys.readouterr().out.splitlines() if " pass " in line]
    assert all(any(way in line for line in passed) for way in ("scored", "cached", "batched", "drafted"))
