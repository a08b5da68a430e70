"""The group of layers that attend only to a window, whose pages are freed as it passes them.

Their pages have a pool of their own. A checkpoint holds the pages of the window before its position, so it
costs no copy, and checkpoints that lie close together share most of theirs. The pool has a window for every
sequence that can run, and checkpoints give way when it is short, so a running sequence never lacks a page.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...kernels.table import PAGE_TOKENS
from .allocator import PageAllocator, pages_for
from .checkpointed import CheckpointedGroup
from .checkpoints import LEAST_SAVING, Checkpoint, Checkpoints
from .group import CachedSequence, Copy
from .index import Hit, PrefixIndex
from .pool import Pool

MOST_CHECKPOINTS = 256  # the pool usually runs short first


def pages_per_window(window: int) -> int:
    """The most that a sequence holds in a step of up to a page of its rows, wherever the window lies."""
    return pages_for(window + PAGE_TOKENS) + 1


def pages_per_step(batch_tokens: int) -> int:
    """What all the longer pieces of one step can add to that."""
    return batch_tokens // PAGE_TOKENS


class SlidingGroup(CheckpointedGroup):
    def __init__(self, index: PrefixIndex, pool: Pool, copy: Copy, window: int, checkpoints: int) -> None:
        """The pool has room for `checkpoints` windows beside the running sequences'."""
        self.pool, self._copy, self._window = pool, copy, window
        self.most_rows = pages_for(window) + 1
        self.allocator = PageAllocator(pool.whole.rows)
        self._spare_bytes = checkpoints * pages_per_window(window) * pool.whole.stride
        self._kept: dict[Checkpoint, Sequence[int]] = {}
        most = max(MOST_CHECKPOINTS, checkpoints) if checkpoints else 0
        self.checkpoints = Checkpoints(
            index, most, lambda point: self.allocator.release(self._kept.pop(point))
        )

    def memory(self) -> dict[str, int]:
        return {"states": self.pool.whole.region.nbytes - self._spare_bytes, "checkpoints": self._spare_bytes}

    def attach(self, sequence: CachedSequence, hit: Hit) -> None:
        if not hit.length:
            return
        kept = self._kept[self.checkpoints.along(hit.nodes, sequence.tokens, hit.length)[-1]]
        span = self._span(hit.length)
        sequence.window = range(span.start, hit.length // PAGE_TOKENS)
        shared = kept[: len(sequence.window)]
        sequence.window_pages.extend([0] * span.start + list(shared))
        self.allocator.hold(shared)
        if hit.length % PAGE_TOKENS:
            # Taking a page may drop the checkpoint, but nothing has written to its pages yet.
            self._move(sequence, span)
            if (own := sequence.window_pages[-1]) != kept[-1]:
                self._copy(self.pool.row(own), self.pool.row(kept[-1]))

    def prepare(self, sequence: CachedSequence, end: int) -> None:
        self._move(sequence, range(self._span(sequence.computed).start, pages_for(end)))

    def advance(self, sequence: CachedSequence, stored: int) -> None:
        while sequence.checkpoints and sequence.checkpoints[0] <= sequence.computed:
            self._keep(sequence, sequence.checkpoints.pop(0), ending=False)
        span = self._span(sequence.computed)  # the next step may already be writing the pages after it
        self._move(sequence, range(span.start, max(span.stop, sequence.window.stop)))

    def release(self, sequence: CachedSequence, resumes: bool) -> None:
        if resumes and sequence.computed >= LEAST_SAVING:
            self._keep(sequence, sequence.computed, ending=True)
        self._move(sequence, range(0))
        del sequence.window_pages[:]

    def row_count(self, position: int) -> int:
        return len(self._span(position))

    def rows_of(self, point: Checkpoint) -> Sequence[int]:
        return self._kept[point]

    def rows_to_fill(self, sequence: CachedSequence, position: int) -> Sequence[int]:
        self._move(sequence, range(0))  # others may share the pages that it has
        self._move(sequence, self._span(position))
        return _pages(sequence, sequence.window)

    def keep_restored(self, sequence: CachedSequence) -> None:
        self._keep(sequence, sequence.computed, ending=False)

    def check_integrity(self, running: Sequence[CachedSequence]) -> None:
        assert set(self._kept) == set(self.checkpoints.kept)
        held = [*self._kept.values(), *(_pages(sequence, sequence.window) for sequence in running)]
        self.allocator.check_integrity((page for pages in held for page in pages), set())

    def _span(self, position: int) -> range:
        """The pages that a row at this position needs of those before it, and a drafter one row back."""
        return range(max(position - self._window, 0) // PAGE_TOKENS, pages_for(position))

    def _keep(self, sequence: CachedSequence, position: int, ending: bool) -> None:
        if point := self.checkpoints.add(sequence.path, sequence.tokens, position, 0, ending):
            self._kept[point] = _pages(sequence, self._span(position))
            self.allocator.hold(self._kept[point])

    def _move(self, sequence: CachedSequence, wanted: range) -> None:
        """Afterwards the sequence holds just these of its pages. Those that it lacked hold anything."""
        held, pages = sequence.window, sequence.window_pages
        if held == wanted:
            return
        self.allocator.release([pages[index] for index in held if index not in wanted])
        pages.extend([0] * (wanted.stop - len(pages)))
        for index in wanted:
            if index not in held:
                while not self.allocator.free:
                    self.checkpoints.drop_oldest()
                pages[index] = self.allocator.take()
        sequence.window = wanted


def _pages(sequence: CachedSequence, span: range) -> Sequence[int]:
    return sequence.window_pages[span.start : span.stop]
