"""Who loads, who waits and who leaves, with scripted engines. Each needs as many bytes as its context."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import openai
import pytest

from tests.api.hosting import CHAT, MESSAGES, RESPONSES, events
from tests.chat.conversations import HELLO
from tests.many.routers import serving_many
from tests.serving.scripted_engine import MODULE, SLOW, expected_reply
from tests.serving.servers import is_gone, wait_until
from tests.serving.streams import COMPLETIONS, streaming

# Of 100,000 bytes, two of a, b and c fit, or `large` alone. `small` fits beside any of them.
CONTEXTS = {"a": 40_000, "b": 40_000, "c": 40_000, "large": 90_000, "small": 2000, "huge": 200_000}


@pytest.fixture(scope="module")
def folder(generated, tmp_path_factory):
    folder = tmp_path_factory.mktemp("switching")
    model = f'model = "{generated("tiny")}"'
    tables = [f"[models.{name}]\n{model}\nctx-size = {size}" for name, size in CONTEXTS.items()]
    tables += [f"[models.napper]\n{model}\nc = 999\nsleep-idle-seconds = 0.2\naliases = ['gpt']"]
    (folder / "config.toml").write_text("\n".join(tables))
    return folder


def start(folder, *flags):
    flags = ["--config", folder / "config.toml", "--device-memory", 100_000, "--models-max", 3, *flags]
    return serving_many(*flags, engine=MODULE, env={"SCRIPT_FOLDER": folder})


@pytest.fixture(scope="module")
def shared_server(folder):
    with start(folder) as server:
        yield server
        assert "Traceback" not in server.log


@pytest.fixture
def server(shared_server):
    yield shared_server
    shared_server.unload_all()
    assert shared_server.engines() == []
    wait_until(lambda: not shared_server.open_models(), "the models to be forgotten", 20)


@pytest.fixture
def pool():
    with ThreadPoolExecutor(8) as pool:
        yield pool


@contextmanager
def present(path, text=""):
    path.write_text(text)
    try:
        yield
    finally:
        path.unlink()


def ask(server, *names):
    for name in names:
        reply = server.post(COMPLETIONS, model=name, prompt=[9], max_tokens=4, temperature=0)
        assert reply["choices"][0]["text"] == bytes(expected_reply([9], 4)).decode()


@contextmanager
def busy(server, name):
    with streaming(server, model=name, prompt=[SLOW], max_tokens=1_000_000) as chunks:
        next(chunks)
        yield chunks


def wait_for_waiters(server, name, count=1):
    wait_until(
        lambda: server.metric("samebit_model_requests_waiting", model=name) == count, f"{name}'s queue"
    )


def wait_for_room(server, name):
    def stage():
        return server.cards()[name]["status"].get("progress", {}).get("stage")

    wait_until(lambda: stage() == "waiting for room", f"{name} to wait for room")


def test_the_least_recently_used_leaves_for_memory_and_for_the_count(server):
    ask(server, "a", "b", "a", "c")
    assert server.running() == {"a", "c"}
    ask(server, "small")
    assert server.running() == {"a", "c", "small"}
    server.post("/models/load", model="napper")
    server.wait_for("napper", "sleeping")
    assert server.running() == {"c", "small"}
    ask(server, "c", "large")  # `small` is the older, but its going would not help
    assert server.running() == {"large", "small"}
    assert len(server.engines()) == 2


def test_a_model_that_could_never_fit_evicts_nothing(server):
    ask(server, "a")
    error = server.http.post(COMPLETIONS, json={"model": "huge", "prompt": "x"}).json()["error"]
    assert (error["code"], "does not fit, even alone" in error["message"]) == ("model_load_failed", True)
    assert server.running() == {"a"}
    assert server.cards()["huge"]["status"]["failed"]


def test_a_busy_model_stays_and_its_newcomers_queue_behind_the_one_that_waits(server, pool):
    order = []
    with busy(server, "a") as chunks:
        waiting = pool.submit(lambda: (ask(server, "large"), order.append("large")))
        wait_for_room(server, "large")
        newcomer = pool.submit(lambda: (ask(server, "a"), order.append("a")))
        wait_for_waiters(server, "a")
        ask(server, "small")  # it fits beside both, so it need not wait
        assert next(chunks) and not order and server.running() == {"a", "small"}
    waiting.result(), newcomer.result()
    assert order == ["large", "a"]


def test_whichever_model_falls_idle_first_leaves(server, pool):
    with busy(server, "a"):
        with busy(server, "b"):
            waiting = pool.submit(ask, server, "c")
            wait_for_room(server, "c")
        waiting.result()
        ask(server, "a")
        assert server.running() == {"a", "c"}


def test_a_client_that_gives_up_waiting_reopens_the_busy_model(server):
    with busy(server, "a"):
        with streaming(server, model="large", prompt="x"):
            wait_for_room(server, "large")
        ask(server, "a")
        server.wait_for("large", "unloaded")
        assert len(server.engines()) == 1


def test_every_dialect_keeps_its_stream_alive_and_its_sdk_reads_the_reply(server, folder, pool):
    client, common = server.openai(), {"model": "a", "temperature": 0}

    def chat():
        chunks = client.chat.completions.create(messages=HELLO, max_tokens=5, stream=True, **common)
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    def response():
        with client.responses.stream(input=HELLO, max_output_tokens=5, **common) as stream:
            seen = list(stream)
        assert [event.sequence_number for event in seen] == list(range(len(seen)))
        assert [event.type for event in seen].count("response.created") == 1
        assert len({event.response.id for event in seen if hasattr(event, "response")}) == 1
        return seen[-1].response.output_text

    def message():
        with server.anthropic().messages.stream(
            messages=HELLO, max_tokens=5, model="a", extra_body={"temperature": 0}
        ) as stream:
            return stream.get_final_text()

    with present(folder / "hold"):
        replies = [pool.submit(read) for read in (chat, response, message)]
        wait_for_waiters(server, "a", 3)
        body = {"model": "a", "stream": True, "prompt": "x", "input": "x", "messages": HELLO, "max_tokens": 1}
        signs = {RESPONSES: "event: response.created", MESSAGES: "event: ping", CHAT: ": waiting"}
        for path, sign in signs.items():
            with server.http.stream("POST", path, json=body) as raw:
                assert raw.headers["content-type"].startswith("text/event-stream")
                assert next(raw.iter_lines()) == sign
        assert server.health() == "ok" and server.states()["a"] == "loading"
    plain = client.chat.completions.create(messages=HELLO, max_tokens=5, **common).choices[0].message.content
    assert [reply.result() for reply in replies] == [plain] * 3


def test_a_refusal_after_the_wait_is_an_error_event_in_each_dialect(server, folder, pool):
    paths = server.http.get("/openapi.json").json()["paths"]
    streams = [path for path, methods in paths.items() if "text/event-stream" in json.dumps(methods)]
    body = {"model": "b", "stream": True, "prompt": "x", "input": "x", "messages": HELLO, "max_tokens": 1}
    body |= {"input_prefix": "x", "input_suffix": "x"}
    with present(folder / "refuse", "the weights are mouldy"):
        with present(folder / "hold"):
            plain = pool.submit(server.http.post, CHAT, json=body | {"stream": False})
            requests = [server.http.build_request("POST", path, json=body) for path in streams]
            begun = list(pool.map(lambda request: server.http.send(request, stream=True), requests))
        for response in begun:
            response.read()
            last = next(event for event in reversed(events(response)) if event != "[DONE]")
            assert "mouldy" in last.get("response", last)["error"]["message"]
        assert plain.result().status_code == 500
    assert len(streams) == 6 and "mouldy" in server.cards()["b"]["status"]["error"]
    ask(server, "b")  # the next request tries again
    assert server.cards()["b"]["status"] == {"value": "loaded"}


def test_load_and_unload(server, folder):
    def post(action, name="a"):
        response = server.http.post(f"/models/{action}", json={"model": name})
        return response.json() if response.is_success else response.status_code

    success = {"success": True}
    assert [post("unload"), post("load", "absent"), post("unload", "absent")] == [400, 404, 404]
    with present(folder / "hold"):
        assert [post("load"), post("load"), server.states()["a"], post("unload")] == [
            success,
            400,
            "loading",
            success,
        ]
        server.wait_for("a", "unloaded")
    with busy(server, "a") as chunks:
        assert [post("load"), post("unload")] == [400, success]
        assert next(chunks) and server.cards()["a"]["status"] == {"value": "loaded", "unloading": True}
    server.wait_for("a", "unloaded")


def test_a_sleeper_is_woken_by_a_request_and_by_no_probe(server):
    ask(server, "gpt")
    server.wait_for("napper", "sleeping")
    assert server.engines() == []
    assert server.http.get("/props?model=napper").json()["is_sleeping"]
    for path in (
        "/health",
        "/metrics",
        "/slots",
        "/props",
        "/v1/models/napper",
        "/v1/models/a",
        "/slots?model=a",
    ):
        assert server.http.get(path).status_code == 200
    assert server.http.get("/props?model=a&autoload=false").status_code == 400
    assert server.metric("samebit_model_state", model="napper", state="sleeping") == 1
    assert server.engines() == [] and set(server.states().values()) == {"unloaded", "sleeping"}
    before = server.metric("samebit_generated_tokens_total", model="napper")
    ask(server, "NAPPER")
    assert server.metric("samebit_generated_tokens_total", model="napper") == before + 4


def test_an_engine_that_dies_is_replaced_in_its_own_room(server):
    ask(server, "a")
    with busy(server, "b") as chunks:
        max(server.engines(), key=lambda engine: engine.create_time()).kill()
        wait_until(lambda: server.metric("samebit_engine_restarts_total", model="b"), "the restart")
        ask(server, "b")
        assert next(chunks) and server.running() == {"a", "b"}


def test_records_of_two_models_that_do_not_fit_together_can_be_compared(server):
    ids = [
        server.post(COMPLETIONS, model=name, prompt="x", record_plan=True)["id"] for name in ("a", "large")
    ]
    assert server.http.get("/v1/explain", params=dict(zip("ab", ids, strict=True))).status_code == 200


def test_an_unknown_name_or_none_gets_the_list(server):
    with pytest.raises(openai.NotFoundError, match="a, b, c, huge, large, napper, small") as refusal:
        server.openai().chat.completions.create(model="absent\n" * 9999, messages=HELLO, stream=True)
    assert refusal.value.code == "model_not_found" and len(refusal.value.message) < 1000
    nameless = server.http.post(COMPLETIONS, json={"prompt": "x"})
    assert nameless.status_code == 400 and "napper" in nameless.text


def test_without_autoload_and_through_a_shutdown(folder, pool):
    with start(folder, "--no-models-autoload", "--max-queue", 0, "--drain", 0) as server:
        assert server.http.post(COMPLETIONS, json={"model": "a", "prompt": "x"}).status_code == 400
        server.post("/models/load", model="a")
        with busy(server, "a") as chunks:
            server.post("/models/load", model="large")
            body = {"model": "large", "prompt": "x"}
            waiting = pool.submit(
                httpx.post, server.url + COMPLETIONS, json=body, timeout=120, trust_env=False
            )
            wait_for_waiters(server, "large")
            wait_for_room(server, "large")
            assert server.http.post(COMPLETIONS, json=body).status_code == 429
            engines = server.engines()
            server.process.send_signal(signal.SIGTERM)
            assert "shutting down" in list(chunks)[-1]["error"]["message"]
        assert (waiting.result().status_code, server.process.wait(60), len(engines)) == (503, 0, 2)
        wait_until(lambda: all(map(is_gone, engines)), "the engines to exit")
