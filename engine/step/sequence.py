"""A job in the engine, and its share of one step."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...kernels.errors import SamebitError
from ..cache.group import CachedSequence
from ..protocol import DraftSource, Job, Submit
from ..sampling.closing import Closing
from ..sampling.constraint import CompiledGrammar, Constraint
from ..sampling.penalties import Penalties
from .prompt_images import PromptImages

NO_HORIZON = 2**31


@dataclass(eq=False, slots=True, weakref_slot=True, kw_only=True)
class Sequence(CachedSequence):
    """Steps close the gap between `computed` and the length of `tokens`; choosing a token opens it by one."""

    id: int
    job: Job
    limit: int  # the length at which the reply ends
    penalties: Penalties | None = None
    constraint: Constraint | Closing | None = None
    images: PromptImages | None = None
    horizon: int = NO_HORIZON  # rows from here on wait for the tower
    _text: list[int] = field(default_factory=list)

    cached: int = 0  # where it joined the batch
    from_disk: int = 0  # how many of those positions were read from disk
    scored: int = 0  # prompt positions whose prediction of the next token has been reported
    pooled: NDArray[np.float64] | None = None
    started: bool = False
    awaited: int = 0  # while a step is packed ahead: the most tokens that the running one can add

    @staticmethod
    def submitted(
        command: Submit,
        context: int,
        vocabulary: int,
        grammar: CompiledGrammar | None,
        images: PromptImages | None = None,
    ) -> Sequence:
        job, tokens = command.job, command.job.prompt + command.resumed
        if not job.prompt or len(tokens) > context:
            raise SamebitError(f"a prompt needs 1 to {context} tokens, and this has {len(tokens)}")
        ids = [min(tokens), max(tokens), *(token for token, _ in job.sampling.logit_bias)]
        if min(ids) < 0 or max(ids) >= vocabulary:
            raise SamebitError(f"token ids must be from 0 to {vocabulary - 1}")
        limit = min(len(job.prompt) + job.max_tokens, context)
        sequence = Sequence(id=command.id, job=job, tokens=tokens, limit=limit, images=images)
        text = job.prompt
        if images:
            images.stand_in(tokens)
            text = sequence._text = images.leave_out(job.prompt)
        if command.resumed:
            sequence.scored = len(job.prompt)
        if Penalties.needed(job.sampling):
            sequence.penalties = Penalties(job.sampling, text, vocabulary)
        if job.constraint and grammar:
            sequence.constraint = grammar.start(job.constraint, job.stop_tokens)
            for token in command.resumed:
                sequence.constraint.accept(token)
        return sequence

    @property
    def text(self) -> list[int]:
        """The tokens without the images' rows, for penalties and copies. It is always the same list."""
        if not self.images:
            return self.tokens
        self._text += self.tokens[len(self._text) + self.images.rows :]
        return self._text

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


class Proposal(NamedTuple):
    """A drafter's offer for one sequence. One that drafts on the device does not know its tokens yet."""

    length: int = 0
    tokens: tuple[int, ...] = ()
    source: DraftSource | None = None
    reach: int = 0  # positions that its drafter would like to write, if those are more than its length

    def cut(self, length: int) -> Proposal:
        return self if length >= self.length else Proposal(length, self.tokens[:length], self.source)


@dataclass(eq=False, slots=True)
class Piece:
    """The rows of one sequence in one step: tokens [start, end), then `drafted` drafts."""

    sequence: Sequence
    start: int
    end: int
    first_logit: int
    logit_rows: int
    logged: int = 0  # trailing rows that stay out of the stored state: drafts, or those past a checkpoint
    drafted: int = 0
    drafts: list[int] = field(default_factory=list)  # their token ids, once the host has them
    source: DraftSource | None = None
    first_entry: int = 0  # of the `sampled` buffer, where drafts that the device makes wait in a row

    def move(self, positions: int) -> None:
        self.start += positions
        self.end += positions
        self.first_logit += positions

    def kept(self, chosen: list[int], row: int) -> list[int]:
        """Of the choices from `row` on: those that agree with the drafts, and one more."""
        last = row
        for draft in self.drafts:
            if chosen[last] != draft:
                break
            last += 1
        return chosen[row : last + 1]

    @property
    def tokens(self) -> list[int]:
        """One that is still awaited is 0, until the table is patched."""
        return self.sequence.tokens[self.start : self.end] or [0]

    @property
    def needs_result(self) -> bool:
        """Otherwise it only reads part of a prompt, and nothing that the step gives can change its commit."""
        return self.wants_hidden or self.end >= len(self.sequence.tokens)

    @property
    def wants_hidden(self) -> bool:
        return bool(self.logit_rows or self.sequence.job.pooling)

    @property
    def rows(self) -> int:
        return self.end - self.start + self.drafted

    @property
    def drafts_are_on_device(self) -> bool:
        return len(self.drafts) < self.drafted
