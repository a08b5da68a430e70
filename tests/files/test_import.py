import json
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tokenizers

from samebit.engine.files.identity import identity_of
from samebit.engine.files.importer import convert, layout
from samebit.engine.files.locate import locate_model
from samebit.engine.files.model_file import ModelFile
from samebit.engine.text import splits
from samebit.engine.text.tokenizer import Tokenizer
from tests.files import safetensors_models
from tests.files.refusals import refused
from tests.files.safetensors_models import (
    CONFIGS,
    TEMPLATE,
    added_token,
    weights,
    write_json,
    write_safetensors_model,
)


def load(folder):
    return ModelFile(locate_model(str(folder)))


@pytest.fixture
def folder(tmp_path):
    return write_safetensors_model(tmp_path / "Small")


def test_matrices_become_q8_0_and_the_rest_stays_exact(tmp_path):
    source = weights(CONFIGS["qwen3moe"])
    file = load(write_safetensors_model(tmp_path / "moe", "qwen3moe"))
    assert (file.architecture, file.path.name) == ("qwen3moe", "moe-Q8_0.gguf")
    assert file.metadata["samebit.import_version"] == layout.IMPORT_VERSION
    router, experts = file.tensors["blk.1.ffn_gate_inp.weight"], file.tensors["blk.1.ffn_down_exps.weight"]
    assert np.array_equal(router.values(), source["model.layers.1.mlp.gate.weight"])
    assert experts.type.name == "Q8_0"
    np.testing.assert_allclose(
        experts.values()[5], source["model.layers.1.mlp.experts.5.down_proj.weight"], atol=0.003
    )


@pytest.mark.parametrize("form", [{"dtype": "F16"}, {"dtype": "F32"}, {"shards": 3}])
def test_every_way_to_store_a_safetensors_model_gives_one_model(tmp_path, folder, form):
    assert identity_of(load(write_safetensors_model(tmp_path / "other", **form))) == identity_of(load(folder))


def test_both_spellings_of_rope_settings_agree(tmp_path):
    rope = safetensors_models.LLAMA3_SCALING | {"rope_theta": 50_000}
    newer = write_safetensors_model(
        tmp_path / "new", "llama3", rope_theta=None, rope_scaling=None, rope_parameters=rope
    )
    assert identity_of(load(newer)) == identity_of(load(write_safetensors_model(tmp_path / "old", "llama3")))


def test_a_tied_head_is_stored_once(tmp_path, folder):
    tensors = weights(CONFIGS["llama"])
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"]
    assert identity_of(load(write_safetensors_model(tmp_path / "twice", tensors=tensors))) == identity_of(
        load(folder)
    )
    assert "output.weight" not in load(folder).tensors
    del tensors["model.embed_tokens.weight"]
    assert identity_of(load(write_safetensors_model(tmp_path / "head", tensors=tensors))) == identity_of(
        load(folder)
    )


def test_a_sliding_window_leaves_the_context_whole(tmp_path):
    file = load(write_safetensors_model(tmp_path / "mistral", model_type="mistral", sliding_window=128))
    assert file.metadata["llama.context_length"] == 512
    assert file.metadata["llama.attention.sliding_window"] == 128


def test_yarn_extends_a_context_that_the_config_left_short(tmp_path):
    rope = {"type": "yarn", "factor": 4, "original_max_position_embeddings": 400}
    assert (
        load(write_safetensors_model(tmp_path / "m", rope_scaling=rope)).metadata["llama.context_length"]
        == 1600
    )


def test_any_file_of_a_safetensors_model_names_it(folder):
    names = [folder, folder / "model.safetensors", folder / "config.json", f"{folder}:q8_0", f"{folder}/"]
    assert len({locate_model(str(name)) for name in names}) == 1


def test_the_tokenizer_is_carried_over(folder):
    write_json(folder / "generation_config.json", {"eos_token_id": [258, 10], "temperature": 0.5})
    file = load(folder)
    tokenizer = Tokenizer(file)
    assert tokenizer.encode("the<think>!<|im_end|>", special=True) == [257, 259, 33, 258]
    assert (tokenizer.stop_tokens, tokenizer.add_bos, tokenizer.vocab_size) == (
        (258, 10),
        False,
        safetensors_models.VOCAB,
    )
    assert (tokenizer.is_control(258), tokenizer.is_control(259), tokenizer.token_bytes(300)) == (
        True,
        False,
        b"",
    )
    assert file.metadata["general.sampling.temp"] == 0.5


def test_a_bos_from_the_post_processor_is_noticed(folder):
    single = [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    special = {"<s>": {"id": "<s>", "ids": [260], "tokens": ["<s>"]}}
    pair = [*single, {"Sequence": {"id": "B", "type_id": 1}}]
    spec = safetensors_models.tokenizer_json()
    spec["added_tokens"].append(added_token(260, "<s>"))
    spec["post_processor"] = {
        "type": "TemplateProcessing",
        "single": single,
        "pair": pair,
        "special_tokens": special,
    }
    write_json(folder / "tokenizer.json", spec)
    tokenizer = Tokenizer(load(folder))
    assert (tokenizer.add_bos, tokenizer.bos, tokenizer.add_eos) == (True, 260, False)


PIECES = [
    "<unk>",
    "<s>",
    "</s>",
    *(f"<0x{byte:02X}>" for byte in range(256)),
    "▁",
    "a",
    "b",
    "ab",
    "▁a",
    "▁ab",
    "ba",
]
SENTENCE = "ab aba é ba"


def field(number, value):
    assert len(value) < 128
    return bytes([number << 3 | 2, len(value)]) + value


def sentencepiece_model():
    kinds = [2, 3, 3] + [6] * 256 + [1] * 7
    pieces = [
        field(1, field(1, text.encode()) + b"\x15" + struct.pack("<f", -token) + bytes([0x18, kind]))
        for token, (text, kind) in enumerate(zip(PIECES, kinds, strict=True))
    ]
    return b"".join(pieces) + field(2, b"\x18\x02")


def test_sentencepiece_comes_from_either_file(folder):
    merges = [["a", "b"], ["▁", "a"], ["▁", "ab"], ["▁a", "b"], ["b", "a"]]
    vocab = {text: token for token, text in enumerate(PIECES)}
    spec = {
        "version": "1.0",
        "added_tokens": [added_token(token, PIECES[token]) for token in range(3)],
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False},
        "model": {
            "type": "BPE",
            "vocab": vocab,
            "merges": merges,
            "byte_fallback": True,
            "unk_token": "<unk>",
        },
    }
    write_json(folder / "tokenizer.json", spec)
    settings = {"bos_token": {"content": "<s>"}, "eos_token": "</s>", "add_bos_token": True}
    write_json(folder / "tokenizer_config.json", settings)
    expected = tokenizers.Tokenizer.from_str(json.dumps(spec)).compile().encode(SENTENCE).ids
    from_json = Tokenizer(load(folder))
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer.model").write_bytes(sentencepiece_model())
    for tokenizer in (from_json, Tokenizer(load(folder))):
        assert tokenizer.encode(SENTENCE, special=False) == expected
        assert (tokenizer.bos, tokenizer.eos, tokenizer.add_bos) == (1, 2, True)
    (folder / "tokenizer.model").write_bytes(sentencepiece_model()[:-9])
    with refused("tokenizer.model is damaged"):
        load(folder)


def test_the_chat_template_is_found_in_any_place(folder):
    assert Tokenizer(load(folder)).chat_template == TEMPLATE
    named = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "listed"}]
    write_json(folder / "tokenizer_config.json", {"chat_template": named})
    assert Tokenizer(load(folder)).chat_template == "listed"
    write_json(folder / "chat_template.json", {"chat_template": "json"})
    assert Tokenizer(load(folder)).chat_template == "json"
    (folder / "chat_template.jinja").write_text("jinja é", encoding="utf-8")
    assert Tokenizer(load(folder)).chat_template == "jinja é"


def test_a_config_saved_on_windows_gives_the_same_model(folder):
    expected = identity_of(load(folder))
    text = json.dumps(CONFIGS["llama"] | {"rope_scaling": None, "novelty": [1]}, indent=2)
    (folder / "config.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert identity_of(load(folder)) == expected


@pytest.fixture
def conversions(monkeypatch):
    calls, real = [], convert.convert
    monkeypatch.setattr(convert, "convert", lambda *args: calls.append(args) or real(*args))
    return calls


def test_a_template_with_windows_line_ends_gives_the_same_model(folder):
    (folder / "chat_template.jinja").write_bytes(b"one\ntwo\n")
    identity = identity_of(load(folder))
    (folder / "chat_template.jinja").write_bytes(b"one\r\ntwo\r\n")
    assert identity_of(load(folder)) == identity


def test_servers_that_start_together_import_once(folder, conversions):
    with ThreadPoolExecutor(4) as pool:
        identities = set(pool.map(lambda _: identity_of(load(folder)), range(4)))
    assert identities == {identity_of(load(folder))}
    assert len(conversions) == 1


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-40], lambda data: data[:-40] + bytes(40), lambda data: b""]
)
@pytest.mark.parametrize("target", ["Small-Q8_0.gguf", "import.json"])
def test_a_damaged_import_is_made_again(folder, damage, target):
    path = load(folder).path.with_name(target)
    intact = path.read_bytes()
    path.write_bytes(damage(intact))
    load(folder)
    assert path.read_bytes() == intact


def test_a_new_source_or_version_is_imported_again(folder, conversions, monkeypatch):
    before = identity_of(load(folder))
    write_safetensors_model(folder, tensors=weights(CONFIGS["llama"], seed=1))
    assert identity_of(load(folder)) != before
    monkeypatch.setattr(layout, "IMPORT_VERSION", layout.IMPORT_VERSION + 1)
    load(folder)
    assert len(conversions) == 3


def test_files_that_a_language_models_import_does_not_read_leave_it_standing(folder, conversions):
    load(folder)
    for name in (layout.MODULES, layout.PREPROCESSOR, layout.WORDPIECES):
        (folder / name).write_text("[]")
    load(folder)
    assert len(conversions) == 1


def test_a_failed_import_leaves_nothing_behind(tmp_path, cache):
    tensors = weights(CONFIGS["llama"])
    tensors["model.layers.1.mlp.up_proj.weight"][3, 3] = np.nan
    with refused("up_proj.weight holds NaN"):
        load(write_safetensors_model(tmp_path / "nan", tensors=tensors))
    assert [path.name for path in cache.glob("imports/*/*") if path.name != ".lock"] == []


def test_an_unwritable_cache_is_named(folder, cache):
    cache.write_text("")
    with refused("cannot write .*SAMEBIT_CACHE"):
        load(folder)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "qwen3_5"}, "'qwen3_5' .*use a GGUF file"),
        ({"hidden_size": "wide"}, "hidden_size"),
        ({"num_attention_heads": 0}, "num_attention_heads"),
        ({"rope_scaling": {"type": "longrope", "factor": 4}}, "rope scaling 'longrope'"),
        ({"hidden_act": "gelu"}, "activation 'gelu'"),
        ({"quantization_config": {"quant_method": "awq"}}, "already quantised"),
        ({"intermediate_size": 256}, r"gate_proj.weight has shape \[192, 128\], not \[256, 128\]"),
        ({"tie_word_embeddings": False}, "lacks the tensor lm_head.weight"),
        ({"num_hidden_layers": 1}, "no support for the tensor 'layers.1"),
    ],
)
def test_a_config_that_cannot_be_honoured_is_refused(tmp_path, changes, message):
    with refused(message):
        load(write_safetensors_model(tmp_path / "bad", **changes))


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model-00002-of-00002.safetensors"])
def test_a_truncated_or_missing_file_is_named(tmp_path, name):
    folder = write_safetensors_model(tmp_path / "bad", shards=2)
    (folder / name).write_bytes((folder / name).read_bytes()[:-5])
    with refused(name):
        load(folder)
    (folder / name).unlink()
    with refused(name):
        load(folder)


@pytest.mark.parametrize(
    ("pattern", "name"), [(splits.QWEN2, "qwen2"), (splits.LLAMA3, "llama-bpe"), (splits.QWEN35, "qwen35")]
)
def test_a_split_is_recognised_by_its_pattern(folder, pattern, name):
    spec = safetensors_models.tokenizer_json()
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    to_bytes = spec["pre_tokenizer"] | {"use_regex": False}
    spec |= {
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, to_bytes]},
    }
    write_json(folder / "tokenizer.json", spec)
    assert load(folder).metadata["tokenizer.ggml.pre"] == name


def test_an_unknown_split_is_refused(folder):
    spec = safetensors_models.tokenizer_json()
    spec["pre_tokenizer"] = {
        "type": "Sequence",
        "pretokenizers": [{"type": "Punctuation"}, spec["pre_tokenizer"]],
    }
    write_json(folder / "tokenizer.json", spec)
    with refused("unsupported pre-tokenizer: .Punctuation"):
        load(folder)
