"""Makes the masks that constraints ask for, those of different replies at the same time.

A mask takes microseconds where llguidance can keep its last one, and milliseconds where it tries each token.
"""

from __future__ import annotations

from collections.abc import Generator, Mapping
from functools import cached_property
from typing import TypeVar

import numpy as np
from llguidance import LLExecutor, LLMatcher
from llguidance.numpy import fill_next_token_bitmask, fill_next_token_bitmask_par

from ...kernels.errors import SamebitError
from .token_table import Mask

Owner = TypeVar("Owner")
# It yields a matcher, and is sent that matcher's mask. In the end it gives the masks of a reply's rows.
Walk = Generator[LLMatcher, Mask, list[Mask | None]]


def walk_alone(walk: Walk, words: int) -> list[Mask | None]:
    try:
        matcher = next(walk)
        while True:
            fill_next_token_bitmask(matcher, made := np.empty((1, words), np.int32))
            matcher = walk.send(made[0].view(np.uint32))
    except StopIteration as end:
        masks: list[Mask | None] = end.value
        return masks


class Walker:
    def __init__(self, words: int) -> None:
        self._words = words

    @cached_property
    def _threads(self) -> LLExecutor:
        return LLExecutor()

    def walk_all(self, walks: Mapping[Owner, Walk]) -> dict[Owner, list[Mask | None] | SamebitError]:
        """In rounds, of one mask for each walk."""
        results: dict[Owner, list[Mask | None] | SamebitError] = {}
        answers: dict[Owner, Mask | None] = dict.fromkeys(walks)
        while True:
            asking: dict[Owner, LLMatcher] = {}
            for owner, mask in answers.items():
                try:
                    asking[owner] = next(walks[owner]) if mask is None else walks[owner].send(mask)
                except StopIteration as end:
                    results[owner] = end.value
                except SamebitError as error:
                    results[owner] = error
            if not asking:
                return results
            made = np.empty((len(asking), self._words), np.int32)
            rows = [(matcher, row) for row, matcher in enumerate(asking.values())]
            fill_next_token_bitmask_par(self._threads, rows, made)
            answers = dict(zip(asking, made.view(np.uint32), strict=True))
