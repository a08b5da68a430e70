"""Divides a device's memory before any of it is allocated. It holds no device code."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ...kernels.backend import DeviceMemory
from ...kernels.errors import SamebitError
from ...kernels.memory import ALIGNMENT
from ...kernels.table import PAGE_TOKENS
from ..cache.allocator import pages_for
from ..options import EngineOptions
from ..step.limits import Limits

RESERVE = 0.03  # of free memory, for the driver's code and graphs or the allocator's slack
SHARED_POOL = 0.5  # of what the model leaves, where other programs use the same memory
RESTART_SLACK = 0.02  # a restarted engine must fit the context that this one chose
STATES_SHARE = 0.6  # of the pool, at most, for sequences' states and checkpoints
STATES_ALONE_SHARE = 0.99  # the same, where no layer keeps every position
DEFAULT_CHECKPOINTS = 48
TOKENS_PER_SEQUENCE = 8192  # more pool than this, or than two whole contexts, is rarely used
LEAST_CONTEXT = 512
LEAST_KEPT_WINDOWS = 2  # a chat's: one after the system prompt, and one where its reply began
KEPT_WINDOWS_SHARE = 0.1  # of what a whole context takes in the other layers


@dataclass(frozen=True)
class Footprint:
    weights: int
    working: int  # activations and scratch
    page: int
    slot: int  # what each sequence needs at any length: a recurrent state, or its sliding layers' window
    window_page: int = 0

    @property
    def state(self) -> int:
        return 0 if self.window_page else self.slot

    @property
    def has_empty_pages(self) -> bool:
        """No layer keeps every position, so pages serve only to index prefixes."""
        return self.page <= ALIGNMENT


def size_text(nbytes: float) -> str:
    return f"{nbytes / 2**30:.2f} GiB" if nbytes >= 2**30 else f"{nbytes / 2**20:.1f} MiB"


def least_cache(wanted: Limits, options: EngineOptions, footprint: Footprint) -> int:
    tokens, slots = _least(wanted, options)
    return pages_for(tokens) * footprint.page + slots * footprint.slot


def _least(wanted: Limits, options: EngineOptions) -> tuple[int, int]:
    """The tokens and the sequence states that the pool must hold."""
    tokens = options.cache_tokens or options.context or min(LEAST_CONTEXT, wanted.context)
    return tokens, (options.parallel or 1) + (options.checkpoints or 0)


def fit(wanted: Limits, options: EngineOptions, footprint: Footprint, memory: DeviceMemory) -> Limits:
    """Shrinks whatever the options leave open until it fits, or says why nothing does."""
    available = options.device_memory or memory.free
    room = int(available * (1 - RESERVE)) - footprint.weights - footprint.working
    least_tokens, least_slots = _least(wanted, options)
    least = least_cache(wanted, options, footprint)
    if options.context and options.cache_tokens and options.cache_tokens < options.context:
        raise SamebitError(
            f"--cache-tokens {options.cache_tokens} cannot hold one request of -c {options.context}"
        )
    if options.cache_memory and options.cache_memory < least:
        raise SamebitError(
            f"--cache-memory is {size_text(options.cache_memory)}, but {least_tokens} tokens and"
            f" {least_slots} sequence states need {size_text(least)}: raise it, or lower -c or --parallel"
        )
    if (options.cache_memory or least) > room:
        raise _too_large(footprint, options.cache_memory or least, available)

    taken = SHARED_POOL if memory.shared_with_host else 1 - RESTART_SLACK
    pool = options.cache_memory or least + int((room - least) * taken)
    parallel, checkpoints = _slots(wanted, options, footprint, pool, pool - least)
    pages = (pool - (parallel + checkpoints) * footprint.slot) // footprint.page
    if options.cache_tokens:
        pages = pages_for(options.cache_tokens)
    elif footprint.has_empty_pages:  # the host keeps a record of each
        pages = min(pages, 2 * (parallel + checkpoints) * pages_for(wanted.context))
    elif not options.cache_memory:
        useful = max(2 * wanted.context, parallel * min(wanted.context, TOKENS_PER_SEQUENCE))
        pages = min(
            pages, max(pages_for(useful), parallel * pages_for(min(wanted.context, TOKENS_PER_SEQUENCE)))
        )
    context = min(wanted.context, pages * PAGE_TOKENS)
    return replace(wanted, context=context, parallel=parallel, pages=pages, checkpoints=checkpoints)


def _slots(
    wanted: Limits, options: EngineOptions, footprint: Footprint, pool: int, spare: int
) -> tuple[int, int]:
    """How many sequences and checkpoints, given `spare` bytes beyond the least that must fit."""
    if not (slot := footprint.slot):
        return wanted.parallel, 0
    least = (options.parallel or 1) + (options.checkpoints or 0)
    share = STATES_ALONE_SHARE if footprint.has_empty_pages else STATES_SHARE
    slots = max(least, min(least + spare // slot, int(pool * share) // slot))
    if options.checkpoints is not None:
        return min(wanted.parallel, slots - options.checkpoints), options.checkpoints
    if footprint.window_page:  # its checkpoints also have the windows that running sequences leave unused
        parallel = options.parallel or max(1, min(wanted.parallel, slots - LEAST_KEPT_WINDOWS))
        cheap = int(KEPT_WINDOWS_SHARE * pages_for(wanted.context) * footprint.page) // slot
        return parallel, min(max(LEAST_KEPT_WINDOWS, cheap), DEFAULT_CHECKPOINTS, slots - parallel)
    # A chat with no checkpoint starts cold at every turn, so those get at least half.
    parallel = options.parallel or max(1, min(wanted.parallel, slots // 2))
    return parallel, min(max(DEFAULT_CHECKPOINTS, parallel * 3 // 2), slots - parallel)


def _too_large(footprint: Footprint, cache: int, available: int) -> SamebitError:
    needed = (footprint.weights + footprint.working + cache) / (1 - RESERVE)
    if footprint.weights > available * (1 - RESERVE):
        cure = "choose a smaller model or quant"
    else:
        cure = "lower -c, --parallel, --batch-tokens or --cache-memory, or use -ctk q8_0 -ctv q8_0"
    return SamebitError(
        f"the model does not fit: it needs {size_text(needed)} (weights {size_text(footprint.weights)},"
        f" working buffers {size_text(footprint.working)}, cache {size_text(cache)}), and"
        f" {size_text(available)} is available; {cure} (--device-memory corrects a misreported size)"
    )
