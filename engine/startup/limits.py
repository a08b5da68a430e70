"""The limits that the options ask for, before the memory plan cuts them to fit."""

from __future__ import annotations

import logging

from ...kernels.errors import SamebitError
from ...kernels.table import BUCKETS, MAX_DRAFTS
from ..drafters.choice import choose_drafter
from ..models.model import Model
from ..options import EngineOptions
from ..step.limits import STEP_ADJUSTMENTS, Limits

DEFAULT_PARALLEL = 32
DEFAULT_DRAFT_MAX = 4
# A step of this many tokens takes about a second on a mid-sized model, so cancelling stays prompt.
BATCH_TOKENS = {"cuda": 2048, "rocm": 1024, "cpu": 256, "reference": 256}

log = logging.getLogger(__name__)


def wanted_limits(model: Model, options: EngineOptions, device_kind: str) -> Limits:
    for flag, value in (("--batch-tokens", options.batch_tokens), ("--parallel", options.parallel)):
        if value and value > BUCKETS[-1]:
            raise SamebitError(f"{flag} is {value}, and can be at most {BUCKETS[-1]}")
    draft_max = options.draft_max or DEFAULT_DRAFT_MAX
    if draft_max > MAX_DRAFTS:  # commands written for llama-server often say 16
        log.warning("--draft-max is %d, but at most %d tokens are drafted", draft_max, MAX_DRAFTS)
    draft, parallel = choose_drafter(model, options)[0], options.parallel or DEFAULT_PARALLEL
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


def _context(model: Model, options: EngineOptions) -> int:
    wanted, window = options.context or model.config.trained_context, model.config.window
    if 0 < window < wanted:
        log.warning("the context is limited to the model's attention.sliding_window of %d tokens", window)
        return window
    return wanted
