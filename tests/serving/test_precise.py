"""Records and explanations from the real engine."""

import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from samebit.server.cli.main import main
from tests.serving.servers import serving
from tests.serving.streams import COMPLETIONS, streaming

PROMPT = list(range(300, 400))
GREEDY = {"prompt": PROMPT, "max_tokens": 24, "temperature": 0, "ignore_eos": True}


@pytest.fixture(scope="module")
def server(generated, device):
    flags = ["--precise", "--mtp", "-c", 4096, "--parallel", 4, "--batch-tokens", 64]
    with serving(generated("tiny", draftable=True), *flags, device=device, key="k") as server:
        yield server


def record_of(server, reply):
    return server.http.get(f"/v1/plans/{reply['id']}").json()


def explained(server, a, b):
    return server.http.get("/v1/explain", params={"a": a["id"], "b": b["id"]}).json()


def test_a_record_holds_the_reply_and_spans_that_tile_it(server):
    reply = server.post(COMPLETIONS, **GREEDY, logprobs=0, cache_prompt=False)
    record, table = record_of(server, reply), server.http.get("/v1/plans").json()
    assert record["fingerprint"] == reply["system_fingerprint"] == table["fingerprint"]
    assert (record["version"], record["prompt_ids"], len(record["output_ids"])) == (1, PROMPT, 24)
    logprobs = [struct.unpack("<f", struct.pack("<I", bits))[0] for bits in record["logprob_bits"]]
    assert logprobs == reply["choices"][0]["logprobs"]["token_logprobs"]
    assert len(record["gaps"]) == 24 and min(record["gaps"]) >= 0

    spans = record["spans"]
    assert [span["start"] for span in spans] == [0] + [span["end"] for span in spans[:-1]]
    assert spans[-1]["end"] >= len(PROMPT) + 23
    assert {"prefill", "verify"} <= {span["kind"] for span in spans}
    steps = [plan for plan in table["plans"] if plan["role"] == "step"]
    assert all(plan["kernels"] for plan in steps)
    for span in spans:
        serving_it = [plan for plan in steps if plan["tokens"][0] <= span["rows"] <= plan["tokens"][1]]
        assert (span["bucket"], span["arithmetic"]) in [
            (plan["bucket"], plan["arithmetic"]) for plan in serving_it
        ]
        assert ("drafted" in span) == (span["kind"] == "verify")
    assert sum(len(span.get("drafted", [])) for span in spans) == reply["timings"]["draft_n"]


def test_cold_cached_and_batched_replies_are_identical(server):
    cold = server.post(COMPLETIONS, **GREEDY, cache_prompt=False)
    server.post(COMPLETIONS, **GREEDY)
    with ThreadPoolExecutor() as pool:
        others = list(pool.map(lambda _: server.post(COMPLETIONS, **GREEDY), range(4)))
    for other in others:
        found = explained(server, cold, other)
        assert (found["identical"], found["cause"]) == (True, None)
    first_span = record_of(server, others[0])["spans"][0]
    assert (first_span["kind"], first_span["end"]) == ("cache", others[0]["timings"]["cache_n"])
    assert first_span["computed_by"][0]["kind"] == "prefill"


def test_a_streamed_reply_and_each_choice_are_recorded(server):
    request = {**GREEDY, "n": 2, "temperature": 2.0, "seed": 5}
    with streaming(server, **request) as stream:
        last = list(stream)[-1]
    assert len(record_of(server, last)["other_choices"]) == 1
    assert explained(server, last, server.post(COMPLETIONS, **request))["identical"]


def test_other_prompts_and_settings_are_named(server):
    base = server.post(COMPLETIONS, **GREEDY)
    edited = server.post(COMPLETIONS, **{**GREEDY, "prompt": [*PROMPT[:40], 7, *PROMPT[41:]]})
    found = explained(server, base, edited)
    assert (found["cause"], found["position"], found["token"]["b"]["id"]) == ("prompt", 40, 7)
    banned = {str(record_of(server, base)["output_ids"][0]): -100}
    found = explained(server, base, server.post(COMPLETIONS, **GREEDY, logit_bias=banned))
    assert (found["cause"], found["settings"], found["position"]) == ("sampling", ["logit_bias"], 100)


def test_the_command_takes_ids_and_saved_records(server, tmp_path, capsys, monkeypatch):
    a, b = (server.post(COMPLETIONS, **GREEDY) for _ in range(2))
    (tmp_path / "a.json").write_bytes(server.http.get(f"/v1/plans/{a['id']}").content)
    assert main(["explain", a["id"], b["id"], "--url", server.url]) == 1
    assert "401" in capsys.readouterr().err
    monkeypatch.setenv("SAMEBIT_API_KEY", server.key)
    assert main(["explain", str(tmp_path / "a.json"), b["id"], "--url", f"{server.url}/v1"]) == 0
    assert capsys.readouterr().out.startswith("Identical")
    assert main(["explain", a["id"], "absent", "--url", server.url]) == 1
    assert "--precise" in capsys.readouterr().err


def test_acceptance_by_depth_is_in_the_metrics(server):
    def totals():
        return [server.metric(f"samebit_draft_{name}_total") for name in ("tokens", "accepted_tokens")]

    before = totals()
    timings = server.post(COMPLETIONS, **GREEDY)["timings"]
    assert totals() == [before[0] + timings["draft_n"], before[1] + timings["draft_n_accepted"]]
    accepted = [server.metric("samebit_draft_accepted_tokens_total", depth=depth) for depth in "12"]
    assert accepted[0] >= accepted[1] > 0


def test_the_record_the_timings_and_the_metrics_agree_on_each_drafter(server):
    def totals(drafter):
        return [
            server.metric(f"samebit_drafter_{name}_total", drafter=drafter)
            for name in ("tokens", "accepted_tokens")
        ]

    before = {drafter: totals(drafter) for drafter in ("mtp", "copy")}
    # The reply stays with one token for a while, and then moves on as the head expects.
    reply = server.post(
        COMPLETIONS, **GREEDY | {"max_tokens": 90, "logit_bias": {"7": 100}, "frequency_penalty": 2}
    )
    for drafter, (drafted, accepted) in before.items():
        spans = server.http.get(f"/v1/plans/{reply['id']}").json()["spans"]
        spans = [span for span in spans if span.get("drafter") == drafter]
        counts = [
            sum(len(span["drafted"]) for span in spans),
            sum(span["end"] - span["start"] - 1 for span in spans),
        ]
        assert counts == [reply["timings"][f"draft_n{part}_{drafter}"] for part in ("", "_accepted")]
        assert totals(drafter) == [drafted + counts[0], accepted + counts[1]] and counts[1] > 0
