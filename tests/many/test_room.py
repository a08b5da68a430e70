"""How memory is divided among models."""

import asyncio
from dataclasses import dataclass, replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from samebit.engine.options import EngineOptions
from samebit.engine.protocol import Demand
from samebit.engine.startup.memory_plan import Footprint
from samebit.engine.startup.sharing import fit_shared
from samebit.engine.step.limits import Limits
from samebit.kernels.backend import DeviceMemory
from samebit.kernels.errors import SamebitError
from samebit.kernels.table import PAGE_TOKENS
from samebit.server.serving.arbiter import Arbiter
from samebit.server.serving.room import fits, plan_share

GIB = 2**30
WANTED = Limits(
    context=262_144,
    parallel=32,
    batch_tokens=1024,
    draft="none",
    draft_max=0,
    pages=1,
    checkpoints=0,
    stateful=True,
)
CODER = Footprint(weights=21 * GIB, working=GIB, page=20_480 * PAGE_TOKENS, slot=66 * 2**20)
CHAT = Footprint(weights=16 * GIB, working=GIB, page=65_536 * PAGE_TOKENS, slot=150 * 2**20)
EMBEDDER = Footprint(weights=GIB // 2, working=GIB // 4, page=114_688 * PAGE_TOKENS, slot=0)


def planned(footprint, others, free, shared=True, most=4, reachable=None, **options):
    shares = []

    def ask(demand):
        sizes = [other.weights for other in others]
        shares.append(plan_share(demand, free, reachable or free, True, sizes, most))
        return shares[0].pool

    memory = DeviceMemory(free, free, shared)
    limits = fit_shared(WANTED, EngineOptions(model="", **options), footprint, memory, "rocm", 0, ask)
    assert limits.pages * footprint.page + limits.slots * footprint.slot <= shares[0].pool
    return limits, shares[0]


@pytest.mark.parametrize(("free", "shared"), [(110 * GIB, True), (79 * GIB, False)])
def test_a_coder_a_chat_model_and_an_embedder_fit_together_with_long_contexts(free, shared):
    models = [CODER, CHAT, EMBEDDER]
    plans = [planned(model, [each for each in models if each != model], free, shared) for model in models]
    assert fits(plans[0][1], [share for _, share in plans[1:]], 4)
    assert all(limits.context > 100_000 and limits.checkpoints >= 8 for limits, _ in plans[:2])


def test_no_room_is_left_for_a_model_that_could_not_be_there_too():
    alone = planned(CHAT, [], 40 * GIB)
    assert planned(CHAT, [CODER], 40 * GIB) == planned(CHAT, [EMBEDDER], 40 * GIB, most=1) == alone
    assert planned(CHAT, [EMBEDDER], 40 * GIB)[1].pool < alone[1].pool


def test_flags_hold_and_other_programs_shrink_only_what_is_left_open():
    assert planned(CHAT, [CODER] * 3, 110 * GIB, context=262_144)[0].context == 262_144
    assert planned(CHAT, [CODER] * 3, 110 * GIB, cache_memory=40 * GIB)[1].pool == 40 * GIB
    assert planned(CHAT, [], 110 * GIB, reachable=20 * GIB)[1].nbytes < 20 * GIB
    with pytest.raises(SamebitError, match="does not fit, even alone"):
        planned(CHAT, [], 110 * GIB, reachable=20 * GIB, context=262_144)


@given(
    st.sampled_from([CODER, CHAT, EMBEDDER]),
    st.lists(st.sampled_from([CODER, CHAT, EMBEDDER]), max_size=5),
    st.integers(26 * GIB, 200 * GIB),
    st.booleans(),
    st.fixed_dictionaries({}, optional={"context": st.integers(1, 9999), "parallel": st.integers(1, 8)}),
)
def test_a_plan_fits_its_share_and_an_engine_that_replaces_it_fits_the_same(
    model, others, free, shared, options
):
    limits, share = planned(model, others, free, shared, **options)
    assert fits(share, [], 4) and limits.context >= options.get("context", 512)
    kept = EngineOptions(model="", context=limits.context, parallel=limits.parallel)

    def same_pool(demand):
        assert demand.least <= share.pool
        return share.pool

    again = fit_shared(WANTED, kept, model, DeviceMemory(free, free, shared), "rocm", 0, same_pool)
    assert again.pages * model.page + again.slots * model.slot <= share.pool


@dataclass(eq=False)
class Guest:
    """Always has a client who wants it, and one more request for as long as it is open."""

    name: str
    size: int
    last_used: float = 0
    closed: bool = False
    busy: bool = True
    leaving: bool = False
    wanted: bool = True
    turns: int = 0

    def stop(self, reason):
        assert not self.busy
        self.leaving = True

    def advance(self):
        pass


def demand_of(size, free=0, device="cpu"):
    no_pool = dict.fromkeys(("working", "runtime", "least", "decent", "ample"), 0)
    return Demand(device=device, free=free, shared_with_host=device == "cpu", weights=size, **no_pool)


@settings(max_examples=40)
@given(st.lists(st.integers(5, 97), min_size=2, max_size=6), st.sampled_from([None, 1, 2]), st.randoms())
def test_under_endless_demand_the_limits_hold_and_every_model_gets_turns(sizes, most, rng):
    guests, present = [Guest(str(number), size) for number, size in enumerate(sizes)], set()

    async def live(guest, arbiter):
        while not all(each.turns >= 3 for each in guests):
            guest.busy, guest.leaving = True, False
            await arbiter.claim(guest, demand_of(guest.size))
            present.add(guest)
            assert sum(each.size for each in present) <= 97 and len(present) <= (most or 6)
            while not guest.leaving and not all(each.turns >= 3 for each in guests):
                guest.turns += guest.busy
                for _ in range(rng.randint(1, 3)):
                    await asyncio.sleep(0)
                guest.busy = not (guest.closed or guest.leaving)
                arbiter.settle()
                assert guest.turns < 5000, "another model is starving"
            present.remove(guest)
            arbiter.vacate(guest)

    async def run():
        arbiter = Arbiter(most, 100, lambda _: [])
        await asyncio.wait_for(asyncio.gather(*(live(guest, arbiter) for guest in guests)), 60)

    asyncio.run(run())


def test_pools_that_the_host_has_not_counted_yet_are_not_given_twice_and_devices_are_apart():
    async def run():
        arbiter, first = Arbiter(None, None, lambda _: []), Guest("first", 60, busy=False)
        await arbiter.claim(first, demand_of(60, free=100))
        await arbiter.claim(replace(first), demand_of(60, free=100, device="cuda"))
        assert not first.leaving
        claim = asyncio.ensure_future(arbiter.claim(replace(first), demand_of(60, free=99)))
        await asyncio.sleep(0)
        assert first.leaving and not claim.done()
        arbiter.vacate(first)
        await claim

    asyncio.run(run())
