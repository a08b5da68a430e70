from collections import Counter

import numpy as np
import pytest

from samebit.engine.drafters.depth import DepthPolicy
from samebit.engine.drafters.ngram import NgramDrafter
from samebit.engine.protocol import Job
from samebit.engine.step.sequence import Piece, Sequence


@pytest.mark.parametrize(
    ("tokens", "shortest", "expected"),
    [
        ([1, 2, 3, 4, 5, 1, 2], 2, [3, 4, 5]),
        ([7, 1, 2, 8, 8, 8, 9, 2, 6, 7, 1, 2], 1, [8, 8, 8]),  # the longer match beats the later one
        ([1, 2, 5, 5, 5, 1, 2, 6, 6, 6, 1, 2], 2, [6, 6, 6]),
        ([4, 5, 4, 5], 2, [4, 5, 4]),
        ([1, 2, 3, 2], 2, []),
        ([1], 1, []),
        ([256, 0, 7, 1], 1, []),
    ],
)
def test_ngram_drafts_repeat_what_followed_before(tokens, shortest, expected):
    sequence = Sequence(id=0, job=Job(prompt=tokens, max_tokens=9), tokens=tokens, limit=99)
    assert NgramDrafter(shortest).propose(sequence, 3) == (len(expected), tuple(expected))


def simulate(policy, acceptance, draft_cost, sequences=1, steps=400):
    """Runs on a clock of its own, and gives the speed relative to no drafts, and the depths used."""
    rng, tokens, seconds, depths = np.random.default_rng(0), 0, 0.0, Counter()
    for _ in range(steps):
        depth = policy.choose(sequences, 100)
        accepted = np.minimum(rng.geometric(1 - acceptance, sequences) - 1, depth).tolist()
        cost = 1 + draft_cost * depth
        if depth:
            policy.verified([(depth, count) for count in accepted])
        policy.timed(depth, sequences, cost * rng.uniform(0.95, 1.05))
        tokens, seconds = tokens + 1 + np.mean(accepted), seconds + cost
        depths[depth] += 1
    return tokens / seconds, depths


@pytest.mark.parametrize(("acceptance", "draft_cost"), [(0.0, 0.1), (0.0, 0.5), (0.3, 0.6), (0.8, 1.0)])
def test_auto_stops_drafting_when_it_does_not_pay(acceptance, draft_cost):
    speed, depths = simulate(DepthPolicy(0, 4), acceptance, draft_cost)
    assert speed > 0.97 and depths.most_common(1)[0][0] == 0


@pytest.mark.parametrize(("acceptance", "draft_cost"), [(0.8, 0.1), (0.77, 0.4), (0.5, 0.15)])
def test_auto_comes_close_to_the_best_fixed_depth(acceptance, draft_cost):
    best = max(sum(acceptance**i for i in range(depth + 1)) / (1 + draft_cost * depth) for depth in range(5))
    assert simulate(DepthPolicy(0, 4), acceptance, draft_cost, steps=1500)[0] > 0.94 * best


def test_depth_follows_the_load_and_recovers_with_acceptance():
    policy = DepthPolicy(0, 4)
    assert simulate(policy, 0.8, 0.9, sequences=32)[1].most_common(1)[0][0] == 0
    assert simulate(policy, 0.8, 0.05)[1].most_common(1)[0][0] == 4
    assert simulate(policy, 0.0, 0.2)[1].most_common(1)[0][0] == 0
    assert simulate(policy, 0.9, 0.2, steps=800)[0] > 1.4


def test_a_named_method_always_drafts():
    assert 0 not in simulate(DepthPolicy(1, 4), 0.0, 0.5)[1]
    assert set(simulate(DepthPolicy(3, 3), 0.0, 0.5)[1]) == {3}


class CountedTokens(list):
    reads = 0

    def __getitem__(self, where):
        found = super().__getitem__(where)
        self.reads += len(found) if isinstance(where, slice) else 1
        return found


@pytest.mark.parametrize("length", [50, 50_000])
def test_ngrams_find_old_and_new_runs_by_reading_a_few_tokens(length):
    tokens = CountedTokens(range(length))
    sequence = Sequence(id=0, job=Job(prompt=tokens, max_tokens=9), tokens=tokens, limit=10**6)
    drafter, piece = NgramDrafter(2), Piece(sequence, 0, 0, 0, 0)

    def after(*more):
        tokens.extend(more)
        drafter.kept(piece, 0)
        return drafter.propose(sequence, 2).tokens

    assert after() == ()
    tokens.reads = 0
    assert after(3, 4, 5, 6) == (7, 8) and tokens.reads < 50
    assert after(*range(10**6, 10**6 + 400)) == () and after(4, 5, 6) == (10**6, 10**6 + 1)
