"""From options to a loaded model: choose the limits, plan the memory, load and compile."""

from __future__ import annotations

import logging
import mmap
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from ..kernels.arithmetic import ARITHMETIC_VERSION
from ..kernels.backend import Backend, Plan, Program
from ..kernels.errors import SamebitError
from ..kernels.memory import ALIGNMENT, Matrix
from ..kernels.ops import regions_of, weights_of
from ..kernels.storage import digest
from ..kernels.table import BUCKETS, MAX_DRAFTS
from .files.model_file import ModelFile
from .limits import STEP_ADJUSTMENTS, Limits
from .memory_plan import Footprint, fit, size_text
from .models.model import Model
from .models.workspace import Pool
from .options import EngineOptions
from .programs import Programs, Shape
from .protocol import Progress

DEFAULT_PARALLEL = 32
DEFAULT_DRAFT_MAX = 4
# A step of this many tokens takes about a second on a mid-sized model, so cancelling stays prompt.
BATCH_TOKENS = {"cuda": 2048, "rocm": 1024, "cpu": 256, "reference": 256}
CUDA_CONTEXT = 520 * 2**20  # measured on an H100

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Loaded:
    model: Model
    limits: Limits
    programs: Programs
    plans: dict[Shape, Plan]
    memory: dict[str, int]


def open_model(options: EngineOptions, refuse_zeros: bool = True) -> Model:
    paths = filter(None, (options.model, options.draft_model))
    return Model(*(ModelFile(path, refuse_zeros) for path in paths))


def programs_for(options: EngineOptions, device_kind: str) -> list[Program]:
    """The programs that such a device would run, given ample memory. It needs no device or weights."""
    model = open_model(options, refuse_zeros=False)
    programs = _measuring(model, options, _wanted_limits(model, options, device_kind))
    return [programs.program(shape) for shape in programs.shapes()]


def fingerprint(model: Model, options: EngineOptions, backend: Backend) -> str:
    """Covers all that the bits depend on. Drafting, caching and batching are absent on purpose."""
    parts = model.file.identity(), options.key_type, options.value_type, backend.identity
    return "fp_" + digest(str(ARITHMETIC_VERSION), *parts)[:16]


def load(
    model: Model, options: EngineOptions, backend: Backend, report: Callable[[Progress], None]
) -> Loaded:
    wanted = _wanted_limits(model, options, backend.kind)
    footprint = _footprint(_measuring(model, options, wanted), backend)
    limits = fit(replace(wanted, stateful=footprint.slot > 0), options, footprint, backend.memory())
    pages, slots = Pool("pages", limits.pages, footprint.page), Pool("slots", limits.slots, footprint.slot)
    programs = Programs(model, options, limits, pages, slots)
    by_shape = {shape: programs.program(shape) for shape in programs.shapes()}
    sample_ops = [op for shape in _one_of_each_role(programs) for op in by_shape[shape]]
    regions, weights = regions_of(sample_ops), weights_of(sample_ops)
    memory = {
        "weights": footprint.weights,
        "kv": pages.whole.region.nbytes,
        "states": limits.parallel * footprint.slot,
        "checkpoints": limits.checkpoints * footprint.slot,
        "activations": _activation_bytes(programs, sample_ops),
        "scratch": backend.scratch_bytes(list(by_shape.values())),
        "runtime": _runtime_bytes(backend),
    }
    _log_plan(memory, limits, model)
    if limits.stateful and not limits.checkpoints and options.checkpoints is None:
        log.warning("no state checkpoint fits, so the prefix cache is off; a lower -c makes room")

    done, total = 0, sum(weight.nbytes for weight in weights if isinstance(weight, Matrix))

    def loaded(nbytes: int) -> None:
        nonlocal done
        done += nbytes
        report(Progress("loading", min(done, total), total))

    backend.allocate(regions)
    backend.load(weights, loaded)
    report(Progress("compiling", 0, 1))
    plans = dict(zip(by_shape, backend.compile(list(by_shape.values())), strict=True))
    report(Progress("compiling", 1, 1))
    return Loaded(model, limits, programs, plans, memory)


def _draft_method(model: Model, options: EngineOptions) -> Literal["mtp", "ngram", "none"]:
    if options.draft == "mtp" and not model.has_mtp:
        raise model.source.fault("has no MTP head: name one with --model-draft, or use --draft auto")
    if options.draft_max == 0:
        return "none"
    if options.draft == "auto":
        return "mtp" if model.has_mtp else "ngram"
    return options.draft


def _context(model: Model, options: EngineOptions) -> int:
    wanted, window = options.context or model.config.trained_context, model.config.window
    if 0 < window < wanted:
        log.warning("the context is limited to the model's attention.sliding_window of %d tokens", window)
        return window
    return wanted


def _wanted_limits(model: Model, options: EngineOptions, device_kind: str) -> Limits:
    for flag, value in (("--batch-tokens", options.batch_tokens), ("--parallel", options.parallel)):
        if value and value > BUCKETS[-1]:
            raise SamebitError(f"{flag} is {value}, and can be at most {BUCKETS[-1]}")
    draft_max = options.draft_max or DEFAULT_DRAFT_MAX
    if draft_max > MAX_DRAFTS:  # commands written for llama-server often say 16
        log.warning("--draft-max is %d, but at most %d tokens are drafted", draft_max, MAX_DRAFTS)
    draft, parallel = _draft_method(model, options), options.parallel or DEFAULT_PARALLEL
    return Limits(
        context=_context(model, options),
        parallel=parallel,
        batch_tokens=options.batch_tokens or max(BATCH_TOKENS[device_kind], parallel),
        draft=draft,
        draft_max=0 if draft == "none" else min(draft_max, MAX_DRAFTS),
        pages=1,
        checkpoints=0,
        stateful=False,
        adjustments=max(STEP_ADJUSTMENTS, model.config.vocabulary),
    )


def _measuring(model: Model, options: EngineOptions, limits: Limits) -> Programs:
    return Programs(model, options, limits, Pool("pages", 1), Pool("slots", 1))


def _one_of_each_role(programs: Programs) -> list[Shape]:
    """The largest of each. Between them they use every weight and region."""
    return list({shape.role: shape for shape in programs.shapes()}.values())


def _activation_bytes(programs: Programs, ops: Program) -> int:
    pools = programs.workspace.pages.whole.region, programs.workspace.slots.whole.region
    return sum(region.nbytes for region in regions_of(ops) if region not in pools)


def _footprint(programs: Programs, backend: Backend) -> Footprint:
    largest = [programs.program(shape) for shape in _one_of_each_role(programs)]
    ops = [op for program in largest for op in program]
    return Footprint(
        weights=sum(map(backend.weight_bytes, weights_of(ops))),
        working=_activation_bytes(programs, ops) + backend.scratch_bytes(largest),
        page=programs.workspace.pages.claimed or ALIGNMENT,  # a model may have no attention layer
        slot=programs.workspace.slots.claimed,
    )


def _runtime_bytes(backend: Backend) -> int:
    """What the process itself takes of the device's memory. The free figure already leaves it out."""
    if backend.kind == "cpu":
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
    return CUDA_CONTEXT if backend.kind == "cuda" else 0


def _log_plan(memory: dict[str, int], limits: Limits, model: Model) -> None:
    parts = ", ".join(f"{name} {size_text(nbytes)}" for name, nbytes in memory.items() if nbytes)
    log.info("memory plan: %s in all: %s", size_text(sum(memory.values())), parts)
    if limits.context > model.config.trained_context:
        log.warning("-c %d is past the %d tokens of training", limits.context, model.config.trained_context)
