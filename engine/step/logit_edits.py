"""Gathers a step's masks and penalties, which the sampler applies to logits before it chooses."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ...kernels.errors import SamebitError
from ...kernels.table import MASK_LATER, NO_MASK
from ..sampling.constraint import Constraint
from ..sampling.penalties import RECORD
from ..sampling.token_table import Mask
from ..sampling.walks import Walker
from .launcher import Launcher
from .sequence import Piece, Sequence
from .tables import TableWriter

Choosers = Mapping[Piece, int]  # for each, the logit row of its first choice


def needs_edits(piece: Piece) -> bool:
    sequence = piece.sequence
    chooses = piece.end >= len(sequence.tokens) < sequence.limit
    return chooses and bool(sequence.penalties or sequence.constraint)


def edited_choosers(pieces: list[Piece]) -> Choosers:
    choosers, end = {}, 0
    for piece in pieces:
        end += piece.logit_rows
        if needs_edits(piece):
            choosers[piece] = end - 1 - piece.drafted
    return choosers


def can_mask_later(piece: Piece) -> bool:
    """A mask cannot unseat a winner that it allows, unless it moves a filter's threshold."""
    constraint, sampling = piece.sequence.constraint, piece.sequence.job.sampling
    filtered = sampling.temperature and (sampling.top_k > 0 or sampling.top_p < 1 or sampling.min_p > 0)
    return isinstance(constraint, Constraint) and constraint.trusted and not filtered


def strayed(unmasked: Choosers, chosen: list[int]) -> Choosers:
    """Those whose grammars do not vouch for every token that their commits would keep."""
    found = {}
    for piece, row in unmasked.items():
        constraint = piece.sequence.constraint
        assert isinstance(constraint, Constraint)
        if not constraint.approves(piece.kept(chosen, row)):
            found[piece] = row
    return found


class LogitEdits:
    def __init__(self, table: TableWriter, walker: Walker) -> None:
        self._table, self._walker = table, walker
        self._masks: list[bytes] = []
        self._adjustments: list[bytearray] = []
        self._entries = 0

    def add(self, choosers: Choosers, unmasked: Choosers) -> dict[Sequence, str]:
        """Gives the sequences whose grammars failed, with the reasons."""
        walks = {
            piece: piece.sequence.constraint.walk(piece.drafts)
            for piece in choosers
            if piece.sequence.constraint and piece not in unmasked
        }
        walked, failures = self._walker.walk_all(walks), {}
        for piece, first_sample in choosers.items():
            masks = walked.get(piece, [])
            if isinstance(masks, SamebitError):
                failures[piece.sequence] = str(masks)
            elif piece in unmasked:
                self._edit(piece, first_sample, [MASK_LATER] * (1 + piece.drafted))
            else:
                self._edit(piece, first_sample, list(map(self._row_of, masks)))
        return failures

    def send(self, launcher: Launcher) -> None:
        if self._masks:
            masks = np.frombuffer(b"".join(self._masks), np.int32).reshape(len(self._masks), -1)
            launcher.backend.write(launcher.buffers.masks, masks)
        if self._entries:
            words = np.frombuffer(b"".join(self._adjustments), np.int32)
            launcher.backend.write(launcher.buffers.adjustments, words)

    def _row_of(self, mask: Mask | None) -> int:
        """Neighbours are often equal, and the device waits for the upload."""
        if mask is None:
            return NO_MASK
        if self._masks[-1:] != [bits := mask.tobytes()]:
            self._masks.append(bits)
        return len(self._masks) - 1

    def _edit(self, piece: Piece, first_sample: int, masks: list[int]) -> None:
        """Rows past a draft that the grammar forbids get no mask: they can never be accepted."""
        sequence, by_sample = piece.sequence, dict(enumerate(masks, first_sample))
        if not sequence.penalties:
            for sample, mask in by_sample.items():
                self._table.edit_sample(sample, mask, 0, 0)
            return
        previous, count = None, 0
        for sample, row in enumerate(sequence.penalties.rows(sequence.text, piece.drafts), first_sample):
            if row is not previous:
                previous, count = row, len(row) // RECORD.size
                self._adjustments.append(row)
                self._entries += count
            self._table.edit_sample(sample, by_sample.get(sample, NO_MASK), self._entries - count, count)
