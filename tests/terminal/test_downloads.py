"""`samebit pull`, `list` and `remove`, against a hub on loopback and the real cache's layout."""

import json
import signal
from pathlib import Path

import pytest
from huggingface_hub import constants, hf_hub_download, scan_cache_dir

from samebit.server.cli.main import main
from tests.files.rewriting import contents, save
from tests.files.safetensors_models import write_safetensors_model
from tests.files.test_locate import REPOSITORY, SHARDS, hub  # noqa: F401
from tests.terminal.screen import ENTER, Terminal

CPU = "--device", "cpu"
FOUR, EIGHT = f"{REPOSITORY}:Q4_K_M", f"{REPOSITORY}:Q8_0"


@pytest.fixture(autouse=True)
def files(hub, monkeypatch):  # noqa: F811
    """The repository's. The tests share compiled kernels, but not imports."""
    monkeypatch.setattr("samebit.engine.files.importer.cache.cache_dir", lambda: root().parent)
    monkeypatch.setattr("sys.stdin.isatty", lambda: False)
    handler = signal.getsignal(signal.SIGTERM)
    yield hub.repositories[REPOSITORY]
    signal.signal(signal.SIGTERM, handler)


@pytest.fixture
def samebit(capsys):
    def run(*words, status=0):
        assert main(list(map(str, words))) == status, capsys.readouterr()
        return "".join(capsys.readouterr())

    return run


def root():
    return Path(constants.HF_HUB_CACHE)


def listed(samebit, *flags):
    return {model["name"]: model for model in json.loads(samebit("list", "--json", *CPU, *flags))}


def cached():
    """By huggingface-hub's own account, which must find nothing wrong, and no content that no file has."""
    found = scan_cache_dir(root())
    files = [file for repo in found.repos for revision in repo.revisions for file in revision.files]
    assert not found.warnings and {file.blob_path for file in files} == set(root().glob("models--*/blobs/*"))
    return sorted(file.file_name for file in files)


def test_a_pulled_model_is_listed_offline_with_its_size_and_context(samebit, files, generated, hub):  # noqa: F811
    assert "pull OWNER/REPO" in samebit("list") and samebit("list", "--json") == "[]\n"
    files["Model-Q4_K_M.gguf"] = model = generated("tiny").read_bytes()
    printed = samebit("pull", REPOSITORY, *CPU)
    assert f"{FOUR} is downloaded ({len(model) / 2**20:.1f} MiB). Runs here: yes, on cpu" in printed
    assert "100%" in printed
    asked = hub.requests
    samebit("pull", f"hf.co/{FOUR.lower()}", *CPU)
    (found,) = listed(samebit).values()
    assert (found["size"], found["runs"], hub.requests) == (len(model), True, asked)
    assert 512 <= listed(samebit, "--device-memory", "200M")[FOUR]["context"] < found["context"]
    assert "does not fit" in listed(samebit, "--device-memory", "2M")[FOUR]["reason"]
    assert samebit("list", *CPU).split("\n")[1].startswith(f"{FOUR}  ")


def test_a_folders_models_say_why_they_do_not_run(samebit, generated, tmp_path):
    folder, (metadata, tensors) = tmp_path / "models", contents(generated("tiny"))
    write_safetensors_model(folder / "raw", "qwen3")
    save(folder / "other.gguf", metadata | {"general.architecture": "unheard"}, tensors)
    (folder / "torn\x1b[2J\n.gguf").write_bytes(generated("tiny").read_bytes()[:-999])
    _, other, raw, torn = samebit("list", "--models-dir", folder, *CPU).splitlines()
    assert "no: " in other and "unheard" in other and raw.endswith("yes, on cpu, once imported")
    assert torn.startswith("torn␛[2J␊ ") and "truncated" in torn and "\x1b" not in torn
    assert "does not fit" in listed(samebit, "--models-dir", folder, "--device-memory", "1K")["raw"]["reason"]


def test_pull_checks_every_name_first_and_names_a_fault(samebit, hub):  # noqa: F811
    assert "not the name of a download" in samebit("pull", FOUR, "./model.gguf", status=1)
    assert "has no Q3_K_M" in samebit("pull", f"{REPOSITORY}:Q3_K_M", status=1)
    assert hub.downloads == []
    assert "Runs here: no: " in samebit("pull", FOUR, "--with-head", *CPU)
    assert hub.downloads == ["Model-Q4_K_M.gguf", "MTP/mtp-Model-Q8_0.gguf"]


def test_remove_deletes_only_what_it_names(samebit, files):
    files["Model-Q4_K_S.gguf"] = files["Model-Q4_K_M.gguf"]  # one blob for two names
    for name in ("Model-Q4_K_M.gguf", "Model-Q4_K_S.gguf", "Model-Q8_0.gguf", "mmproj-F16.gguf", *SHARDS):
        hf_hub_download(REPOSITORY, name)
    files["Model-Q8_0.gguf"] = b"a newer upload"
    hf_hub_download(REPOSITORY, "Model-Q8_0.gguf")
    before = cached()
    for names, reason in [
        ([REPOSITORY], "several models"),
        ([FOUR, f"{REPOSITORY}:Q4"], "is not downloaded"),
        (["maker/absent"], "is not downloaded"),
        ([f"{REPOSITORY}:*"], "is not downloaded"),
        ([f"{REPOSITORY}:../../refs/main"], "is not downloaded"),
        ([root()], "not the name of a download"),
    ]:
        assert reason in samebit("remove", *names, status=1)
    assert cached() == before
    samebit("remove", FOUR.lower(), EIGHT, EIGHT, f"{REPOSITORY}:BF16")
    assert cached() == ["Model-Q4_K_S.gguf", "mmproj-F16.gguf"]
    assert "mmproj-F16.gguf, which was not named" in samebit("remove", REPOSITORY)
    samebit("remove", f"{REPOSITORY}:mmproj-F16.gguf")
    assert list(root().glob("models--*")) == []


def test_an_unfinished_download_can_be_removed_and_a_linked_file_is_safe(samebit, tmp_path):
    snapshot = Path(hf_hub_download(REPOSITORY, SHARDS[0])).parents[1]
    (tmp_path / "mine.gguf").write_text("mine")
    (snapshot / "Model-Q8_0.gguf").symlink_to(tmp_path / "mine.gguf")
    (snapshot / "broken").symlink_to("absent")
    assert "damaged" in samebit("remove", EIGHT, status=1)
    (snapshot / "broken").unlink()
    samebit("remove", EIGHT, f"{REPOSITORY}:BF16")
    assert cached() == [] and (tmp_path / "mine.gguf").read_text() == "mine"


def test_safetensors_are_imported_by_pull_and_removed_with_their_import(samebit, hub, tmp_path):  # noqa: F811
    source = write_safetensors_model(tmp_path / "source", "qwen3")
    for name in ("maker/one", "maker/two"):
        hub.repositories[name] = {path.name: path.read_bytes() for path in source.iterdir()}
    assert samebit("pull", "maker/one", "maker/two", *CPU).count("yes, on cpu, context") == 2
    assert listed(samebit)["maker/one"]["size"] > sum(map(len, hub.repositories["maker/one"].values()))
    samebit("remove", "maker/one")
    assert list(listed(samebit)) == ["maker/two"]
    assert [path.name for path in tmp_path.glob("imports/*/*.gguf")] == ["two-Q8_0.gguf"]


def test_on_a_terminal_remove_asks_first():
    for name in ("Model-Q4_K_M.gguf", "Model-Q8_0.gguf"):
        hf_hub_download(REPOSITORY, name)
    for words, answer, status, left in [([FOUR], "", 1, 2), ([FOUR], "Y", 0, 1), ([EIGHT, "-y"], None, 0, 0)]:
        with Terminal("remove", *words, HF_HUB_CACHE=str(root()), HF_HUB_OFFLINE="1") as terminal:
            if answer is not None:
                terminal.wait_for(f"Delete {FOUR} (0.0 MiB)? [y/N]")
                terminal.type(answer + ENTER)
            assert (terminal.status(), len(cached())) == (status, left)
