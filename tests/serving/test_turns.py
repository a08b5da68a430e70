"""Who waits for whom in the front end's queue, counted in steps and tokens."""

import pytest

from samebit.server.serving.errors import QueueFull
from tests.serving.scripted_engine import expected_reply
from tests.serving.test_scheduler import Rig, arrived, ids, in_loop


def generated(request):
    return sum(len(scheduled.reply) for scheduled in request.jobs)


def started(request):
    return sum(scheduled.started_at is not None for scheduled in request.jobs)


@pytest.mark.parametrize("parallel", [1, 4, 32])
@in_loop
async def test_a_one_token_request_is_answered_as_soon_as_any_of_128_choices_ends(parallel):
    rig = Rig(parallel)
    many = rig.submit([9], 16, copies=128)
    await rig.step()
    single = rig.submit([8], 1)
    await rig.step(15)
    assert (generated(many), generated(single)) == (16 * parallel, 0)
    await rig.step()
    assert single.finish == "length"


@in_loop
async def test_requests_of_any_size_share_the_slots_equally():
    rig = Rig(parallel=6)
    requests = [rig.submit([9], 4, copies=copies) for copies in (1000, 100, 30)]
    await rig.step(4)
    before = list(map(generated, requests))
    await rig.step(40)
    assert [generated(request) - was for request, was in zip(requests, before, strict=True)] == [80] * 3


@in_loop
async def test_a_stream_of_small_requests_does_not_starve_a_large_one():
    rig = Rig(parallel=2)
    large = rig.submit([9], 1, copies=10)
    for _ in range(100):
        rig.submit([8], 1), rig.submit([8], 1)
        await rig.step()
    assert large.finish == "length"


@pytest.mark.parametrize("sizes", [(1024, 200), (200, 1024), (1024, 1024, 1024, 200)])
@in_loop
async def test_a_batch_does_not_fill_the_queue_for_others(sizes):
    rig = Rig(parallel=32)
    requests = [rig.submit([9], 1, copies=size) for size in sizes]
    await rig.step(2)
    assert all(map(started, requests))
    await rig.step(sum(sizes) // 32)
    assert list(map(generated, requests)) == list(sizes)


@in_loop
async def test_batches_fill_the_queue_together_and_urgent_requests_may_double_it():
    rig = Rig(parallel=32)

    def accepted(priorities):
        for count, priority in enumerate(priorities):
            try:
                rig.submit([9], 1, copies=1024, priority=priority)
            except QueueFull:
                return count
        return len(priorities)

    assert accepted([0] * 9) == 4
    assert accepted([1]) == 0
    assert accepted(range(-1, -9, -1)) == 4


@in_loop
async def test_an_urgent_request_starts_at_once_and_those_that_it_passes_lose_nothing():
    rig = Rig(parallel=2)
    agents = [rig.submit([9 + number], 20, priority=5) for number in range(3)]
    await rig.step(3)
    lesser, chat = rig.submit([7], 1, priority=6), rig.submit([8], 2)
    await rig.step()
    assert [scheduled.request for scheduled in rig.scheduler.admitted] == [chat, agents[0]]
    assert (rig.metric("samebit_requests_running"), rig.metric("samebit_requests_waiting")) == (2, 3)
    rig.crash()
    await rig.step()
    assert chat.finish == "length"
    while not started(agents[2]):
        assert not started(lesser)
        await rig.step()
    await rig.step(30)
    for request in (*agents, chat, lesser):
        job = request.jobs[0].job
        assert ids(await arrived(request)) == expected_reply(job.prompt, job.max_tokens)
