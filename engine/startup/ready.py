"""What a loaded engine tells the front end about itself."""

from __future__ import annotations

from collections import Counter

from ...kernels.backend import Backend, Plan
from ...kernels.table import BUCKETS
from ..protocol import PlanRole, PlanShape, Ready, Sight
from ..step.buffers import PlanKey
from .loading import Loaded


def describe(backend: Backend, loaded: Loaded, fingerprint: str) -> Ready:
    limits = loaded.limits
    return Ready(
        fingerprint=fingerprint,
        device=backend.kind,
        description=backend.description,
        context=limits.context,
        parallel=limits.parallel,
        pages=limits.pages,
        vocab_size=loaded.model.config.vocabulary,
        draft=limits.draft,
        draft_max=limits.draft_max,
        copy_max=limits.copy_max,
        memory=loaded.memory,
        plans=[_shape(key, plan, limits.step_rows) for key, plan in loaded.plans.items()],
        sight=Sight(identity=loaded.images.identity, most_tokens=limits.image_tokens)
        if loaded.images
        else None,
        blind_because=loaded.blind_because,
    )


def _shape(key: PlanKey, plan: Plan, step_rows: int) -> PlanShape:
    bucket = key.logit_rows if key.role == "sample" else key.rows
    least = max((smaller for smaller in BUCKETS if smaller < bucket), default=0) + 1
    if key.role == "catch-up":
        least = 1
    return plan_shape(key.role, (least, min(bucket, step_rows)), bucket, key.logit_rows, plan)


def plan_shape(
    role: PlanRole, tokens: tuple[int, int], bucket: int, logit_rows: int, plan: Plan
) -> PlanShape:
    launches = Counter((call.kernel, call.shape) for call in plan.calls)
    kernels: list[dict[str, str | int]] = [
        {"kernel": kernel, "shape": text, "launches": count} for (kernel, text), count in launches.items()
    ]
    return PlanShape(role, tokens, bucket, logit_rows, plan.arithmetic, kernels)
