"""Two replicas behind vllm-router, with cache-aware routing."""

import re
from contextlib import ExitStack

import pytest

from tests.deploy.programs import from_pypi, running
from tests.serving.servers import ROOT, Server, free_port, serve_command
from tests.serving.streams import events

pytestmark = pytest.mark.slow

CHAT = "/v1/chat/completions"


def documented_flags():
    return re.search(r"^vllm-router (.*) \\$", (ROOT / "docs/deployment.md").read_text(), re.MULTILINE)[
        1
    ].split()


def seeded(topic):
    messages = [{"role": "user", "content": f"{topic} " * 30}]
    return {"model": "m", "messages": messages, "temperature": 1.5, "seed": 7, "max_tokens": 12}


def test_replicas_agree_and_one_may_die(generated, device, tmp_path):
    port = free_port()
    router = [from_pypi("vllm-router"), *documented_flags(), "--host", "127.0.0.1", "--port", port]
    router += ["--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()]
    command = serve_command(generated("tiny", draftable=True), "-c", 1024, "--parallel", 2, device=device)
    with ExitStack() as stack:
        replicas = [
            stack.enter_context(Server([*command, "-t", threads, "--api-key", "k"], key="k"))
            for threads in (1, 2)
        ]
        router += ["--worker-urls", *(replica.wait_healthy().url for replica in replicas)]
        http = stack.enter_context(running(router, port, "/health", tmp_path / "log"))
        http.headers["Authorization"] = "Bearer k"

        def routed(request):
            response = http.post(CHAT, json=request)
            assert response.status_code == 200, response.text
            return response.json()

        first, again = routed(seeded("rivers")), routed(seeded("rivers"))
        assert again["timings"]["cache_n"] > first["timings"]["cache_n"] == 0
        idle, used = sorted(replicas, key=lambda replica: replica.metric("samebit_requests_total"))
        assert [replica.metric("samebit_requests_total") for replica in (idle, used)] == [0, 2]
        direct = idle.post(CHAT, **seeded("rivers"))
        assert direct["choices"] == first["choices"] == again["choices"]
        assert direct["system_fingerprint"] == first["system_fingerprint"]

        used.process.kill()
        used.process.wait()
        assert routed(seeded("rivers"))["choices"] == first["choices"]
        for topic in ("hills", "clouds", "boats", "gulls"):
            assert routed(seeded(topic))["usage"]["completion_tokens"]
        with http.stream("POST", CHAT, json={**seeded("rivers"), "stream": True}) as response:
            assert list(events(response))[-1]["choices"][0]["finish_reason"]
