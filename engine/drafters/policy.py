"""Chooses each sequence's drafter and depth, for the most tokens a second.

1. The trained drafter, if there is one, gets the depth that has paid in such steps (depth.py).
2. A sequence takes a copy of that length in its place, if the copy promises as much.
3. Copies grow, the likeliest next token first, for as long as that repays the rows (costs.py).
"""

from __future__ import annotations

from collections import defaultdict
from itertools import accumulate

from ...kernels.table import BUCKETS
from ..options import EngineOptions
from ..step.batcher import DraftRoom
from ..step.launcher import Launcher
from ..step.limits import Limits
from ..step.sequence import Piece, Proposal, Sequence
from .copies import Copier
from .costs import RowCosts
from .depth import MARGIN, DepthPolicy, situation_of
from .drafter import Drafter
from .matches import Matcher

LONG_MATCH = 8  # shorter ones lose to a trained drafter


class DraftPolicy:
    def __init__(self, drafter: Drafter, depths: range, copies: range, runs: tuple[int, ...]) -> None:
        """The lengths allowed to the trained drafter and to a copy, and the runs that find a match."""
        self._drafter, self._allowed_copies, self._runs = drafter, copies, runs
        self._depths, self._copier = DepthPolicy(depths[0], depths[-1], drafter.first_depth), Copier(runs)
        self._costs: dict[tuple[int, int], RowCosts] = defaultdict(RowCosts)
        self._in_hand: tuple[int, RowCosts] | None = None  # the depth and the costs of the step
        self._following: tuple[int, RowCosts] | None = None  # and of one that is packed ahead

    @staticmethod
    def for_options(drafter: Drafter, options: EngineOptions, limits: Limits) -> DraftPolicy:
        """`auto` may draft nothing. A named method always drafts, and as far as a flag says, if one does."""
        depth, copy = limits.draft_max, limits.copy_max
        least_depth = least_copy = 0
        runs: tuple[int, ...] = (LONG_MATCH,) if drafter.source else (2, 4, LONG_MATCH)
        if options.draft != "auto" and drafter.source:
            least_depth, least_copy = depth if options.draft_max else 1, copy if options.copy_max else 0
        elif options.draft != "auto":
            least_copy = copy if options.copy_max or options.draft_max else min(copy, 1)
            runs = (1, *runs)  # matches of one token seldom pay, so they are tried only by name
        depths = range(least_depth, depth + 1) if drafter.source else range(1)
        return DraftPolicy(drafter, depths, range(least_copy, copy + 1), runs)

    def fixed_at(self, depth: int, copy: int = 0) -> DraftPolicy:
        depth = depth if self._drafter.source else 0
        return DraftPolicy(self._drafter, range(depth, depth + 1), range(copy, copy + 1), self._runs)

    def propose(self, decoders: list[Sequence], room: DraftRoom) -> list[Proposal]:
        depth, costs = self._in_hand = self._choose(decoders)
        depth = min(depth, room.each)
        proposals = self._trained(decoders, depth)
        if self._allowed_copies[-1]:
            for index, length in self._copy_lengths(decoders, depth, room, costs).items():
                proposals[index] = self._copier.copy(decoders[index], length)
        return proposals

    def can_look_ahead(self, running: list[Sequence]) -> bool:
        drafter = self._drafter
        return drafter.looks_ahead or not drafter.source or not any(each.decoding for each in running)

    def propose_ahead(self, decoders: list[Sequence], room: DraftRoom) -> list[Proposal]:
        """For the step after the running one. It has no copies, so it must not start if a match comes."""
        self._following = self._choose(decoders)
        return self._trained(decoders, min(self._following[0], room.each))

    def matcher_of(self, sequence: Sequence) -> Matcher | None:
        """None if nothing is ever copied."""
        return self._copier.caught_up(sequence)[0] if self._allowed_copies[-1] else None

    def _choose(self, decoders: list[Sequence]) -> tuple[int, RowCosts]:
        situation = situation_of(len(decoders), sum(sequence.computed for sequence in decoders))
        return self._depths.choose(situation), self._costs[situation]

    def _trained(self, decoders: list[Sequence], depth: int) -> list[Proposal]:
        return [self._drafter.propose(each, depth) if depth else Proposal() for each in decoders]

    def _copy_lengths(
        self, decoders: list[Sequence], depth: int, room: DraftRoom, costs: RowCosts
    ) -> dict[int, int]:
        """By the index of each sequence that is to copy."""
        rows, least, gain = len(decoders) * (1 + depth), self._allowed_copies[0], self._depths.gain(depth)
        longest, most_rows = room.for_copies(rows, self._allowed_copies[-1])
        tokens, lengths, further = len(decoders) * (1 + gain), {}, list[tuple[float, int]]()
        for index, sequence in enumerate(decoders):
            chances = self._copier.chances(sequence, longest)
            if not chances or (not least and sum(chances[:depth]) < gain):
                continue
            start = min(depth, longest)
            length = lengths[index] = max(start, min(least, longest, start + most_rows - rows))
            rows, tokens = rows + length - depth, tokens + sum(chances[:length]) - gain
            further += ((chance, index) for chance in chances[length:])
        further = sorted(further, reverse=True)[: most_rows - rows]
        for _, index in further[: _worth_adding([chance for chance, _ in further], rows, tokens, costs)]:
            lengths[index] += 1
        return {index: length for index, length in lengths.items() if length}

    def launch(self, pieces: list[Piece], launcher: Launcher) -> None:
        """Starts the drafts that the device makes. They stay there until the step has read them."""
        if waiting := [piece for piece in pieces if piece.drafts_are_on_device]:
            entry = 0
            for piece in waiting:
                piece.first_entry, entry = entry, entry + piece.drafted
            self._drafter.launch(waiting, launcher)

    def observe(self, pieces: list[Piece], accepted: list[int], seconds: float) -> None:
        self._drafter.stepped(pieces, accepted)
        in_hand, self._in_hand, self._following = self._in_hand, self._following, None
        if in_hand is None:
            return
        (depth, costs), copying = in_hand, sum(piece.source == "copy" for piece in pieces)
        outcomes = zip(pieces, accepted, strict=True)
        self._depths.verified([(piece.drafted, n) for piece, n in outcomes if piece.source != "copy"])
        if any(
            piece.start < len(piece.sequence.job.prompt) or piece.end - piece.start > 1 for piece in pieces
        ):
            return
        rows = sum(piece.rows for piece in pieces)
        if copying or not depth:
            costs.timed(rows, seconds)
        if 2 * copying < len(pieces):  # such a step still tells what the trained drafter costs
            without = costs.seconds(len(pieces) * (1 + depth)) / costs.seconds(rows) if copying else 1
            self._depths.timed(depth, len(pieces), seconds * without)


def _worth_adding(chances: list[float], rows: int, tokens: float, costs: RowCosts) -> int:
    """How many more rows, each a token with its chance, suit a step that now promises `tokens`."""
    if not chances:
        return 0
    gains = list(accumulate(chances, initial=tokens))
    # On a GPU a bucket costs about the same however full it is.
    counts = [0, *(bucket - rows for bucket in BUCKETS if 0 < bucket - rows < len(chances)), len(chances)]
    return max(
        counts, key=lambda count: gains[count] / costs.seconds(rows + count) / (MARGIN if count else 1)
    )
