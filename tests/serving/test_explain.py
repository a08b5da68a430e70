"""Explanations of records made by hand, and the command that prints them."""

import json
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from samebit.engine.protocol import ConstraintSpec, Sampling, Span
from samebit.server.cli.main import main
from samebit.server.serving.records.explain import explain
from samebit.server.serving.records.record import Record

PIECES = [b"<u>", b"Hi", b"<a>", b"<think>", b"hm", b"</think>", b"Hello", b"Hel", b"lo", b"<end>", b"!"]
USER, HI, ASSISTANT, THINK, HM, UNTHINK, HELLO, HEL, LO, END, BANG = range(len(PIECES))
TURN = [USER, HI, ASSISTANT]


def span(start, end, kind="decode", bucket=1, **more):
    return Span(start, end, kind, bucket, bucket, "int8", **more)


def record(prompt=TURN, output=(HELLO, BANG, END), **changes):
    base = Record(
        id="one",
        fingerprint="fp",
        prompt_ids=list(prompt),
        sampling=Sampling(seed=1),
        constraint=None,
        max_tokens=16,
        stop_tokens=[END],
        output_ids=list(output),
        logprob_bits=[7] * len(output),
        gaps=[2.0] * len(output),
        finish="stop",
        spans=[span(0, len(prompt), "prefill", 8)]
        + [span(at, at + 1) for at in range(len(prompt), len(prompt) + len(output) - 1)],
        pieces=dict(enumerate(PIECES)),
    )
    return replace(base, **changes)


BATCHED = [span(0, 3, "prefill", 8), span(3, 4), span(4, 5, bucket=4)]
OTHER_BITS = {"logprob_bits": [7, 7, 8]}


def test_equal_bits_are_identical_whatever_else_differs():
    found = explain(record(), record(spans=BATCHED, fingerprint="other", sampling=Sampling(temperature=1.0)))
    assert (found.identical, found.cause) == (True, None)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"fingerprint": "x", "prompt_ids": [HI] * 3, "sampling": Sampling(temperature=1.0)}, "fingerprint"),
        ({"prompt_ids": [HI] * 3, "sampling": Sampling(temperature=1.0), "spans": BATCHED}, "prompt"),
        ({"sampling": Sampling(presence_penalty=1.0), "spans": BATCHED}, "sampling"),
        ({"constraint": ConstraintSpec(grammar="start: /a/"), "spans": BATCHED}, "sampling"),
        ({"sampling": Sampling(seed=2, top_k=5), "max_tokens": 99, "spans": BATCHED}, "plan"),
        ({"self_check": "failed"}, "plan"),
        ({"self_check": "passed"}, "unknown"),
        ({}, "unknown"),
    ],
)
def test_the_cause_is_the_first_thing_that_differs_and_could_matter(changes, cause):
    a, b = record(), record(**OTHER_BITS, **changes)
    assert explain(a, b).cause == explain(b, a).cause == cause
    assert not explain(a, b).identical


def test_a_seed_matters_when_sampling():
    a, b = (Sampling(temperature=0.7, seed=seed) for seed in (1, 2))
    assert explain(record(sampling=a), record(sampling=b, **OTHER_BITS)).settings == ["seed"]


def test_a_plan_is_named_with_its_position():
    found = explain(record(), record(spans=BATCHED, **OTHER_BITS))
    assert (found.position, found.plans.position, found.plans.a.bucket, found.plans.b.bucket) == (5, 4, 1, 4)
    assert found.token is None


def test_a_plan_that_differs_only_after_the_bits_do_is_not_blamed():
    assert explain(record(), record(spans=BATCHED, logprob_bits=[7, 8, 8])).cause == "unknown"


@pytest.mark.parametrize(("bucket", "cause"), [(8, "unknown"), (64, "plan")])
def test_a_cached_span_is_judged_by_the_plans_that_first_computed_it(bucket, cause):
    cached = span(0, 2, "cache", 0, computed_by=[span(0, 1, "prefill", 8), span(1, 9, "prefill", bucket)])
    found = explain(
        record(), record(spans=[cached, span(2, 3, "prefill", 8), *record().spans[1:]], **OTHER_BITS)
    )
    assert found.cause == cause
    assert cause == "unknown" or found.first_plan_difference.position == 1


@pytest.mark.parametrize(("gap", "near_tie"), [(0.001, True), (3.0, False), (None, False)])
def test_the_first_differing_token_and_whether_it_was_a_near_tie(gap, near_tie):
    found = explain(record(gaps=[2.0, gap, 2.0]), record(output=[HELLO, HM, END]))
    assert (found.token.position, found.token.a.text, found.token.b.id) == (4, "!", HM)
    assert found.near_tie == found.token.near_tie == near_tie


@pytest.mark.parametrize(
    ("finish", "cause", "settings"),
    [("length", "sampling", ["max_tokens"]), ("stop", "sampling", ["stop"]), ("cancelled", "unknown", [])],
)
def test_a_reply_that_is_only_shorter(finish, cause, settings):
    found = explain(record(), record(output=[HELLO], finish=finish, spans=[span(0, 3, "prefill", 64)]))
    assert (found.cause, found.settings, found.position, found.token.b) == (cause, settings, 4, None)


def test_every_choice_is_compared():
    a, b = record(other_choices=[record()]), record(other_choices=[record(**OTHER_BITS)])
    assert (explain(a, b).choice, explain(a, b).position) == (1, 5)
    assert explain(a, record()).settings == ["n"]


@pytest.mark.parametrize(
    ("prompt", "reply", "history", "position", "change"),
    [
        (TURN, [HELLO, END], [HELLO, END], 5, "none"),
        (TURN, [HEL, LO, END], [HELLO, END], 3, "retokenised"),
        (TURN, [THINK, HM, UNTHINK, HELLO, END], [HELLO, END], 3, "dropped_thinking"),
        ([*TURN, THINK], [HM, UNTHINK, HELLO, END], [HELLO, END], 3, "dropped_thinking"),
        ([*TURN, THINK], [HM, UNTHINK, HELLO, END], [THINK, UNTHINK, HELLO, END], 4, "dropped_thinking"),
        (TURN, [HELLO, BANG, END], [HELLO, HM, END], 4, "edited"),
    ],
)
def test_where_a_follow_up_leaves_the_earlier_turn(prompt, reply, history, position, change):
    earlier, later = record(prompt, reply), record(TURN + history + TURN)
    for a, b, side in ((earlier, later, "a"), (later, earlier, "b")):
        found = explain(a, b)
        assert found.cause == "prompt"
        assert (found.history.earlier, found.history.position, found.history.change) == (
            side,
            position,
            change,
        )


def save(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else msgspec.json.encode(content))
    return str(folder / name)


def test_the_command_reads_records_as_editors_save_them(tmp_path, capsys):
    other = msgspec.to_builtins(record(output=[HELLO, BANG, HM], gaps=[1, 1, 0.01], spans=BATCHED))
    edited = json.dumps(other | {"note": "mine"}, indent=2).replace("\n", "\r\n").encode("utf-8-sig")
    assert main(["explain", save(tmp_path, "a.json", record()), save(tmp_path, "b.json", edited)]) == 0
    printed = capsys.readouterr().out
    for words in ("Cause: plan", "position 5", "bucket 1", "bucket 4", "a near-tie", "'<end>'", "'hm'"):
        assert words in printed


def test_a_record_of_the_first_version_still_opens(capsys):
    saved = str(Path(__file__).parent / "record_v1.json")
    assert main(["explain", saved, saved, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["identical"]


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "not a plan record"),
        (b"\xff\xfe{}", "not UTF-8"),
        (b'{"error": {"message": "gone"}}', "not a plan record"),
        (b'{"x":' + b"[" * 100_000, "not a plan record"),
        (b'{"version": 2}', "needs a newer samebit"),
        (record(gaps=[]), "damaged"),
    ],
    ids=["empty", "utf-16", "an error", "nested", "newer", "damaged"],
)
def test_a_bad_record_is_one_line(tmp_path, capsys, content, complaint):
    assert main(["explain", save(tmp_path, "a.json", record()), save(tmp_path, "bad.json", content)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert complaint in line and "bad.json" in line
