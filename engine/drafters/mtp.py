"""Drafts with the model's own MTP head: one small pass for each depth, over all sequences together."""

from __future__ import annotations

from collections.abc import Iterable

from ...kernels import ops
from ...kernels.backend import Program
from ...kernels.table import bucket_for
from ..models.mtp_head import MtpHead
from ..models.workspace import Pass
from ..step.buffers import PlanKey, StepBuffers
from ..step.launcher import Launcher
from ..step.limits import Limits, buckets_to
from ..step.sequence import Piece, Proposal, Sequence
from ..step.tables import reference_to
from .drafter import Drafter


class MtpDrafter(Drafter):
    source = "mtp"
    looks_ahead = True

    def __init__(self, head: MtpHead) -> None:
        self._head = head

    def plan_keys(self, limits: Limits) -> list[PlanKey]:
        return draft_keys(limits)

    def program(self, key: PlanKey, buffers: StepBuffers) -> Program:
        run = buffers.pass_for(key)
        targets = (ops.Target(self._head.output, buffers.logits.take(key.logit_rows)),)
        logits = ops.Project(run.live, buffers.hidden.take(key.rows), None, targets, shortlist=True)
        return [*self._head.draft(run, buffers.sampled), logits, buffers.sample(run.table)]

    def follow(self, run: Pass, buffers: StepBuffers) -> Iterable[ops.Op]:
        return self._head.fill_cache(run, buffers.sampled, buffers.images)

    def propose(self, sequence: Sequence, most: int) -> Proposal:
        return Proposal(most, (), self.source)

    def launch(self, pieces: list[Piece], launcher: Launcher) -> None:
        for depth in range(max(piece.drafted for piece in pieces)):
            pieces = [piece for piece in pieces if piece.drafted > depth]
            key = draft_key(bucket_for(len(pieces)))
            table = launcher.new_table(key)
            for piece in pieces:
                sequence, position, entry = piece.sequence, piece.start + depth, piece.first_entry + depth
                table.add_sample(sequence, table.rows, position + 1, entry)
                token = reference_to(entry - 1) if depth else piece.tokens[0]
                table.add_rows(sequence, position, [token], 0, 0)
            launcher.launch(key)


def draft_keys(limits: Limits) -> list[PlanKey]:
    """For passes with one row a sequence."""
    return list(map(draft_key, buckets_to(min(limits.parallel, limits.batch_tokens))))


def draft_key(bucket: int) -> PlanKey:
    return PlanKey("draft", bucket, bucket)
