"""Measures a model, fits it to the device's memory, loads it and compiles its plans."""

from __future__ import annotations

import logging
import mmap
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from ...kernels.backend import Backend, Plan, Program
from ...kernels.memory import ALIGNMENT, Matrix
from ...kernels.ops import regions_of, weights_of
from ..cache.pool import Pools
from ..cache.prefix_cache import PrefixCache
from ..models.model import Model
from ..options import EngineOptions
from ..protocol import Progress
from ..step.buffers import PlanKey
from ..step.limits import Limits
from .limits import wanted_limits
from .memory_plan import Footprint, fit, size_text
from .programs import Programs
from .sharing import AskForPool, fit_shared

CUDA_CONTEXT = 520 * 2**20  # measured on an H100

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Loaded:
    model: Model
    limits: Limits
    programs: Programs
    plans: dict[PlanKey, Plan]
    cache: PrefixCache
    memory: dict[str, int]


def load(
    model: Model,
    options: EngineOptions,
    backend: Backend,
    report: Callable[[Progress], None],
    ask: AskForPool | None = None,
) -> Loaded:
    wanted = wanted_limits(model, options, backend.kind)
    footprint = footprint_of(Programs(model, options, wanted, Pools.measuring()), backend)
    wanted = replace(wanted, stateful=footprint.slot > 0)
    if ask:
        runtime = _runtime_bytes(backend)
        limits = fit_shared(wanted, options, footprint, backend.memory(), backend.kind, runtime, ask)
    else:
        limits = fit(wanted, options, footprint, backend.memory())
    pools = Pools.of(limits.pages, footprint.page, limits.slots, footprint.slot)
    programs, cache = (
        Programs(model, options, limits, pools),
        PrefixCache(pools, backend.copy, limits.checkpoints),
    )
    by_key = {key: programs.program(key) for key in programs.plan_keys()}
    ops = [op for key in programs.largest_keys() for op in by_key[key]]
    memory = {
        "weights": footprint.weights,
        **cache.memory(),
        "activations": _activation_bytes(pools, ops),
        "scratch": backend.scratch_bytes(list(by_key.values())),
        "runtime": _runtime_bytes(backend),
    }
    _log_memory_plan(memory, limits, model)
    if limits.stateful and not limits.checkpoints and options.checkpoints is None:
        log.warning("no state checkpoint fits, so the prefix cache is off; a lower -c makes room")

    backend.allocate(regions_of(ops))
    _load_weights(ops, backend, report)
    report(Progress("compiling", 0, 1))
    plans = dict(zip(by_key, backend.compile(list(by_key.values())), strict=True))
    report(Progress("compiling", 1, 1))
    return Loaded(model, limits, programs, plans, cache, memory)


def _load_weights(ops: Program, backend: Backend, report: Callable[[Progress], None]) -> None:
    weights = weights_of(ops)
    done, total = 0, sum(weight.nbytes for weight in weights if isinstance(weight, Matrix))

    def loaded(nbytes: int) -> None:
        nonlocal done
        done += nbytes
        report(Progress("loading", min(done, total), total))

    backend.load(weights, loaded)


def _activation_bytes(pools: Pools, ops: Program) -> int:
    pooled = [pool.whole.region for pool in pools]
    return sum(region.nbytes for region in regions_of(ops) if region not in pooled)


def footprint_of(programs: Programs, backend: Backend) -> Footprint:
    largest, pools = list(map(programs.program, programs.largest_keys())), programs.buffers.workspace.pools
    ops = [op for program in largest for op in program]
    return Footprint(
        weights=sum(map(backend.weight_bytes, weights_of(ops))),
        working=_activation_bytes(pools, ops) + backend.scratch_bytes(largest),
        page=pools.pages.claimed or ALIGNMENT,  # a model may have no attention layer
        slot=pools.slots.claimed,
    )


def _runtime_bytes(backend: Backend) -> int:
    """What the process itself takes of the device's memory. The free figure already leaves it out."""
    if backend.kind == "cpu":
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
    return CUDA_CONTEXT if backend.kind == "cuda" else 0


def _log_memory_plan(memory: dict[str, int], limits: Limits, model: Model) -> None:
    parts = ", ".join(f"{name} {size_text(nbytes)}" for name, nbytes in memory.items() if nbytes)
    log.info("memory plan: %s in all: %s", size_text(sum(memory.values())), parts)
    if limits.context > model.config.trained_context:
        log.warning("-c %d is past the %d tokens of training", limits.context, model.config.trained_context)
