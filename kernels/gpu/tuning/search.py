"""Finds the quickest candidate for each choice of launch shape.

Round r runs a whole program with every open choice at its candidate r, which must give the bits of
round 0. Each choice is then timed on its launches from all the layers, so the caches are as cold
as in a real step. The winners are kept only if the whole program is then quicker too.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ...backend import Program
from ...errors import SAMEBIT, SamebitError
from .. import probes
from ..backend import GpuBackend
from ..launch import Launch, Lowering
from ..lowering import lower
from .workload import Workload, noise

WORTHWHILE = 0.98  # a smaller gain over the default may be noise


@dataclass(frozen=True)
class Timing:
    key: str
    seconds: tuple[float, ...]  # for each candidate, over all the layers; the default is first
    best: int

    @staticmethod
    def of(key: str, seconds: Sequence[float]) -> Timing:
        quickest = min(seconds)
        return Timing(
            key, tuple(seconds), seconds.index(quickest) if quickest < WORTHWHILE * seconds[0] else 0
        )


def tune(backend: GpuBackend, programs: Sequence[Program]) -> Iterator[Timing]:
    """Overwrites the programs' regions, which must be allocated. Fails if a candidate changes a bit."""
    trials = list(_trials(backend, programs))
    backend.prepare([lowering for _, rounds in trials for lowering in rounds])
    filler = noise(backend)
    for choices, rounds in trials:
        timings = _run_trial(backend, Workload(backend, rounds[0].program, filler), choices, rounds)
        confirmed = _quicker_as_a_whole(backend, rounds[0], {timing.key: timing.best for timing in timings})
        yield from (timing if confirmed else replace(timing, best=0) for timing in timings)


def _trials(
    backend: GpuBackend, programs: Sequence[Program]
) -> Iterator[tuple[dict[str, int], list[Lowering]]]:
    """The programs that bring up new choices, each with their candidate counts and its rounds."""
    gpu, seen = backend.device.gpu, set[str]()
    for program in programs:
        default = lower(gpu, program, {})
        choices = {key: count for key, count in default.candidates.items() if count > 1 and key not in seen}
        if choices:
            seen.update(choices)
            others = [lower(gpu, program, dict.fromkeys(choices, r)) for r in range(1, max(choices.values()))]
            yield choices, [default, *others]


def _run_trial(
    backend: GpuBackend, workload: Workload, choices: Mapping[str, int], rounds: Sequence[Lowering]
) -> list[Timing]:
    seconds: dict[str, list[float]] = {key: [] for key in choices}
    expected = None
    for candidate, lowering in enumerate(rounds):
        bits = _bits(backend, workload, lowering)
        expected = expected or bits
        tried = [key for key, count in choices.items() if candidate < count]
        if bits != expected:
            alone = ((key, lower(lowering.gpu, lowering.program, {key: candidate})) for key in tried)
            faulty = [key for key, single in alone if _bits(backend, workload, single) != expected]
            raise SamebitError(
                f"launch shape {candidate} of {' and '.join(map(repr, faulty or tried))} changed the "
                "results, so nothing was saved; report this with the file from "
                f"`{SAMEBIT} verify -m MODEL --report report.json`"
            )
        for key in tried:
            seconds[key].append(_seconds(backend, [one for one in lowering.launches if one.choice == key]))
    return [Timing.of(key, times) for key, times in seconds.items()]


def _quicker_as_a_whole(backend: GpuBackend, default: Lowering, winners: Mapping[str, int]) -> bool:
    """A shape that wins alone can still slow the launches around it."""
    if not any(winners.values()):
        return False
    tuned = lower(default.gpu, default.program, winners)
    backend.prepare([tuned])
    return _seconds(backend, tuned.launches) < _seconds(backend, default.launches)


def _seconds(backend: GpuBackend, launches: Sequence[Launch]) -> float:
    bound = backend.device.bind(launches)
    return probes.seconds_together(backend.device, bound.calls, backend.graphs)


def _bits(backend: GpuBackend, workload: Workload, lowering: Lowering) -> str:
    backend.prepare([lowering])
    workload.reset()
    backend.device.bind(lowering.launches).run()
    return workload.output_digest()
