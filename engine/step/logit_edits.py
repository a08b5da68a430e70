"""Gathers a step's masks and penalties, which the sampler applies to logits before it chooses."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ..sampling.penalties import RECORD
from .launcher import Launcher
from .sequence import Piece
from .tables import RowEdits


def needs_edits(piece: Piece) -> bool:
    sequence = piece.sequence
    chooses = piece.end == len(sequence.tokens) < sequence.limit
    return chooses and bool(sequence.penalties or sequence.constraint)


class LogitEdits:
    def __init__(self) -> None:
        self._masks: list[NDArray[np.uint32]] = []
        self._adjustments: list[bytearray] = []
        self._entries = 0

    def add(self, piece: Piece) -> list[RowEdits]:
        """Appends the masks and adjustments of the piece's choices, and says which row has which."""
        sequence, choices = piece.sequence, 1 + piece.drafted
        mask_rows, runs = [-1] * choices, [(0, 0)] * choices
        if sequence.constraint:
            # Rows past a draft that the grammar forbids get no mask: they can never be accepted.
            for index, mask in enumerate(sequence.constraint.masks(piece.drafts)):
                if mask is not None:
                    mask_rows[index] = len(self._masks)
                    self._masks.append(mask)
        if sequence.penalties:
            for index, row in enumerate(sequence.penalties.rows(sequence.tokens, piece.drafts)):
                runs[index] = self._entries, len(row) // RECORD.size
                self._adjustments.append(row)
                self._entries += len(row) // RECORD.size
        return [(mask, *run) for mask, run in zip(mask_rows, runs, strict=True)]

    def send(self, launcher: Launcher) -> None:
        if self._masks:
            launcher.backend.write(launcher.buffers.masks, np.stack(self._masks))
        if self._entries:
            words = np.frombuffer(b"".join(self._adjustments), np.int32)
            launcher.backend.write(launcher.buffers.adjustments, words)
