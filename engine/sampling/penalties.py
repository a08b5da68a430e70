"""Turns penalties and logit biases into the sparse adjustments that the sampler applies."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np
from numpy.typing import NDArray

from ...kernels.table import ADJUSTMENT
from ..protocol import Sampling

NEVER = -(2**30)
# What is known of one token: how often the reply has it, where it last stood, and its bias.
USE = np.dtype([("token", "i4"), ("times", "i4"), ("last", "i4"), ("bias", "f4")])


def _noted(uses: NDArray[np.void], token: int, position: int) -> NDArray[np.void]:
    """A copy of the uses, which are sorted by token, with one more."""
    index = int(uses["token"].searchsorted(token))
    known = index < len(uses) and uses["token"][index] == token
    entry = (
        (token, uses["times"][index] + 1, position, uses["bias"][index]) if known else (token, 1, position, 0)
    )
    parts = uses[:index].data, np.array(entry, USE).data, uses[index + known :].data
    return np.frombuffer(b"".join(parts), USE)  # NumPy joins records field by field, ten times slower


class Penalties:
    """A row's adjustments depend on the tokens before it alone, be they drafts or not."""

    def __init__(self, sampling: Sampling, prompt: list[int], vocabulary: int) -> None:
        self._sampling, self._vocabulary, self._length = sampling, vocabulary, len(prompt)
        window = 0 if sampling.repeat_penalty == 1 else sampling.repeat_last_n
        self._window = min(window, -NEVER // 2) if window >= 0 else -NEVER // 2
        first = max(0, len(prompt) - self._window)
        last, biases = dict(zip(prompt[first:], count(first))), dict(sampling.logit_bias)
        tokens = sorted(last.keys() | biases.keys())
        self._uses = np.array([(t, 0, last.get(t, NEVER), biases.get(t, 0)) for t in tokens], USE)

    @staticmethod
    def needed(sampling: Sampling) -> bool:
        repeats = sampling.repeat_penalty != 1 and sampling.repeat_last_n != 0
        return bool(repeats or sampling.presence_penalty or sampling.frequency_penalty or sampling.logit_bias)

    def most_entries(self, length: int) -> int:
        """A bound on the adjustments of a row that follows `length` tokens."""
        return min(self._vocabulary, len(self._uses) + length - self._length)

    def rows(self, tokens: list[int], drafts: Sequence[int]) -> Iterator[NDArray[np.void]]:
        """The adjustments for the token after `tokens`, and for the one after each draft."""
        for position in range(self._length, len(tokens)):
            self._uses = _noted(self._uses, tokens[position], position)
        uses, self._length = self._uses, len(tokens)
        yield self._row(uses, len(tokens))
        for position, draft in enumerate(drafts, len(tokens)):
            uses = _noted(uses, draft, position)
            yield self._row(uses, position + 1)

    def _row(self, uses: NDArray[np.void], length: int) -> NDArray[np.void]:
        sampling, times, row = self._sampling, uses["times"], np.empty(len(uses), ADJUSTMENT)
        row["token"] = uses["token"]
        row["penalty"] = np.where(uses["last"] >= length - self._window, sampling.repeat_penalty, 1)
        row["bias"] = (
            uses["bias"] - sampling.frequency_penalty * times - sampling.presence_penalty * (times > 0)
        )
        return row
