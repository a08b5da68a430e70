"""Pages and states travel between device and disk in pieces, each through one block of staging."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

from ....kernels.backend import Backend, StagingBlock
from ....kernels.memory import Buffer
from ....kernels.table import PAGE_TOKENS
from ..pool import Pool
from ..prefix_cache import PrefixCache

SMALLEST_PIECE, LARGEST_PIECE = 2**20, 2**23  # part of the format
STAGING_BYTES, MOST_BLOCKS = 2**27, 64


class Pieces:
    def __init__(self, cache: PrefixCache) -> None:
        self._pages, self.states = cache.pools.pages, cache.states
        self.page_bytes, row_bytes = self._pages.whole.stride, self.states.pool.whole.stride
        self.state_bytes = self.states.most_rows * row_bytes
        self.size = min(max(self.page_bytes, SMALLEST_PIECE), LARGEST_PIECE)

    def of_page(self, page: int) -> list[Buffer]:
        return self._of_row(self._pages, page)

    def of_state(self, rows: Sequence[int], position: int, last_page: int) -> list[Buffer]:
        """`last_page` holds the position before. If it is full, it has a file of its own."""
        unfinished = self.of_page(last_page) if position % PAGE_TOKENS else []
        return [piece for row in rows for piece in self._of_row(self.states.pool, row)] + unfinished

    def sizes(self, state_at: int | None) -> list[int]:
        """Of the pieces of a page, or of the state at a position."""
        if state_at is None:
            return [piece.nbytes for piece in self.of_page(0)]
        return [piece.nbytes for piece in self.of_state([0] * self.states.row_count(state_at), state_at, 0)]

    def _of_row(self, pool: Pool, index: int) -> list[Buffer]:
        row = pool.row(index)
        starts = range(0, row.width, self.size)
        return [row.columns(min(self.size, row.width - start), start) for start in starts]


class StagingPool:
    """Any thread may give a block back."""

    def __init__(self, backend: Backend, size: int) -> None:
        self.count = min(STAGING_BYTES // size, MOST_BLOCKS)
        self.free: deque[StagingBlock] = deque(backend.staging(size) for _ in range(self.count))

    def take(self) -> StagingBlock:
        """The one that has been free the longest, whose last upload has most likely ended."""
        block = self.free.popleft()
        block.wait()
        return block

    def give_back(self, block: StagingBlock) -> None:
        self.free.append(block)
