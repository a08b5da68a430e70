"""Asks the drafter for each step's drafts, and cuts them to the depth that pays."""

from __future__ import annotations

from ..options import EngineOptions
from ..step.launcher import Launcher
from ..step.limits import Limits
from ..step.sequence import Piece, Proposal, Sequence
from .depth import DepthPolicy
from .drafter import Drafter


class DraftPolicy:
    def __init__(self, drafter: Drafter, least: int, most: int) -> None:
        self._drafter, self._most = drafter, most
        self._depths = DepthPolicy(least, most)
        self._depth: int | None = None  # chosen for the step in hand

    @staticmethod
    def for_options(drafter: Drafter, options: EngineOptions, limits: Limits) -> DraftPolicy:
        """`auto` may draft nothing. A named method always drafts, and with `--draft-max` at that depth."""
        least = 0 if options.draft == "auto" else min(options.draft_max or 1, limits.draft_max)
        return DraftPolicy(drafter, least, limits.draft_max)

    def fixed_at(self, depth: int) -> DraftPolicy:
        return DraftPolicy(self._drafter, depth, depth)

    def propose(self, decoders: list[Sequence], deepest: int) -> list[Proposal]:
        self._depth = None
        if not deepest or not self._most:
            return [Proposal()] * len(decoders)
        proposals = [self._drafter.propose(sequence, deepest) for sequence in decoders]
        if share := sum(proposal.length > 0 for proposal in proposals) / len(proposals):
            context = sum(sequence.computed for sequence in decoders)
            self._depth = self._depths.choose(len(decoders), context, share)
        return [proposal.cut(self._depth or 0) for proposal in proposals]

    def launch(self, pieces: list[Piece], launcher: Launcher) -> None:
        """Starts the drafts that the device makes. They stay there until the step has read them."""
        if waiting := [piece for piece in pieces if piece.drafts_are_on_device]:
            entry = 0
            for piece in waiting:
                piece.first_entry, entry = entry, entry + piece.drafted
            self._drafter.launch(waiting, launcher)

    def observe(self, pieces: list[Piece], accepted: list[int], seconds: float) -> None:
        for piece, count in zip(pieces, accepted, strict=True):
            self._drafter.kept(piece, count)
        depth, self._depth = self._depth, None
        if depth is None:
            return
        if depth:
            self._depths.verified([(piece.drafted, n) for piece, n in zip(pieces, accepted, strict=True)])
        if all(
            piece.start >= len(piece.sequence.job.prompt) and piece.end - piece.start == 1 for piece in pieces
        ):
            self._depths.timed(depth, len(pieces), seconds)
