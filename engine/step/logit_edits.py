"""Gathers a step's masks and penalties, which the sampler applies to logits before it chooses."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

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
        self._adjustments: list[NDArray[np.void]] = []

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
            first = sum(map(len, self._adjustments))
            for index, row in enumerate(sequence.penalties.rows(sequence.tokens, piece.drafts)):
                runs[index] = first, len(row)
                self._adjustments.append(row)
                first += len(row)
        return [(mask, *run) for mask, run in zip(mask_rows, runs, strict=True)]

    def send(self, launcher: Launcher) -> None:
        if self._masks:
            launcher.backend.write(launcher.buffers.masks, np.stack(self._masks))
        if any(map(len, self._adjustments)):
            words = np.concatenate([row.view(np.int32) for row in self._adjustments])
            launcher.backend.write(launcher.buffers.adjustments, words)
