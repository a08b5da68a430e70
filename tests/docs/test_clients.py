"""The Python example of docs/clients.md, as it is written, against both executables."""

import re

import pytest

from tests.serving.servers import LLAMA_SERVER, ROOT, Server, serve_command


@pytest.mark.parametrize("executable", ["samebit", "samebit-llama-server"])
def test_the_streaming_loop(generated, executable):
    model, flags = generated("tiny"), ("--ctx-size", 128)
    stand_in = [LLAMA_SERVER, "-m", model, "-t", 1, "--device", "cpu", *flags]
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/clients.md").read_text(), re.DOTALL)[1]
    with Server(serve_command(model, *flags) if executable == "samebit" else stand_in) as server:
        server.wait_healthy()
        names = {}
        exec(example.replace("http://127.0.0.1:8080", server.url), names)
        assert names["chunk"].choices[0].finish_reason in ("stop", "length")
