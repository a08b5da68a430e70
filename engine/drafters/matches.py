"""Finds an earlier passage that ends as a sequence now does, in constant time for each token."""

from __future__ import annotations

import numpy as np

MULTIPLIER, WORD = 0x915F77F5, 2**32 - 1  # its powers stay well apart, as the golden ratio's do not
LEAST_TABLE_BITS = 10
FAR = 64  # a match is measured back to here, and grows by itself from then on


class RunIndex:
    """Where each run of `length` tokens last ended, in a hash table. A collision only loses a match."""

    _key: int  # the hash of the last run
    _ends: memoryview

    def __init__(self, tokens: list[int], length: int, end: int) -> None:
        """Takes in the runs that end before `end`."""
        self._tokens, self._length = tokens, length
        self._leaving = pow(MULTIPLIER, length + 1, WORD + 1)
        self._rebuild(end)

    def add(self, end: int) -> int:
        """Takes in the next run, and gives the end of the last one with its hash, or 0."""
        if end > self._capacity:
            self._rebuild(end)
        left = self._tokens[end - 1 - self._length] + 1 if end > self._length else 0
        self._key = ((self._key + self._tokens[end - 1] + 1) * MULTIPLIER - left * self._leaving) & WORD
        place = self._key >> self._shift
        earlier: int = self._ends[place]
        self._ends[place] = end
        return earlier

    def has_run_ending(self, further: list[int]) -> bool:
        """Whether the run that these further tokens would end has been taken in."""
        tokens, length, key = self._tokens, self._length, self._key
        last = tokens[-length:] + further
        for index, token in enumerate(further):
            key = ((key + token + 1) * MULTIPLIER - (last[index] + 1) * self._leaving) & WORD
        end: int = self._ends[key >> self._shift]
        return end >= length and tokens[end - length : end] == last[-length:]

    def _rebuild(self, end: int) -> None:
        """As `add` does it, but for all runs at once. The table stays under a quarter full."""
        bits = max(LEAST_TABLE_BITS, (5 * end).bit_length())
        self._shift, self._capacity = 32 - bits, 2**bits // 4
        padded = np.array([*[-1] * self._length, *self._tokens[: end - 1]], np.int32).view(np.uint32) + 1
        keys, ends = np.zeros(end, np.uint32), np.zeros(2**bits, np.int32)
        for offset in range(self._length):
            keys = (keys + padded[offset : offset + end]) * np.uint32(MULTIPLIER)
        np.maximum.at(ends, keys >> self._shift, np.arange(end, dtype=np.int32))
        self._key, self._ends = int(keys[-1]), ends.data


class Matcher:
    """The `length` tokens before `source` are also the last ones before `end`."""

    def __init__(self, tokens: list[int], runs: tuple[int, ...]) -> None:
        """A match is found once it is as long as one of `runs`."""
        self._tokens, self._shortest = tokens, min(runs)
        self._indexes = [RunIndex(tokens, length, len(tokens)) for length in sorted(runs)]
        self.end, self.source, self.length = len(tokens) - 1, 0, 0
        self.advance()

    def advance(self) -> bool:
        """Takes in one more token, and says whether the match foretold it."""
        foretold = self.length > 0 and self._tokens[self.source] == self._tokens[self.end]
        self.end += 1
        self.source, self.length = (self.source + 1, self.length + 1) if foretold else (0, 0)
        for index in self._indexes:
            source = index.add(self.end)
            if source and source != self.source and self.length < FAR:
                length = self._measure(source)
                if length >= max(self.length, self._shortest):
                    self.source, self.length = source, length
        return foretold

    def would_match(self, further: list[int]) -> bool:
        """After these tokens, without taking them in. It misses a match whose source lies among them."""
        goes_on = self.length > 0 and self.continuation(len(further)) == tuple(further)
        return goes_on or self._indexes[0].has_run_ending(further)

    def continuation(self, count: int) -> tuple[int, ...]:
        """A match that runs into the present repeats itself."""
        following = self._tokens[self.source : min(self.source + count, self.end)]
        return tuple(following * -(-count // len(following)))[:count]

    def _measure(self, source: int) -> int:
        tokens, end, length, most = self._tokens, self.end, 0, min(source, FAR)
        while length < most and tokens[source - 1 - length] == tokens[end - 1 - length]:
            length += 1
        return length
