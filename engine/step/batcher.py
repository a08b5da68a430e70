"""Spends each step's token budget on closing the running sequences' gaps, decoders first."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from ...kernels.table import BUCKETS, MAX_DRAFTS
from ..cache.prefix_cache import PrefixCache
from .limits import Limits
from .sequence import Piece, Proposal, Sequence

# Deeper in a prompt attention takes most of a step, and a larger one would only keep others waiting.
LARGE_STEPS_UNTIL = 32768


class DraftRoom(NamedTuple):
    each: int  # the drafts that all decoders can have at once
    rows: int  # for the decoders and their drafts together
    short: int  # a longer draft than this needs a step of at most `long_rows`
    long_rows: int

    def for_copies(self, rows: int, longest: int) -> tuple[int, int]:
        """The longest copy and the most rows, for a step that has `rows` already."""
        if longest > self.short and rows < self.long_rows:
            return longest, min(self.rows, self.long_rows)
        return min(longest, self.short), self.rows


Propose = Callable[[list[Sequence], DraftRoom], list[Proposal]]


@dataclass(slots=True)
class Budget:
    rows: int
    logit_rows: int
    adjustments: int

    def spend(self, piece: Piece) -> None:
        self.rows -= piece.rows
        self.logit_rows -= piece.logit_rows

    def afford_choices(self, sequence: Sequence, rows: int) -> int:
        """For how many of `rows` choices the sampler has room to adjust logits."""
        if sequence.penalties:
            entries = sequence.penalties.most_entries(len(sequence.text) + MAX_DRAFTS)
            if rows * entries > self.adjustments:
                rows = self.adjustments // entries
            self.adjustments -= rows * entries
        return rows


class Batcher:
    def __init__(self, limits: Limits, cache: PrefixCache) -> None:
        self.limits, self._cache = limits, cache

    def pack(self, running: list[Sequence], propose: Propose, others_wait: bool = False) -> list[Piece]:
        limits = self.limits
        decoding = [sequence for sequence in running if sequence.decoding]
        prefilling = [each for each in running if not each.decoding and each.computed < each.horizon]
        shallow = all(each.computed < LARGE_STEPS_UNTIL for each in prefilling)
        alone = shallow and len(running) == 1 and not others_wait
        share = (shallow and limits.busy_tokens) or limits.busy_rows
        budget = Budget(
            limits.batch_tokens if alone else limits.shared_rows, limits.logit_rows, limits.adjustments
        )
        # The first that stands at a whole image gets all of it, whatever the budget.
        first_whole = next(filter(_rows_together, prefilling), None)
        if first_whole:
            budget.rows = min(budget.rows, limits.step_rows - _rows_together(first_whole))
        unread = sum(sequence.gap for sequence in prefilling)
        pieces = self._decode(decoding, budget, propose, min(share, unread))
        if pieces and unread > share:
            share = _to_fill_a_bucket(sum(piece.rows for piece in pieces), share)
        if pieces:
            budget.rows = min(budget.rows, share)
        if first_whole:
            prefilling.remove(first_whole)
            if piece := self._chunk(first_whole, max(budget.rows, _rows_together(first_whole)), budget):
                pieces.append(piece)
                budget.spend(piece)
        if prefilling:
            pieces += self._prefill(prefilling, budget)
        for piece in pieces:
            self._cache.prepare(piece.sequence, piece.end + piece.drafted)
        return pieces

    def _decode(
        self, decoders: list[Sequence], budget: Budget, propose: Propose, prefill_rows: int
    ) -> list[Piece]:
        """Drafts leave room for `prefill_rows`, and for a first token."""
        room = min(budget.rows, budget.logit_rows)
        decoders = [sequence for sequence in decoders[:room] if budget.afford_choices(sequence, 1)]
        if not decoders:
            return []
        pieces = []
        room = min(budget.rows - min(prefill_rows, budget.rows // 2), budget.logit_rows - bool(prefill_rows))
        proposals = propose(decoders, self._draft_room(len(decoders), room, prefill_rows))
        for sequence, proposal in zip(decoders, proposals, strict=True):
            end = len(sequence.tokens) + sequence.awaited
            if proposal.length:
                # A piece that is packed ahead moves back by as many drafts as the running step rejects.
                limit = min(sequence.limit + max(sequence.awaited - 1, 0), self.limits.context)
                wanted = min(end + proposal.length, limit - 1)
                written = max(wanted, min(end + proposal.reach, self.limits.context))
                length = min(self._cache.grow(sequence, written), wanted) - end
                proposal = proposal.cut(budget.afford_choices(sequence, max(length, 0)))
            count, tokens, source, _ = proposal
            pieces.append(Piece(sequence, end - 1, end, end - 1, 1 + count, count, count, list(tokens)))
            pieces[-1].source = source if count else None
            budget.spend(pieces[-1])
        return pieces

    def _draft_room(self, decoders: int, rows: int, prefill_rows: int) -> DraftRoom:
        limits, rows = self.limits, max(rows, decoders)
        each = min(limits.draft_max, rows // decoders - 1)
        if not limits.stateful:
            return DraftRoom(each, rows, MAX_DRAFTS, 0)
        return DraftRoom(each, rows, limits.logged_rows, 0 if prefill_rows else limits.long_draft_rows)

    def _prefill(self, sequences: list[Sequence], budget: Budget) -> list[Piece]:
        """By priority, then shortest first. The first in line keeps half of the budget, so none starves."""
        oldest, pieces = sequences[0], []
        kept = min(oldest.gap, (budget.rows + 1) // 2)
        for sequence in sorted(sequences, key=attrgetter("job.priority", "gap")):
            if sequence is oldest:
                kept = 0
            if piece := self._chunk(sequence, budget.rows - kept, budget):
                pieces.append(piece)
                budget.spend(piece)
        if self.limits.least_spared_rows:  # only a step's last pieces can skip layers
            pieces.sort(key=lambda piece: not piece.wants_hidden)
        return pieces

    def _chunk(self, sequence: Sequence, rows: int, budget: Budget) -> Piece | None:
        start, length = sequence.computed, len(sequence.tokens)
        first_logit = max(start, sequence.first_logit)
        last_logit = length if length < sequence.limit else length - 1
        end = min(start + rows, length, sequence.horizon)
        if min(end, last_logit) - first_logit > budget.logit_rows:
            end = first_logit + budget.logit_rows
        if end == length == last_logit and not budget.afford_choices(sequence, 1):
            end -= 1
        if first_logit < min(end, last_logit) and self._worth_sparing(sequence, first_logit - start):
            end = first_logit
        if (images := sequence.images) and images.whole:
            end = images.stop_before(end)
            sequence.checkpoints = sorted(
                {at for at in map(images.stop_before, sequence.checkpoints) if at > start}
            )
        # A slot must be left as it was at the next checkpoint: by logging, or by stopping there.
        stored = min([end, *sequence.checkpoints[:1]]) if self.limits.stateful else end
        if end - stored > self.limits.logged_rows:
            end = stored
        if end <= start:
            return None
        logit_rows = max(0, min(end, last_logit) - first_logit)
        return Piece(sequence, start, end, first_logit, logit_rows, logged=end - stored)

    def _worth_sparing(self, sequence: Sequence, rows: int) -> bool:
        whole_images = sequence.images and sequence.images.whole  # a cut might fall inside one
        return 0 < self.limits.least_spared_rows <= rows and not sequence.job.pooling and not whole_images


def _to_fill_a_bucket(taken: int, most: int) -> int:
    """How many rows to add to `taken`. A few past a bucket's end would cost a GPU another tile of rows."""
    rows = BUCKETS[bisect_right(BUCKETS, taken + most) - 1] - taken
    return rows if 2 * rows >= most else most


def _rows_together(sequence: Sequence) -> int:
    return sequence.images.rows_together(sequence.computed) if sequence.images else 0
