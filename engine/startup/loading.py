"""Measures a model, fits it to the device's memory, loads it and compiles its plans."""

from __future__ import annotations

import logging
import mmap
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ...kernels.backend import Backend, Plan, Program
from ...kernels.errors import SamebitError
from ...kernels.memory import ALIGNMENT, Matrix
from ...kernels.ops import regions_of, weights_of
from ..cache.pool import Pools
from ..cache.prefix_cache import PrefixCache
from ..cache.sliding import pages_per_step, pages_per_window
from ..files.identity import identity_of
from ..models.model import Model
from ..options import EngineOptions
from ..protocol import Progress
from ..step.buffers import PlanKey
from ..step.image_queue import ImageQueue
from ..step.limits import Limits
from ..vision.tower import ImageEncoder
from .limits import wanted_limits
from .memory_plan import Footprint, fit, size_text
from .programs import Programs
from .sharing import DECENT_CONTEXT, AskForPool, fit_shared
from .vision import Vision, open_vision

CUDA_CONTEXT = 520 * 2**20  # measured on an H100
DECENT_CHECKPOINTS = 16  # enough for a few chats to go on from where they were

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Loaded:
    model: Model
    limits: Limits
    programs: Programs
    plans: dict[PlanKey, Plan]
    cache: PrefixCache
    memory: dict[str, int]
    images: ImageQueue | None
    blind_because: str


def load(
    model: Model,
    options: EngineOptions,
    backend: Backend,
    report: Callable[[Progress], None],
    ask: AskForPool | None = None,
) -> Loaded:
    vision, wanted, footprint, blind_because = _choose_vision(model, options, backend, shared=bool(ask))
    if ask:
        runtime = runtime_bytes(backend)
        limits = fit_shared(wanted, options, footprint, backend.memory(), backend.kind, runtime, ask)
    else:
        limits = fit(wanted, options, footprint, backend.memory())
    windows = limits.window_pages, footprint.window_page
    pools = Pools.of(limits.pages, footprint.page, limits.slots, footprint.state, *windows)
    programs, cache = (
        Programs(model, options, limits, pools, vision.spec if vision else None),
        PrefixCache(pools, backend.copy, limits.checkpoints, limits.window),
    )
    by_key = {key: programs.program(key) for key in programs.plan_keys()}
    ops = [op for key in programs.largest_keys() for op in by_key[key]]
    tower_programs = vision.tower.programs if vision else []
    tower_ops = [op for program in tower_programs for op in program]
    every_program, tower_weights = [*by_key.values(), *tower_programs], _weight_bytes(tower_ops, backend)
    memory = {
        "weights": footprint.weights - tower_weights,
        **cache.memory(),
        "activations": _activation_bytes(pools, ops),
        "scratch": backend.scratch_bytes(every_program),
        "runtime": runtime_bytes(backend),
    }
    if vision:
        memory["tower"] = tower_weights + _activation_bytes(pools, tower_ops)
    log_memory_plan(memory)
    if limits.context > model.config.trained_context:
        log.warning("-c %d is past the %d tokens of training", limits.context, model.config.trained_context)
    if limits.forgets and not limits.checkpoints and options.checkpoints is None:
        log.warning("no state checkpoint fits, so the prefix cache is off; a lower -c makes room")

    # Where no layer keeps every position no op names the pages, but the cache still copies and saves them.
    backend.allocate(list(dict.fromkeys([*regions_of(ops + tower_ops), pools.pages.whole.region])))
    load_weights(ops + tower_ops, backend, report)
    report(Progress("compiling", 0, 1))
    compiled = backend.compile(every_program)
    plans = dict(zip(by_key, compiled, strict=False))
    report(Progress("compiling", 1, 1))
    images = None
    if vision and (buffers := programs.buffers.images):
        encoder = ImageEncoder(vision.tower, backend, compiled[len(plans) :])
        images = ImageQueue(encoder, identity_of(vision.file), backend, buffers, limits.batch_tokens)
    return Loaded(model, limits, programs, plans, cache, memory, images, blind_because)


def _choose_vision(
    model: Model, options: EngineOptions, backend: Backend, shared: bool
) -> tuple[Vision | None, Limits, Footprint, str]:
    """A tower that is not required is left out, with the reason, if it cannot run or crowds out the text."""

    def measure_with(limits: Limits, vision: Vision | None) -> tuple[Limits, Footprint]:
        limits = vision.within(limits) if vision else limits
        programs = Programs(model, options, limits, Pools.measuring(), vision.spec if vision else None)
        footprint = footprint_of(programs, backend, vision.tower.programs if vision else ())
        return replace(limits, stateful=footprint.state > 0), footprint

    def measure(vision: Vision | None) -> tuple[Limits, Footprint]:
        """Large steps' buffers may cost neither context nor sequences, nor the last few checkpoints."""
        if wanted.batch_tokens > wanted.shared_rows:
            limits, footprint = measure_with(wanted, vision)
            with suppress(SamebitError):
                left, at_best = fitted(limits, footprint), fitted(limits, replace(footprint, working=0))
                caches = left.checkpoints >= min(at_best.checkpoints, DECENT_CHECKPOINTS)
                if caches and (left.context, left.parallel) == (wanted.context, wanted.parallel):
                    return limits, footprint
        return measure_with(wanted.without_large_steps(), vision)

    def fitted(limits: Limits, footprint: Footprint) -> Limits:
        memory = backend.memory()
        if shared:  # other models can be made to leave
            memory = replace(memory, free=memory.total)
        return fit(limits, options, footprint, memory)

    wanted = wanted_limits(model, options, backend.kind)
    if not options.mmproj:
        return None, *measure(None), ""
    try:
        vision = open_vision(options.mmproj, model, options)
        seeing = measure(vision)
        if not options.mmproj_required:
            left = fitted(*seeing).context
            if left < min(wanted.context, DECENT_CONTEXT) and left < fitted(*measure(None)).context:
                raise SamebitError(f"beside {options.mmproj} only {left} tokens of context would fit")
    except SamebitError as error:
        if options.mmproj_required:
            raise
        log.warning("serving text alone, without the vision tower: %s", error)
        return None, *measure(None), str(error)
    return vision, *seeing, ""


def load_weights(ops: Program, backend: Backend, report: Callable[[Progress], None]) -> None:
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


def _weight_bytes(ops: Program, backend: Backend) -> int:
    return sum(map(backend.weight_bytes, weights_of(ops)))


def footprint_of(programs: Programs, backend: Backend, others: Iterable[Program] = ()) -> Footprint:
    largest = [*map(programs.program, programs.largest_keys()), *others]
    pools = programs.buffers.workspace.pools
    ops = [op for program in largest for op in program]
    limits, window_page = programs.limits, pools.windows.claimed
    longer_pieces = pages_per_step(limits.step_rows) * window_page
    return Footprint(
        weights=_weight_bytes(ops, backend),
        working=_activation_bytes(pools, ops) + backend.scratch_bytes(largest) + longer_pieces,
        page=pools.pages.claimed or ALIGNMENT,  # a model may have no attention layer
        slot=pools.slots.claimed + pages_per_window(limits.window) * window_page,
        window_page=window_page,
    )


def runtime_bytes(backend: Backend) -> int:
    """What the process itself takes of the device's memory. The free figure already leaves it out."""
    if backend.kind == "cpu":
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
    return CUDA_CONTEXT if backend.kind == "cuda" else 0


def log_memory_plan(memory: dict[str, int]) -> None:
    parts = ", ".join(f"{name} {size_text(nbytes)}" for name, nbytes in memory.items() if nbytes)
    log.info("memory plan: %s in all: %s", size_text(sum(memory.values())), parts)
