"""Images on a real server and engine."""

import json

import pytest

from samebit.engine.options import EngineOptions
from samebit.engine.startup.opening import open_model
from samebit.engine.startup.vision import open_vision
from samebit.kernels.errors import SamebitError
from samebit.server.cli.main import main
from tests.api.hosting import CHAT
from tests.files.rewriting import contents, save
from tests.images.drawing import chat_part, in_base64, pattern, saved
from tests.many.routers import serving_many
from tests.serving.servers import LLAMA_SERVER, Server, serving
from tests.serving.streams import streaming

SMALL = ["-c", 1024, "--parallel", 2, "--image-max-tokens", 16]
A, B = pattern(128, 128), pattern(128, 128, seed=1)
ENCODED = "samebit_images_encoded_total"


@pytest.fixture(scope="module")
def server(pair, device):
    with serving(pair[0].parent, *SMALL, "--precise", device=device) as server:  # it finds the mmproj
        yield server


def asking(*images, text="What is it?", **more):
    messages = [{"role": "user", "content": [*map(chat_part, images), text]}]
    return {
        "messages": messages,
        "max_tokens": 6,
        "temperature": 0,
        "ignore_eos": True,
        "logprobs": True,
    } | more


def scores(*chunks):
    found = [choice["logprobs"] for chunk in chunks for choice in chunk["choices"] if choice.get("logprobs")]
    return [(entry["token"], entry["logprob"]) for each in found for entry in each["content"]]


def test_a_follow_up_runs_no_tower_and_another_image_never_hits(server):
    image, other = pattern(128, 128, seed=2), pattern(128, 128, seed=3)
    first, encoded = server.post(CHAT, **asking(image)), server.metric(ENCODED)
    again = server.post(CHAT, **asking(saved(image, "WEBP", lossless=True)))
    assert scores(again) == scores(first) and again["timings"]["cache_n"] > 16
    assert server.metric(ENCODED) == encoded > 0
    unlike = server.post(CHAT, **asking(other))
    assert scores(unlike) != scores(first) and unlike["timings"]["cache_n"] < 16
    assert server.metric(ENCODED) == encoded + 1


def test_a_stream_with_images_survives_its_engine(server):
    request = asking(A, B, max_tokens=500, temperature=1.0, seed=3)
    undisturbed, engine = server.post(CHAT, **request), server.engine
    with streaming(server, CHAT, **request) as stream:
        chunks = [next(stream) for _ in range(3)]
        engine.suspend()
        assert server.metric("samebit_requests_running") == 1, "the reply ended before it could be disturbed"
        engine.kill()
        chunks += stream
    assert server.engine != engine and scores(*chunks) == scores(undisturbed)


@pytest.fixture
def command(server, tmp_path, capsys):
    """Runs `samebit`, with records and images as files. Gives the status and all that it printed."""

    def run(*words):
        arguments = []
        for number, word in enumerate(words):
            if not isinstance(word, str):
                path = tmp_path / str(number)
                path.write_bytes(json.dumps(word).encode() if isinstance(word, dict) else saved(word))
                word = str(path)
            arguments.append(word)
        return main(arguments), "".join(capsys.readouterr())

    return run


def recorded(server, *images, **more):
    return server.http.get(f"/v1/plans/{server.post(CHAT, **asking(*images, **more))['id']}").json()


def test_explain_names_an_image_as_the_cause(server, command):
    def cause(a, b):
        return server.http.get("/v1/explain", params={"a": a["id"], "b": b["id"]}).json()["cause"]

    first, other = recorded(server, A, A), recorded(server, A, B)
    assert first["prompt_ids"] == other["prompt_ids"] and cause(first, other) == "image"
    assert cause(first, recorded(server, A, A)) is None
    assert cause(first, recorded(server, A, pattern(256, 32))) == "image"
    assert cause(first, recorded(server, A, A, text="And now?")) == "prompt"
    _, said = command("explain", first, other)
    assert "Cause: image" in said and other["images"][1]["sha256"][:16] in said
    assert f"at position {other['images'][1]['start']}." in said
    assert "different mmproj files" in command("explain", first, other | {"mmproj": "another"})[1]


def test_replay_judges_a_record_only_with_its_images(server, command, pair, device):
    wide = pattern(300, 70)
    record, url = recorded(server, A, wide), ("--url", server.url)
    images = "--image", wide, "--image", A
    assert command("replay", record, *url, *images)[0] == 0
    assert (
        command("replay", record, "-m", str(pair[0].parent), "--device", device, "-t", "1", *images)[0] == 0
    )
    for given in ((), ("--image", B, "--image", wide)):
        status, said = command("replay", record, *url, *given)
        assert status == 2 and "only the hash" in said

    def verdict(**changes):
        files = [in_base64(image) for image in (A, B, wide)]
        return server.http.post("/v1/replay", json=record | changes | {"image_files": files})

    first, second = record["images"]
    assert not verdict(images=[recorded(server, B)["images"][0], second]).json()["agrees"]
    for changes in (
        {"start": 10**6},
        {"start": -1},
        {"width": 0},
        {"tokens": 1},
    ):
        assert "damaged" in verdict(images=[first | changes, second]).text
    assert "another size" in verdict(images=[first, second | {"sha256": first["sha256"]}]).text
    assert "another mmproj" in verdict(mmproj="another").text


@pytest.mark.slow
def test_the_oracles_reply_over_http(shared, device):
    folder = shared / "models/oracle"
    oracle = json.loads((folder / "vision.json").read_text())
    case = oracle["cases"][0]
    image, question = case["messages"][0]["content"]
    request = asking((folder / image["image_url"]["url"]).read_bytes(), text=question["text"], max_tokens=16)
    flags = "--mmproj", folder / oracle["mmproj"], "-c", 256, "--parallel", 1, "--draft", "none"
    with serving(folder / oracle["model"], *flags, device=device) as server:
        reply = server.post(CHAT, **request)
    assert reply["choices"][0]["message"]["content"] == case["text"]
    errors = [
        abs(ours - theirs[0]) for (_, ours), theirs in zip(scores(reply), case["top_logprobs"], strict=True)
    ]
    assert sum(errors) / len(errors) < 0.02


def test_under_llama_servers_flags_a_tower_that_cannot_run_costs_only_images(pair, tmp_path, device):
    metadata, tensors = contents(pair[1])
    del tensors["mm.2.weight"]  # which only the engine notices
    broken = save(tmp_path / "mmproj.gguf", metadata, tensors)
    flags = "--mmproj", broken, "--no-mmproj-offload", *SMALL, "-t", 1, "--device", device
    with Server([LLAMA_SERVER, "-m", pair[0], *flags]) as server:
        assert "WARNING serving text alone" in server.wait_healthy().log
        assert not server.http.get("/props").json()["modalities"]["vision"]
        assert "without vision" in server.http.post(CHAT, json=asking(A)).text
        assert server.post(CHAT, **asking())["usage"]["completion_tokens"] == 6


@pytest.mark.parametrize("share", [0.01, 0.5])
def test_a_tower_whose_download_is_unfinished_is_refused(pair, tmp_path, share):
    whole, options = pair[1].read_bytes(), EngineOptions(model=str(pair[0]))
    (tmp_path / "mmproj.gguf").write_bytes(whole[: int(share * len(whole))].ljust(len(whole), b"\0"))
    with pytest.raises(SamebitError, match="its download is unfinished"):
        open_vision(str(tmp_path / "mmproj.gguf"), open_model(options), options)


@pytest.mark.slow
def test_many_models_are_paired_with_their_towers(pair, server, tmp_path, device):
    (tmp_path / "seeing").symlink_to(pair[0].parent)
    (tmp_path / "blind.gguf").symlink_to(pair[0])
    with serving_many("--models-dir", tmp_path, *SMALL, device=device) as many:

        def seeing():
            return [name for name, card in many.cards().items() if "vision" in card["capabilities"]]

        assert seeing() == ["seeing"]
        assert scores(many.post(CHAT, **asking(A), model="seeing")) == scores(server.post(CHAT, **asking(A)))
        assert seeing() == ["seeing"]


@pytest.mark.slow
def test_compile_builds_a_folders_tower_and_the_steps_that_take_its_vectors(pair, capsys):
    pytest.importorskip("cuda.bindings")
    flags = "--target", "sm_90", "-c", "512", "--parallel", "1", "--batch-tokens", "16", "--draft", "none"
    assert main(["compile", "-m", str(pair[0].parent), *flags]) == 0
    printed = capsys.readouterr().out
    assert "attend_within" in printed and "inject" in printed
