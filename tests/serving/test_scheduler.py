"""The scheduler against an engine that the test plays itself, step by step."""

import asyncio
import functools
import itertools
import time
from collections import Counter
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from samebit.engine.protocol import Cancel, Job, Load, Output, Ready, Step, Submit, Token
from samebit.server.serving.errors import NotReady, QueueFull
from samebit.server.serving.metrics import Metrics
from samebit.server.serving.scheduler import Scheduler
from samebit.server.settings import ServerLimits, Settings
from tests.serving.scripted_engine import CHUNK, CRASH, FAULT_AFTER, Sequence, expected_reply


def in_loop(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(test(*args, **kwargs))

    return run


class Rig:
    def __init__(self, parallel=4, **limits):
        self.metrics = Metrics()
        self.scheduler = Scheduler(Settings(alias="m", limits=ServerLimits(**limits)), self.metrics)
        self.ready = Ready(
            fingerprint="f",
            device="cpu",
            description="",
            context=4096,
            parallel=parallel,
            pages=100,
            vocab_size=256,
            draft="mtp",
            draft_max=3,
            memory={},
            plans=[],
        )
        self.running, self.commands, self.crashes = {}, [], 0
        self.scheduler.engine_started(self.ready, self.commands.append)

    def submit(self, prompt, max_tokens, copies=1, **job):
        return self.scheduler.submit("id", [Job(prompt=prompt, max_tokens=max_tokens, **job)] * copies)

    def crash(self):
        self.crashes += 1
        self.running.clear()
        self.commands.clear()
        self.scheduler.engine_lost("it died")
        self.scheduler.engine_started(self.ready, self.commands.append)

    async def step(self, times=1):
        for _ in range(times):
            await asyncio.sleep(0)
            for command in self.commands:
                if isinstance(command, Submit):
                    self.running[command.id] = Sequence(command)
                elif isinstance(command, Cancel):
                    self.running.pop(command.id, None)
            self.commands.clear()
            levels = Counter(sequence.job.priority for sequence in self.running.values())
            assert max(levels.values(), default=0) <= self.ready.parallel
            slots = sorted(self.running.values(), key=lambda s: s.job.priority)[: self.ready.parallel]
            if any(s.job.prompt[0] == CRASH and s.replied >= FAULT_AFTER for s in slots):
                self.crash()
                continue
            outputs, preempted = [each.advance(len(slots)) for each in slots], len(self.running) - len(slots)
            for output in outputs:
                if output.finish:
                    del self.running[output.id]
            self.scheduler.on_step(Step(outputs, Load(len(self.running) - preempted, preempted)))

    def metric(self, name, **labels):
        return self.metrics.registry.get_sample_value(name, labels)


async def arrived(request):
    return [output for _, output in await request.read(timeout=0)]


def ids(outputs):
    return [token.id for output in outputs for token in output.tokens]


@in_loop
async def test_nothing_is_accepted_before_the_engine_is_ready_or_while_draining():
    with pytest.raises(NotReady, match="loading"):
        Scheduler(Settings(alias="m"), Metrics()).submit("id", [Job(prompt=[9], max_tokens=1)])
    rig = Rig()
    rig.scheduler.draining = True
    with pytest.raises(NotReady, match="shutting down"):
        rig.submit([9], 1)


@in_loop
async def test_a_full_queue_refuses_a_whole_request_until_there_is_room():
    rig = Rig(parallel=2, queue=3)
    first, *_ = [rig.submit([9], 5) for _ in range(5)]
    with pytest.raises(QueueFull):
        rig.submit([9], 5, copies=2)
    await rig.step()
    assert (rig.metric("samebit_requests_running"), rig.metric("samebit_requests_waiting")) == (2, 3)
    first.close()
    rig.submit([9], 5, copies=2)


@in_loop
async def test_a_request_larger_than_the_queue_runs_on_an_idle_server():
    rig = Rig(parallel=1, queue=0)
    request = rig.submit([9], 2, copies=3)
    await rig.step(6)
    assert [scheduled.finish for scheduled in request.jobs] == ["length"] * 3


@in_loop
async def test_closing_cancels_what_runs_and_never_starts_what_waits():
    rig = Rig(parallel=1)
    with rig.submit([9], 50, copies=3):
        await rig.step()
    await asyncio.sleep(0)
    assert rig.commands == [Cancel(0)]
    assert not rig.scheduler.admitted
    assert rig.metric("samebit_requests_total", finish="cancelled") == 1


@in_loop
async def test_a_stop_string_forgets_the_tokens_that_ran_ahead():
    rig = Rig()
    request = rig.submit([9], 50, record=True)
    await rig.step(10)
    request.stop(0, 3)
    await rig.step(2)
    assert request.done and not rig.running
    assert request.timings()["predicted_n"] == len(request.jobs[0].scored) == 3
    assert [span.end for span in request.jobs[0].spans] == [1, 2, 3]


@in_loop
async def test_a_slow_reader_pauses_its_own_job_and_loses_nothing():
    rig = Rig(parallel=1, unread_tokens=5)
    slow, other = rig.submit([9], 20), rig.submit([8], 4)
    await rig.step(40)
    assert (slow.unread_tokens, other.jobs[0].finish) == (6, "length")
    outputs = []
    while not slow.done:
        outputs += await arrived(slow)
        await rig.step(10)
    assert ids(outputs) == expected_reply([9], 20)


@in_loop
async def test_a_job_that_keeps_crashing_the_engine_fails_alone():
    rig = Rig(parallel=4)
    innocent = [rig.submit([9 + index] * 30, 40) for index in range(2)]
    culprit = rig.submit([CRASH], 40)
    innocent += [rig.submit([19 + index], 40) for index in range(3)]
    await rig.step(200)
    *_, last = await arrived(culprit)
    assert last.error_kind == "crashes" and "keeps stopping the engine: it died" in last.error
    for request in innocent:
        assert ids(await arrived(request)) == expected_reply(request.jobs[0].job.prompt, 40)
    assert rig.crashes == rig.metric("samebit_engine_restarts_total") == 3


@pytest.mark.parametrize(("crashes", "finish"), [(6, "length"), (7, "error")])
@in_loop
async def test_a_job_that_gets_somewhere_outlives_more_crashes_but_not_any_number(crashes, finish):
    rig = Rig()
    request = rig.submit([9], 200)
    for _ in range(crashes):
        await rig.step(20)
        rig.crash()
    await rig.step(250)
    outputs = await arrived(request)
    assert outputs[-1].finish == finish
    assert ids(outputs) == expected_reply([9], 200 if finish == "length" else len(ids(outputs)))


@in_loop
async def test_a_long_reply_outlives_any_number_of_crashes_that_are_far_apart(monkeypatch):
    seconds = itertools.count(time.monotonic(), 5)
    monkeypatch.setattr(
        "samebit.server.serving.scheduler.time", SimpleNamespace(monotonic=lambda: next(seconds))
    )
    rig = Rig()
    request = rig.submit([9], 400)
    for _ in range(20):
        await rig.step(len(request.jobs[0].reply) // CHUNK + 15)
        rig.crash()
    await rig.step(400)
    assert ids(await arrived(request)) == expected_reply([9], 400)


@in_loop
async def test_the_engine_owes_a_step_until_it_has_dropped_a_cancelled_job():
    rig = Rig()
    rig.submit([9], 50).close()
    assert rig.scheduler.busy
    rig.scheduler.on_step(Step([], Load(running=1)))
    assert rig.scheduler.busy
    await rig.step()
    assert not rig.scheduler.busy


@in_loop
async def test_acceptance_is_counted_by_depth():
    rig = Rig()
    request = rig.submit([9], 50, copies=2)
    token = Token(5, -1.0, 1.0)
    outputs = [
        Output(0, [token] * 3, drafted=3, accepted=2, drafter="mtp"),
        Output(1, [token], drafted=1, drafter="copy"),
    ]
    rig.scheduler.on_step(Step(outputs, Load(preemptions=2)))
    assert [rig.metric("samebit_draft_tokens_total", depth=depth) for depth in "123"] == [2, 1, 1]
    assert [rig.metric("samebit_draft_accepted_tokens_total", depth=depth) for depth in "123"] == [1, 1, 0]
    assert (request.timings()["draft_n"], request.timings()["draft_n_accepted"]) == (4, 2)
    by_drafter = {"draft_n_mtp": 3, "draft_n_accepted_mtp": 2, "draft_n_copy": 1, "draft_n_accepted_copy": 0}
    assert request.timings().items() >= by_drafter.items()
    rig.crash()
    rig.scheduler.on_step(Step([], Load(preemptions=1)))
    assert rig.metric("samebit_preemptions_total") == 3


submissions = st.tuples(st.just("submit"), st.integers(1, 30), st.integers(0, 25))
others = st.tuples(st.sampled_from(["step", "read", "close", "crash"]), st.integers(0, 7), st.just(0))


@settings(max_examples=150)
@given(st.integers(1, 4), st.integers(1, 30), st.lists(submissions | others, max_size=30))
@in_loop
async def test_no_interruption_shows_in_what_a_client_reads(parallel, unread_tokens, events):
    rig = Rig(parallel, unread_tokens=unread_tokens)
    read = {}
    for event, number, max_tokens in events:
        chosen = list(read)[number % len(read)] if read else None
        if event == "submit":
            job = {"prompt_logprobs": True, "record": True, "priority": number % 3}
            read[rig.submit(list(range(9, 9 + number)), max_tokens, **job)] = []
        elif event == "step":
            await rig.step(number)
        elif event == "crash" and rig.crashes < 2:
            rig.crash()
        elif event == "read" and chosen:
            read[chosen] += await arrived(chosen)
        elif event == "close" and chosen:
            chosen.close()
            del read[chosen]
    for _ in range(2000):
        if not (unfinished := [request for request in read if not request.done]):
            break
        await rig.step(4)
        for request in unfinished:
            read[request] += await arrived(request)

    for request, outputs in read.items():
        (scheduled,) = request.jobs
        prompt, spans = scheduled.job.prompt, scheduled.spans
        assert ids(outputs) == expected_reply(prompt, scheduled.job.max_tokens)
        assert [token.id for output in outputs for token in output.prompt_logprobs] == prompt[1:]
        assert [output.finish for output in outputs if output.finish] == ["length"]
        assert [output.cached for output in outputs if output.cached is not None] == [0]
        assert [span.start for span in spans] == [0] + [span.end for span in spans[:-1]]
    await rig.step()
    assert not rig.running and rig.metric("samebit_requests_waiting") == 0


@in_loop
async def test_an_unfinished_prompt_counts_what_was_computed_and_a_restart_counts_nothing_twice():
    rig = Rig()
    request = rig.submit([9] * 10 * CHUNK, 1)
    assert request.timings()["prompt_n"] == request.timings()["prompt_per_second"] == 0
    await rig.step(3)
    rig.crash()
    await rig.step(2)
    assert request.timings()["prompt_n"] == 3 * CHUNK
    await rig.step(2)
    timings = request.timings()
    request.close()
    assert request.timings() == timings  # the time since its last step is no part of its speed
    assert timings["prompt_n"] == 4 * CHUNK
    assert timings["prompt_per_second"] == pytest.approx(4 * CHUNK / timings["prompt_ms"] * 1000)
