"""Makes the masks that constraints ask for, those of different replies at the same time.

A mask takes microseconds where llguidance can keep its last one, and milliseconds where it tries each token.
"""

from __future__ import annotations

import time
from collections.abc import Generator, Mapping
from functools import cached_property
from typing import TypeVar

import numpy as np
from llguidance import LLExecutor, LLMatcher
from llguidance.numpy import fill_next_token_bitmask, fill_next_token_bitmask_par

from ...kernels.errors import SamebitError
from .token_table import Mask

WORTH_THREADS = 500e-6  # seconds of a round; waking the threads takes longer than most masks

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
        self._slow = False  # the last round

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
            answers = dict(zip(asking, self._masks_of(list(asking.values())), strict=True))

    def _masks_of(self, matchers: list[LLMatcher]) -> Mask:
        """The clock chooses only where they are made."""
        made, began = np.empty((len(matchers), self._words), np.int32), time.perf_counter()
        if self._slow:
            fill_next_token_bitmask_par(
                self._threads, [(each, row) for row, each in enumerate(matchers)], made
            )
        else:
            for row, matcher in enumerate(matchers):
                fill_next_token_bitmask(matcher, made, row)
        self._slow = time.perf_counter() - began > WORTH_THREADS
        return made.view(np.uint32)
