import logging
import socket

import pytest
from huggingface_hub import close_session, constants, hf_hub_download, scan_cache_dir

from samebit.engine.files.choice import candidates, choose
from samebit.engine.files.identity import identity_of
from samebit.engine.files.locate import locate_model
from samebit.engine.files.model_file import ModelFile
from tests.files.hub import Hub
from tests.files.refusals import refused
from tests.files.rewriting import save
from tests.files.safetensors_models import write_safetensors_model

REPOSITORY = "maker/Model-GGUF"
SHARDS = [f"BF16/Model-BF16-{number:05}-of-00002.gguf" for number in (1, 2)]
NAMES = [
    *("README.md", "mmproj-F16.gguf", "mmproj-Model-Q8_0.gguf", "MTP/mtp-Model-Q8_0.gguf", "imatrix.gguf"),
    *("Model-IQ4_XS.gguf", "Model-Q4_K_M.gguf", "Model-Q4_K_S.gguf", "Model-Q8_0.gguf", "Model-Q2_K.gguf"),
    *("Model-Q2_K_L.gguf", "Model-UD-Q4_K_XL.gguf", *SHARDS),
]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    hub = Hub()
    hub.repositories[REPOSITORY] = {name: name.encode() for name in NAMES}
    monkeypatch.setattr(constants, "ENDPOINT", hub.url)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.url + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    look_up = socket.getaddrinfo

    def only_the_hub(host, port, *args, **kwargs):
        if (host, port) != hub.server_address:
            pytest.fail(f"a request was meant for {host}:{port}")
        return look_up(host, port, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", only_the_hub)
    close_session()  # an earlier download's connection would need no look-up
    yield hub
    close_session()
    hub.stop()


@pytest.mark.parametrize(
    ("names", "wanted", "chosen"),
    [
        (NAMES, None, "Model-Q4_K_M.gguf"),
        (NAMES, "q8_0", "Model-Q8_0.gguf"),
        (NAMES, "Q2_K", "Model-Q2_K.gguf"),
        (NAMES, "ud-q4_k_xl", "Model-UD-Q4_K_XL.gguf"),
        (NAMES, "Q4_K_XL", "Model-UD-Q4_K_XL.gguf"),
        (NAMES, "bf16", SHARDS[0]),
        (NAMES, "model-iq4_xs.gguf", "Model-IQ4_XS.gguf"),
        (["m-UD-Q4_K_M.gguf", "m-Q4_K_M.gguf"], "Q4_K_M", "m-Q4_K_M.gguf"),
        (["qwen2.5-7b.q5_k_m.GGUF", "qwen2.5-7b.f16.gguf"], None, "qwen2.5-7b.q5_k_m.GGUF"),
        (["m_q8_0.gguf", "m_f16.gguf"], "Q8_0", "m_q8_0.gguf"),
        (["Q6_K/model.gguf", "Q8_0/model.gguf"], "q8_0", "Q8_0/model.gguf"),
        (["m-MTP-Q4_0.gguf", "mtp-m-Q4_0.gguf"], "Q4_0", "m-MTP-Q4_0.gguf"),
        (["m-IQ1_S.gguf", "m-Q3_K_M.gguf"], None, "m-Q3_K_M.gguf"),
        (["m-q4_0-00001-of-00001.gguf", "m-q4_0-00002-of-00002.gguf"], "q4_0", "m-q4_0-00001-of-00001.gguf"),
        (["._model.gguf", "model.gguf"], None, "model.gguf"),
        (["M-F16.gguf", "M-Q2_0.gguf", "M-dspark-bf16.gguf", "M-dspark-Q4_1.gguf"], None, "M-F16.gguf"),
        (["M-Q4_1.gguf", "M-BF16.gguf"], None, "M-Q4_1.gguf"),
        (["M-Q4_K_L.gguf", "M-Q5_K_M.gguf"], None, "M-Q4_K_L.gguf"),
        (["M-Q5_1.gguf", "M-Q8_0.gguf", "M-Q3_K_L.gguf"], None, "M-Q5_1.gguf"),
        (["M-fp16.gguf", "M-q2_k.gguf"], None, "M-fp16.gguf"),
        (["M-NVFP4.gguf", "M-IQ2_M.gguf"], None, "M-NVFP4.gguf"),
        (["M-Q4_0_4_8.gguf", "M-FP8.gguf", "M-IQ4_KS.gguf", "M-IQ2_M.gguf"], None, "M-IQ2_M.gguf"),
        (["M-Q4_K_M-imatrix.gguf", "M-F16.gguf"], None, "M-Q4_K_M-imatrix.gguf"),
        (["M-Q4_K_M-imatrix.gguf", "M-Q4_K_M.gguf"], "Q4_K_M", "M-Q4_K_M.gguf"),
        (["M.i1-Q4_K_M.gguf", "m_q8_0.gguf", "ggml-model-f16.gguf"], None, "M.i1-Q4_K_M.gguf"),
        (["M-Assistant-Q8_0.gguf", "M-Assistant-Q4_0.gguf"], None, "M-Assistant-Q4_0.gguf"),
        (["M-MTP-Q4_0.gguf", "M-Q4_0.gguf"], "M-MTP-Q4_0", "M-MTP-Q4_0.gguf"),
        (["a-Q4_0.gguf", "b-Q8_0.gguf"], "Q8_0", "b-Q8_0.gguf"),
        (["here-Q8_0.gguf", "another-Q4_0.gguf"], None, "here-Q8_0.gguf"),
    ],
)
def test_the_right_file_is_chosen(names, wanted, chosen):
    assert choose(candidates(names), wanted, "here").files[0] == chosen


@pytest.mark.parametrize(
    "companion",
    [
        *(
            "dflash-M-Q4_0",
            "M-DFlash2-Q4_0",
            "M_Q4_0.dspark",
            "eagle3-M-Q4_0",
            "M-EAGLE-3-Q4_0",
            "M.mmproj-Q4_0",
        ),
        *("M-Q4_0-LoRA", "M-Q4_0-vocab", "ple-M-Q4_0", "M-draft-Q4_0", "M-assistant-Q4_0", "M-mtp-Q4_0"),
        *("dflash/M-Q4_0", "M-imatrix", "M-BF16-imatrix", "M-Q4_0.imatrix", "imatrix_M", "lora-Q4_0"),
    ],
)
def test_a_companion_is_not_taken_for_the_model(companion):
    assert choose(candidates([f"{companion}.gguf", "M-F32.gguf"]), None, "here").stem == "M-F32"


@pytest.mark.parametrize("says", [{"general.architecture": "clip"}, {"general.type": "adapter"}])
def test_in_a_folder_a_companion_is_known_by_its_header(tmp_path, says):
    save(tmp_path / "extra-Q4_0.gguf", says)
    model = save(tmp_path / "M-F16.gguf", {"general.type": "model"})
    assert locate_model(str(tmp_path)) == model


@pytest.mark.parametrize(
    "stems",
    [
        ("Qwen3.5-4B-Q4_K_M", "Qwen3.5-9B-Q8_0"),
        ("M-Instruct-Q4_0", "M-Q4_0"),
        ("model", "other"),
        ("a/model-Q4_0", "b/model-Q4_0"),
    ],
)
def test_a_folder_of_different_models_is_listed(tmp_path, stems):
    for stem in stems:
        (tmp_path / stem).parent.mkdir(exist_ok=True)
        (tmp_path / f"{stem}.gguf").touch()
    with refused(f"several different models.*: {', '.join(stems)}$"):
        locate_model(str(tmp_path))
    assert locate_model(f"{tmp_path}:{stems[1]}") == tmp_path / f"{stems[1]}.gguf"


def test_sizes_that_differ_by_a_point_are_different_models():
    with refused("several different models"):
        choose(candidates(["M2-1.5B-Q8_0.gguf", "M2-15B-Q4_K_M.gguf"]), None, "here")
    assert choose(candidates(["M2-1.5B-Q8_0.gguf", "m_2_1_5b.Q4_K_M.gguf"]), None, "here").quant == "Q4_K_M"


def test_an_absent_or_ambiguous_quant_lists_the_choices():
    with refused("no F16 file; it has BF16, IQ4_XS, Q2_K, Q2_K_L, Q4_K_M, Q4_K_S, Q8_0, UD-Q4_K_XL$"):
        choose(candidates(NAMES), "F16", "here")
    with refused("several Q4_0 models.*: large-Q4_0, small-Q4_0"):
        choose(candidates(["small-Q4_0.gguf", "large-Q4_0.gguf"]), "Q4_0", "here")


def test_local_files_and_folders(tmp_path, monkeypatch):
    folder = tmp_path / "maker" / "Model-GGUF"
    for name in NAMES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.chdir(tmp_path)
    assert locate_model("~/Model-Q8_0.gguf") == folder / "Model-Q8_0.gguf"
    assert locate_model(str(folder / SHARDS[1])) == folder / SHARDS[0]
    assert locate_model(REPOSITORY) == folder / "Model-Q4_K_M.gguf"
    assert locate_model(f"{REPOSITORY}:BF16") == folder / SHARDS[0]


@pytest.mark.parametrize(
    "name", ["model.gguf", "models/model.gguf", "/no/such", "./a/b", "a/b/c", "x" * 300, " "]
)
def test_a_missing_file_is_not_sought_on_the_hub(hub, name):
    with refused("not found|too long|empty"):
        locate_model(name)
    assert hub.requests == 0


def test_a_folder_with_no_model_is_refused(tmp_path):
    with refused("holds no model"):
        locate_model(str(tmp_path))


def test_the_default_is_downloaded_alone_and_announced(hub, caplog, capsys):
    with caplog.at_level(logging.INFO):
        assert locate_model(REPOSITORY).read_text() == "Model-Q4_K_M.gguf"
    assert hub.downloads == ["Model-Q4_K_M.gguf"]
    assert "using Model-Q4_K_M.gguf; add :QUANT" in caplog.text
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    "name", ["gemma-4-12B-it-assistant.Q8_0.gguf", "MTP/gemma-4-12B-it-Q8_0-MTP.gguf", "dflash-Q8_0.gguf"]
)
def test_a_repository_gives_its_drafter_and_then_needs_no_network(hub, monkeypatch, name):
    hub.repositories[REPOSITORY] = {each: each.encode() for each in (name, "gemma-4-12B-it-Q8_0.gguf")}
    drafter = locate_model(REPOSITORY, head=True)
    assert hub.downloads == [name]
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert locate_model(REPOSITORY, head=True) == drafter


@pytest.mark.parametrize("choice", ["", ":q8_0", ":mtp-Model-Q8_0.gguf"])
def test_a_repository_gives_its_head_and_not_its_model(hub, choice):
    locate_model(f"{REPOSITORY}:Q8_0")
    head = locate_model(REPOSITORY + choice, head=True)
    assert hub.downloads == ["Model-Q8_0.gguf", "MTP/mtp-Model-Q8_0.gguf"]
    hub.stop()
    assert locate_model(REPOSITORY + choice, head=True) == head
    assert locate_model(str(head.parent.parent) + choice, head=True) == head
    head.unlink()
    with refused("holds no separate MTP head"):
        locate_model(str(head.parent.parent), head=True)


@pytest.mark.parametrize(("quant", "name"), [("Q8_0", "Model-Q8_0.gguf"), ("BF16", SHARDS[0])])
def test_other_tools_find_a_download_offline(hub, quant, name):
    path = locate_model(f"{REPOSITORY}:{quant}")
    assert hf_hub_download(REPOSITORY, name, local_files_only=True) == str(path)
    assert scan_cache_dir(constants.HF_HUB_CACHE).warnings == []


def test_all_shards_are_downloaded(hub):
    path = locate_model(f"hf.co/{REPOSITORY}:bf16")
    assert sorted(file.read_text() for file in path.parent.iterdir()) == hub.downloads == SHARDS
    assert path.read_text() == SHARDS[0]


def test_an_interrupted_download_is_finished(hub):
    path = locate_model(f"{REPOSITORY}:BF16")
    second = path.parent.parent / SHARDS[1]
    second.unlink()
    assert locate_model(f"{REPOSITORY}:BF16") == path
    assert second.read_text() == SHARDS[1]


def test_a_downloaded_model_needs_no_request_and_outlives_an_update(hub):
    first = locate_model(f"{REPOSITORY}:Q8_0")
    hub.repositories[REPOSITORY]["Model-Q8_0.gguf"] = b"updated"
    locate_model(f"{REPOSITORY}:Q2_K")
    hub.requests = 0
    assert locate_model(f"{REPOSITORY.lower()}:q8_0") == first
    assert hub.requests == 0


def test_offline_what_is_downloaded_serves_and_the_rest_is_refused(hub):
    path = locate_model(f"{REPOSITORY}:Q4_K_XL")
    hub.stop()
    assert locate_model(f"{REPOSITORY}:Q4_K_XL") == locate_model(REPOSITORY) == path
    with refused("cannot download maker/Model-GGUF: .*no Q8_0 file; it has UD-Q4_K_XL"):
        locate_model(f"{REPOSITORY}:Q8_0")
    with refused("cannot download maker/other: .*refused"):
        locate_model("maker/other")


def test_faults_of_a_repository_are_named(hub, monkeypatch):
    with refused("no such file, folder or Hugging Face repository"):
        locate_model("maker/typo")
    del hub.repositories[REPOSITORY][SHARDS[1]]
    with refused("lacks BF16/Model-BF16-00002"):
        locate_model(f"{REPOSITORY}:BF16")
    hub.gated.add(REPOSITORY)
    with refused("gated.*HF_TOKEN"):
        locate_model(REPOSITORY)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with refused("HF_HUB_OFFLINE"):
        locate_model(REPOSITORY)


def publish(hub, folder):
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    hub.repositories["maker/Small"] = files | {"onnx/model.onnx": b"", "consolidated.safetensors": b""}
    return sorted(files)


def test_safetensors_are_downloaded_imported_and_kept(hub, tmp_path):
    folder = write_safetensors_model(tmp_path / "source", shards=2)
    needed = publish(hub, folder)
    path = locate_model("maker/Small")
    assert sorted(hub.downloads) == needed
    assert identity_of(ModelFile(path)) == identity_of(ModelFile(locate_model(str(folder))))
    hub.stop()
    assert locate_model("maker/Small") == path
    assert path.name == "Small-Q8_0.gguf"


def test_an_unsupported_safetensors_model_is_refused_before_its_weights_come(hub, tmp_path):
    publish(hub, write_safetensors_model(tmp_path / "source", model_type="gemma3"))
    with refused("'gemma3'"):
        locate_model("maker/Small")
    assert "model.safetensors" not in hub.downloads
