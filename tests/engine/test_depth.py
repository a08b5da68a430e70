"""The depth of a trained drafter, on a clock of the tests' own."""

from collections import Counter

import numpy as np
import pytest

from samebit.engine.drafters.depth import DepthPolicy, situation_of


def simulate(policy, acceptance, draft_cost, sequences=1, steps=400, block_cost=0):
    """Runs on a clock of its own, and gives the speed relative to no drafts, and the depths used."""
    rng, tokens, seconds, depths = np.random.default_rng(0), 0, 0.0, Counter()
    for _ in range(steps):
        depth = policy.choose(situation_of(sequences, 100))
        accepted = np.minimum(rng.geometric(1 - acceptance, sequences) - 1, depth).tolist()
        cost = 1 + draft_cost * depth + block_cost * bool(depth)
        if depth:
            policy.verified([(depth, count) for count in accepted])
        policy.timed(depth, sequences, cost * rng.uniform(0.95, 1.05))
        tokens, seconds = tokens + 1 + np.mean(accepted), seconds + cost
        depths[depth] += 1
    return tokens / seconds, depths


@pytest.mark.parametrize(("acceptance", "draft_cost"), [(0.0, 0.1), (0.0, 0.5), (0.3, 0.6), (0.8, 1.0)])
def test_auto_stops_drafting_when_it_does_not_pay(acceptance, draft_cost):
    speed, depths = simulate(DepthPolicy(0, 4, 2), acceptance, draft_cost)
    assert speed > 0.97 and depths.most_common(1)[0][0] == 0


@pytest.mark.parametrize(("acceptance", "draft_cost"), [(0.8, 0.1), (0.77, 0.4), (0.5, 0.15)])
def test_auto_comes_close_to_the_best_fixed_depth(acceptance, draft_cost):
    best = max(sum(acceptance**i for i in range(depth + 1)) / (1 + draft_cost * depth) for depth in range(5))
    assert simulate(DepthPolicy(0, 4, 2), acceptance, draft_cost, steps=1500)[0] > 0.94 * best


def test_depth_follows_the_load_and_recovers_with_acceptance():
    policy = DepthPolicy(0, 4, 2)
    assert simulate(policy, 0.8, 0.9, sequences=32)[1].most_common(1)[0][0] == 0
    assert simulate(policy, 0.8, 0.05)[1].most_common(1)[0][0] == 4
    assert simulate(policy, 0.0, 0.2)[1].most_common(1)[0][0] == 0
    assert simulate(policy, 0.9, 0.2, steps=800)[0] > 1.4


def test_a_named_method_always_drafts():
    assert 0 not in simulate(DepthPolicy(1, 4, 2), 0.0, 0.5)[1]
    assert set(simulate(DepthPolicy(3, 3, 2), 0.0, 0.5)[1]) == {3}


def test_a_block_drafter_comes_back_although_one_draft_never_pays():
    policy = DepthPolicy(0, 7, 7)
    assert simulate(policy, 0.0, 0.02, block_cost=1)[1].most_common(1)[0][0] == 0
    assert simulate(policy, 0.9, 0.02, block_cost=1, steps=3000)[0] > 1.5
