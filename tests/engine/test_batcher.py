"""The batcher and the prefix cache, over a device that only notes which tokens are where."""

from copy import copy
from dataclasses import dataclass, field

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from samebit.engine.cache.pool import Pools
from samebit.engine.cache.prefix_cache import PrefixCache
from samebit.engine.protocol import Job, Span
from samebit.engine.step.admission import Admission
from samebit.engine.step.batcher import Batcher
from samebit.engine.step.limits import Limits
from samebit.engine.step.sequence import Proposal, Sequence
from samebit.engine.text.prefixes import common_prefix
from samebit.kernels.table import PAGE_TOKENS

CONTEXT = 4 * PAGE_TOKENS


def next_token(tokens):
    return hash(tuple(tokens[-3:])) % 3


@dataclass
class Ledger:
    """A page entry or a state is the tuple of all the tokens that went into it."""

    limits: Limits
    pages: dict = field(default_factory=dict)
    slots: dict = field(default_factory=dict)

    def copy(self, destination, source):
        """The pools' rows are one byte long, so an offset is a row's number."""
        rows = getattr(self, source.region.name)
        rows[destination.offset] = copy(rows.get(source.offset))

    def run(self, piece):
        sequence = piece.sequence
        tokens = tuple(sequence.tokens[: piece.end] + piece.drafts)
        for position in range(len(tokens)):
            page = self.pages.setdefault(sequence.pages[position // PAGE_TOKENS], {})
            if position >= piece.start:
                page[position % PAGE_TOKENS] = tokens[: position + 1]
            assert page[position % PAGE_TOKENS] == tokens[: position + 1]
        if self.limits.stateful and piece.start:
            stored, logged = self.slots[sequence.slot]
            assert stored + logged[: sequence.replay] == tokens[: piece.start]
        assert piece.logged < piece.rows and piece.logged <= self.limits.logged_rows
        self.slots[sequence.slot] = tokens[: len(tokens) - piece.logged], tokens[len(tokens) - piece.logged :]


class Simulation:
    def __init__(self, **sizes):
        defaults = {"context": CONTEXT, "parallel": 4, "batch_tokens": 64, "pages": 32, "checkpoints": 8}
        self.limits = Limits(**{"draft": "ngram", "draft_max": 3, "stateful": True, **defaults, **sizes})
        self.device, self.cached = Ledger(self.limits), {}
        pools = Pools.of(self.limits.pages, 1, self.limits.slots, int(self.limits.stateful))
        self.cache = PrefixCache(pools, self.device.copy, self.limits.checkpoints)
        self.admission = Admission(self.limits, self.cache, lambda s: self.cached.setdefault(s, s.computed))
        self.batcher = Batcher(self.limits, self.cache)

    def add(self, prompt, reply, checkpoints=()):
        job = Job(prompt=prompt, max_tokens=reply, checkpoints=checkpoints)
        sequence = Sequence(
            id=0, job=job, tokens=list(prompt), limit=min(len(prompt) + reply, self.limits.context)
        )
        self.admission.waiting.append(sequence)
        return sequence

    def step(self):
        pieces = self.batcher.pack(
            self.admission.settle(), lambda decoders, most: [Proposal(most, (1,) * most)] * len(decoders)
        )
        assert 0 < sum(piece.rows for piece in pieces) <= self.limits.batch_tokens
        assert sum(piece.logit_rows for piece in pieces) <= self.limits.logit_rows
        for piece in pieces:
            self.device.run(piece)
        for piece in pieces:
            sequence, end = piece.sequence, piece.end
            if piece.logit_rows:
                sequence.tokens.append(next_token(sequence.tokens))
                while end - piece.end < len(piece.drafts) and sequence.tokens[-1] == 1:
                    sequence.tokens.append(next_token(sequence.tokens))
                    end += 1
            sequence.history.append(Span(piece.start, end, "prefill", 0, 0, ""))
            self.admission.advance(piece, end - piece.start)
            assert len(sequence.tokens) <= sequence.limit
            if len(sequence.tokens) == sequence.limit:
                self.admission.remove(sequence)
        self.admission.check_integrity()
        return pieces

    @property
    def busy(self):
        return self.admission.running or self.admission.waiting

    def finish(self, *request):
        sequence = self.add(*request)
        while self.busy:
            self.step()
        return sequence


prompts = st.lists(
    st.tuples(st.integers(0, 1), st.sampled_from([1, 20, 63, 64])), min_size=1, max_size=3
).map(lambda runs: [token for token, count in runs for _ in range(count)])
actions = st.one_of(
    st.tuples(st.just("add"), prompts, st.integers(1, 70), st.lists(st.integers(1, 200), max_size=2)),
    st.tuples(st.just("follow"), st.integers(0, 9), st.integers(1, 30)),
    st.tuples(st.just("step"), st.integers(1, 12)),
    st.tuples(st.just("cancel"), st.integers(0, 9)),
    st.tuples(st.just("drop")),
)


@settings(max_examples=150)
@given(
    actions=st.lists(actions, min_size=4, max_size=16),
    sizes=st.fixed_dictionaries(
        {
            "stateful": st.booleans(),
            "parallel": st.integers(1, 4),
            "batch_tokens": st.sampled_from([7, 33, 200]),
            "pages": st.sampled_from([4, 5, 9]),
            "checkpoints": st.integers(0, 3),
        }
    ),
)
def test_every_step_reads_its_own_history_and_all_finish(actions, sizes):
    run, added = Simulation(**sizes | {"checkpoints": sizes["checkpoints"] * sizes["stateful"]}), []
    for kind, *values in actions:
        if kind == "add":
            added.append(run.add(values[0], values[1], tuple(values[2])))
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
    run = Simulation(context=10_000, pages=400, batch_tokens=2048)
    run.device.run = lambda piece: run.device.slots.setdefault(piece.sequence.slot)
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
    run = Simulation(context=1024, pages=2000, parallel=32, checkpoints=48, batch_tokens=256)
    run.device.run = lambda piece: run.device.slots.setdefault(piece.sequence.slot)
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
