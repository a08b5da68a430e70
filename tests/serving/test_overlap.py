"""A real server whose engine launches each step before it commits and reports the last."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.serving.servers import serving, wait_until

PATH = "/v1/completions"
ASKED = {"prompt": list(range(300, 450)), "max_tokens": 60, "temperature": 0.3, "seed": 1, "logprobs": 0}


@pytest.fixture(scope="module")
def server(generated, device):
    flags = ["--precise", "--mtp", "-c", 4096, "--parallel", 4, "--batch-tokens", 64]
    engine = "tests.serving.overlapping_engine"
    with serving(generated("tiny", draftable=True), *flags, device=device, engine=engine) as server:
        yield server


def test_replies_that_come_and_go_beside_each_other_equal_a_lone_one(server):
    def choice(fields):
        return server.post(PATH, **ASKED | fields)["choices"][0]

    lone = choice({"cache_prompt": False})
    words = lone["logprobs"]["tokens"]
    stop = words[30] + words[31]
    with ThreadPoolExecutor(4) as pool:
        whole, stopped, short, cold = pool.map(
            choice, [{}, {"stop": stop}, {"max_tokens": 17}, {"cache_prompt": False}]
        )
    assert whole == cold == lone
    assert (stopped["text"], stopped["finish_reason"]) == (lone["text"].partition(stop)[0], "stop")
    assert short["logprobs"]["token_logprobs"] == lone["logprobs"]["token_logprobs"][:17]


def test_a_record_tiles_its_reply(server):
    reply = server.post(PATH, **ASKED)
    spans = server.http.get(f"/v1/plans/{reply['id']}").json()["spans"]
    assert [span["start"] for span in spans] == [0, *(span["end"] for span in spans[:-1])]
    assert spans[-1]["end"] == 150 + 60 - 1
    assert sum(len(span.get("drafted", [])) for span in spans) == reply["timings"]["draft_n"]


def test_a_client_that_leaves_stops_the_steps(server):
    before = server.metric("samebit_generated_tokens_total")
    endless = ASKED | {"max_tokens": 3900, "ignore_eos": True, "stream": True}
    with server.http.stream("POST", PATH, json=endless) as response:
        next(response.iter_lines())
    wait_until(lambda: not server.metric("samebit_kv_pages_used"), "the engine to free its pages")
    assert server.metric("samebit_generated_tokens_total") - before < 3900
