"""What a newcomer's script and an editor's plug-in do, against both executables and a real engine."""

import pytest

from tests.api.hosting import events
from tests.api.marks import with_marks
from tests.chat.conversations import HELLO
from tests.serving.servers import LLAMA_SERVER, SAMEBIT, Server


@pytest.fixture(scope="module", params=[(SAMEBIT, "serve"), (LLAMA_SERVER,)], ids=["serve", "llama-server"])
def server(request, generated, tmp_path_factory, device):
    model = with_marks(generated("tiny", draftable=True), tmp_path_factory.mktemp("coder") / "coder.gguf")
    flags = ["-m", model, "--device", device, "-t", 1, "--ctx-size", 2048, "--api-key", "secret"]
    with Server([*request.param, *flags], key="secret") as server:
        yield server.wait_healthy()


def test_the_sdks_plain_streaming_loops(server):
    client, same = server.openai(), {"model": "samebit", "max_tokens": 12, "seed": 1}
    chunks = client.chat.completions.create(messages=HELLO, stream=True, **same)
    text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert text and text == client.chat.completions.create(messages=HELLO, **same).choices[0].message.content
    text = "".join(
        chunk.choices[0].text for chunk in client.completions.create(prompt="a", stream=True, **same)
    )
    assert text and text == client.completions.create(prompt="a", **same).choices[0].text


def test_an_editors_keystrokes_reuse_the_cache_and_keep_the_bits(server):
    extra = [{"filename": "other.py", "text": "import this\n" * 20}]
    warm = server.post("/infill", input_prefix="", input_suffix="", input_extra=extra, n_predict=0)
    assert (warm["content"], warm["stop_type"], warm["timings"]["predicted_n"]) == ("", "limit", 0)
    body = {"input_prefix": "x = 1\n" * 20, "input_suffix": "\nprint(x)\n", "input_extra": extra}
    body |= {"n_predict": 12, "n_probs": 2, "samplers": ["top_k", "top_p", "infill"], "ignore_eos": True}
    first, second = (server.post("/infill", **body, prompt=line) for line in ("y", "y ="))
    shared = warm["tokens_evaluated"] - 2  # all but the marks of the suffix and the middle
    assert (first["timings"]["cache_n"], second["timings"]["cache_n"]) == (shared, shared + 120)

    cold = body | {"prompt": "y =", "cache_prompt": False, "stream": True, "return_progress": True}
    chunks = events(server.http.post("/infill", json=cold))
    entries = [entry for chunk in chunks for entry in chunk.get("completion_probabilities", ())]
    assert len(entries) == 12 and entries == second["completion_probabilities"]
    progress = [chunk["prompt_progress"]["processed"] for chunk in chunks if "prompt_progress" in chunk]
    assert progress == sorted(set(progress)) and (progress[0], progress[-1]) == (
        0,
        second["tokens_evaluated"],
    )
