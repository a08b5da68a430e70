"""`samebit serve --device rocm`, from HTTP down to machine code."""

import subprocess

import pytest

from tests.serving.servers import PATIENCE, free_port, serve_command, serving

pytestmark = pytest.mark.slow

SMALL = ("-c", "256", "--parallel", "1", "--batch-tokens", "16", "--checkpoints", "4")
QUESTION = [{"role": "user", "content": "Name three rivers."}]


def test_a_chat_with_mtp_and_a_cache_hit(generated, rocm_env):
    def chat(server, **extra):
        body = {"messages": QUESTION, "max_tokens": 12, "temperature": 0, "logprobs": True}
        return server.post("/v1/chat/completions", **body, **extra)

    with serving(
        generated("tiny", draftable=True), *SMALL, "--draft", "mtp", device="rocm", env=rocm_env
    ) as server:
        cold, cached = chat(server), chat(server)
        assert "Emulated Radeon (gfx1151" in server.log and "HIP stand-in" not in server.log
    assert cold["usage"]["completion_tokens"] == 12
    assert cold["timings"]["draft_n_accepted"] > 0
    assert cold["timings"]["cache_n"] == 0 < cached["timings"]["cache_n"]
    assert cached["choices"] == cold["choices"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("arch=gfx906", "unsupported target gfx906"),
        ("fail=hipMalloc status=2 after=1", "out of GPU memory"),
    ],
)
def test_a_gpu_that_cannot_be_used_stops_the_server_with_its_reason(
    generated, rocm, monkeypatch, settings, message
):
    monkeypatch.setenv("HIP_STANDIN", settings)
    command = serve_command(generated("tiny", draftable=True), *SMALL, "--port", free_port(), device="rocm")
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 1
    assert message in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
