"""Gathers a step's masks and penalties, which the sampler applies to logits before it chooses."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ...kernels.errors import SamebitError
from ...kernels.table import MASK_LATER, NO_MASK
from ..sampling.constraint import Constraint
from ..sampling.penalties import RECORD
from ..sampling.token_table import Mask
from ..sampling.walks import Walk, Walker
from .launcher import Launcher
from .sequence import Piece, Sequence
from .tables import TableWriter

Choosers = Mapping[Piece, int]  # for each, the logit row of its first choice
Strays = Mapping[Piece, int]  # for each, one of its choices, counted from the first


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


def find_strays(unmasked: Choosers, chosen: list[int], corrected: Strays) -> Strays:
    """For each piece, the first of its kept choices that needs a mask after all, past any corrected one."""
    strays = {}
    for piece, row in unmasked.items():
        kept = piece.kept(chosen, row)
        stray = max(_grammar_of(piece).count_approved(kept), corrected.get(piece, -1) + 1)
        if stray < len(kept):
            strays[piece] = stray
    return strays


def _grammar_of(piece: Piece) -> Constraint:
    assert isinstance(piece.sequence.constraint, Constraint)
    return piece.sequence.constraint


class LogitEdits:
    def __init__(self, table: TableWriter, walker: Walker) -> None:
        self._table, self._walker = table, walker
        self._masks: list[bytes] = []
        self._adjustments: list[bytearray] = []
        self._entries = 0
        self.failures: dict[Sequence, str] = {}  # those whose grammars failed, with the reasons

    def add(self, choosers: Choosers, unmasked: Choosers) -> None:
        for piece, first_sample in unmasked.items():
            self._edit(piece, first_sample, dict.fromkeys(range(1 + piece.drafted), MASK_LATER))
        walks = {}
        for piece, first_sample in choosers.items():
            if not piece.sequence.constraint:
                self._edit(piece, first_sample, {})
            elif piece not in unmasked:
                walks[piece] = piece.sequence.constraint.walk(piece.drafts)
        self._mask(walks, choosers, {})

    def correct(self, strays: Strays, choosers: Choosers) -> None:
        walks = {piece: _grammar_of(piece).correct(piece.drafts[:stray]) for piece, stray in strays.items()}
        self._mask(walks, choosers, strays)

    def send(self, launcher: Launcher) -> None:
        if self._masks:
            masks = np.frombuffer(b"".join(self._masks), np.int32).reshape(len(self._masks), -1)
            launcher.backend.write(launcher.buffers.masks, masks)
        if self._entries:
            words = np.frombuffer(b"".join(self._adjustments), np.int32)
            launcher.backend.write(launcher.buffers.adjustments, words)

    def _mask(self, walks: Mapping[Piece, Walk], choosers: Choosers, starts: Strays) -> None:
        for piece, masks in self._walker.walk_all(walks).items():
            if isinstance(masks, SamebitError):
                self.failures[piece.sequence] = str(masks)
            else:
                self._edit(
                    piece, choosers[piece], dict(enumerate(map(self._row_of, masks), starts.get(piece, 0)))
                )

    def _row_of(self, mask: Mask | None) -> int:
        """Neighbours are often equal, and the device waits for the upload."""
        if mask is None:
            return NO_MASK
        if self._masks[-1:] != [bits := mask.tobytes()]:
            self._masks.append(bits)
        return len(self._masks) - 1

    def _edit(self, piece: Piece, first_sample: int, masks: Mapping[int, int]) -> None:
        """`masks` are by the choice. Those past a draft that the grammar forbids can never be kept."""
        sequence = piece.sequence
        if not sequence.penalties:
            for choice, mask in masks.items():
                self._table.edit_sample(first_sample + choice, mask, 0, 0)
            return
        previous, count = None, 0
        for choice, row in enumerate(sequence.penalties.rows(sequence.text, piece.drafts)):
            if row is not previous:
                previous, count = row, len(row) // RECORD.size
                self._adjustments.append(row)
                self._entries += count
            mask = masks.get(choice, NO_MASK)
            self._table.edit_sample(first_sample + choice, mask, self._entries - count, count)
