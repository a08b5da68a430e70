"""Brings each step the rows of the model's n-gram table, which only the host can read."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ...kernels.backend import Backend
from ..models.ngram_table import NgramTable
from ..models.workspace import Workspace
from .sequence import Piece, Sequence


class NgramRows:
    def __init__(self, table: NgramTable, workspace: Workspace, backend: Backend) -> None:
        self._table, self._input, self._backend = table, table.input(workspace), backend
        self._ahead: dict[tuple[Sequence, int], NDArray[np.float32]] = {}  # by their first position

    def send(self, pieces: list[Piece]) -> None:
        """The host must have the pieces' drafts."""
        nothing = np.empty((0, self._table.width), np.float32)
        early = [
            self._ahead.get((piece.sequence, piece.start), nothing)[: piece.end - piece.start]
            for piece in pieces
        ]
        missing = [
            self._table.rows(piece.sequence.tokens, piece.start + len(have), piece.end, piece.drafts)
            for piece, have in zip(pieces, early, strict=True)
        ]
        parts = [part for pair in zip(early, self._read(missing), strict=True) for part in pair]
        self._backend.write(self._input, np.concatenate(parts))
        self._ahead = {}

    def read_ahead(self, pieces: list[Piece]) -> None:
        """For while the device works: reads as much again of each prompt that goes on."""
        if going := [piece for piece in pieces if piece.end < len(piece.sequence.tokens)]:
            rows = [
                self._table.rows(piece.sequence.tokens, piece.end, piece.end + piece.rows) for piece in going
            ]
            places = [(piece.sequence, piece.end) for piece in going]
            self._ahead = dict(zip(places, self._read(rows), strict=True))

    def _read(self, rows: list[NDArray[np.uint64]]) -> list[NDArray[np.float32]]:
        """All at once, so that the disk has a queue to work on."""
        values = self._table.values(np.concatenate(rows))
        return np.split(values, np.cumsum([len(part) for part in rows[:-1]], dtype=int))
