"""Copies: finding matches, choosing their lengths on a clock of the tests' own, and running them."""

from collections import Counter
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from samebit.engine.core import Engine
from samebit.engine.drafters.drafter import Drafter
from samebit.engine.drafters.matches import Matcher
from samebit.engine.drafters.policy import LONG_MATCH, DraftPolicy
from samebit.engine.options import EngineOptions
from samebit.engine.protocol import Job, Sampling
from samebit.engine.step.batcher import DraftRoom
from samebit.engine.step.sequence import Piece, Proposal, Sequence
from samebit.engine.verify.probes import complete
from samebit.kernels import ops
from samebit.kernels.devices import open_backend
from samebit.kernels.table import MAX_DRAFTS
from tests.engine.wrapping import Intercepted


@pytest.mark.parametrize(
    ("tokens", "runs", "expected"),
    [
        ([1, 2, 3, 4, 5, 1, 2], (2,), (3, 4, 5)),
        ([7, 1, 2, 8, 8, 8, 9, 2, 6, 7, 1, 2], (1, 2), (8, 8, 8)),  # the longer match beats the later one
        ([1, 2, 5, 5, 5, 1, 2, 6, 6, 6, 1, 2], (2,), (6, 6, 6)),
        ([4, 5, 4, 5], (2,), (4, 5, 4)),
        ([1, 2, 3, 2], (2,), None),
        ([1], (1,), None),
        ([256, 0, 7, 1], (1,), None),
    ],
)
def test_a_copy_repeats_what_followed_before(tokens, runs, expected):
    matcher = Matcher(tokens, runs)
    assert (matcher.continuation(3) if matcher.length else None) == expected


@given(st.lists(st.integers(0, 2), min_size=1, max_size=40), st.lists(st.integers(0, 2), max_size=40))
def test_a_match_is_true_and_is_found_if_there_is_one(prompt, reply):
    tokens = list(prompt)
    matcher = Matcher(tokens, (2, 4))
    for token in reply:
        tokens.append(token)
        matcher.advance()
        length, source = matcher.length, matcher.source
        assert bool(length) == any(tokens[end - 2 : end] == tokens[-2:] for end in range(2, len(tokens)))
        assert not length or (source < len(tokens) and tokens[source - length : source] == tokens[-length:])


class CountedTokens(list):
    reads = 0

    def __getitem__(self, where):
        found = super().__getitem__(where)
        self.reads += len(found) if isinstance(where, slice) else 1
        return found


@pytest.mark.parametrize("length", [500, 50_000])
def test_a_token_costs_a_few_reads_however_long_the_context_or_the_match(length):
    tokens = CountedTokens(range(length))
    matcher, tokens.reads = Matcher(tokens, (LONG_MATCH,)), 0
    for token in range(3, 400):
        tokens.append(token)
        matcher.advance()
    assert (matcher.length, matcher.continuation(2)) == (397, (400, 401)) and tokens.reads < 10 * 397


def test_the_index_grows_with_a_long_reply():
    tokens = [0]
    matcher = Matcher(tokens, (4,))
    for token in [*range(1, 3000), *range(100, 110)]:
        tokens.append(token)
        matcher.advance()
    assert (matcher.length, matcher.continuation(2)) == (10, (110, 111))


class Head(Drafter):
    source = "mtp"

    def propose(self, sequence, most):
        return Proposal(most, (), self.source)


def text(rng, kind, length=1500):
    """A prompt and its reply, which repeats it with an edit now and then, or quotes it briefly, or is new."""
    prompt = rng.integers(10**5, size=length).tolist()
    if kind == "rewrite":
        return prompt, [token + (index % 150 == 149) for index, token in enumerate(prompt)]
    quotes = (
        prompt[start : start + {"quotes": 9, "prose": 2}[kind]] for start in rng.integers(length, size=300)
    )
    return prompt, [token for quote in quotes for token in (*quote, *rng.integers(10**5, size=4).tolist())][
        :length
    ]


def simulate(policy, kinds, row_cost, room=DraftRoom(4, 256, MAX_DRAFTS, 0)):  # noqa: B008
    """Gives the speed relative to no drafts, and each kind's drafts. A head is right 70% of the time."""
    rng, seconds, drafts = np.random.default_rng(0), 0.0, {kind: Counter() for kind in kinds}
    texts = [text(rng, kind) for kind in kinds]
    jobs = [Job(prompt=prompt, max_tokens=len(reply)) for prompt, reply in texts]
    sequences = [Sequence(id=0, job=job, tokens=[*job.prompt, 0], limit=10**6) for job in jobs]
    made, plain = [0] * len(kinds), 1 + row_cost * (len(kinds) - 1)
    while max(made) < 1400:
        pieces, accepted = [], []
        for index, proposal in enumerate(policy.propose(sequences, room)):
            sequence, truth = sequences[index], texts[index][1][made[index] :]
            right = [a == b for a, b in zip(proposal.tokens, truth, strict=False)]
            count = [*right, False].index(False) if right else min(rng.geometric(0.3) - 1, proposal.length)
            end = len(sequence.tokens)
            pieces.append(
                Piece(sequence, end - 1, end, 0, 0, drafted=proposal.length, source=proposal.source)
            )
            accepted.append(count)
            sequence.tokens += truth[: count + 1]
            made[index] += count + 1
            drafts[kinds[index]][proposal.source, proposal.length] += 1
        rows = sum(piece.rows for piece in pieces)
        assert rows <= (room.long_rows if max(piece.drafted for piece in pieces) > room.short else room.rows)
        cost = 1 + row_cost * (rows - 1)
        policy.observe(pieces, accepted, cost * rng.uniform(0.95, 1.05))
        seconds += cost
    return np.mean(made) * plain / seconds, drafts


def beside_a_head():
    return DraftPolicy(Head(), range(5), range(MAX_DRAFTS + 1), (LONG_MATCH,))


def alone():
    return DraftPolicy(Drafter(), range(1), range(MAX_DRAFTS + 1), (2, 4, LONG_MATCH))


@pytest.mark.parametrize("make", [beside_a_head, alone])
def test_copies_grow_where_rows_are_cheap_and_stay_short_where_they_are_not(make):
    speed, drafts = simulate(make(), ["rewrite"], row_cost=0.013)
    assert speed > 7 and drafts["rewrite"]["copy", MAX_DRAFTS] > 25
    speed, drafts = simulate(make(), ["rewrite"], row_cost=0.8)  # as where each row reads its own experts
    assert speed > 1.0 and drafts["rewrite"]["copy", MAX_DRAFTS] < 10


@pytest.mark.parametrize("kind", ["prose", "quotes"])
@pytest.mark.parametrize("row_cost", [0.013, 0.2])
def test_matches_that_end_at_once_cost_almost_nothing(kind, row_cost):
    head_only = DraftPolicy(Head(), range(5), range(1), (LONG_MATCH,))
    assert simulate(beside_a_head(), [kind], row_cost)[0] > 0.95 * simulate(head_only, [kind], row_cost)[0]
    assert simulate(alone(), [kind], row_cost)[0] > 0.98


def test_each_sequence_gets_its_own_drafter_within_the_rows_that_all_share():
    _, drafts = simulate(beside_a_head(), ["rewrite", "prose"] * 3, 0.013, DraftRoom(4, 256, 4, 64))
    assert {source for source, _ in drafts["prose"]} <= {"mtp", None}
    assert sum(count for (source, length), count in drafts["rewrite"].items() if length > 8) > 100


def test_a_reply_has_drafts_of_the_head_and_of_copies_and_the_heads_cache_stays_right(generated, device):
    """The reply stays with one token for a while, and then moves on as the head expects."""
    options = EngineOptions(model=str(generated("tiny", True)), device=device, context=256, parallel=1)
    sampling = Sampling(logit_bias=((7, 100.0),), frequency_penalty=2.0)
    job, runs = Job(prompt=[3, 4, 5], max_tokens=90, sampling=sampling, record=True), {}
    for copy_max in (0, MAX_DRAFTS):
        head_logits = {}

        def note(backend, program, head_logits=head_logits):
            if any(isinstance(op, ops.Project) and op.shortlist for op in program):
                position = int(backend.fetch(program[-1].table.rows.take(1))()[0, 1])
                head_logits[position] = backend.fetch(program[-1].logits.take(1))().tobytes()

        chosen = replace(options, draft="mtp", draft_max=1, copy_max=copy_max)
        with closing(Engine.start(chosen, Intercepted(open_backend(device), note))) as engine:
            runs[copy_max] = complete(engine, [job])[0], head_logits
    (plain, expected), (copied, actual) = runs.values()
    assert copied.tokens == plain.tokens
    accepted = [
        (span.drafter, span.end - span.start - 1) for span in copied.spans if span.end - span.start > 1
    ]
    assert ("copy", MAX_DRAFTS) in accepted and ("mtp", 1) in accepted
    assert any(drafter == "copy" and count < MAX_DRAFTS for drafter, count in accepted)
    later = [position for position in actual if position in expected and position > 50]
    assert later and all(actual[position] == expected[position] for position in later)


def test_long_copies_share_their_memory(generated):
    def memory(**options):
        chosen = EngineOptions(
            model=str(generated("tiny")), device="cpu", draft="ngram", context=128, **options
        )
        with closing(Engine.start(chosen)) as engine:
            return engine.ready.memory

    short, long = memory(copy_max=4), memory(copy_max=MAX_DRAFTS)
    assert (short["states"], short["checkpoints"]) == (long["states"], long["checkpoints"])
