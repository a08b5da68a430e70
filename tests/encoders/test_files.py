"""Checkpoints and GGUF files as people have them, and those that are refused."""

import json

import numpy as np
import pytest
from gguf import GGMLQuantizationType, PoolingType
from safetensors.numpy import save_file

from samebit.engine.encoders.bert import Bert, ranks
from samebit.engine.files import hub, locate
from samebit.engine.files.importer.convert import convert
from samebit.engine.files.model_file import ModelFile
from samebit.engine.models.support import check_supported
from samebit.engine.text.tokenizer import Tokenizer
from samebit.kernels.errors import SamebitError, Unsupported
from tests.encoders import seeded
from tests.files.rewriting import contents, floats, save


def imported(folder, files=None):
    for name, content in (files or {}).items():
        (folder / name).write_text(json.dumps(content))
    convert(folder, folder / "imported.gguf")
    return ModelFile(folder / "imported.gguf")


def tokens(file):
    return Tokenizer(file).encode_each(seeded.TEXTS)


def test_an_old_checkpoint_imports_alike(encoder, tmp_path):
    """With a vocab.txt from Windows, gamma and beta, a prefix, and the heads of pretraining."""
    seeded.write_checkpoint(tmp_path, "bert")
    (tmp_path / "tokenizer.json").unlink()
    (tmp_path / "vocab.txt").write_bytes("".join(f"{text}\r\n" for text in seeded.WORDPIECES).encode())
    weights = {
        "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): values
        for name, values in seeded.weights("bert").items()
    }
    extra = {"cls.predictions.bias": np.zeros(3, np.float32), "bert.embeddings.position_ids": np.arange(9)}
    save_file(weights | extra, tmp_path / "model.safetensors")
    file = imported(tmp_path)
    assert file.tensors["blk.0.ffn_up.weight"].type == GGMLQuantizationType.F16
    assert file.path.read_bytes() == encoder("bert").read_bytes()


def test_the_settings_of_sentence_transformers(tmp_path):
    seeded.write_checkpoint(tmp_path, "bert")
    cased = {"tokenizer_config.json": {"do_lower_case": False, "model_max_length": 77}}
    file = imported(tmp_path, cased | {"1_Pooling/config.json": {"pooling_mode": "cls"}})
    assert (file.metadata["bert.pooling_type"], Bert(file).usual_context) == (PoolingType.CLS, 100)
    assert Tokenizer(file).encode("The é", False) == [seeded.WORDPIECES.index(text) for text in ("The", "é")]
    file = imported(tmp_path, {"sentence_bert_config.json": {"max_seq_length": None, "do_lower_case": True}})
    assert Tokenizer(file).encode("The é", False) == [seeded.WORDPIECES.index(text) for text in ("the", "é")]
    assert Bert(file).usual_context == 77


@pytest.mark.parametrize(
    ("changes", "files", "words"),
    [
        ({"hidden_act": "relu"}, {}, "the activation 'relu'"),
        ({"position_embedding_type": "relative_key"}, {}, "'relative_key' positions"),
        ({"num_hidden_layers": 1}, {}, "no support for the tensor 'encoder.layer.1"),
        ({}, {"1_Pooling/config.json": {"pooling_mode_max_tokens": True}}, "the pooling 'max_tokens'"),
        ({}, {"modules.json": [{"path": "2_Dense", "type": "models.Dense"}]}, "the module '2_Dense'"),
        (
            {},
            {"tokenizer.json": seeded.tokenizer("bert") | {"normalizer": {"type": "NFKC"}}},
            "normalizer NFKC",
        ),
    ],
)
def test_what_would_change_the_vectors_is_refused_by_name(changes, files, words, tmp_path):
    with pytest.raises(SamebitError, match=words):
        imported(seeded.write_checkpoint(tmp_path, "bert", **changes), files)


def test_a_download_by_transformers_gets_its_pooling_first(tmp_path, monkeypatch):
    snapshot = seeded.write_checkpoint(tmp_path / "snapshot", "xlm-roberta")
    modules = (snapshot / "modules.json").rename(tmp_path / "modules.json")

    def download(_, names):
        if "modules.json" in list(names):
            modules.rename(snapshot / "modules.json")
        return snapshot

    listing = hub.Listing("owner/model", None, [*locate.names_in(snapshot), "modules.json"])
    monkeypatch.setenv("SAMEBIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(hub, "snapshots", lambda _: [snapshot])
    monkeypatch.setattr(hub.Listing, "fetch", lambda _: listing)
    monkeypatch.setattr(hub.Listing, "download", download)
    path = locate.locate_model("owner/model")
    assert (path.name, ModelFile(path).metadata["bert.pooling_type"]) == ("model-F16.gguf", PoolingType.CLS)
    assert locate.locate_model("owner/model:f16") == path
    with pytest.raises(SamebitError, match="has no Q8_0 file"):
        locate.locate_model(f"{snapshot}:Q8_0")


def test_an_early_gguf_file_names_its_marks_otherwise(encoder, tmp_path):
    metadata, tensors = contents(encoder("bert"))
    late = ("bos_token", "eos_token", "seperator", "unknown", "normalizer")
    metadata = {key: value for key, value in metadata.items() if not any(word in key for word in late)}
    file = ModelFile(save(tmp_path / "early.gguf", metadata | {"tokenizer.ggml.cls_token_id": 2}, tensors))
    tokenizer = Tokenizer(file)
    assert (tokenizer.bos, tokenizer.eos, tokenizer.add_bos, tokenizer.add_eos) == (2, 3, True, True)
    assert tokens(file) == tokens(ModelFile(encoder("bert")))


def test_a_classifier_without_its_pooler_is_noticed(encoder, tmp_path):
    metadata, tensors = contents(encoder("bert-ranker"))
    assert not Bert(ModelFile(encoder("bert-ranker"))).lacks_pooler
    del tensors["cls.weight"], tensors["cls.bias"]
    file = ModelFile(save(tmp_path / "bare.gguf", metadata, tensors))
    assert ranks(file) and Bert(file).lacks_pooler


@pytest.mark.parametrize(
    ("settings", "tensor", "words"),
    [
        ({"bert.attention.causal": True}, None, "bert.attention.causal"),
        ({"bert.attention.max_alibi_bias": 8.0}, None, "max_alibi_bias"),
        ({"bert.attention.head_count": 32}, None, "heads of 2"),
        ({}, "blk.0.attn_q_norm.weight", "attn_q_norm"),
    ],
)
def test_another_kind_of_encoder_goes_to_the_fallback(settings, tensor, words, encoder, tmp_path):
    check_supported(encoder("bert"))
    metadata, tensors = contents(encoder("bert"))
    tensors |= {tensor: floats(tensor, np.ones(seeded.WIDTH))} if tensor else {}
    with pytest.raises(Unsupported, match=words):
        check_supported(save(tmp_path / "other.gguf", metadata | settings, tensors))
