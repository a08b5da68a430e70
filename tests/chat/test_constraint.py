"""The engine's side of a constraint: drafts, the end of a thought, and failure."""

import random

import numpy as np
import pytest

from samebit.engine.protocol import ConstraintSpec, ReplyTokens
from samebit.kernels.errors import SamebitError
from tests.chat.conversations import (
    HELLO,
    LAMP,
    RICH,
    schema_format,
    tool,
)
from tests.chat.scripted import Script, allows, tokens_of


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
