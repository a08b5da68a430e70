"""Real engines, for a folder of good and bad files, through OpenAI's SDK."""

import shutil

import openai
import pytest

from tests.chat.conversations import HELLO
from tests.files.rewriting import contents, save, split_off_mtp
from tests.files.safetensors_models import write_safetensors_model
from tests.many.routers import serving_many
from tests.many.soak import generate_models, soak
from tests.serving.servers import ROOT

XML = ROOT / "tests/chat/templates/xml.jinja"
ODD = 'Qwen3.5 "é" {x}'
BROKEN = {"torn": "truncated", "foreign": "mamba", "holed": "output_norm", "garbled": "template"}


@pytest.fixture(scope="module")
def folder(generated, tmp_path_factory):
    folder, tiny = tmp_path_factory.mktemp("models"), generated("tiny")
    split_off_mtp(tiny, folder)
    metadata, tensors = contents(tiny)
    save(folder / f"{ODD}.gguf", metadata | {"qwen35.pooling_type": 3}, tensors)
    save(folder / "agent.gguf", metadata | {"tokenizer.chat_template": XML.read_text()}, tensors)
    (folder / "torn.gguf").write_bytes(tiny.read_bytes()[:-999])
    save(folder / "foreign.gguf", metadata | {"general.architecture": "mamba"}, tensors)
    save(folder / "garbled.gguf", metadata | {"tokenizer.chat_template": "{% if %}"}, tensors)
    save(
        folder / "holed.gguf",
        metadata,
        {name: t for name, t in tensors.items() if name != "output_norm.weight"},
    )
    (folder / "mmproj-tiny.gguf").touch()
    write_safetensors_model(folder / "trained", "qwen3")
    return folder


@pytest.fixture(scope="module")
def server(folder, device):
    flags = ["--models-dir", folder, "--models-max", 1, "--mtp", "-c", 256, "--batch-tokens", 32]
    with serving_many(*flags, device=device) as server:
        yield server
        assert "Traceback" not in server.log


def test_the_list_has_states_and_abilities_before_anything_is_loaded(server, folder):
    cards = {card.id: card for card in server.openai().models.list()}
    assert set(cards) == {"tiny", "agent", ODD, "trained", *BROKEN} and server.engines() == []
    assert {card.status["value"] for card in cards.values()} == {"unloaded"}
    assert {name for name, card in cards.items() if card.status.get("failed")} == {"torn", "foreign"}
    assert cards["agent"].capabilities == ["completion", "chat", "tools", "thinking"]
    assert (cards[ODD].capabilities, cards["trained"].capabilities) == (["embedding"], ["completion", "chat"])
    assert server.openai().models.retrieve(ODD).meta["size"] == (folder / f"{ODD}.gguf").stat().st_size


def test_a_bad_file_fails_its_own_requests_and_evicts_nothing(server):
    client = server.openai()
    client.chat.completions.create(model="tiny", messages=HELLO, max_tokens=2)
    assert "drafts mtp" in server.log  # from the head that lies beside it
    engines = server.engines()
    for name, cause in BROKEN.items():
        with pytest.raises(openai.InternalServerError, match=cause):
            client.chat.completions.create(model=name, messages=HELLO)
    assert (server.running(), server.engines()) == ({"tiny"}, engines)
    assert server.cards()["tiny"]["max_model_len"] == 256


def test_the_sdk_switches_models_and_each_has_its_own_metrics(server):
    client = server.openai()
    assert len(client.embeddings.create(model=ODD, input="abc").data[0].embedding) == 256
    assert server.running() == {ODD} and f"; model {ODD}" in server.log and f"{ODD}: warming up" in server.log
    assert client.responses.create(model="trained", input="a", max_output_tokens=2).model == "trained"
    assert server.running() == {"trained"} and server.cards()["trained"]["meta"]["n_params"]
    assert server.metric("samebit_prompt_tokens_total", model=ODD) == 3
    assert server.metric("samebit_model_unloads_total", model=ODD, reason="evicted") == 1


def test_files_that_come_go_or_are_mended_are_seen_with_no_restart(server, folder, generated):
    shutil.copy(generated("tiny"), folder / "new.gguf")
    assert server.http.get("/v1/models/new").status_code == 200
    (folder / "new.gguf").replace(folder / "torn.gguf")
    cards = server.cards()
    assert "new" not in cards and cards["torn"]["status"] == {"value": "unloaded"}


def test_a_short_soak(tmp_path, device):
    counts = soak(generate_models(tmp_path), evictions=2, device=device)
    assert counts["evictions"] >= 2 and counts["plain"] + counts["stream"] >= 3
