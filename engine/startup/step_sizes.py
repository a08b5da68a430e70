"""How many rows a step has by default: more read a prompt sooner, and fewer keep others waiting less."""

from __future__ import annotations

import math
from dataclasses import replace

from ...kernels.backend import GPU_KINDS
from ...kernels.table import BUCKETS
from ..models.model import Model
from ..step.limits import Limits

# A step of this many tokens takes about a second on a mid-sized model, so cancelling stays prompt.
USUAL_TOKENS = {"cuda": 2048, "rocm": 1024, "cpu": 256, "reference": 256}
MID_SIZED = 27e9  # the weights that each of such a model's tokens meets
# An H100 needs this many rows to fill its SMs, and a stream beside them waits under 200 ms on such a model.
BUSY_TOKENS = {"cuda": 1024}


def with_default_steps(limits: Limits, model: Model, device_kind: str) -> Limits:
    usual = max(USUAL_TOKENS[device_kind], limits.parallel)
    lone = _lone_tokens(model, usual) if device_kind in GPU_KINDS else usual
    return replace(
        limits, batch_tokens=lone, shared_tokens=usual, busy_tokens=BUSY_TOKENS.get(device_kind, 0)
    )


def _lone_tokens(model: Model, usual: int) -> int:
    """An expert sees few of a step's tokens, so steps grow, up to the work of a mid-sized model's."""
    if not (experts := model.source.integer("expert_count", 0, least=0)):
        return usual
    layers = range(model.config.layers)
    share = max(model.source.integer("expert_used_count", 1, least=0, layer=at) for at in layers) / experts
    active = sum(
        math.prod(tensor.shape) * (share if "_exps" in name else 1)
        for name, tensor in model.file.tensors.items()
        if name.startswith("blk.")
    )
    rows = usual
    while 2 * rows <= BUCKETS[-1] and 2 * rows * active <= usual * MID_SIZED:
        rows *= 2
    return rows
