"""A device's kernels against float64: which checks run, and in what order."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from itertools import groupby

from ...kernels.backend import Backend
from ...kernels.checks import all_checks
from ...kernels.checks.check import Check
from ...kernels.memory import TensorType
from ...kernels.ops import LATENT_KEY
from ..options import EngineOptions
from .finding import Finding

# These lean most on matrix instructions and on lanes that exchange values, where GPUs differ.
LIKELIEST_TO_FAIL = ("attention", "long attention", "project", "experts", "delta net", "feed forward")
WIDE_HEADS = (512, LATENT_KEY)  # their kernels take routes of their own, and are slow to compile
# Each of these compiles kernels that few models use, or is slow in float64.
ONLY_IN_FULL = (
    "project-mixed-rare",
    "project-mixed-floats",
    "feed-forward-96",
    "experts-288",
    "add-rows-3x96",
    "add-rows-8x12",
    "attention-2over2x32",
    "attention-16over1x96",
    "attention-7over1x128",
    "long-attention-2048",
    "long-attention-32768",
    "delta-net-1over1",
    *(f"mamba-{sizes}" for sizes in ("1over1", "2over2", "8over1", "2000")),
    "encoder-attention-3x64",
    "encoder-attention-1x128",
)


def every_check() -> list[Check]:
    def rank(check: Check) -> tuple[int, str]:
        places = (at for at, words in enumerate(LIKELIEST_TO_FAIL) if check.family.startswith(words))
        return next(places, len(LIKELIEST_TO_FAIL)), check.family

    return sorted(all_checks(), key=rank)


def quick_checks(
    types: Collection[TensorType], options: EngineOptions, head_dims: Collection[int] = ()
) -> list[Check]:
    """Those with the model's tensor types, wide heads and cache types, and at least one of each family."""

    def bears_on_the_model(check: Check) -> bool:
        words = check.name.split("-")
        caches = [word for word in words if word in ("f16", "q8_0")]
        wide = [dim for dim in WIDE_HEADS if f"x{dim}-" in check.name and "attention" in words]
        if wide:  # few checks have them, so all cache types count
            return wide[0] in head_dims
        return (
            not check.name.startswith(ONLY_IN_FULL)
            and all(kind in types for kind in TensorType if kind.name in words)
            and caches in ([], [options.key_type, options.value_type])
        )

    families = [list(members) for _, members in groupby(every_check(), lambda check: check.family)]
    return [check for family in families for check in list(filter(bears_on_the_model, family)) or family[:1]]


def check_kernels(checks: Sequence[Check], open_backend: Callable[[], Backend]) -> Iterator[Finding]:
    """One finding for each family of checks."""
    for family, members in groupby(checks, lambda check: check.family):
        outcomes = {}
        for check in members:
            with closing(open_backend()) as backend:
                outcomes[check.name] = check.run(backend)
        failures = [f"{name}: {outcome}" for name, outcome in outcomes.items() if not outcome.passed]
        worst = max(outcome.error for outcome in outcomes.values())
        cases = f"{len(outcomes)} case{'s' * (len(outcomes) > 1)}"
        detail = "; ".join(failures) or f"{cases}, error at most {worst:.1e}"
        yield Finding.judged(f"{family} against float64", not failures, detail)
