"""The names of the models in a folder and among the downloads."""

import pytest
from huggingface_hub import constants

from samebit.engine.files.local import downloaded_models, folder_models
from samebit.engine.files.locate import locate_model
from samebit.kernels.errors import SamebitError
from tests.files.rewriting import save

SAFETENSORS = ("config.json", "model.safetensors", "tokenizer.json")


def lay(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("{}")


def test_a_folder_names_files_shards_and_folders_and_passes_over_companions(tmp_path):
    shards = [f"big/B-Q8_0-0000{number}-of-00002.gguf" for number in (1, 2)]
    lay(tmp_path, "a.gguf", "Coder 7B.GGUF", "mmproj-a.gguf", "notes.txt", ".hidden/x.gguf", *shards)
    lay(tmp_path, "two/x-Q4_0.gguf", "two/x-Q8_0.gguf", "maker/repo/y.gguf", "maker/other/a.gguf")
    lay(tmp_path / "trained", *SAFETENSORS)
    lay(tmp_path / "torn", "config.json", "tokenizer.json", "model.safetensors.index.json")
    save(tmp_path / "tuned.gguf", {"general.architecture": "llama", "general.type": "adapter"}, {})
    found = {model.name: model for model in folder_models(tmp_path)}
    assert list(found) == ["a", "big", "Coder 7B", "maker/other/a", "trained", "x-Q4_0", "x-Q8_0", "y"]
    assert found["big"].files == tuple(tmp_path / name for name in shards)
    assert (found["a"].path, found["trained"].path) == (tmp_path / "a.gguf", tmp_path / "trained")


def test_a_head_pairs_with_the_model_that_it_is_named_for_or_with_the_only_one(tmp_path):
    lay(tmp_path, "A-Q4_0.gguf", "A-Q8_0.gguf", "B.gguf", "mtp-A-Q4_0.gguf", "mtp-A-Q8_0.gguf")
    lay(tmp_path, "c/C.gguf", "c/mtp-head.gguf")
    assert {model.name: model.head and model.head.name for model in folder_models(tmp_path)} == {
        "A-Q4_0": "mtp-A-Q4_0.gguf",
        "A-Q8_0": "mtp-A-Q8_0.gguf",
        "B": None,
        "c": "mtp-head.gguf",
    }


@pytest.mark.parametrize("name", ["mtp-gemma-4-31B-it.gguf", "gemma-4-31B-it-assistant.Q8_0.gguf", "x.gguf"])
def test_gemmas_assistant_is_a_head_under_any_name(tmp_path, name):
    lay(tmp_path, "gemma-4-31B-it-Q4_K_M.gguf")
    assistant = save(tmp_path / name, {"general.architecture": "gemma4-assistant"})
    (model,) = folder_models(tmp_path)
    assert model.head == locate_model(str(tmp_path), head=True) == assistant
    assert model.path == locate_model(str(tmp_path)) != assistant


def test_a_folder_that_is_not_there_is_named(tmp_path):
    with pytest.raises(SamebitError, match="absent: No such file"):
        folder_models(tmp_path / "absent")


def test_downloads_are_named_as_they_are_asked_for(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    quants = tmp_path / "models--o--M-GGUF/snapshots"
    lay(quants / "1", "M-Q8_0.gguf", "mmproj-F16.gguf", "M-Q6_K-00001-of-00002.gguf")
    lay(quants / "2", "M-Q4_K_M.gguf", "mtp-M.gguf")
    lay(tmp_path / "models--o--plain/snapshots/1", *SAFETENSORS)
    lay(tmp_path / "models--o--unfinished/snapshots/1", "config.json")
    four, eight, plain = downloaded_models()
    assert (four.name, eight.name, plain.name) == ("o/M-GGUF:Q4_K_M", "o/M-GGUF:Q8_0", "o/plain")
    assert eight.head == quants / "2/mtp-M.gguf"
    assert (four.aliases, eight.aliases) == (("o/M-GGUF",), ())
    for model in (four, eight):
        assert {locate_model(name) for name in (model.name, *model.aliases)} == {model.path}
