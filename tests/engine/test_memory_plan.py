from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samebit.engine.options import EngineOptions
from samebit.engine.startup.memory_plan import Footprint, fit
from samebit.engine.step.limits import Limits
from samebit.kernels.backend import DeviceMemory
from samebit.kernels.errors import SamebitError
from samebit.kernels.table import PAGE_TOKENS

GIB, MIB = 2**30, 2**20
LARGE = Footprint(weights=16 * GIB, working=GIB, page=4 * MIB, slot=190 * MIB)
WANTED = Limits(
    context=262_144,
    parallel=32,
    batch_tokens=512,
    draft="mtp",
    draft_max=4,
    pages=1,
    checkpoints=0,
    stateful=True,
)


def plan(free, shared=False, footprint=LARGE, **settings):
    options = EngineOptions(model="", **settings)
    wanted = replace(WANTED, context=options.context or WANTED.context, parallel=options.parallel or 32)
    return fit(wanted, options, footprint, DeviceMemory(free, free, shared))


def total(limits, footprint=LARGE):
    return (
        footprint.weights + footprint.working + limits.pages * footprint.page + limits.slots * footprint.slot
    )


def test_ample_memory_gives_the_trained_context_and_32_sequences():
    limits = plan(80 * GIB)
    assert (limits.context, limits.parallel) == (262_144, 32) and limits.checkpoints > 0


def test_with_no_context_given_it_is_the_largest_that_fits():
    limits = plan(24 * GIB)
    assert limits.context == limits.pages * PAGE_TOKENS < 262_144
    assert 0.95 * 24 * GIB < total(limits) < 24 * GIB


def test_shared_memory_leaves_room_for_other_programs_unless_a_flag_takes_it():
    assert total(plan(48 * GIB, shared=True)) < 33 * GIB
    assert total(plan(48 * GIB, shared=True, cache_memory=28 * GIB)) > 44.9 * GIB
    assert plan(48 * GIB, shared=True, context=400_000).context == 400_000


@pytest.mark.parametrize(
    ("free", "shared", "context"), [(56, True, 262_144), (28, True, 65_536), (24, False, 65_536)]
)
def test_a_large_context_leaves_the_prefix_cache_its_checkpoints(free, shared, context):
    limits = plan(free * GIB, shared, context=context)
    assert limits.checkpoints >= limits.parallel > 1


def test_a_restart_with_a_little_less_memory_keeps_the_context():
    plain = replace(LARGE, slot=0)
    context = plan(24 * GIB, footprint=plain).context
    assert plan(24 * GIB - 100 * MIB, footprint=plain, context=context).context == context


def test_a_misreported_size_can_be_overridden():
    assert plan(8 * GIB, device_memory=80 * GIB) == plan(80 * GIB)


@pytest.mark.parametrize(
    ("free", "settings", "words"),
    [
        (8 * GIB, {}, "weights 16.00 GiB.* 8.00 GiB is available; choose a smaller model"),
        (24 * GIB, {"context": 262_144}, "cache 16.19 GiB.*lower -c.*-ctk q8_0"),
        (20 * GIB, {"parallel": 32}, "--parallel"),
        (80 * GIB, {"context": 65_536, "cache_memory": GIB}, "--cache-memory is 1.00 GiB"),
        (80 * GIB, {"context": 4096, "cache_tokens": 1024}, "--cache-tokens 1024"),
    ],
)
def test_what_cannot_fit_is_refused_with_sizes_and_flags(free, settings, words):
    with pytest.raises(SamebitError, match=words):
        plan(free, **settings)


@given(
    free=st.integers(17 * GIB, 100 * GIB),
    shared=st.booleans(),
    slot=st.sampled_from([0, MIB, 190 * MIB]),
    settings=st.fixed_dictionaries(
        {},
        optional={
            "context": st.integers(1, 300_000),
            "parallel": st.integers(1, 64),
            "checkpoints": st.integers(0, 64),
            "cache_tokens": st.integers(1, 10**6),
            "cache_memory": st.integers(1, 64 * GIB),
        },
    ),
)
def test_a_plan_fits_holds_one_whole_request_and_honours_the_flags(free, shared, slot, settings):
    footprint = replace(LARGE, slot=slot)
    try:
        limits = plan(free, shared, footprint, **settings)
    except SamebitError:
        return
    assert total(limits, footprint) <= free
    assert total(limits, footprint) - 17 * GIB <= settings.get("cache_memory", free)
    assert (
        limits.parallel >= 1 and limits.checkpoints >= 0 and limits.pages * PAGE_TOKENS >= limits.context > 0
    )
    assert all(
        getattr(limits, name) == settings[name] for name in ("context", "parallel") if name in settings
    )
