"""--sleep-idle-seconds with -m."""

from concurrent.futures import ThreadPoolExecutor

from tests.many.routers import ManyServer
from tests.serving.scripted_engine import MODULE, SLOW
from tests.serving.servers import LLAMA_SERVER, serve_command, wait_until
from tests.serving.streams import COMPLETIONS, scores_of, streaming

PROBES = ("/health", "/metrics", "/props", "/slots", "/v1/models", "/v1/models/any", "/v1/plans")


def asleep(server):
    return wait_until(lambda: server.http.get("/props").json()["is_sleeping"], "the model to sleep")


def test_as_lemonade_runs_it_a_model_sleeps_through_probes_and_wakes_with_the_same_bits(generated):
    flags = ["-m", generated("tiny"), "--ctx-size", 256, "--jinja", "--metrics", "-ngl", 0, "-t", 1]
    body = {"model": "any", "prompt": "Hello", "max_tokens": 6, "seed": 1, "logprobs": 0, "ignore_eos": True}
    with ManyServer([LLAMA_SERVER, *flags, "--batch-tokens", 32, "--sleep-idle-seconds", 1]) as server:
        before = scores_of([server.wait_healthy().post(COMPLETIONS, **body)])
        wait_until(lambda: [server.http.get(path) for path in PROBES] and not server.engines(), "the exit")
        asleep(server)
        assert [server.http.get(path).status_code for path in PROBES] == [200] * len(PROBES)
        assert (server.engines(), server.states()) == ([], {"tiny": "sleeping"})
        assert server.metric("samebit_healthy") == 1 and server.metric("samebit_kv_pages") == 0
        assert server.metric("samebit_model_state", state="sleeping") == 1
        assert 'model="' not in server.http.get("/metrics").text
        assert server.http.post("/models/unload", json={"model": "tiny"}).status_code == 404
        assert scores_of([server.post(COMPLETIONS, **body)]) == before
        assert server.metric("samebit_engine_restarts_total") == 0
        assert "ignoring" not in server.log


def test_a_busy_model_stays_awake_and_a_failed_waking_fails_only_its_requests(generated, tmp_path):
    command = serve_command(generated("tiny"), "--sleep-idle-seconds", 0.1, engine=MODULE)
    with ManyServer(command, env={"SCRIPT_FOLDER": tmp_path}) as server, ThreadPoolExecutor(1) as pool:
        asleep(server.wait_healthy())
        with streaming(server, prompt=[SLOW], max_tokens=60) as chunks:
            assert "error" not in list(chunks)[-1]
        asleep(server)
        assert server.log.count("waking") == 1

        (tmp_path / "hold").touch()
        (tmp_path / "refuse").write_text("the memory is taken")
        waking = pool.submit(server.http.post, COMPLETIONS, json={"prompt": "x"})
        wait_until(lambda: server.states() == {"tiny": "loading"}, "the model to wake")
        assert server.http.get("/health").status_code == 200
        (tmp_path / "hold").unlink()
        assert waking.result().status_code == 503 and "the memory is taken" in waking.result().text
        (tmp_path / "refuse").unlink()
        server.post(COMPLETIONS, prompt="x")

        asleep(server)
        (tmp_path / "changed").touch()
        assert server.http.post(COMPLETIONS, json={"prompt": "x"}).status_code == 503
        assert server.process.wait(60) == 1 and "changed while the server ran" in server.log
