"""Gathers a step's masks and penalties, which the sampler applies to logits before it chooses."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ..sampling.penalties import RECORD
from .launcher import Launcher
from .sequence import Piece
from .tables import NO_MASK, TableWriter


def needs_edits(piece: Piece) -> bool:
    sequence = piece.sequence
    chooses = piece.end >= len(sequence.tokens) < sequence.limit
    return chooses and bool(sequence.penalties or sequence.constraint)


class LogitEdits:
    def __init__(self, table: TableWriter) -> None:
        self._table = table
        self._masks: list[NDArray[np.uint32]] = []
        self._adjustments: list[bytearray] = []
        self._entries = 0

    def add(self, piece: Piece, first_sample: int) -> None:
        """Edits the piece's choices, which are the table's samples from `first_sample` on."""
        sequence, masks = piece.sequence, {}
        if sequence.constraint:
            # Rows past a draft that the grammar forbids get no mask: they can never be accepted.
            for sample, mask in enumerate(sequence.constraint.masks(piece.drafts), first_sample):
                if mask is not None:
                    masks[sample] = len(self._masks)
                    self._masks.append(mask)
                    self._table.edit_sample(sample, masks[sample], 0, 0)
        if sequence.penalties:
            previous, count = None, 0
            for sample, row in enumerate(sequence.penalties.rows(sequence.text, piece.drafts), first_sample):
                if row is not previous:
                    previous, count = row, len(row) // RECORD.size
                    self._adjustments.append(row)
                    self._entries += count
                self._table.edit_sample(sample, masks.get(sample, NO_MASK), self._entries - count, count)

    def send(self, launcher: Launcher) -> None:
        if self._masks:
            launcher.backend.write(launcher.buffers.masks, np.stack(self._masks))
        if self._entries:
            words = np.frombuffer(b"".join(self._adjustments), np.int32)
            launcher.backend.write(launcher.buffers.adjustments, words)
