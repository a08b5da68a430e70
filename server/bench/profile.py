"""Times each kernel of a case's typical step, in an engine of our own."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing

from ...engine.core import Engine
from ...engine.options import DraftMethod, EngineOptions
from ...engine.verify.probes import profile_step
from ...kernels.backend import KernelCall
from .cases import Case
from .results import KernelTime, Profile

VERIFIED_TOKENS = 4  # the last token and three drafts


def profiles(
    cases: list[Case], options_for: Callable[[DraftMethod, int], EngineOptions]
) -> Iterator[Profile]:
    """One engine serves all the cases: a step's kernels do not depend on where its drafts came from."""
    draft: DraftMethod = next((case.draft for case in cases if case.draft != "none"), "none")
    with closing(Engine.start(options_for(draft, max(case.context for case in cases)))) as engine:
        step_tokens = max(plan.tokens[1] for plan in engine.ready.plans if plan.role == "step")
        for case in cases:
            if case.figure == "prefill":
                tokens = min(case.prompt, step_tokens)
                clients, context = 1, (case.prompt - tokens) // 2
            else:
                tokens = 1 + min(VERIFIED_TOKENS - 1, engine.ready.draft_max) * (
                    case.draft in ("mtp", "ngram")
                )
                clients, context = min(case.clients, engine.ready.parallel), case.prompt + case.output // 2
            timings = profile_step(engine, clients, context, tokens)
            yield Profile(case.name, clients, context, tokens, by_kernel(timings))


def by_kernel(timings: list[tuple[KernelCall, float]]) -> list[KernelTime]:
    """Sums over the launches of each kernel and shape. The slowest comes first."""
    kernels: dict[tuple[str, str], KernelTime] = {}
    for call, seconds in timings:
        total = kernels.setdefault((call.kernel, call.shape), KernelTime(call.kernel, call.shape))
        total.launches += 1
        total.seconds += seconds
        total.bytes += call.nbytes
        total.operations += call.operations
    return sorted(kernels.values(), key=lambda kernel: kernel.seconds, reverse=True)
