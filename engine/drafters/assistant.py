"""Drafts with Gemma 4's assistant: one small pass for each depth, over all sequences together.

It has no state of its own. The hidden states that it starts from still lie where the last step's logits
were made from them, so it adds nothing to a step, to the cache or to a checkpoint.
"""

from __future__ import annotations

from ...kernels.backend import Program
from ...kernels.table import bucket_for
from ..models.assistant import Assistant
from ..step.buffers import PlanKey, StepBuffers
from ..step.launcher import Launcher
from ..step.limits import Limits
from ..step.sequence import Piece, Proposal, Sequence
from ..step.tables import reference_to
from .drafter import Drafter
from .mtp import draft_key, draft_keys


class AssistantDrafter(Drafter):
    source = "mtp"

    def __init__(self, model: Assistant) -> None:
        self._model = model
        self._rows: dict[tuple[int, int], int] = {}  # the last step's logit rows, by sequence id and position

    def plan_keys(self, limits: Limits) -> list[PlanKey]:
        return draft_keys(limits)

    def program(self, key: PlanKey, buffers: StepBuffers) -> Program:
        run, logits = buffers.pass_for(key), buffers.logits.take(key.logit_rows)
        return [*self._model.draft(run, buffers.sampled, buffers.chosen, logits), buffers.sample(run.table)]

    def stepped(self, pieces: list[Piece], accepted: list[int]) -> None:
        self._rows, first = {}, 0
        for piece, count in zip(pieces, accepted, strict=True):
            position = piece.end - 1 + count
            if 0 <= position - piece.first_logit < piece.logit_rows:
                self._rows[piece.sequence.id, position] = first + position - piece.first_logit
            first += piece.logit_rows

    def propose(self, sequence: Sequence, most: int) -> Proposal:
        """A sequence that sat out the last step goes one step without drafts."""
        known = (sequence.id, len(sequence.tokens) - 2) in self._rows
        return Proposal(most, (), self.source) if known else Proposal()

    def launch(self, pieces: list[Piece], launcher: Launcher) -> None:
        waiting = [(piece, self._rows[piece.sequence.id, piece.start - 1]) for piece in pieces]
        for depth in range(max(piece.drafted for piece in pieces)):
            waiting = [(piece, row) for piece, row in waiting if piece.drafted > depth]
            key = draft_key(bucket_for(len(waiting)))
            table = launcher.new_table(key)
            for piece, row in waiting:
                sequence, entry = piece.sequence, piece.first_entry + depth
                table.add_sample(sequence, row, piece.start + depth + 1, entry)
                token = reference_to(entry - 1) if depth else sequence.tokens[piece.start]
                table.add_rows(sequence, piece.start - 1, [token], 0, 0)
            launcher.launch(key)
            waiting = [(piece, row) for row, (piece, _) in enumerate(waiting)]
