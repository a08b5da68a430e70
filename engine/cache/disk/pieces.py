"""Pages and slots travel between device and disk in pieces, each through one block of staging."""

from __future__ import annotations

from collections import deque

from ....kernels.backend import Backend, StagingBlock
from ....kernels.memory import Buffer
from ....kernels.table import PAGE_TOKENS
from ..pool import Pool, Pools

SMALLEST_PIECE, LARGEST_PIECE = 2**20, 2**23  # part of the format
STAGING_BYTES, MOST_BLOCKS = 2**27, 64


class Pieces:
    def __init__(self, pools: Pools) -> None:
        self._pools = pools
        self.page_bytes, self.slot_bytes = pools.pages.whole.stride, pools.slots.whole.stride
        self.size = min(max(self.page_bytes, SMALLEST_PIECE), LARGEST_PIECE)

    def of_page(self, page: int) -> list[Buffer]:
        return self._of_row(self._pools.pages, page)

    def of_state(self, slot: int, position: int, last_page: int) -> list[Buffer]:
        """`last_page` holds the position before. If it is full, it has a file of its own."""
        unfinished = self.of_page(last_page) if position % PAGE_TOKENS else []
        return self._of_row(self._pools.slots, slot) + unfinished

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
