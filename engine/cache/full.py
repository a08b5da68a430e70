"""The group of layers that attend to every position, whose keys and values lie in pages.

The sequence that took a page from the free list is its only writer, and writes only past the tokens that
the index has for it. Others share full pages and copy a partial one, so a prefix can resume at any token.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...kernels.table import PAGE_TOKENS
from .allocator import pages_for
from .group import CachedSequence, CacheGroup, Copy
from .index import Hit, PrefixIndex
from .pool import Pool


class FullGroup(CacheGroup):
    def __init__(self, index: PrefixIndex, pool: Pool, copy: Copy) -> None:
        self._index, self._allocator, self._pool, self._copy = index, index.allocator, pool, copy

    def memory(self) -> dict[str, int]:
        return {"kv": self._pool.whole.region.nbytes}

    def has_room(self, hit: Hit, length: int, running: int) -> bool:
        shared = _full_pages(hit)
        wanted = pages_for(length) - len(shared) + sum(page in self._allocator.idle for page in shared)
        # Leave each running sequence a page to grow into, or this one would soon be pre-empted.
        return wanted + running <= self._allocator.available

    def attach(self, sequence: CachedSequence, hit: Hit) -> None:
        sequence.pages.extend(_full_pages(hit))
        self._allocator.hold(sequence.pages)
        if hit.length % PAGE_TOKENS:
            # Taking a page may evict the source, but nothing has written to it yet.
            source, own = hit.nodes[-1].page, self._take_page()
            sequence.pages.append(own)
            if own != source:
                self._copy(self._pool.row(own), self._pool.row(source))

    def grow(self, sequence: CachedSequence, length: int) -> int:
        while len(sequence.pages) * PAGE_TOKENS < length and self._allocator.available:
            sequence.pages.append(self._take_page())
        return min(length, len(sequence.pages) * PAGE_TOKENS)

    def advance(self, sequence: CachedSequence, stored: int) -> None:
        """No position is ever outdated."""

    def release(self, sequence: CachedSequence, resumes: bool) -> None:
        self._allocator.release(sequence.pages)
        del sequence.pages[:]

    def check_integrity(self, running: Sequence[CachedSequence]) -> None:
        held = (page for sequence in running for page in sequence.pages)
        self._allocator.check_integrity(held, self._index.check_integrity())

    def _take_page(self) -> int:
        if not self._allocator.free:
            self._index.evict_oldest()
        return self._allocator.take()


def _full_pages(hit: Hit) -> list[int]:
    return [node.page for node in hit.nodes[: hit.length // PAGE_TOKENS]]
