"""Replays what stock Lemonade does to a backend, against the real executable."""

import json
import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.serving.servers import LLAMA_SERVER, ROOT, Server, is_gone, wait_until
from tests.serving.streams import COMPLETIONS, streaming

CHAT = "/v1/chat/completions"
BASE = ["--ctx-size", "4096", "--jinja", "--metrics"]
QWEN = "--temp 1.0 --top-p 0.95 --top-k 20 --min-p 0.00 --repeat-penalty 1.0 --spec-type draft-mtp"
QWEN = [*QWEN.split(), "--chat-template-kwargs", '{"preserve_thinking":true}']
LEMONADES_LABELS = {"model_name", "checkpoint", "type", "device", "recipe"}
TIMINGS = ("prompt_n", "predicted_n", "cache_n", "prompt_ms", "predicted_per_second")
HELLO = [{"role": "user", "content": "Say hello to everyone in the room. " * 8}]


@pytest.fixture(scope="module")
def launch(generated, device):
    """Launches the executable as the recipe for this device would."""
    recipe = json.loads((ROOT / "deploy/lemonade/config.cpu.json").read_text())["llamacpp"]
    saved = ["--device", recipe["device"] if device == "cpu" else f"{device}0"]
    model = generated("tiny", draftable=True)
    return lambda *flags: Server([LLAMA_SERVER, "-m", model, "-t", 1, *BASE, *flags, *saved])


@pytest.fixture(scope="module")
def server(launch):
    with launch("--precise", *QWEN, "--parallel", "1", "-ngl", "99", "--newer-flag", "7") as server:
        yield server.wait_healthy()


def test_it_starts_with_a_warning_for_the_unknown_flag_and_nothing_that_reads_as_an_error(server):
    server.post(CHAT, messages=HELLO, max_tokens=2)
    (warning,) = [line for line in server.log.splitlines() if "WARNING" in line]
    assert "--newer-flag" in warning
    assert "error" not in server.log.lower()
    assert int(re.search(r"(\d+) at once", server.log)[1]) > 1


def test_the_sampling_defaults_and_mtp_apply(server):
    reply = server.post(CHAT, model="extra.Some-Model", messages=HELLO, max_tokens=12, ignore_eos=True)
    sampling = server.http.get(f"/v1/plans/{reply['id']}").json()["sampling"]
    assert (sampling["temperature"], sampling["top_p"], sampling["top_k"]) == (1.0, 0.95, 20)
    assert reply["model"] == "extra.Some-Model" and reply["timings"]["draft_n"] > 0


@pytest.mark.parametrize(("path", "body"), [(CHAT, {"messages": HELLO}), (COMPLETIONS, {"prompt": "Hello"})])
@pytest.mark.parametrize("tokens", [1, 5])
def test_replies_end_with_usage_and_timings_that_are_never_null(server, path, body, tokens):
    body = {**body, "max_tokens": tokens, "ignore_eos": True}
    with streaming(server, path, **body) as stream:
        last = list(stream)[-1]
    for ending in (last, server.post(path, **body)):
        timings, usage = ending["timings"], ending["usage"]
        assert all(isinstance(timings[name], int | float) for name in TIMINGS)
        assert usage["completion_tokens"] == timings["predicted_n"] == tokens
        assert usage["prompt_tokens"] == timings["prompt_n"] + timings["cache_n"]


def test_the_other_routes_that_lemonade_forwards(server):
    off = {"reasoning_effort": "none", "chat_template_kwargs": {"enable_thinking": False}}
    assert server.post(CHAT, messages=HELLO, max_tokens=2, max_completion_tokens=2, **off)["choices"]
    response = server.post("/v1/responses", input="Hello", max_output_tokens=16)
    assert (
        response["usage"]["output_tokens"] and "error" not in response
    )  # even a null one reads as a failure
    assert server.post("/tokenize", content="abc")["tokens"] == list(b"abc")
    too_long = server.http.post(COMPLETIONS, json={"prompt": "x" * 5000})
    assert "context length exceeded" in too_long.json()["error"]["message"].lower()


def test_erasing_a_slot_drops_the_cache(server):
    def cached():
        return server.post(CHAT, messages=HELLO, max_tokens=1)["timings"]["cache_n"]

    cached()
    assert cached() > 0
    (slot,) = server.http.get("/slots").json()
    assert type(slot["id"]) is int
    assert server.http.post(f"/slots/{slot['id']}?action=erase").status_code == 200
    assert cached() == 0
    assert server.http.post("/slots/0?action=save").status_code == 400


def test_metrics_leave_lemonades_labels_free(server):
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    labels = [label for family in families for sample in family.samples for label in sample.labels.items()]
    assert labels and not [label for label in labels if label[0] in LEMONADES_LABELS or "}" in label[1]]


def test_sigterm_twice_ends_both_processes_before_lemonade_would_kill_them(launch):
    with launch() as server:
        engine = server.wait_healthy().engine
        with streaming(server, prompt="Hello", max_tokens=4000, n=32, ignore_eos=True) as stream:
            next(stream)
            server.process.terminate()
            server.process.terminate()
            assert server.process.wait(5) == 0
        assert is_gone(engine) and "Traceback" not in server.log


def test_sigkill_leaves_no_engine_even_if_it_is_stuck(launch):
    with launch() as server:
        engine = server.wait_healthy().engine
        engine.suspend()
        server.process.kill()
        wait_until(lambda: is_gone(engine), "the engine to go")
