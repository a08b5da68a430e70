"""A file that is valid GGUF but no model that we can run gives one line that names the fault."""

import random

import numpy as np
import pytest

from samebit.engine.options import EngineOptions
from samebit.engine.startup.programs import programs_for
from samebit.kernels.errors import SamebitError
from tests.files.refusals import refused
from tests.files.rewriting import contents, floats, save, split_off_mtp


def load(model, draft_model=None, **options):
    draft_model = draft_model and str(draft_model)
    return programs_for(
        EngineOptions(model=str(model), draft_model=draft_model, context=64, parallel=1, **options), "cpu"
    )


def edited(source, folder, keys=(), tensors=()):
    """None removes a key or a tensor."""
    parts = [old | dict(new) for old, new in zip(contents(source), (keys, tensors), strict=True)]
    kept = [{name: value for name, value in part.items() if value is not None} for part in parts]
    return save(folder / "edited.gguf", *kept)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"general.architecture": "rwkv7"}, "rwkv7"),
        ({"general.architecture": "clip"}, "clip"),
        ({"general.architecture": "two\nlines"}, "two"),
        ({"qwen35.embedding_length": None}, "embedding_length"),
        ({"qwen35.embedding_length": "wide"}, "embedding_length"),
        ({"qwen35.attention.head_count_kv": 0}, "head_count_kv"),
        ({"qwen35.block_count": 2_000_000_000}, "blk|block_count"),
        ({"qwen35.block_count": 3}, "up to blk.3, which block_count = 3"),
        ({"qwen35.block_count": 6}, "up to blk.3, which block_count = 6"),
    ],
)
def test_a_bad_key_is_named(generated, tmp_path, keys, message):
    with refused(message):
        load(edited(generated("tiny"), tmp_path, keys))


@pytest.mark.parametrize(
    "name",
    [
        *("token_embd.weight", "blk.1.ssm_dt.bias", "blk.3.attn_k.weight", "blk.2.ffn_up.weight"),
        "blk.4.nextn.eh_proj.weight",
    ],
)
def test_a_missing_or_misshapen_tensor_is_named(generated, tmp_path, name):
    for replacement in (None, floats(name, np.zeros((3, 32)))):
        with refused(name):
            load(edited(generated("tiny"), tmp_path, tensors={name: replacement}))


def test_a_layer_that_the_settings_leave_out_is_not_skipped(generated, tmp_path):
    trunk, _ = split_off_mtp(generated("tiny"), tmp_path)
    with refused("up to blk.3, which block_count"):
        load(edited(trunk, tmp_path, {"qwen35.block_count": 3}))


def test_ollamas_dialect_is_refused(generated, tmp_path):
    keys = {"qwen35.rope.dimension_sections": [11, 11, 10], "qwen35.attention.head_count_kv": [0, 0, 0, 2]}
    keys |= {"qwen35.block_count": 4, "qwen35.nextn_predict_layers": None}
    metadata, tensors = contents(edited(generated("tiny"), tmp_path, keys))
    renamed = {
        name.replace("ssm_dt.bias", "ssm_dt").replace("blk.4.", "mtp."): t for name, t in tensors.items()
    }
    renamed["v.blk.0.attn_q.weight"] = floats("", np.zeros((32, 32)))
    with refused("Ollama"):
        load(save(tmp_path / "sha256-0a1b", metadata, renamed))


def test_an_mtp_head_from_another_model_is_refused(generated, tmp_path):
    trunk, head = split_off_mtp(generated("tiny"), tmp_path)
    assert load(trunk, head)
    with refused("mtp-tiny-moe.gguf"):
        load(trunk, split_off_mtp(generated("tiny-moe"), tmp_path)[1])
    with refused("edited.gguf"):
        load(
            trunk,
            edited(head, tmp_path, tensors={"blk.4.nextn.eh_proj.weight": floats("", np.zeros((512, 1024)))}),
        )


def test_an_mtp_head_and_a_model_cannot_change_places(generated, tmp_path):
    trunk, head = split_off_mtp(generated("tiny"), tmp_path)
    with refused("--model-draft"):
        load(head)
    with refused("MTP"):
        load(trunk, trunk)
    with refused("MTP"):
        load(trunk, draft="mtp")


def test_fuzzed_keys_load_or_give_one_line(generated, tmp_path):
    metadata, tensors = contents(generated("tiny-moe"))
    values = [None, 0, -1, 1, 3, 1 << 30, 0.5, float("nan"), "text", True, [1, 2], ["a"]]
    cases = [(key, value) for key in metadata if key.startswith("qwen35moe.") for value in values]
    faults = []
    for key, value in random.Random(0).sample(cases, 150):
        keys = {name: kept for name, kept in (metadata | {key: value}).items() if kept is not None}
        try:
            load(save(tmp_path / "fuzzed.gguf", keys, tensors))
        except SamebitError as error:
            assert len(str(error).splitlines()) == 1
        except Exception as error:
            faults.append(f"{key} = {value}: {error!r}")
    assert faults == []
