"""Who waits for whom, and how much work the waiting costs."""

import pytest

from samebit.engine.cache import index
from samebit.engine.step import admission
from samebit.engine.step.admission import MOST_OVERTAKES
from tests.engine.simulation import Simulation


def crowded():
    """A stream holds part of the pool, so that a long prompt does not fit."""
    run = Simulation(stateful=False, checkpoints=0, context=640, pages=10)
    stream = run.add([9] * 130, 400)
    run.step()
    long = run.add(list(range(500)), 1)
    run.step()
    assert run.admission.waiting == [long]
    return run, stream, long


def test_a_short_prompt_passes_a_long_one_that_waits_for_pages():
    run, _, long = crowded()
    short = run.add([7, 7], 1)
    run.step()
    assert len(short.tokens) == 3 and run.admission.waiting == [long]


def test_a_stream_of_short_prompts_does_not_starve_a_long_one():
    run, _, long = crowded()
    shorts = []
    while len(long.tokens) == 500:
        if len(run.admission.running) + len(run.admission.waiting) < 5:
            shorts.append(run.add([len(shorts) + 1000], 12))
        run.step()
    assert list(run.cached).index(long) == 1 + MOST_OVERTAKES


@pytest.mark.parametrize("sizes", [{"parallel": 2}, {"pages": 6}], ids=["sequences", "pages"])
def test_a_higher_priority_takes_the_place_of_a_lower_one(sizes):
    run = Simulation(batch_tokens=256, **sizes)
    agents = [run.add([token] * 100, 150, priority=5) for token in (5, 6)]
    run.step()
    waiting_agent, chat = run.add([7] * 100, 1, priority=5), run.add([8] * 60, 3)
    run.step()
    assert chat.decoding and run.admission.running == [chat, agents[0]]
    assert run.admission.waiting == [agents[1], waiting_agent]
    run.finish([1], 1)
    assert [len(agent.tokens) for agent in agents] == [250, 250]


def test_a_lower_priority_waits_its_turn_for_pages():
    run, _, long = crowded()
    agent = run.add([7, 7], 1, priority=1)
    run.step()
    assert run.admission.waiting == [long, agent]


def test_a_higher_priority_is_read_first():
    run = Simulation(batch_tokens=64)
    run.add([5] * 70, 1, priority=1)
    chat = run.add([6] * 200, 1)
    assert [(piece.sequence, piece.rows) for piece in run.step()] == [(chat, 64)]


@pytest.mark.parametrize("stateful", [False, True])
def test_waiting_on_a_shared_prompt_costs_work_in_proportion_to_its_length(monkeypatch, stateful):
    def work(length):
        """Tokens compared, and pages looked up."""
        counted, compare, search = [], admission.common_prefix, index.bisect_left
        run = Simulation(
            context=30_000, pages=600, parallel=9, stateful=stateful, checkpoints=16 * stateful
        ).unchecked()
        run.admission.check_integrity = lambda: None
        with monkeypatch.context() as patch:
            patch.setattr(admission, "common_prefix", lambda a, b: counted.append(len(a)) or compare(a, b))
            patch.setattr(index, "bisect_left", lambda *a, **k: counted.append(64) or search(*a, **k))
            sequences = [run.add([*range(length), number, number], 1) for number in range(9)]
            while run.busy:
                run.step()
        assert [run.cached[sequence] for sequence in sequences] == [0] + [length] * 8
        return sum(counted)

    assert work(20_000) <= 12 * work(2_000)


@pytest.mark.parametrize("step_rows", [256, 2048])
@pytest.mark.parametrize(("shared", "tail"), [(1507, 13), (1507, 300), (1507, 1400), (600, 9), (9000, 4000)])
def test_a_hybrid_model_reuses_two_thirds_of_a_long_message_whose_tail_changes(shared, tail, step_rows):
    run = Simulation(context=14_000, pages=500, batch_tokens=step_rows, checkpoints=16).unchecked()
    run.finish([*range(shared), *[7] * tail], 5, (shared + tail - 3,))
    assert 3 * run.cached[run.finish([*range(shared), *[8] * tail], 5)] >= 2 * shared


def test_guarding_against_edits_costs_a_long_prompt_one_step_and_a_follow_up_none():
    def steps(prompt):
        run.add(prompt, 1)
        return sum(1 for _ in iter(lambda: run.busy and run.step(), []))

    run = Simulation(context=6000, pages=200, batch_tokens=2048).unchecked()
    assert steps(list(range(4096))) == 3
    assert steps(list(range(5500))) == 1
