"""Which sequences run and which wait: it admits them while the cache has room, and pre-empts when not."""

from __future__ import annotations

from collections.abc import Callable

from ...kernels.table import PAGE_TOKENS
from ..cache.checkpoints import checkpoint_positions
from ..cache.prefix_cache import PrefixCache
from ..protocol import Load
from ..text.prefixes import common_prefix
from .limits import Limits
from .sequence import Piece, Sequence


class Admission:
    def __init__(self, limits: Limits, cache: PrefixCache, on_start: Callable[[Sequence], None]) -> None:
        """`on_start` hears of each sequence that joins the batch, once it has its cached prefix."""
        self._limits, self.cache, self._on_start = limits, cache, on_start
        self.running: list[Sequence] = []  # oldest first, which is the order of priority
        self.waiting: list[Sequence] = []
        self._preemptions = 0
        self._stuck: Sequence | None = None  # found no room, and nothing has left or been cached since

    @property
    def load(self) -> Load:
        pages, counts = self.cache.pages, (len(self.running), len(self.waiting))
        return Load(*counts, pages.held, len(pages.idle), self.cache.checkpoint_count, self._preemptions)

    def settle(self) -> list[Sequence]:
        """Who runs in the next step. Each has room for all its tokens."""
        self._grow_decoders()
        for sequence in list(self.waiting):
            if len(self.running) == self._limits.parallel or sequence is self._stuck:
                break
            if not self._waits_for_a_shared_prefix(sequence) and not self._start(sequence):
                self._stuck = sequence
                break
        return self.running

    def advance(self, piece: Piece, rows: int) -> None:
        """Commits the first `rows` rows of a piece that has run."""
        sequence = piece.sequence
        sequence.computed = piece.start + rows
        offer = piece.start < len(sequence.job.prompt) or bool(sequence.checkpoints)
        self.cache.advance(sequence, piece.start + piece.rows - piece.logged, offer)
        if offer:
            self._stuck = None

    def remove(self, sequence: Sequence, failed: bool = False) -> None:
        if sequence in self.waiting:
            self.waiting.remove(sequence)
            return
        self.running.remove(sequence)
        self.cache.leave(sequence, resumes=not failed and not sequence.job.pooling)
        self._stuck, sequence.pooled = None, None

    def check_integrity(self) -> None:
        self.cache.check_integrity(self.running)

    def _grow_decoders(self) -> None:
        """The youngest gives way, so the oldest always finishes: the pool holds one whole context."""
        index = 0
        while index < len(self.running):
            sequence = self.running[index]
            if self.cache.grow(sequence, len(sequence.tokens)) == len(sequence.tokens):
                index += 1
            else:
                youngest = self.running[-1]
                self.remove(youngest)
                self.waiting.insert(0, youngest)
                self._preemptions += 1

    def _waits_for_a_shared_prefix(self, sequence: Sequence) -> bool:
        """Whether another is about to compute a page or more of this prompt, so that waiting is cheaper."""
        if self._limits.stateful and not self._limits.checkpoints:
            return False
        for leader in self.running:
            if leader.decoding or leader.tokens[0] != sequence.tokens[0]:
                continue
            shared = min(common_prefix(leader.tokens, sequence.tokens), sequence.reusable)
            if shared > leader.computed and shared >= leader.cached + PAGE_TOKENS:
                if self._limits.stateful:
                    leader.checkpoints = sorted({*leader.checkpoints, shared})
                return True
        return False

    def _start(self, sequence: Sequence) -> bool:
        job, hit = sequence.job, self.cache.join(sequence, sequence.reusable, len(self.running))
        if hit is None:
            return False
        self.waiting.remove(sequence)
        self.running.append(sequence)
        sequence.cached, sequence.checkpoints = hit.length, []
        if self._limits.checkpoints and not job.pooling:
            guessed = hit.fork, len(job.prompt) - 1
            sequence.checkpoints = checkpoint_positions(
                hit.length, len(sequence.tokens), job.checkpoints, guessed
            )
        self._on_start(sequence)
        return True
