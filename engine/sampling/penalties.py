"""Turns penalties and logit biases into the sparse adjustments that the sampler applies."""

from __future__ import annotations

import struct
from array import array
from bisect import bisect_left
from collections.abc import Sequence
from ctypes import c_float
from itertools import count

import numpy as np

from ...kernels.table import ADJUSTMENT
from ..protocol import Sampling

NEVER = -(2**30)
RECORD = struct.Struct("<iff")  # kernels.table.ADJUSTMENT
UNUSED = 0, NEVER

# For each token: how often the reply has it, and where it last stood.
Uses = dict[int, tuple[int, int]]


class Penalties:
    """A row's adjustments depend on the tokens before it alone, be they drafts or not.

    A new token changes at most two entries: its own, and that of the token which leaves the window. So a
    row is its predecessor's bytes with those two patched.
    """

    def __init__(self, sampling: Sampling, prompt: list[int], vocabulary: int) -> None:
        self._sampling, self._vocabulary, self._length = sampling, vocabulary, len(prompt)
        self._penalty = c_float(sampling.repeat_penalty).value
        window = 0 if sampling.repeat_penalty == 1 else sampling.repeat_last_n
        self._window = min(window, -NEVER // 2) if window >= 0 else -NEVER // 2
        self._repeats_matter = bool(self._window or sampling.frequency_penalty)
        first = max(0, len(prompt) - self._window)
        last = dict(zip(prompt[first:], count(first)))
        self._uses: Uses = {token: (0, position) for token, position in last.items()}
        self._biases = {token: c_float(bias).value for token, bias in sampling.logit_bias}
        self._tokens = array("i", sorted(last.keys() | self._biases.keys()))  # those that have an entry
        entries = [(t, self._penalty if t in last else 1, self._biases.get(t, 0)) for t in self._tokens]
        self._row = bytearray(np.array(entries, ADJUSTMENT).tobytes())

    @staticmethod
    def needed(sampling: Sampling) -> bool:
        repeats = sampling.repeat_penalty != 1 and sampling.repeat_last_n != 0
        return bool(repeats or sampling.presence_penalty or sampling.frequency_penalty or sampling.logit_bias)

    def most_entries(self, length: int) -> int:
        """A bound on the adjustments of a row that follows `length` tokens."""
        return min(self._vocabulary, len(self._tokens) + length - self._length)

    def rows(self, tokens: list[int], drafts: Sequence[int]) -> list[bytearray]:
        """ADJUSTMENT records for the token after `tokens`, and for the one after each draft.

        They are good until the next call. A draft that changes nothing gives the same row again.
        """
        known, window, said = len(tokens), self._window, self._uses
        for position in range(self._length, known):
            if self._repeats_matter or tokens[position] not in said:
                leaving = tokens[position - window] if 0 < window <= position else None
                self._note(self._tokens, self._row, said, tokens[position], position, leaving)
        self._length, rows = known, [self._row]
        if drafts:
            entries, uses = self._tokens[:], Uses()
            for position, draft in enumerate(drafts, known):
                if draft in said and not self._repeats_matter:
                    rows.append(rows[-1])
                    continue
                leaving = None
                if 0 < window <= position:
                    at = position - window
                    leaving = tokens[at] if at < known else drafts[at - known]
                rows.append(rows[-1][:])
                self._note(entries, rows[-1], uses, draft, position, leaving)
        return rows

    def _note(
        self, entries: array[int], row: bytearray, uses: Uses, token: int, position: int, leaving: int | None
    ) -> None:
        """`uses` takes the change, and may hold only what differs from the sequence's own."""
        times = (uses.get(token) or self._uses.get(token, UNUSED))[0] + 1
        uses[token] = times, position
        self._patch(entries, row, token, times, self._penalty if self._window else 1)
        if leaving is not None:
            times, last = uses.get(leaving) or self._uses[leaving]
            if last == position - self._window:
                self._patch(entries, row, leaving, times, 1)

    def _patch(self, entries: array[int], row: bytearray, token: int, times: int, penalty: float) -> None:
        sampling, index = self._sampling, bisect_left(entries, token)
        bias = self._biases.get(token, 0) - sampling.frequency_penalty * times
        bias -= sampling.presence_penalty if times else 0
        start, known = index * RECORD.size, index < len(entries) and entries[index] == token
        if penalty == 1 and not bias:
            if known:
                del entries[index], row[start : start + RECORD.size]
        elif known:
            RECORD.pack_into(row, start, token, penalty, bias)
        else:
            entries.insert(index, token)
            row[start:start] = RECORD.pack(token, penalty, bias)
