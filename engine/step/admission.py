"""Which sequences run and which wait: it admits them while the cache has room, and pre-empts when not."""

from __future__ import annotations

import time
from bisect import insort_left, insort_right
from collections.abc import Callable
from dataclasses import dataclass, field

from ...kernels.table import PAGE_TOKENS
from ..cache.checkpoints import checkpoint_positions
from ..cache.disk.tier import DiskTier
from ..cache.index import Hit
from ..cache.prefix_cache import PrefixCache
from ..protocol import Load
from ..text.prefixes import common_prefix
from .limits import Limits
from .sequence import Piece, Sequence

# Sequences that fit may pass one that waits for pages, but only so many, or it might never find them free.
MOST_OVERTAKES = 32
LONGEST_WAIT_FOR_SAVING = 1.0  # seconds


@dataclass(slots=True)
class _Wait:
    overtakes: int = 0
    blocked: bool = False  # it found no room, and no sequence has left since
    shared: dict[Sequence, int] = field(default_factory=dict)  # tokens in common with each running prompt
    since: float = field(default_factory=time.monotonic)
    disk_failed: bool = False


def _priority(sequence: Sequence) -> int:
    return sequence.job.priority


class Admission:
    """Both lists are in the order of service: by priority, and then oldest first."""

    def __init__(
        self,
        limits: Limits,
        cache: PrefixCache,
        on_start: Callable[[Sequence], None],
        disk: DiskTier | None = None,
    ) -> None:
        """`on_start` hears of each sequence that joins the batch, once it has its cached prefix."""
        self._limits, self.cache, self._on_start, self._disk = limits, cache, on_start, disk
        self.running: list[Sequence] = []
        self.waiting: list[Sequence] = []
        self._waits: dict[Sequence, _Wait] = {}
        self._preemptions = 0

    @property
    def load(self) -> Load:
        pages, counts = self.cache.pages, (len(self.running), len(self.waiting))
        return Load(*counts, pages.held, len(pages.idle), self.cache.checkpoint_count, self._preemptions)

    @property
    def is_settled(self) -> bool:
        """Whether `settle` would change nothing, so long as nobody comes, leaves or lacks a page."""
        if self._disk and self._disk.restoring:
            return False
        if not self.waiting:
            return True
        if _priority(self.waiting[0]) < _priority(self.running[-1]):
            return False
        blocked = all(wait.blocked for wait in self._waits.values())
        # A prompt that is being read may turn out to be one that they share.
        return len(self.running) == self._limits.parallel or (
            blocked and all(each.decoding for each in self.running)
        )

    def add(self, sequence: Sequence) -> None:
        insort_right(self.waiting, sequence, key=_priority)
        self._waits[sequence] = _Wait()

    def settle(self) -> list[Sequence]:
        """Who runs in the next step. Each has room for all its tokens."""
        self._grow_decoders()
        first: Sequence | None = None  # of those that found no room
        for sequence in list(self.waiting):
            if first and not self._may_overtake(sequence, first):
                break
            if self._waits_for_saving(sequence):
                break
            if self._waits_for_a_shared_prefix(sequence):
                continue
            if self._start_before_lesser_ones(sequence):
                if first:
                    self._waits[first].overtakes += 1
            elif len(self.running) == self._limits.parallel:
                break
            else:
                first = first or sequence
        if self._disk and self._disk.restoring:
            self._restore(self._disk)
            return [sequence for sequence in self.running if sequence not in self._disk.restoring]
        return self.running

    def advance(self, piece: Piece, rows: int) -> None:
        """Commits the first `rows` rows of a piece that has run."""
        sequence = piece.sequence
        sequence.computed = piece.start + rows
        offer = piece.start < len(sequence.job.prompt) or bool(sequence.checkpoints)
        if self._disk and sequence.computed // PAGE_TOKENS > piece.start // PAGE_TOKENS:
            offer = True  # so that a long reply is saved as it grows
        self.cache.advance(sequence, piece.start + piece.rows - piece.logged, offer)

    def remove(self, sequence: Sequence, failed: bool = False) -> None:
        if self._waits.pop(sequence, None):
            self.waiting.remove(sequence)
            return
        self.running.remove(sequence)
        if self._disk and sequence in self._disk.restoring:
            failed = True  # its slot may be half overwritten
        self.cache.leave(sequence, resumes=not failed and not sequence.job.pooling)
        if self._disk:
            self._disk.leave(sequence)
        sequence.pooled = None
        for wait in self._waits.values():
            wait.blocked = False
            wait.shared.pop(sequence, None)

    def check_integrity(self) -> None:
        assert set(self._waits) == set(self.waiting)
        self.cache.check_integrity(self.running)

    def _grow_decoders(self) -> None:
        """The last gives way, so the first always finishes: the pool holds one whole context."""
        index = 0
        while index < len(self.running):
            sequence = self.running[index]
            if self.cache.grow(sequence, len(sequence.tokens)) == len(sequence.tokens):
                index += 1
            else:
                self._preempt_last()

    def _preempt_last(self) -> None:
        """It has had its turn, so nothing may overtake it."""
        last = self.running[-1]
        self.remove(last)
        insort_left(self.waiting, last, key=_priority)
        self._waits[last] = _Wait(overtakes=MOST_OVERTAKES)
        self._preemptions += 1

    def _may_overtake(self, sequence: Sequence, other: Sequence) -> bool:
        return _priority(sequence) == _priority(other) and self._waits[other].overtakes < MOST_OVERTAKES

    def _waits_for_saving(self, sequence: Sequence) -> bool:
        """With nothing running the disk is written at full speed, and a moment may save a whole chat."""
        if not self._disk or self.running or not self._disk.saving:
            return False
        waited = time.monotonic() - self._waits[sequence].since
        return waited < LONGEST_WAIT_FOR_SAVING and self._disk.would_lose(sequence, sequence.reusable)

    def _waits_for_a_shared_prefix(self, sequence: Sequence) -> bool:
        """Whether another is about to compute a page or more of this prompt, so that waiting is cheaper."""
        if (self._limits.forgets and not self._limits.checkpoints) or sequence.reusable < PAGE_TOKENS:
            return False
        known = self._waits[sequence].shared
        for leader in self.running:
            if leader.decoding or _priority(leader) > _priority(sequence):
                continue
            is_new = leader not in known
            if is_new:
                known[leader] = min(common_prefix(leader.tokens, sequence.tokens), sequence.reusable)
            shared = known[leader]
            if shared > leader.computed and shared >= leader.cached + PAGE_TOKENS:
                if is_new and self._limits.forgets:
                    leader.checkpoints = sorted({*leader.checkpoints, shared})
                self._waits[sequence].blocked = False  # it will need fewer pages of its own
                return True
        return False

    def _start_before_lesser_ones(self, sequence: Sequence) -> bool:
        while not self._start(sequence):
            if not self.running or _priority(self.running[-1]) <= _priority(sequence):
                return False
            self._preempt_last()
        return True

    def _start(self, sequence: Sequence) -> bool:
        job, wait = sequence.job, self._waits[sequence]
        if wait.blocked or len(self.running) == self._limits.parallel:
            return False
        hit = self.cache.join(sequence, sequence.reusable, len(self.running))
        if hit is None:
            wait.blocked = True
            return False
        self.remove(sequence)
        insort_right(self.running, sequence, key=_priority)
        sequence.cached, sequence.from_disk, sequence.checkpoints = hit.length, 0, []
        if self._disk and job.use_cache and not job.pooling:
            self._disk.join(sequence, hit, sequence.reusable, wait.disk_failed)
        if not (self._disk and sequence in self._disk.restoring):
            self._begin(sequence, hit)
        return True

    def _restore(self, disk: DiskTier) -> None:
        """A sequence has its place in the batch while the disk fills its pages, but runs only afterwards."""
        for restore, restored in disk.restore(idle=len(disk.restoring) == len(self.running)):
            sequence = next(sequence for sequence in self.running if sequence is restore.sequence)
            if restored.spoilt:
                self.remove(sequence, failed=True)
                insort_left(self.waiting, sequence, key=_priority)
                self._waits[sequence] = _Wait(overtakes=MOST_OVERTAKES, disk_failed=True)
                continue
            if restored.length > sequence.computed:
                sequence.from_disk, sequence.cached = restored.length - sequence.computed, restored.length
                sequence.computed, sequence.history, sequence.replay, _ = restored
                self.cache.offer_restored(sequence)
            self._begin(sequence, Hit(sequence.computed, [], restore.hit.fork))

    def _begin(self, sequence: Sequence, hit: Hit) -> None:
        job, positions = sequence.job, [at for at in sequence.checkpoints if at > hit.length]
        if self._limits.checkpoints and not job.pooling:
            positions += checkpoint_positions(job, hit, len(sequence.tokens), self._limits.batch_tokens)
        sequence.checkpoints = sorted(set(positions))
        self._on_start(sequence)
