"""A job in the engine, and its share of one step."""

from __future__ import annotations

from array import array
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ..penalties import Penalties
from ..protocol import Job, Span

if TYPE_CHECKING:
    from ..closing import Closing
    from ..constraint import Constraint


@dataclass(eq=False, slots=True)
class Sequence:
    """Steps close the gap between `computed` and the length of `tokens`; choosing a token opens it by one."""

    id: int
    job: Job
    tokens: list[int]  # the prompt, then the reply
    limit: int  # the length at which the reply ends
    penalties: Penalties | None = None
    constraint: Constraint | Closing | None = None

    computed: int = 0
    cached: int = 0  # where it joined the batch
    pages: array[int] = field(default_factory=lambda: array("i"))
    slot: int = 0
    replay: int = 0  # computed positions that the slot's state has logged but not taken in
    checkpoints: list[int] = field(default_factory=list)  # positions ahead at which to take one
    history: list[Span] = field(default_factory=list)  # the plans that first computed each position

    scored: int = 0  # prompt positions whose prediction of the next token has been reported
    pooled: NDArray[np.float64] | None = None
    started: bool = False
    searchable: bytearray = field(default_factory=bytearray)  # the tokens, for n-gram drafts

    @property
    def gap(self) -> int:
        return len(self.tokens) - self.computed

    @property
    def decoding(self) -> bool:
        return self.gap == 1 and len(self.tokens) > len(self.job.prompt)

    @property
    def first_logit(self) -> int:
        """The first position whose logits are still wanted."""
        if self.job.prompt_logprobs and self.scored < len(self.job.prompt) - 1:
            return self.scored
        return len(self.tokens) - 1

    @property
    def reusable(self) -> int:
        """How many leading positions may come from the cache."""
        if not self.job.use_cache or self.job.pooling in ("mean", "first"):
            return 0
        return self.first_logit


@dataclass(eq=False, slots=True)
class Piece:
    """The rows of one sequence in one step: tokens [start, end), then its drafts."""

    sequence: Sequence
    start: int
    end: int
    first_logit: int
    logit_rows: int
    drafts: list[int] = field(default_factory=list)
    logged: int = 0  # trailing rows that stay out of the stored state: drafts, or those past a checkpoint

    @property
    def rows(self) -> int:
        return self.end - self.start + len(self.drafts)
