"""Drafts by copying what followed an earlier passage that ends as the sequence does.

It learns how often a match of each length goes on from every token, drafted or not, so learning is free.
"""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from ..step.sequence import Proposal, Sequence
from .matches import FAR, Matcher

# Matches fall into classes from these lengths on. Until it is measured, each goes on with this chance.
PRIORS = {1: 0.15, 2: 0.25, 3: 0.4, 4: 0.55, 6: 0.65, 8: 0.75, 12: 0.85, 16: 0.9, 32: 0.95, FAR: 0.97}
CLASS_OF = [bisect_right(list(PRIORS), length) - 1 for length in range(FAR + 1)]
PRIOR_WEIGHT = 8.0  # in tokens
MEMORY = 0.99  # of a class's counts, for each token that it sees
HOPELESS = 0.08  # a draft ends before a token with less chance than this


@dataclass(slots=True)
class _Counts:
    """By class: the tokens that followed a match, and those that it foretold."""

    seen: list[float] = field(default_factory=lambda: [0.0] * len(PRIORS))
    foretold: list[float] = field(default_factory=lambda: [0.0] * len(PRIORS))

    def note(self, kind: int, foretold: bool) -> None:
        self.seen[kind] = MEMORY * self.seen[kind] + 1
        self.foretold[kind] = MEMORY * self.foretold[kind] + foretold

    def chance(self, kind: int, prior: float) -> float:
        return (self.foretold[kind] + PRIOR_WEIGHT * prior) / (self.seen[kind] + PRIOR_WEIGHT)


class Copier:
    def __init__(self, runs: tuple[int, ...]) -> None:
        self._runs, self._priors, self._everyone = runs, list(PRIORS.values()), _Counts()
        self._known: WeakKeyDictionary[Sequence, tuple[Matcher, _Counts]] = WeakKeyDictionary()

    def chances(self, sequence: Sequence, most: int) -> list[float]:
        """For each token that it would copy, the chance that this and all before it are right.

        It is empty if there is no match. All sequences' counts are the prior of this one's own.
        """
        matcher, own = self.caught_up(sequence)
        chances: list[float] = []
        chance, last_kind, going_on = 1.0, -1, 0.0
        for length in range(matcher.length, matcher.length + most) if matcher.length else ():
            if (kind := CLASS_OF[min(length, FAR)]) != last_kind:
                last_kind, going_on = kind, own.chance(kind, self._everyone.chance(kind, self._priors[kind]))
            chance *= going_on
            if chances and chance < HOPELESS:
                break
            chances.append(chance)
        return chances

    def copy(self, sequence: Sequence, length: int) -> Proposal:
        """For a sequence that has just had chances."""
        return Proposal(length, self._known[sequence][0].continuation(length), "copy")

    def caught_up(self, sequence: Sequence) -> tuple[Matcher, _Counts]:
        if (known := self._known.get(sequence)) is None:
            known = self._known[sequence] = Matcher(sequence.text, self._runs), _Counts()
        (matcher, own), end = known, len(sequence.text)
        while matcher.end < end:
            length, foretold = matcher.length, matcher.advance()
            if length:
                own.note(CLASS_OF[min(length, FAR)], foretold)
                self._everyone.note(CLASS_OF[min(length, FAR)], foretold)
        return known
