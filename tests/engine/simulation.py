"""Admission, the batcher and the prefix cache, over a device that only notes which tokens are where."""

from copy import copy
from dataclasses import dataclass, field

from samebit.engine.cache.pool import Pools
from samebit.engine.cache.prefix_cache import PrefixCache
from samebit.engine.protocol import Job, Span
from samebit.engine.step.admission import Admission
from samebit.engine.step.batcher import Batcher
from samebit.engine.step.limits import Limits
from samebit.engine.step.sequence import Proposal, Sequence
from samebit.kernels.table import PAGE_TOKENS

CONTEXT = 4 * PAGE_TOKENS


def next_token(tokens):
    return hash(tuple(tokens[-3:])) % 3


@dataclass
class Ledger:
    """A page entry or a state is the tuple of all the tokens that went into it."""

    limits: Limits
    pages: dict = field(default_factory=dict)
    slots: dict = field(default_factory=dict)
    windows: dict = field(default_factory=dict)

    def copy(self, destination, source):
        """The pools' rows are one byte long, so an offset is a row's number."""
        rows = getattr(self, source.region.name)
        rows[destination.offset] = copy(rows.get(source.offset))

    def run(self, piece):
        sequence = piece.sequence
        tokens = tuple(sequence.tokens[: piece.end] + piece.drafts)
        self._attend(self.pages, sequence.pages, tokens, 0, piece.start)
        if window := self.limits.window:
            self._attend(
                self.windows, sequence.window_pages, tokens, max(0, piece.start - window), piece.start
            )
        if self.limits.stateful and piece.start:
            stored, logged = self.slots[sequence.slot]
            assert stored + logged[: sequence.replay] == tokens[: piece.start]
        assert piece.logged < piece.rows and piece.logged <= self.limits.logged_rows
        self.slots[sequence.slot] = tokens[: len(tokens) - piece.logged], tokens[len(tokens) - piece.logged :]

    def _attend(self, pool, pages, tokens, first_read, first_written):
        for position in range(first_read, len(tokens)):
            page = pool.setdefault(pages[position // PAGE_TOKENS], {})
            if position >= first_written:
                page[position % PAGE_TOKENS] = tokens[: position + 1]
            assert page[position % PAGE_TOKENS] == tokens[: position + 1]


class Simulation:
    def __init__(self, **sizes):
        defaults = {"context": CONTEXT, "parallel": 4, "batch_tokens": 64, "pages": 32, "checkpoints": 8}
        self.limits = Limits(**{"draft": "ngram", "draft_max": 3, "stateful": True, **defaults, **sizes})
        self.device, self.cached = Ledger(self.limits), {}
        limits = self.limits
        windows = limits.window_pages, int(limits.window > 0)
        pools = Pools.of(limits.pages, 1, limits.slots, int(limits.stateful), *windows)
        self.cache = PrefixCache(pools, self.device.copy, limits.checkpoints, limits.window)
        self.admission = Admission(self.limits, self.cache, lambda s: self.cached.setdefault(s, s.computed))
        self.batcher = Batcher(self.limits, self.cache)

    def unchecked(self):
        """For long prompts, whose every position the ledger would take too long to follow."""
        self.device.run = lambda piece: None
        return self

    def add(self, prompt, reply, checkpoints=(), priority=0):
        job = Job(prompt=prompt, max_tokens=reply, checkpoints=checkpoints, priority=priority)
        sequence = Sequence(
            id=0, job=job, tokens=list(prompt), limit=min(len(prompt) + reply, self.limits.context)
        )
        self.admission.add(sequence)
        return sequence

    def step(self):
        pieces = self.batcher.pack(
            self.admission.settle(),
            lambda decoders, room: [Proposal(room.each, (1,) * room.each)] * len(decoders),
            bool(self.admission.waiting),
        )
        assert 0 < sum(piece.rows for piece in pieces) <= self.limits.batch_tokens
        assert sum(piece.logit_rows for piece in pieces) <= self.limits.logit_rows
        for piece in pieces:
            self.device.run(piece)
        for piece in pieces:
            sequence, end = piece.sequence, piece.end
            if piece.logit_rows:
                sequence.tokens.append(next_token(sequence.tokens))
                while end - piece.end < len(piece.drafts) and sequence.tokens[-1] == 1:
                    sequence.tokens.append(next_token(sequence.tokens))
                    end += 1
            sequence.history.append(Span(piece.start, end, "prefill", 0, 0, ""))
            self.admission.advance(piece, end - piece.start)
            assert len(sequence.tokens) <= sequence.limit
            if len(sequence.tokens) == sequence.limit:
                self.admission.remove(sequence)
        self.admission.check_integrity()
        return pieces

    @property
    def busy(self):
        return self.admission.running or self.admission.waiting

    def finish(self, *request):
        sequence = self.add(*request)
        while self.busy:
            self.step()
        return sequence
