"""What is particular to Qwen3-Next, Flash-Next and LFM2. test_families.py compares them with transformers."""

import os
from contextlib import closing

import numpy as np
import pytest

from samebit.engine.core import Engine
from samebit.engine.files.model_file import TABLE, ModelFile
from samebit.engine.files.synthetic import write_header_only, write_mmproj
from samebit.engine.models.model import Model
from samebit.engine.models.ngram_table import read_ngram_table
from samebit.engine.models.source import Source
from samebit.engine.models.support import check_supported
from samebit.engine.models.workspace import Pass
from samebit.engine.options import EngineOptions
from samebit.engine.protocol import Job, Sampling
from samebit.engine.verify.hardware import check_layers
from samebit.engine.verify.probes import complete
from samebit.kernels.checks.rig import random_rows
from samebit.kernels.devices import open_backend
from samebit.kernels.errors import Unsupported
from samebit.kernels.memory import TENSOR_TYPES
from samebit.kernels.ops import weights_of
from samebit.kernels.reference.backend import ReferenceBackend
from samebit.kernels.tensor_types import TensorType, dequantize
from tests.architectures import qwen35_gguf
from tests.architectures import test_families as families
from tests.architectures.family_gguf import arrays, write
from tests.architectures.running import outcome, recorded, started
from tests.engine import pictures
from tests.files.refusals import refused
from tests.files.rewriting import contents, save, stored


@pytest.mark.parametrize(
    ("name", "field", "value"),
    [
        ("qwen3next", "mixer.sigmoid_gate", True),
        ("qwen4exp", "mixer.sigmoid_gate", False),
        ("qwen4exp", "mixer.blocks", 15),
        ("qwen4exp", "ngrams.boundary", 0),
        ("lfm2", "mixer.rope.adjacent_pairs", True),
        ("lfm2moe", "feed_forward.used", 2),
    ],
)
def test_a_mistake_in_a_family_is_noticed(name, field, value, tmp_path, monkeypatch):
    families.test_a_mistake_in_a_family_is_noticed(name, field, value, tmp_path, monkeypatch)


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        ("qwen3next", "ssm_ba.weight"),
        *(
            ("qwen4exp", f"{part}.weight")
            for part in ("ple_conv1d", "ple_key", "indexer.k_proj", "hc_attn_inject")
        ),
        ("lfm2moe", "exp_probs_b.bias"),
    ],
)
def test_a_tensor_that_had_no_effect_would_be_noticed(name, ending, tmp_path):
    families.test_a_tensor_that_had_no_effect_would_be_noticed(name, ending, 0, tmp_path)


def test_value_heads_in_the_other_order_would_be_noticed(tmp_path):
    """As Qwen3.5 reads them, the same tensors are another model."""
    tensors = with_split_inputs(arrays("qwen3next"))
    beta, alpha = tensors.pop("blk.0.ssm_ba.weight").reshape(2, 2, 3, -1).swapaxes(0, 1).reshape(2, 6, -1)
    tensors |= {"blk.0.ssm_beta.weight": beta, "blk.0.ssm_alpha.weight": alpha}
    keys = {f"qwen35moe.{key}": value for key, value in families.CASES["qwen3next"].keys.items()}
    keys["general.architecture"] = "qwen35moe"
    assert families.error_of("qwen3next", tmp_path, "reference", tensors, keys) > 2 * families.LIMIT


def logprobs(path, name, device, tensors=None, keys=()):
    return outcome(write(path, name, tensors, keys), device, recorded(name)["tokens"]).prompt_logprobs


def with_split_inputs(tensors):
    parts = np.split(tensors.pop("blk.0.ssm_in.weight").reshape(2, -1, 96), [128, 256, 640], axis=1)
    q, k, v, z = (part.reshape(-1, 96) for part in parts)
    return tensors | {"blk.0.attn_qkv.weight": np.vstack([q, k, v]), "blk.0.attn_gate.weight": z}


def test_both_layouts_of_qwen3next_give_the_same_bits(tmp_path, device):
    early = logprobs(tmp_path / "early.gguf", "qwen3next", device)
    assert (
        logprobs(tmp_path / "later.gguf", "qwen3next", device, with_split_inputs(arrays("qwen3next")))
        == early
    )


def test_flash_next_gives_the_same_bits_from_merged_tensors_and_a_scaled_table(tmp_path, device):
    tensors = qwen35_gguf.merged(arrays("qwen4exp"))
    for name in [name.removesuffix("inject.weight") for name in tensors if name.endswith("inject.weight")]:
        rows = [tensors.pop(f"{name}{part}.weight") for part in ("down", "inject")]
        tensors[f"{name}down_inject.weight"] = np.vstack(rows)
    tensors |= {TABLE: tensors[TABLE] * 4, "per_layer_token_embd.scale": np.array([0.25])}
    plain = logprobs(tmp_path / "plain.gguf", "qwen4exp", device)
    assert logprobs(tmp_path / "merged.gguf", "qwen4exp", device, tensors) == plain


def test_past_its_top_k_flash_next_decodes_the_bits_that_it_scores(tmp_path, device):
    """Cheap enough for the emulated GPU. The reply crosses the top-k and a page's end."""
    path, prompt = write(tmp_path / "model.gguf", "qwen4exp"), recorded("qwen4exp")["tokens"][:55]
    job = Job(prompt=prompt, max_tokens=14, sampling=Sampling(temperature=1), use_cache=False)
    with started(path, device, context=128) as engine:
        decoded = complete(engine, [job])[0].tokens
        whole = Job(prompt=prompt + [token.id for token in decoded], max_tokens=0, prompt_logprobs=True)
        assert len(decoded) == 14 and complete(engine, [whole])[0].prompt_logprobs[-14:] == decoded


def test_each_layer_of_flash_next_can_be_verified(tmp_path, device):
    path = write(tmp_path / "model.gguf", "qwen4exp")
    options = EngineOptions(model=str(path))
    finding = check_layers(Model(ModelFile(path)), options, lambda: open_backend(device), ReferenceBackend)
    assert finding.verdict == "pass", finding


def test_the_real_table_stays_on_disk_and_is_read_past_4_gib(tmp_path):
    write_header_only("flash-next", path := tmp_path / "hollow.gguf")
    model = Model(ModelFile(path))
    table = model.ngram_table
    rows = table.rows([5, 248_000, 77], 2, 3)
    tensor, last = table.tensor, int(rows[0, -1])
    size = tensor.nbytes // tensor.rows
    assert last * size > 2**34
    with path.open("r+b") as file:  # Q5_0 blocks with a scale of 2, and every code at -16
        file.seek(tensor.offset + last * size)
        file.write((np.float16(2).tobytes() + bytes(20)) * 5)
    assert table.values(rows).tolist() == [[0] * 2400 + [-32] * 160]

    names = {
        weight.name for branch in model.layer(Pass.measuring(), 1).values() for weight in weights_of(branch)
    }
    assert "blk.1.ple_key.weight" in names and TABLE not in names
    os.truncate(path, tensor.offset + last * size + 1)
    with refused("truncated"):
        table.values(rows)


@pytest.mark.parametrize("kind", TENSOR_TYPES, ids=lambda kind: kind.name)
def test_the_table_may_have_any_type(kind, tmp_path, monkeypatch):
    metadata, tensors = contents(write(tmp_path / "model.gguf", "qwen4exp"))
    data = random_rows(kind, 272, 256, np.random.default_rng(0))
    tensors[TABLE] = stored(TABLE, kind, (272, 256), data)
    path = save(
        tmp_path / "typed.gguf", metadata | {"qwen4exp.embedding_length_per_layer_input": 256}, tensors
    )
    table = read_ngram_table(Source(ModelFile(path)))
    monkeypatch.setattr("samebit.engine.models.ngram_table.RUN_VALUES", 4 * table.width)  # one and a half
    rows = table.rows([4, 9, 4, 9, 313, 2], 0, 6)
    assert np.array_equal(table.values(rows), dequantize(data, kind)[rows].reshape(6, -1))


def test_a_table_in_fp8_gives_the_bits_of_its_values(tmp_path, device):
    levels = {0x00: 0, 0x01: 2**-9, 0x07: 7 * 2**-9, 0x08: 2**-6, 0x38: 1, 0x4D: 6.5, 0x7E: 448, 0xF3: -176}
    tensors = arrays("qwen4exp") | {"per_layer_token_embd.scale": np.array([2.0**-7])}
    codes = np.random.default_rng(0).choice(list(levels), tensors[TABLE].shape).astype(np.uint8)
    tensors[TABLE] = np.vectorize(levels.get, [float])(codes)
    metadata, stored_tensors = contents(plain := write(tmp_path / "plain.gguf", "qwen4exp", tensors))
    stored_tensors[TABLE] = stored(TABLE, TensorType.F8_E4M3, codes.shape, codes)
    narrow = save(tmp_path / "narrow.gguf", metadata, stored_tensors)
    assert outcome(narrow, device, [5, 6, 7, 8], 3) == outcome(plain, device, [5, 6, 7, 8], 3)


@pytest.mark.parametrize(("name", "tensor"), [("qwen4exp", "blk.1.ple_key.weight"), ("gemma4-e", TABLE)])
def test_no_matrix_may_be_fp8(name, tensor, tmp_path):
    metadata, tensors = contents(write(tmp_path / "model.gguf", name))
    shape = tensors[tensor].shape
    tensors[tensor] = stored(tensor, TensorType.F8_E4M3, shape, np.ones(shape, np.uint8))
    with refused(f"{tensor}.*F8_E4M3") as caught:
        check_supported(save(tmp_path / "narrow.gguf", metadata, tensors))
    assert caught.type is Unsupported


def test_rows_of_an_image_hash_as_the_image_token(tmp_path):
    path = write(tmp_path / "model.gguf", "qwen4exp", keys={".ple.image_token_id": 9})
    table = Model(ModelFile(path)).ngram_table
    assert (table.rows([4, 2**200, 2**200, 6], 0, 4) == table.rows([4, 9, 9, 6], 0, 4)).all()


def test_a_prompt_with_an_image_has_the_same_bits_in_chunks_with_drafts(generated, tmp_path, device):
    write_mmproj("tiny-flash-next", tower := tmp_path / "mmproj.gguf")
    files = {"model": str(generated("tiny-flash-next", True)), "mmproj": str(tower)}
    job, replies = pictures.job_of(list(range(300, 341)), pictures.noise(3, 5), [7, 8], max_tokens=8), []
    for draft, rows in (("none", 128), ("mtp", 7)):
        options = EngineOptions(
            **files, device=device, context=128, parallel=1, draft=draft, batch_tokens=rows
        )
        with closing(Engine.start(options)) as engine:
            replies += complete(engine, [job])
    assert replies[1].drafted and len(replies[0].tokens) == 8 and replies[0].tokens == replies[1].tokens


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("qwen3next", "ssm.state_size", 64),
        ("qwen4exp", "attention.compress_ratios", [0, 0]),
        ("qwen4exp", "attention.compress_ratios", [8, 0]),
        ("qwen4exp", "attention.head_count", 34),
        ("qwen4exp", "attention.indexer.key_length", 48),
        ("qwen4exp", "attention.indexer.head_count", 64),
        ("qwen4exp", "attention.indexer.top_k", 42),
        ("qwen4exp", "attention.sliding_window", 16),
        ("qwen4exp", "expert_count", 0),
        ("qwen4exp", "hyper_connection.count", 1000),
        ("qwen4exp", "ple.layers", [0, 1]),
        ("qwen4exp", "ple.ngram_size", 9),
        ("lfm2", "shortconv.l_cache", 100),
        ("lfm2", "attention.causal", False),
        ("lfm2", "attention.sliding_window", 16),
        ("lfm2moe", "expert_group_count", 2),
        ("lfm2moe", "expert_gating_func", 1),
    ],
)
def test_a_variant_that_is_not_implemented_is_refused_by_name(name, key, value, tmp_path):
    with refused(key) as caught:
        check_supported(write(tmp_path / "model.gguf", name, keys={f".{key}": value}))
    assert caught.type is Unsupported


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("ple.layers", [2]),
        ("ple.head_offsets", [0, 61, 128, 10**6]),
        ("ple.head_vocab_sizes", [61, 0, 71, 73]),
        ("ple.layer_multipliers", [3, 5]),
        ("ple.eos_token_id", None),
    ],
)
def test_a_damaged_key_of_the_table_is_named(key, value, tmp_path):
    with refused(key):
        check_supported(write(tmp_path / "model.gguf", "qwen4exp", keys={f".{key}": value}))


@pytest.mark.parametrize("tensor", [TABLE, "blk.0.indexer.q_proj.weight", "blk.1.hc_ffn_inject.weight"])
def test_a_missing_tensor_is_named(tensor, tmp_path):
    families.test_a_missing_tensor_is_named("qwen4exp", tensor, tmp_path)
