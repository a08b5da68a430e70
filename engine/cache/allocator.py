"""Counts who holds each page, and keeps the idle ones in the order of eviction."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Sequence

from ...kernels.table import PAGE_TOKENS


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE_TOKENS)


class PageAllocator:
    """A page is free, or held by sequences, or cached, or both of the last two. Cached alone, it is idle."""

    def __init__(self, pages: int) -> None:
        # A stack, so that memory that was touched before is used again first.
        self.free = list(reversed(range(pages)))
        self.idle: OrderedDict[int, None] = OrderedDict()  # least recently used first
        self._holders = [0] * pages
        self._cached: set[int] = set()

    @property
    def available(self) -> int:
        return len(self.free) + len(self.idle)

    @property
    def held(self) -> int:
        return len(self._holders) - self.available

    def take(self) -> int:
        page = self.free.pop()
        self._holders[page] = 1
        return page

    def hold(self, pages: Iterable[int]) -> None:
        for page in pages:
            self._holders[page] += 1
            self.idle.pop(page, None)

    def release(self, pages: Sequence[int]) -> None:
        for page in reversed(pages):
            self._holders[page] -= 1
            if not self._holders[page]:
                if page in self._cached:
                    self.idle[page] = None
                else:
                    self.free.append(page)

    def cache(self, page: int) -> None:
        self._cached.add(page)

    def uncache(self, page: int) -> None:
        self._cached.remove(page)
        if page in self.idle:
            del self.idle[page]
            self.free.append(page)

    def touch(self, page: int) -> None:
        if page in self.idle:
            self.idle.move_to_end(page)

    def check_integrity(self, held: Iterable[int], cached: set[int]) -> None:
        holders = [0] * len(self._holders)
        for page in held:
            holders[page] += 1
        unheld = {page for page, count in enumerate(holders) if not count}
        assert holders == self._holders and cached == self._cached
        assert set(self.idle) == unheld & cached and sorted(self.free) == sorted(unheld - cached)
