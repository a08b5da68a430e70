"""A file runs rightly, or is unsupported, or is damaged. A fallback depends on which."""

import os
import struct
from contextlib import suppress

import numpy as np
import pytest

from samebit.engine.files.importer.convert import convert
from samebit.engine.files.model_file import ModelFile, Shard
from samebit.engine.models.support import check_supported
from samebit.engine.options import EngineOptions
from samebit.engine.startup.opening import open_model
from samebit.kernels.errors import Unsupported
from samebit.kernels.memory import TensorType
from tests.files.refusals import refused
from tests.files.rewriting import contents, floats, save, save_shards, stored
from tests.files.safetensors_models import write_safetensors_model


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    convert(write_safetensors_model(folder, "qwen3moe"), folder / "model.gguf")
    return folder / "model.gguf"


def changed(source, folder, keys=(), tensors=()):
    """A key that starts with a dot is the architecture's."""
    metadata, old = contents(source)
    prefix = metadata["general.architecture"]
    keys = {prefix * key.startswith(".") + key: value for key, value in dict(keys).items()}
    new = {name: floats(name, np.asarray(values)) for name, values in dict(tensors).items()}
    return save(folder / "changed.gguf", metadata | keys, old | new)


def verdict(path, pattern):
    with refused(pattern) as caught:
        check_supported(path)
    return "unsupported" if caught.type is Unsupported else "damaged"


def zero_from(path, offset):
    size = path.stat().st_size
    os.truncate(path, offset)
    os.truncate(path, size)
    return path


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("general.architecture", "bloom", "bloom"),
        ("prism.hadamard.version", 1, "rotated weights.*prism.hadamard"),
        ("tokenizer.ggml.pre", "viking", "viking"),
        ("tokenizer.ggml.model", "bert", "bert"),
        (".rope.scaling.type", "longrope", "longrope"),
        (".attention.key_length", 80, "heads of 80"),
        (".attention.head_count_kv", [2, 4], "differs between layers"),
        *((".attention.causal", False, ""), (".attention.scale", 0.5, ""), (".logit_scale", 8.0, "")),
        *((".embedding_scale", 12.0, ""), (".residual_scale", 0.22, ""), (".hidden_activation", "gelu", "")),
        *((".final_logit_softcapping", 30.0, ""), (".rope.scaling.attn_factor", 1.2, "")),
        *((".expert_gating_func", 2, ""), (".expert_weights_scale", 2.5, ""), (".expert_group_count", 2, "")),
        *((".expert_weights_norm", False, ""), (".swiglu_clamp_exp", [0.0, 7.0], "")),
    ],
)
def test_a_key_that_is_not_honoured_is_unsupported(small, tmp_path, key, value, message):
    assert verdict(changed(small, tmp_path, {key: value}), message or key) == "unsupported"


def test_unknown_keys_and_neutral_values_are_ignored(small, tmp_path):
    keys = {"quantize.imatrix.file": "a", ".something_new": 3, "gemma3.final_logit_softcapping": 30.0}
    keys |= {".attention.scale": 128**-0.5, ".logit_scale": 0.0, ".expert_weights_scale": 1.0}
    keys |= {".attention.causal": True, ".expert_gating_func": 1, ".attention.sliding_window": 0}
    check_supported(changed(small, tmp_path, keys))


@pytest.mark.parametrize(
    "name",
    [
        *("blk.0.attn_sinks.weight", "blk.1.exp_probs_b.bias", "blk.0.attn_norm.bias", "output_norm.bias"),
        *("blk.0.ffn_gate_inp.bias", "blk.0.ffn_gate_inp.scale", "blk.1.ffn_down_exps.bias"),
        *("blk.0.ffn_up_shexp.weight", "position_embd.weight", "token_embd.scale", "blk.0.attn_q.scale"),
    ],
)
def test_a_tensor_that_is_not_read_is_unsupported(small, tmp_path, name):
    assert verdict(changed(small, tmp_path, tensors={name: np.ones(128)}), name) == "unsupported"


def test_prismmls_own_q2_0_is_not_called_damaged(small, tmp_path):
    metadata, tensors = contents(small)
    wide = stored("wide", TensorType.Q8_0, (64, 64), np.ones(64 * 68, np.uint8))  # 34 bytes a block too
    data = bytearray(save(tmp_path / "fork.gguf", metadata, {"wide.weight": wide} | tensors).read_bytes())
    struct.pack_into(
        "<QQI", data, data.index(b"wide.weight") + len("wide.weight") + 4, 256, 64, TensorType.Q2_0
    )
    (tmp_path / "fork.gguf").write_bytes(data)
    with refused("has Q2_0 in blocks of 128"):
        check_supported(tmp_path / "fork.gguf")


def test_harmless_tensors_are_passed_over(generated, tmp_path):
    names = ["blk.0.ffn_up.input_scale", "output.input_scale", "blk.3.attn_k.k_scale", "blk.3.attn_v.v_scale"]
    names += ["cls.output.weight", "v.blk.0.attn_q.weight", "mm.0.weight", "blk.5.nextn.enorm.weight"]
    check_supported(changed(generated("tiny"), tmp_path, tensors=dict.fromkeys(names, np.ones(1))))


@pytest.mark.parametrize(("type_id", "label"), [(35, "TQ2_0"), (43, "F8_E4M3"), (139, "139")])
def test_another_tensor_type_is_unsupported_unless_the_file_is_damaged(small, tmp_path, type_id, label):
    data, name = bytearray(small.read_bytes()), b"token_embd.weight"
    struct.pack_into("<I", data, data.index(name) + len(name) + struct.calcsize("<IQQ"), type_id)
    path = tmp_path / "other.gguf"
    path.write_bytes(data)
    assert verdict(path, f"unsupported type {label}") == "unsupported"
    assert verdict(zero_from(path, len(data) // 2), "all zeros") == "damaged"
    os.truncate(path, len(data) // 2)
    assert verdict(path, "truncated") == "damaged"


@pytest.mark.parametrize(
    ("keys", "tensors", "message"),
    [
        ({".embedding_length": "wide"}, {}, "embedding_length"),
        ({".block_count": 3}, {}, "lacks the tensor blk.2"),
        ({"general.type": "adapter"}, {}, "LoRA"),
        ({}, {"blk.0.attn_q.weight": np.ones((32, 32))}, "shape"),
        ({}, {"blk.0.attn_q.scale": [np.nan]}, "not finite"),
        ({}, {"token_embd.weight": np.zeros((320, 128))}, "'token_embd.weight' is all zeros"),
        ({"general.architecture": "bloom"}, {"output_norm.weight": np.zeros(128)}, "all zeros"),
    ],
)
def test_a_wrong_file_is_not_merely_unsupported(small, tmp_path, keys, tensors, message):
    assert verdict(changed(small, tmp_path, keys, tensors), message) == "damaged"


@pytest.mark.parametrize("written", [0.05, 0.5, 0.9, 0.995])
def test_an_unfinished_download_is_refused(small, tmp_path, written):
    path = changed(small, tmp_path)
    zero_from(path, int(written * path.stat().st_size) // 1024 * 1024)
    with refused("(norm|embd).weight' is all zeros" if written <= 0.5 else "zeros"):
        open_model(EngineOptions(model=str(path)))


def test_an_unfinished_shard_is_named(small, tmp_path):
    first, second = save_shards(tmp_path, *contents(small), count=2)
    zero_from(second, second.stat().st_size // 2)
    assert verdict(first, f"{second.name} is damaged") == "damaged"


@pytest.mark.parametrize("zeros", [np.s_[:], np.s_[100:], np.s_[:, 64:]])
def test_padding_and_layers_that_are_switched_off_are_sound(small, tmp_path, zeros):
    metadata, tensors = contents(small)
    padded = np.random.default_rng(0).standard_normal((128, 512))
    padded[zeros] = 0
    for name, values in {"blk.0.attn_output.weight": padded, "blk.1.attn_output.weight": 0 * padded}.items():
        del tensors[name]  # so that they come last
        tensors[name] = floats(name, values)
    check_supported(save(tmp_path / "padded.gguf", metadata, tensors))


def test_the_check_reads_little(generated, monkeypatch):
    sizes, read = [], Shard.read
    monkeypatch.setattr(Shard, "read", lambda shard, at, size: sizes.append(size) or read(shard, at, size))
    check_supported(generated("tiny-moe"))
    assert 0 < sum(sizes) < ModelFile(generated("tiny-moe")).nbytes / 50


def test_no_converted_file_is_taken_for_damaged(shared):
    paths = sorted((shared / "models/oracle").glob("*.gguf"))
    assert paths
    for path in paths:
        with suppress(Unsupported):
            check_supported(path)
