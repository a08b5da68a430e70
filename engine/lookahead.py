"""Packs the next step while the device runs this one, so that it can start before this one is committed.

It starts only once this step's tokens are known and nothing has happened that would change it: no reply has
ended, no copy has come in sight, and no command has come. So no work on the device is ever undone.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from .drafters.matches import Matcher
from .drafters.policy import DraftPolicy
from .sampling.closing import Closing
from .step.admission import Admission
from .step.batcher import Batcher
from .step.launcher import Launcher, Packet
from .step.patches import Patch, TablePlaces
from .step.runner import Runner, RunningStep, StepResult
from .step.sequence import Piece


class Awaited(NamedTuple):
    """One of the running step's decoders, and what its tokens must avoid if the next step is to start."""

    piece: Piece
    room: int  # with so many its reply ends
    stop_tokens: frozenset[int]
    matcher: Matcher | None


@dataclass(slots=True)
class NextStep:
    step: RunningStep
    draft_passes: list[Packet]
    patch: Patch
    awaited: list[Awaited]  # they are the running step's first pieces, and have all of its logit rows


class Lookahead:
    def __init__(self, admission: Admission, batcher: Batcher, launcher: Launcher, runner: Runner) -> None:
        self._admission, self._batcher, self._launcher, self._runner = admission, batcher, launcher, runner
        self._places = {key: TablePlaces(launcher.buffers.table_for(key)) for key in launcher.plans}

    def prepare(self, awaited: list[Piece], drafting: DraftPolicy) -> NextStep | None:
        """`awaited` are those of the running step's pieces that are not yet committed."""
        if not self._is_foreseeable(awaited, drafting):
            return None
        for piece in awaited:
            piece.sequence.awaited = piece.rows
        try:
            return self._pack(awaited, drafting)
        finally:
            for piece in awaited:
                piece.sequence.awaited = 0

    def launch(self, following: NextStep, result: StepResult) -> RunningStep | None:
        """Starts it, if the result allows. The device is idle, so nothing is done here that can wait."""
        chosen, shifts, newest, row = result.records["token"].tolist(), [], [], 0
        if result.failures or (following.awaited and 0 in result.records["finite"].tolist()):
            return None
        for piece, room, stop_tokens, matcher in following.awaited:
            tokens = piece.kept(chosen, row)
            if len(tokens) >= room or not stop_tokens.isdisjoint(tokens):
                return None
            if matcher and matcher.would_match(tokens):
                return None
            shifts.append(len(tokens) - 1 - piece.drafted)
            newest.append(tokens[-1])
            row += piece.logit_rows
        following.patch.apply(shifts, newest)
        for packet in following.draft_passes:
            self._launcher.run(packet)
        self._runner.start(following.step)
        moves = {each.piece.sequence: shift for each, shift in zip(following.awaited, shifts, strict=True)}
        for piece in following.step.pieces:
            piece.move(moves.get(piece.sequence, 0))
        return following.step

    def abandon(self, following: NextStep) -> None:
        """Sliding layers have pages for the prompts of only one step."""
        for piece in following.step.pieces:
            if not piece.sequence.decoding:
                self._admission.cache.prepare(piece.sequence, piece.start)

    def _is_foreseeable(self, awaited: list[Piece], drafting: DraftPolicy) -> bool:
        admission = self._admission
        if self._launcher.buffers.ngram_table or not admission.is_settled:
            return False
        if any(each.images and not each.decoding for each in admission.running):  # the tower may have work
            return False
        return all(_goes_on(piece) for piece in awaited) and drafting.can_look_ahead(admission.running)

    def _pack(self, awaited: list[Piece], drafting: DraftPolicy) -> NextStep | None:
        admission, context = self._admission, self._batcher.limits.context
        for sequence in admission.running:
            end = len(sequence.tokens) + sequence.awaited
            if end >= context or admission.cache.grow(sequence, end) < end:
                return None
        pieces = self._batcher.pack(admission.running, drafting.propose_ahead, bool(admission.waiting))
        if not pieces:
            return None
        with self._launcher.holding() as draft_passes:
            drafting.launch(pieces, self._launcher)
        step = self._runner.prepare(pieces)
        patch = Patch([*draft_passes, step.packet], self._places, [piece.sequence.id for piece in awaited])
        return NextStep(step, draft_passes, patch, [_awaited(piece, drafting) for piece in awaited])


def _awaited(piece: Piece, drafting: DraftPolicy) -> Awaited:
    sequence = piece.sequence
    stop_tokens = frozenset(sequence.job.stop_tokens)
    return Awaited(piece, sequence.limit - piece.end, stop_tokens, drafting.matcher_of(sequence))


def _goes_on(piece: Piece) -> bool:
    """A copy is likely to be followed by another, and the commit decides a closing token by token.

    The commit also takes checkpoints, which must find the state as this step leaves it.
    """
    sequence = piece.sequence
    plain = piece.source != "copy" and not isinstance(sequence.constraint, Closing)
    return plain and sequence.decoding and not sequence.checkpoints and piece.end + 1 < sequence.limit
