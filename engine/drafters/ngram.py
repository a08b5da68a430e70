"""Drafts for models with no MTP head: what followed the last few tokens when they last occurred."""

from __future__ import annotations

from array import array
from weakref import WeakKeyDictionary

from ..step.sequence import Piece, Proposal, Sequence
from .drafter import Drafter

LONGEST_MATCH = 4
WINDOW = 32_768  # tokens searched, which keeps a miss well under a step's time
TOKEN_BYTES = array("i").itemsize


class NgramDrafter(Drafter):
    def __init__(self, shortest_match: int) -> None:
        self._shortest_match = shortest_match
        self._texts: WeakKeyDictionary[Sequence, bytearray] = WeakKeyDictionary()  # tokens as bytes

    def propose(self, sequence: Sequence, most: int) -> Proposal:
        tokens = sequence.tokens
        if sequence not in self._texts:
            self._texts[sequence] = bytearray(array("i", tokens))
        text, after, before = self._texts[sequence], None, len(tokens) - 1
        for length in range(self._shortest_match, min(LONGEST_MATCH, len(tokens) - 1) + 1):
            found = _last_match_end(text, length, before)
            if found is None:
                break
            after = before = found
        if after is None:
            return Proposal()
        period = len(tokens) - after  # a match that runs into the present repeats itself
        return Proposal(most, tuple(tokens[after + index % period] for index in range(most)))

    def kept(self, piece: Piece, accepted: int) -> None:
        if text := self._texts.get(piece.sequence):
            text += array("i", piece.sequence.tokens[len(text) // TOKEN_BYTES :])


def _last_match_end(text: bytearray, length: int, before: int) -> int | None:
    """Where the last earlier copy of the final `length` tokens ends, at or before token `before`."""
    needle, end = text[-length * TOKEN_BYTES :], before * TOKEN_BYTES
    start = max(0, len(text) - WINDOW * TOKEN_BYTES)
    while (at := text.rfind(needle, start, end)) >= 0:
        if at % TOKEN_BYTES == 0:
            return at // TOKEN_BYTES + length
        end = at + len(needle) - 1
    return None
