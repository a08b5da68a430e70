"""What the batcher packs, and what the prefix cache keeps."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from samebit.engine.text.prefixes import common_prefix
from tests.engine.simulation import CONTEXT, Simulation

prompts = st.lists(
    st.tuples(st.integers(0, 1), st.sampled_from([1, 20, 63, 64])), min_size=1, max_size=3
).map(lambda runs: [token for token, count in runs for _ in range(count)])
actions = st.one_of(
    st.tuples(
        st.just("add"),
        prompts,
        st.integers(1, 70),
        st.lists(st.integers(1, 200), max_size=2),
        st.sampled_from([0, 0, 1]),
    ),
    st.tuples(st.just("follow"), st.integers(0, 9), st.integers(1, 30)),
    st.tuples(st.just("step"), st.integers(1, 12)),
    st.tuples(st.just("cancel"), st.integers(0, 9)),
    st.tuples(st.just("drop")),
)


@settings(max_examples=250)
@given(
    actions=st.lists(actions, min_size=4, max_size=16),
    past=st.sampled_from(
        [{}, {"stateful": True}, {"stateful": True}, *({"window": n} for n in (1, 20, 64, 100))]
    ),
    sizes=st.fixed_dictionaries(
        {
            "parallel": st.integers(1, 4),
            "batch_tokens": st.sampled_from([7, 33, 200]),
            "pages": st.sampled_from([4, 5, 9]),
            "checkpoints": st.integers(0, 3),
        }
    ),
)
def test_every_step_reads_its_own_history_and_all_finish(actions, past, sizes):
    sizes |= {"stateful": False, "checkpoints": sizes["checkpoints"] * bool(past)}
    run, added = Simulation(**sizes | past), []
    for kind, *values in actions:
        if kind == "add":
            added.append(run.add(values[0], values[1], tuple(values[2]), values[3]))
        elif kind == "follow" and added:
            added.append(run.add([*added[values[0] % len(added)].tokens[: CONTEXT - 9], 2], values[1]))
        elif kind == "step":
            for _ in range(values[0]):
                if run.busy:
                    run.step()
        elif kind == "cancel" and (live := run.admission.running + run.admission.waiting):
            run.admission.remove(live[values[0] % len(live)])
        elif kind == "drop":
            run.cache.drop_idle()
    while run.busy:
        run.step()
    assert run.cache.pages.available == run.limits.pages


@given(st.lists(st.integers(0, 1)), st.lists(st.integers(0, 1)))
def test_common_prefix(a, b):
    length = common_prefix(a, b)
    assert a[:length] == b[:length]
    assert length == min(len(a), len(b)) or a[length] != b[length]


SYSTEM = list(range(100, 200))


def test_a_chat_that_grows_computes_only_its_tail():
    run = Simulation()
    first = run.finish(SYSTEM, 20)
    assert run.cached[run.finish([*first.tokens, 7, 8], 1)] == len(first.tokens) - 1


def test_chats_that_share_a_system_prompt_resume_where_they_part():
    run = Simulation()
    run.finish(SYSTEM + [5] * 30, 5, (len(SYSTEM),))
    assert run.cached[run.finish(SYSTEM + [6] * 30, 5)] == len(SYSTEM)


def test_a_system_prompt_in_use_outlives_the_chat_that_first_sent_it():
    run = Simulation(pages=10, checkpoints=32)
    chats = [run.finish(SYSTEM + [token] * 80, 5, (len(SYSTEM),)) for token in range(5, 20)]
    assert [run.cached[chat] for chat in chats] == [0] + [len(SYSTEM)] * 14


def test_an_unannounced_branch_point_is_learnt():
    run = Simulation()
    assert [run.cached[run.finish(SYSTEM + [token] * 30, 5)] for token in (5, 6, 7)] == [0, 0, len(SYSTEM)]


def test_dropped_thinking_resumes_at_the_header_with_no_extra_step():
    run = Simulation(batch_tokens=200)
    run.add([*SYSTEM, 50, 51], 30, (len(SYSTEM),))
    assert [piece.rows for piece in run.step()] == [len(SYSTEM) + 2]
    while run.busy:
        run.step()
    assert run.cached[run.finish([*SYSTEM, 60, 61, 62], 1)] == len(SYSTEM)


def test_a_plain_model_resumes_at_any_token():
    run = Simulation(stateful=False, checkpoints=0)
    run.finish(SYSTEM, 1)
    assert [run.cached[run.finish(prompt, 1)] for prompt in ([*SYSTEM[:77], 1, 2], SYSTEM)] == [77, 99]


def test_equal_prompts_that_arrive_together_are_computed_once():
    run = Simulation()
    sequences = [run.add(SYSTEM, 3) for _ in range(2)] + [run.finish(SYSTEM, 3)]
    assert [run.cached[sequence] for sequence in sequences] == [0, 99, 99]


def test_a_long_prompt_leaves_checkpoints_on_its_way():
    run = Simulation(context=10_000, pages=400, batch_tokens=2048).unchecked()
    prompt = list(range(9000))
    run.finish(prompt, 1)
    assert run.cached[run.finish([*prompt[:8500], 1], 1)] == 8192


def test_streams_flow_and_short_prompts_pass_beside_a_long_prefill():
    run = Simulation(batch_tokens=40)
    stream = run.add([9], 50)
    run.step()
    long, short = run.add(list(range(200)), 1), run.add([8, 8], 5)
    assert {piece.sequence for piece in run.step()} == {stream, long, short}
    assert short.decoding and not long.decoding


def test_the_least_recently_used_prefix_is_evicted_first():
    run = Simulation(stateful=False, checkpoints=0, pages=5)
    a, b, c = ([token] * 100 for token in (5, 6, 7))
    for prompt in (a, b, a, c):
        run.finish(prompt, 1)
    assert run.cached[run.finish(a, 1)] == 99


@pytest.mark.parametrize("thinking", [False, True])
def test_as_many_chats_as_can_run_keep_their_checkpoints(thinking):
    run = Simulation(context=1024, pages=2000, parallel=32, checkpoints=48, batch_tokens=256).unchecked()
    chats = [list(SYSTEM) for _ in range(32)]
    for turn in range(5):
        for number, chat in enumerate(chats):
            header, prompt = len(chat) - 20, chat + [1000 + number] * 30
            sequence = run.finish([*prompt, 50], 19, (len(SYSTEM), len(prompt)))
            assert run.cached[sequence] >= (header if turn else len(SYSTEM) * bool(number))
            chats[number] = prompt + [60] * 20 if thinking else sequence.tokens


def test_drafts_leave_room_for_a_new_prompt():
    run = Simulation(batch_tokens=8, stateful=False, checkpoints=0)
    run.add([8], 100), run.add([9], 100)
    run.step()
    newcomer = run.add([7] * 3, 9)
    run.step()
    assert newcomer.decoding
