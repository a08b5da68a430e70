"""What the groups that forget their past share: a prefix resumes only where a checkpoint was taken."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

from ...kernels.table import PAGE_TOKENS
from .checkpoints import Checkpoint, Checkpoints
from .group import CachedSequence, CacheGroup
from .index import Hit
from .pool import Pool


class CheckpointedGroup(CacheGroup):
    """A state is what these layers need to go on from a position. It lies in some rows of the pool."""

    pool: Pool
    checkpoints: Checkpoints
    most_rows: int  # of one state

    def resumable(self, hit: Hit, tokens: list[int]) -> Hit:
        point = self.checkpoints.use_deepest(hit.nodes, tokens, hit.length)
        if not point:
            return Hit(0, [], hit.fork)
        return Hit(point.position, [*hit.nodes[: (point.position - 1) // PAGE_TOKENS], point.node], hit.fork)

    @abstractmethod
    def row_count(self, position: int) -> int: ...

    @abstractmethod
    def rows_of(self, point: Checkpoint) -> Sequence[int]: ...

    @abstractmethod
    def rows_to_fill(self, sequence: CachedSequence, position: int) -> Sequence[int]:
        """For a state that comes from elsewhere. The one that the sequence joined with is lost."""

    @abstractmethod
    def keep_restored(self, sequence: CachedSequence) -> None:
        """Makes a checkpoint of the state that those rows were filled with."""
