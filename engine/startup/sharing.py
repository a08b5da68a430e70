"""The memory plan of an engine that shares its device: it says what it needs, and fits what it is given."""

from __future__ import annotations

from collections.abc import Callable

from msgspec.structs import replace

from ...kernels.backend import DeviceMemory
from ...kernels.table import PAGE_TOKENS
from ..cache.allocator import pages_for
from ..options import EngineOptions
from ..protocol import Demand
from ..step.limits import Limits
from .memory_plan import Footprint, fit, least_cache

AskForPool = Callable[[Demand], int]

DECENT_CONTEXT = 32768  # an agent's first prompt takes half of this
CONTEXT_SHARE = 0.75  # of a pool, at most, goes to one whole context before further sequences' states
UNBOUNDED = 2**60


def fit_shared(
    wanted: Limits,
    options: EngineOptions,
    footprint: Footprint,
    memory: DeviceMemory,
    device: str,
    runtime: int,
    ask: AskForPool,
) -> Limits:
    """`ask` returns the size of the pool once that much is free. An equal pool gives equal limits."""
    options = replace(options, device_memory=UNBOUNDED)
    full = fit(wanted, options, footprint, memory)
    ample = options.cache_memory or full.pages * footprint.page + full.slots * footprint.slot
    least = options.cache_memory or least_cache(wanted, options, footprint)
    pages = pages_for(min(wanted.context, DECENT_CONTEXT))
    decent = int((pages * footprint.page + 2 * footprint.slot) / CONTEXT_SHARE)
    pool = ask(
        Demand(
            device=device,
            free=memory.free + runtime,
            shared_with_host=memory.shared_with_host,
            weights=footprint.weights,
            working=footprint.working,
            runtime=runtime,
            least=least,
            decent=min(max(least, decent), ample),
            ample=ample,
        )
    )
    if pool >= ample:
        return full
    options = replace(options, cache_memory=pool)
    if not (options.context or options.cache_tokens):
        states = ((options.parallel or 1) + (options.checkpoints or 0)) * footprint.slot
        tokens = min(int(pool * CONTEXT_SHARE), pool - states) // footprint.page * PAGE_TOKENS
        kept = replace(options, context=min(wanted.context, tokens))
        if tokens and least_cache(wanted, kept, footprint) >= least:
            options = kept
    return fit(wanted, options, footprint, memory)
