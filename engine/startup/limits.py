"""The limits that the options ask for, before the memory plan cuts them to fit."""

from __future__ import annotations

import logging

from ...kernels.backend import GPU_KINDS
from ...kernels.errors import SamebitError
from ...kernels.table import BUCKETS, MAX_DRAFTS, MAX_LOGGED_ROWS
from ..drafters.choice import choose_drafter
from ..models.attention import AttentionSpec
from ..models.model import Model
from ..options import EngineOptions
from ..protocol import DrafterName
from ..step.limits import STEP_ADJUSTMENTS, Limits
from .step_sizes import with_default_steps

DEFAULT_PARALLEL = 32

log = logging.getLogger(__name__)


def wanted_limits(model: Model, options: EngineOptions, device_kind: str) -> Limits:
    for flag, value in (("--batch-tokens", options.batch_tokens), ("--parallel", options.parallel)):
        if value and value > BUCKETS[-1]:
            raise SamebitError(f"{flag} is {value}, and can be at most {BUCKETS[-1]}")
    (draft, draft_max, copy_max), parallel = _drafts(model, options), options.parallel or DEFAULT_PARALLEL
    context = options.context or model.config.trained_context
    limits = Limits(
        context=context,
        parallel=parallel,
        batch_tokens=options.batch_tokens or 0,
        draft=draft,
        draft_max=draft_max,
        copy_max=copy_max,
        pages=1,
        checkpoints=0,
        stateful=False,
        window=_freed_window(model, context),
        least_spared_rows=_least_spared_rows(model, device_kind),
        adjustments=max(STEP_ADJUSTMENTS, model.config.vocabulary),
    )
    return limits if options.batch_tokens else with_default_steps(limits, model, device_kind)


def _least_spared_rows(model: Model, device_kind: str) -> int:
    """About as many as repay one more reading of the weights."""
    if not model.skippable_layers:
        return 0
    return 256 if device_kind in GPU_KINDS else 32


def _freed_window(model: Model, context: int) -> int:
    """A window keeps its pages as a full layer does if it spans the context, or if the model needs slots."""
    mixers = [spec.mixer for spec in model.config.specs if spec.mixer]
    windows = [mixer.window for mixer in mixers if isinstance(mixer, AttentionSpec)]
    if len(windows) < len(mixers) or model.mtp_head:
        return 0
    return max((window for window in windows if window < context), default=0)


def _drafts(model: Model, options: EngineOptions) -> tuple[DrafterName, int, int]:
    """The method, the drafts that every sequence can have at once, and the longest copy."""
    drafter = choose_drafter(model, options)
    copy_max = _at_most(
        MAX_DRAFTS, "--copy-max", MAX_DRAFTS if options.copy_max is None else options.copy_max
    )
    if drafter.source:
        deepest = min(drafter.deepest, MAX_LOGGED_ROWS)
        depth = _at_most(deepest, "--draft-max", options.draft_max or min(drafter.default_depth, deepest))
        return drafter.source, depth, copy_max
    if options.draft_max is not None and options.copy_max is None:
        copy_max = _at_most(MAX_DRAFTS, "--draft-max", options.draft_max)
    if options.draft == "none" or 0 in (options.draft_max, copy_max):
        return "none", 0, 0
    return "ngram", min(options.draft_max or drafter.default_depth, copy_max, MAX_LOGGED_ROWS), copy_max


def _at_most(most: int, flag: str, wanted: int) -> int:
    if wanted > most:  # commands written for llama-server often say 16 or 64
        log.warning("%s is %d, but at most %d tokens are drafted", flag, wanted, most)
    return min(wanted, most)
