"""Brings recurrent states past the accepted part of drafts that were too long for their slots' logs.

Such a draft leaves no trace in its slot. But each layer's inputs outlast the step, in buffers that all
sequences share, so the recurrence alone runs again over the rows that proved right.
"""

from __future__ import annotations

from .launcher import Launcher
from .limits import Limits
from .sequence import Piece


def catch_up(pieces: list[Piece], accepted: list[int], limits: Limits, launcher: Launcher) -> None:
    """Follows the step of these pieces, before any other."""
    key, table, first_row = launcher.buffers.catch_up_key, None, 0
    if key not in launcher.plans:  # no layer recurs, or no draft can be that long
        return
    for piece, count in zip(pieces, accepted, strict=True):
        if count and piece.drafted > limits.logged_rows:
            table = table or launcher.new_table(key)
            table.add_rows_again(piece.sequence, piece.end, first_row + 1, count)
            piece.logged -= count  # the stored state now has them
        first_row += piece.rows
    if table:
        launcher.launch(key)
