"""Chooses how many tokens a trained drafter drafts, from measured acceptance and measured step times."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import accumulate
from operator import mul

from ...kernels.table import bucket_for
from .costs import smoothed

MEMORY = 0.97  # of the acceptance counts, for each step that drafts
PRIOR_ACCEPTANCE, PRIOR_WEIGHT = 0.7, 2.0
MARGIN = 1.03  # drafting must promise this much, since the estimates are noisy
FIRST_PROBE, LAST_PROBE = 4, 64  # steps between trials of a neighbouring depth
SHORT_CONTEXT = 4096


def situation_of(sequences: int, context: int) -> tuple[int, int]:
    """Steps that cost alike share it. `context` is all the sequences' tokens."""
    return bucket_for(sequences), (context // SHORT_CONTEXT).bit_length()


@dataclass(slots=True)
class _Situation:
    """What is known about steps with about this many sequences and this much context."""

    best: int
    seconds: dict[int, float] = field(default_factory=dict)
    interval: int = FIRST_PROBE
    until_probe: int = FIRST_PROBE
    probes: int = 0


class DepthPolicy:
    """Climbs towards the depth with the most tokens a second, and now and then tries its neighbours."""

    def __init__(self, least: int, most: int, first: int) -> None:
        self._least, self._most = least, most
        self._tried, self._accepted = [0.0] * most, [0.0] * most
        self._situations: dict[tuple[int, int], _Situation] = {}
        self._current = _Situation(min(most, max(least, first)))

    def choose(self, situation: tuple[int, int]) -> int:
        if self._least == self._most:
            return self._most
        now = self._current = self._situations.setdefault(situation, _Situation(self._current.best))
        if now.best not in now.seconds:
            return now.best
        rates = self._rates(now)
        best = max(rates, key=rates.__getitem__)
        if best != now.best:
            now.best, now.interval = best, FIRST_PROBE
            now.until_probe = min(now.until_probe, FIRST_PROBE)
        # A block's pass costs the same at any depth, so one draft may lose where many would pay.
        drafting = best or max(filter(None, rates), key=rates.__getitem__, default=1)
        rivals = [
            depth for depth in {self._least, best - 1, best + 1, drafting} - {best} if self._allowed(depth)
        ]
        if untimed := [depth for depth in rivals if depth not in now.seconds]:
            return max(untimed)
        now.until_probe -= 1
        if now.until_probe > 0:
            return best
        now.interval = min(2 * now.interval, LAST_PROBE)
        now.until_probe, now.probes = now.interval, now.probes + 1
        return sorted(rivals)[now.probes % len(rivals)]

    def timed(self, depth: int, sequences: int, seconds: float) -> None:
        """Notes the time of a step that only decoded, after the last `choose`."""
        if not self._allowed(depth):
            return
        # A step's time lies between constant and proportional to its sequences.
        seconds *= (bucket_for(sequences) / sequences) ** 0.5
        self._current.seconds[depth] = smoothed(self._current.seconds.get(depth, seconds), seconds)

    def verified(self, outcomes: list[tuple[int, int]]) -> None:
        """Notes one step's (drafted, accepted) counts."""
        for depth in range(max((drafted for drafted, _ in outcomes), default=0)):
            tried = sum(drafted > depth and accepted >= depth for drafted, accepted in outcomes)
            if tried:
                right = sum(accepted > depth for _, accepted in outcomes)
                self._tried[depth] = MEMORY * self._tried[depth] + tried
                self._accepted[depth] = MEMORY * self._accepted[depth] + right

    def gain(self, depth: int) -> float:
        """How many of that many drafts are likely to be accepted."""
        return self._gains()[depth]

    def _allowed(self, depth: int) -> bool:
        return self._least <= depth <= self._most

    def _gains(self) -> list[float]:
        chances, chance = [], PRIOR_ACCEPTANCE
        for tried, accepted in zip(self._tried, self._accepted, strict=True):
            # The last depth is the prior.
            chance = (accepted + PRIOR_WEIGHT * chance) / (tried + PRIOR_WEIGHT)
            chances.append(chance)
        return list(accumulate(accumulate(chances, mul), initial=0.0))

    def _rates(self, now: _Situation) -> dict[int, float]:
        gains = self._gains()
        return {
            depth: (1 + gains[depth]) / seconds / (MARGIN if depth else 1)
            for depth, seconds in now.seconds.items()
        }
