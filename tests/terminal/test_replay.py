"""`samebit replay` on true records, on records with a planted fault, and on those that it cannot judge."""

import json
from copy import deepcopy

import pytest

from samebit.server.cli.main import main
from tests.chat.conversations import HELLO, LAMP
from tests.compatibility.product import RELEASES
from tests.serving.servers import free_port

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
PROMPT = list(range(300, 340))
SAMPLED = {"prompt": PROMPT, "max_tokens": 80, "temperature": 1.2, "seed": 7, "ignore_eos": True}
PENALISED = {"presence_penalty": 1, "frequency_penalty": 0.5, "repeat_penalty": 1.3, "repeat_last_n": 16}
SCHEMA = {"type": "object", "properties": {"a": {"enum": [1, 22]}}, "required": ["a"]}


def recorded(server, path, **body):
    return server.http.get(f"/v1/plans/{server.post(path, **body)['id']}").json()


@pytest.fixture
def replay(server, tmp_path, capsys):
    """Gives the exit status, and all that was printed."""

    def run(record, *flags):
        path = tmp_path / "record.json"
        path.write_bytes(record if isinstance(record, bytes) else json.dumps(record).encode())
        flags = (
            flags if "-m" in flags or "--url" in flags else ("--url", server.url, "--api-key", "k", *flags)
        )
        return main(["replay", str(path), *map(str, flags)]), "".join(capsys.readouterr())

    return run


@pytest.fixture(scope="module")
def sampled(server):
    return recorded(
        server, COMPLETIONS, **SAMPLED, **PENALISED, top_k=50, top_p=0.95, logit_bias={"97": 8}, n=2
    )


@pytest.mark.parametrize(
    "path, body",
    [
        (COMPLETIONS, {**SAMPLED, "temperature": 0, "logprobs": 3, "echo": True}),
        (COMPLETIONS, {"prompt": ["a", "bc"], "min_p": 0.2, "n": 2}),
        (COMPLETIONS, {"prompt": "a", "regex": "[a-c]{9}x[a-c]{9}", "stop": "x", "max_tokens": 40}),
        (COMPLETIONS, {"prompt": "a", "regex": "[a-c]{9}", "max_tokens": 40}),
        (CHAT, {"messages": HELLO, "json_schema": SCHEMA, "thinking_budget": 6, "max_tokens": 60}),
        (CHAT, {"messages": HELLO, "tools": [LAMP], "tool_choice": "required", "max_tokens": 60}),
        (CHAT, {"messages": HELLO, "logit_bias": {"750": 100}, "max_tokens": 30}),  # it ends in mid-thought
        ("/completion", {"prompt": "a", "regex": "a\n  b\nc{9}", "n_indent": 2, "frequency_penalty": 50}),
    ],
)
def test_a_true_record_agrees(server, replay, path, body):
    record = recorded(server, path, **body)
    status, printed = replay(record, "--json")
    choices = [record, *record["other_choices"]]
    assert (status, json.loads(printed)) == (
        0,
        {
            "agrees": True,
            "fingerprint": record["fingerprint"],
            "choices": len(choices),
            "tokens": sum(len(choice["output_ids"]) for choice in choices),
            "open_ended": [],
            "disagreement": None,
        },
    )


def changed(record, field, at, change):
    record = deepcopy(record)
    record[field][at] = change(record[field][at])
    return record


def cut(record, length, **fields):
    return record | {name: record[name][:length] for name in ("output_ids", "logprob_bits", "gaps")} | fields


def disagreement(replay, record):
    status, printed = replay(record, "--json")
    assert status == 1, printed
    found = json.loads(printed)["disagreement"]
    return found["choice"], found["position"] - len(PROMPT), found["field"]


@pytest.mark.parametrize("at", [0, 37, 79])
@pytest.mark.parametrize("field", ["output_ids", "logprob_bits", "gaps"])
def test_the_least_change_is_found_where_it_is(replay, sampled, field, at):
    nudge = (lambda gap: gap + 1e-6) if field == "gaps" else (lambda value: value ^ 1)
    assert disagreement(replay, changed(sampled, field, at, nudge)) == (0, at, field)
    second = changed(sampled["other_choices"][0], field, at, nudge)
    assert disagreement(replay, sampled | {"other_choices": [second]}) == (1, at, field)


@pytest.mark.parametrize(
    "setting, value",
    [
        *[
            ("seed", 8),
            ("temperature", 0.3),
            ("top_k", 2),
            ("top_p", 0.2),
            ("min_p", 0.9),
            ("logit_bias", []),
        ],
        *[("presence_penalty", -2), ("frequency_penalty", -2), ("repeat_penalty", 0.3)],
    ],
)
def test_true_logprobs_do_not_excuse_tokens_that_the_settings_do_not_choose(replay, sampled, setting, value):
    assert disagreement(replay, changed(sampled, "sampling", setting, lambda _: value))[2] == "output_ids"


def test_a_false_prompt_grammar_spelling_or_ending_is_found(replay, sampled):
    assert disagreement(replay, changed(sampled, "prompt_ids", 20, lambda _: 9))[1] == 0
    assert disagreement(replay, sampled | {"constraint": {"grammar": "start: /q+/"}}) == (0, 0, "output_ids")
    assert disagreement(replay, changed(sampled, "pieces", "303", lambda _: "bm8=")) == (0, -37, "pieces")
    assert disagreement(replay, cut(sampled, 50)) == (0, 50, "finish")
    assert disagreement(replay, cut(sampled, 50, finish="stop")) == (0, 50, "finish")
    assert disagreement(replay, sampled | {"max_tokens": 50}) == (0, 50, "output_ids")
    assert disagreement(replay, sampled | {"stop_tokens": sampled["output_ids"][:1]}) == (0, 1, "output_ids")


def test_an_ending_that_nothing_vouches_for_is_named(replay, sampled):
    for record in (cut(sampled, 50, finish="cancelled"), cut(sampled, 50, finish="stop", stop_strings=None)):
        status, printed = replay(record)
        assert status == 0 and "does not say what ended choice 0" in printed


@pytest.mark.parametrize(
    "fields, reason",
    [
        ({"version": 2}, "newer samebit"),
        ({"fingerprint": "fp_\x1b[2J"}, "--any-fingerprint"),
        ({"gaps": []}, "differ in length"),
        ({"prompt_ids": [10**6]}, "outside the vocabulary"),
        ({"prompt_ids": [1] * 5000}, "the context is 4096"),
        ({"sampling": {"seed": -1}}, "sampling.seed"),
        ({"constraint": {"grammar": "start: ("}}, "cannot be compiled"),
        ({"reply_tokens": {"marks": [5]}}, "no reply format"),
        ({"output_ids": [], "logprob_bits": [], "gaps": []}, "nothing to check"),
    ],
)
def test_what_cannot_be_judged_says_why(replay, sampled, fields, reason):
    status, printed = replay(sampled | {"other_choices": []} | fields)
    assert status == 2 and reason in printed and "\x1b" not in printed


def test_no_failure_accuses_the_record(server, replay, sampled, capsys):
    assert replay(b"\xff{")[0] == replay(b"[]")[0] == replay(sampled, "-m", "absent.gguf")[0] == 2
    status, printed = replay(sampled, "--url", server.url)
    assert status == 2 and "--api-key" in printed
    status, printed = replay(sampled, "--url", f"127.0.0.1:{free_port()}")
    assert status == 2 and "did not answer" in printed
    assert main(["replay", "absent.json", "--url", server.url]) == 2
    assert server.http.post("/v1/replay", content=b"{").json()["error"]["code"] == "cannot_judge"


def test_a_large_record_is_measured_before_it_is_read(server, sampled):
    def send(record, padding=""):
        return server.http.post("/v1/replay", content=json.dumps(record) + padding)

    assert send(sampled, " " * 2**20).json() == send(sampled).json()
    error = send(sampled | {"other_choices": [{"prompt_ids": [1] * 500_000}]}).json()["error"]
    assert error["code"] == "cannot_judge" and "a list of 500000 tokens" in error["message"]


def test_another_fingerprint_may_agree_but_never_disagrees(replay, sampled):
    foreign = sampled | {"fingerprint": "fp_other", "other_choices": []}
    assert replay(foreign, "--any-fingerprint")[0] == 0
    status, printed = replay(changed(foreign, "logprob_bits", 5, lambda bits: bits ^ 1), "--any-fingerprint")
    assert status == 2 and "position 45" in printed


def test_a_response_id_and_a_windows_file_serve_as_well(server, replay, sampled):
    assert main(["replay", sampled["id"], "--url", server.url, "--api-key", "k"]) == 0
    assert replay(json.dumps(sampled, indent=1).replace("\n", "\r\n").encode("utf-8-sig"))[0] == 0


def test_a_model_loaded_here_gives_the_same_verdicts(replay, sampled, tiny):
    flags = "-m", tiny, "--device", "cpu", "-t", 1, "--parallel", 2, "--batch-tokens", 32
    status, printed = replay(sampled, *flags)
    assert status == 0 and "Agrees: 160 tokens in 2 choices" in printed, printed
    status, printed = replay(changed(sampled, "logprob_bits", 9, lambda bits: bits ^ 1), *flags)
    assert status == 1 and "Disagrees at position 49 of choice 0" in printed
    status, printed = replay(sampled, *flags, "-ctk", "q8_0")
    assert status == 2 and "-ctk" in printed


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_a_releases_records_are_judged(replay, generated, release):
    """aa60a9e hashed its source into the fingerprint, but its arithmetic gave these replies today's bits."""
    flags = "-m", generated("tiny"), "--device", "cpu", "-t", 1, "--parallel", 2, "--batch-tokens", 32
    for name in ("record", "choices_record"):
        status, printed = replay((release / f"{name}.json").read_bytes(), *flags, "--any-fingerprint")
        assert status == 0, printed
