"""Drafts for models with no MTP head: what followed the last few tokens when they last occurred."""

from __future__ import annotations

from weakref import WeakKeyDictionary

import numpy as np

from ..step.sequence import Piece, Proposal, Sequence
from .drafter import Drafter

LONGEST_MATCH = 4
MULTIPLIER, WORD = 0x9E3779B1, 2**32 - 1
LEAST_TABLE_BITS = 12


class NgramIndex:
    """Where each run of a few tokens last ended, in a hash table. A collision only loses a draft."""

    _indexed: int  # tokens
    _capacity: int  # tokens, before the table must grow
    _ends: memoryview

    def __init__(self, tokens: list[int], shortest: int) -> None:
        self._tokens, self._shortest = tokens, shortest
        self._rebuild()

    def catch_up(self) -> None:
        """Takes in the runs that a token now follows."""
        if len(self._tokens) > self._capacity:
            self._rebuild()
        for end in range(self._indexed, len(self._tokens)):
            for place in self._places(end):
                self._ends[place] = end
        self._indexed = len(self._tokens)

    def last_match_end(self) -> int | None:
        """Of the longest run that ends the tokens and has occurred before."""
        tokens, places = self._tokens, self._places(len(self._tokens))
        for length, place in reversed(list(enumerate(places, self._shortest))):
            end: int = self._ends[place]
            if end >= length and tokens[end - length : end] == tokens[-length:]:
                return end
        return None

    def _places(self, end: int) -> list[int]:
        """Of the runs that end here, shortest first."""
        key, places = 0, []
        for token in reversed(self._tokens[max(0, end - LONGEST_MATCH) : end]):
            key = (key + token + 1) * MULTIPLIER & WORD
            key ^= key >> 15
            places.append(key >> self._shift)
        return places[self._shortest - 1 :]

    def _rebuild(self) -> None:
        """As `_places` does it, but for all ends at once. The table stays under a quarter full."""
        count = self._indexed = len(self._tokens)
        bits = max(LEAST_TABLE_BITS, (5 * LONGEST_MATCH * count).bit_length())
        self._shift, self._capacity = 32 - bits, 2**bits // (4 * LONGEST_MATCH)
        tokens, ends = np.array(self._tokens, np.uint32), np.zeros(2**bits, np.int32)
        keys = np.zeros(count, np.uint32)  # by end
        for length in range(1, min(LONGEST_MATCH, count - 1) + 1):
            keys = (keys[1:] + tokens[: count - length] + 1) * np.uint32(MULTIPLIER)
            keys ^= keys >> 15
            if length >= self._shortest:
                np.maximum.at(ends, keys >> self._shift, np.arange(length, count, dtype=np.int32))
        self._ends = ends.data


class NgramDrafter(Drafter):
    def __init__(self, shortest_match: int) -> None:
        self._shortest_match = shortest_match
        self._indexes: WeakKeyDictionary[Sequence, NgramIndex] = WeakKeyDictionary()

    def propose(self, sequence: Sequence, most: int) -> Proposal:
        tokens, index = sequence.tokens, self._indexes.get(sequence)
        if index is None:
            index = self._indexes[sequence] = NgramIndex(tokens, self._shortest_match)
        after = index.last_match_end()
        if after is None:
            return Proposal()
        period = len(tokens) - after  # a match that runs into the present repeats itself
        return Proposal(most, tuple(tokens[after + offset % period] for offset in range(most)))

    def kept(self, piece: Piece, accepted: int) -> None:
        if index := self._indexes.get(piece.sequence):
            index.catch_up()
