"""Faults in the real engine, its model and its caches."""

import resource
import subprocess

import numpy as np
import pytest

from samebit.engine.files.locate import locate_model
from samebit.engine.files.model_file import ModelFile
from samebit.kernels.devices import open_backend
from samebit.kernels.storage import cache_dir
from tests.files.rewriting import contents, floats, save
from tests.files.safetensors_models import write_safetensors_model
from tests.serving.servers import PATIENCE, SAMEBIT, Server, serve_command, serving, wait_until
from tests.serving.streams import COMPLETIONS, scores_of, streaming, text_of

SMALL = ["-c", 2048, "--parallel", 2]
POISON = 777  # a token whose embedding is not a number


@pytest.fixture(scope="module")
def server(generated, device, tmp_path_factory):
    source = generated("tiny", draftable=True)
    metadata, tensors = contents(source)
    embeddings = ModelFile(source).tensors["token_embd.weight"].values().copy()
    embeddings[POISON] = np.nan
    tensors.setdefault("output.weight", tensors["token_embd.weight"])
    tensors["token_embd.weight"] = floats("token_embd.weight", embeddings)
    model = save(tmp_path_factory.mktemp("poisoned") / "model.gguf", metadata, tensors)
    with serving(model, *SMALL, "--mtp", "--precise", device=device) as server:
        yield server


def long_reply(**more):
    settings = {"temperature": 1.0, "seed": 3, "presence_penalty": 0.5, "logit_bias": {str(POISON): -100}}
    return {"prompt": "Once upon a time", "max_tokens": 500, "logprobs": 1, **settings, **more}


@pytest.mark.parametrize(
    "more", [{"ignore_eos": True}, {"regex": "([a-m][0-9] ){400}"}], ids=["free", "regex"]
)
def test_a_stream_resumes_with_the_tokens_and_bits_that_it_would_have_had(server, more):
    undisturbed = server.post(COMPLETIONS, **long_reply(**more))
    engine, restarts = server.engine, server.metric("samebit_engine_restarts_total")
    with streaming(server, **long_reply(**more)) as stream:
        chunks = [next(stream) for _ in range(3)]
        engine.suspend()
        assert server.metric("samebit_requests_running") == 1, "the reply ended before it could be disturbed"
        engine.kill()
        chunks += stream
    assert server.metric("samebit_engine_restarts_total") == restarts + 1
    assert (text_of(chunks), scores_of(chunks)) == (text_of([undisturbed]), scores_of([undisturbed]))
    assert server.http.get(f"/v1/explain?a={undisturbed['id']}&b={chunks[0]['id']}").json()["identical"]


def test_logits_that_are_not_finite_fail_their_own_request_only(server):
    request = long_reply(ignore_eos=True, max_tokens=100, cache_prompt=False)
    expected, engine = scores_of([server.post(COMPLETIONS, **request)]), server.engine
    with streaming(server, **request) as neighbour:
        failed = server.http.post(COMPLETIONS, json={"prompt": [5, POISON, 6], "max_tokens": 4})
        assert scores_of(neighbour) == expected
    assert failed.status_code == 500 and "finite" in failed.json()["error"]["message"]
    assert scores_of([server.post(COMPLETIONS, **request)]) == expected  # in the slot that it used
    assert server.engine == engine
    wait_until(lambda: server.metric("samebit_kv_pages_used") == 0, "its pages to be freed")


def test_explain_names_the_plan_and_position_of_a_kernel_that_breaks_the_rule(generated, device):
    """The faulty kernel serves 16 rows and up: the whole prompt when cold, and not its tail when cached."""
    request = {"prompt": list(range(300, 430)), "max_tokens": 4, "temperature": 0, "ignore_eos": True}
    flags = [*SMALL, "--precise", "--draft", "none", "--batch-tokens", 256]
    with serving(generated("tiny"), *flags, device=device, engine="tests.engine.faulty") as server:
        server.post(COMPLETIONS, **{**request, "prompt": request["prompt"][:128], "max_tokens": 1})
        cached = server.post(COMPLETIONS, **request)
        cold = server.post(COMPLETIONS, **request, cache_prompt=False)
        found = server.http.get(f"/v1/explain?a={cold['id']}&b={cached['id']}").json()
    assert (found["identical"], found["cause"], found["position"]) == (False, "plan", 130)
    assert found["plans"]["a"]["bucket"] >= 16 > found["plans"]["b"]["bucket"]


def test_two_servers_share_caches_that_they_must_first_repair(tmp_path, monkeypatch):
    open_backend("cpu", 1).close()
    names = [path.name for path in (cache_dir() / "kernels").glob("*.so")]
    monkeypatch.setenv("SAMEBIT_CACHE", str(tmp_path / "cache"))
    write_safetensors_model(tmp_path / "model", "llama")
    imported = locate_model(str(tmp_path / "model"))
    whole = imported.read_bytes()
    imported.write_bytes(whole[: len(whole) // 2])
    (tmp_path / "cache/kernels").mkdir()
    for name in names:
        (tmp_path / "cache/kernels" / name).write_bytes(b"\x7fELF, damaged")

    command = serve_command(tmp_path / "model", "-c", 128, "--parallel", 1, "-t", 1)
    with Server(command) as one, Server(command) as other:
        request = {"prompt": [5, 6], "max_tokens": 4, "temperature": 0, "logprobs": 1}
        replies = [server.wait_healthy().post(COMPLETIONS, **request) for server in (one, other)]
        imported.unlink()
        one.engine.kill()
        assert one.post(COMPLETIONS, **request)["choices"] == replies[0]["choices"]
    assert replies[0]["choices"] == replies[1]["choices"]
    assert imported.read_bytes() == whole
    assert any((tmp_path / "cache/kernels" / name).stat().st_size > 1000 for name in names)
    assert not list(tmp_path.rglob(".partial-*"))


def test_no_room_for_the_cache_is_a_clear_message_and_leaves_no_partial_file(tmp_path, monkeypatch):
    """A limit on file size stands in for a full disk: the write fails halfway in the same way."""
    write_safetensors_model(tmp_path / "model", "llama")
    monkeypatch.setenv("SAMEBIT_CACHE", str(tmp_path / "cache"))
    result = subprocess.run(
        [SAMEBIT, "serve", "-m", tmp_path / "model", "--port", "0"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert f"cannot write {tmp_path}/cache" in result.stderr.splitlines()[-1]
    assert [path for path in (tmp_path / "cache").rglob("*") if path.is_file() and path.stat().st_size] == []
