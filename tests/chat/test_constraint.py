"""The engine's side of a constraint: drafts, the end of a thought, and failure."""

import random

import numpy as np
import pytest

from samebit.engine.protocol import ConstraintSpec, ReplyTokens
from samebit.engine.sampling import walks
from samebit.engine.sampling.token_table import allows
from samebit.kernels.errors import SamebitError
from samebit.kernels.memory import ceil_div
from samebit.kernels.table import UNDECIDED
from tests.chat.conversations import (
    HELLO,
    INTEGER,
    LAMP,
    RICH,
    STRING,
    obj,
    schema_format,
    tool,
)
from tests.chat.scripted import Script, tokens_of


@pytest.mark.parametrize(
    "fields",
    [
        {"response_format": schema_format(RICH), "thinking_budget": 6},
        {"tools": [LAMP], "tool_choice": "required", "thinking_budget": 2},
        {"grammar": 'start: word "!"\nword[max_tokens=3]: /[a-z]+/', "thinking_budget": 1},
        {"tools": [tool("rich", RICH)], "tool_choice": "required", "thinking_budget": 0},
        {"thinking_budget": 5},
    ],
)
def test_drafts_see_the_masks_of_plain_decoding(script, fields):
    front, rng = script(), random.Random(2)
    job, size = front.job(messages=HELLO, **fields), front.tokenizer.vocab_size
    plain, drafting = (
        front.constraints.start(job.constraint, job.stop_tokens, job.reply_tokens) for _ in range(2)
    )
    masks, tokens = [], []
    for _ in range(250):
        masks += plain.masks(())
        tokens.append(rng.choice(range(size) if masks[-1] is None else tokens_of(masks[-1], size)))
        plain.accept(tokens[-1])
    for at, token in enumerate(tokens[:-5]):
        drafts = tokens[at : at + 4]
        for found, expected in zip(drafting.masks(drafts), masks[at : at + 5], strict=True):
            assert np.array_equal(found, expected)
        if wrong := [other for other in range(size) if not allows(masks[at + 1], other)]:
            assert len(drafting.masks([token, rng.choice(wrong), token])) == 2
        drafting.accept(token)


def started(front, **fields):
    job = front.job(messages=HELLO, enable_thinking=False, **fields)
    return front.constraints.start(job.constraint, job.stop_tokens, job.reply_tokens)


def test_a_rejected_draft_leaves_no_mask_behind(smollm):
    """Inside either string the lexer is in one state, but only one of them may end the object."""
    front = Script(smollm)
    either = schema_format({"anyOf": [obj(a=STRING), obj(b=STRING, c=INTEGER)]})
    constraint = started(front, response_format=either)

    def tokens(*texts):
        return [front.tokenizer.token_id(text) for text in texts]

    constraint.accept(*tokens('{"'))
    assert allows(constraint.masks(tokens("a", '":"', "x"))[3], *tokens('"}'))
    for token in tokens("b", '":"', "x"):
        constraint.accept(token)
    assert [allows(constraint.masks(())[0], token) for token in tokens('"}', '",')] == [False, True]


@pytest.mark.parametrize(
    "fields",
    [
        {"response_format": schema_format(RICH)},
        {"response_format": {"type": "json_object"}},
        {"tools": [tool("rich", RICH), LAMP], "tool_choice": "required"},
        {"grammar": 'start: ("a" | <[300-310]> | <|im_start|> | "b" <[305]>){9} "."\n%ignore " "'},
        {"regex": "[^.]{3,9}(é|[0-9]+)?"},
    ],
)
def test_a_grammar_approves_just_what_its_masks_allow(script, fields):
    front, rng = script(), random.Random(3)
    constraint, size = started(front, **fields), front.tokenizer.vocab_size
    for _ in range(60):
        first = tokens_of(constraint.masks(())[0], size)
        token = rng.choice([each for each in first if each < 257] or first)
        if token in front.tokenizer.stop_tokens:
            break
        second = tokens_of(constraint.masks([token])[1], size)
        for before, allowed in (([], first), ([token], second)):
            counts = [constraint.count_approved([*before, each]) - len(before) for each in range(size)]
            assert np.flatnonzero(counts).tolist() == allowed and set(counts) <= {0, 1}
        constraint.accept(token)
    assert constraint.count_approved([UNDECIDED]) == 0


def test_a_model_that_keeps_straying_is_distrusted_for_ever_longer(script):
    front, pauses = script(), []
    constraint, words = started(front, regex="a+"), ceil_div(front.tokenizer.vocab_size, 32)
    for trusted_tokens in (0, 0, 7, 0, 8):
        for _ in range(trusted_tokens):
            constraint.accept(ord("a"))
        (mask,) = walks.walk_alone(constraint.correct([]), words)
        assert allows(mask, ord("a")) and not allows(mask, ord("b"))
        pauses.append(0)
        while not constraint.trusted:
            constraint.accept(ord("a"))
            pauses[-1] += 1
    assert pauses == [1, 2, 4, 8, 1]


@pytest.mark.parametrize("patience", [0, 99])
def test_replies_get_their_own_masks_and_errors_on_threads_or_not(script, monkeypatch, patience):
    monkeypatch.setattr(walks, "WORTH_THREADS", patience)
    front, drafts = script(), [ord("a"), ord("b"), ord("c")]
    replies = {pattern: started(front, regex=pattern) for pattern in ("a+", "ab?", "[a-c]{5}", "x", "y")}
    with pytest.raises(SamebitError):
        replies["y"].accept(ord("x"))
    walker = walks.Walker(ceil_div(front.tokenizer.vocab_size, 32))
    found = walker.walk_all({pattern: reply.walk(drafts) for pattern, reply in replies.items()})
    assert isinstance(found.pop("y"), SamebitError)
    assert {pattern: len(masks) for pattern, masks in found.items()} == {
        "a+": 2,
        "ab?": 3,
        "[a-c]{5}": 4,
        "x": 1,
    }
    assert all(np.array_equal(masks, replies[pattern].masks(drafts)) for pattern, masks in found.items())


def test_a_long_reply_can_be_taken_in_with_no_masks_between(script):
    """As after a restart. Each character of a counted string is new work for the lexer."""
    constraint = started(script(), regex="[^!]{60000}!")
    for _ in range(60000):
        constraint.accept(ord("a"))
    assert tokens_of(constraint.masks(())[0], 256) == [ord("!")]


def test_a_limit_on_words_lasts_as_long_with_no_masks_as_with_them(smollm):
    """Each word is more work for the lexer than the one before. With masks, all of these pass."""
    front = Script(smollm)
    constraint = started(front, regex=r"(\s?\w+){1,400}")
    constraint.masks(())
    for token in front.tokenizer.encode("the quick brown foxes jumping over lazy dogs " * 30, special=False)[
        :-1
    ]:
        assert constraint.count_approved([token]) == 1
        constraint.accept(token)


@pytest.mark.parametrize("options", ['stop="c"', '\tstop\t="c"', "capture,\tmax_tokens=3"])
def test_a_lexeme_that_cannot_be_stepped_back_through_is_always_masked(script, options):
    assert not started(script(), grammar=f'start: x "b"\nx[{options}]: /[a-c]*/').trusted


def test_thinking_may_end_in_pieces(smollm):
    """SmolLM2 has no token for the closing tag, and has tokens that run on past its bracket."""
    front = Script(smollm)
    spec = ConstraintSpec(grammar='start: "yes"', thinking_end="</think>", thinking_budget=3)
    constraint, tokens = front.constraints.start(spec, front.tokenizer.stop_tokens, ReplyTokens()), []
    for token in front.tokenizer.encode("a b</", special=False):
        constraint.accept(token)
    while not tokens or tokens[-1] not in front.tokenizer.stop_tokens:
        tokens.append(tokens_of(constraint.masks(())[0], front.tokenizer.vocab_size)[-1])
        constraint.accept(tokens[-1])
    assert front.text(tokens[:-1]) == "think>yes"

    constraint = front.constraints.start(
        ConstraintSpec(grammar='start: "yes"', thinking_end="</think>"), (), ReplyTokens()
    )
    mask = constraint.masks(front.tokenizer.encode("</think", special=False))[-1]
    assert allows(mask, front.tokenizer.token_id(">")) and not allows(mask, front.tokenizer.token_id("><"))


def test_a_token_outside_the_grammar_fails_its_job(script):
    constraint = script().constraints.start(ConstraintSpec(grammar='start: "a"'), (), ReplyTokens())
    with pytest.raises(SamebitError, match=r"^the grammar cannot be enforced: .*$"):
        constraint.accept(ord("b"))
