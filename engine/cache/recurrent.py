"""The group of layers whose state has one size at any length, and lies in a slot.

A slot is free, or a sequence's, or a checkpoint's. A state cannot be wound back, so a prefix resumes
only at a checkpoint.
"""

from __future__ import annotations

from collections.abc import Sequence

from .checkpointed import CheckpointedGroup
from .checkpoints import LEAST_SAVING, Checkpoint, Checkpoints
from .group import CachedSequence, Copy
from .index import Hit, PrefixIndex
from .pool import Pool


class RecurrentGroup(CheckpointedGroup):
    most_rows = 1

    def __init__(self, index: PrefixIndex, pool: Pool, copy: Copy, checkpoints: int) -> None:
        self._index, self.pool, self._copy = index, pool, copy
        # A stack, so that memory that was touched before is used again first.
        self._free_slots = list(reversed(range(pool.whole.rows)))
        self._kept: dict[Checkpoint, int] = {}
        self.checkpoints = Checkpoints(
            index, checkpoints, lambda point: self._free_slots.append(self._kept.pop(point))
        )

    def memory(self) -> dict[str, int]:
        slots, saved = self.pool.whole, self.checkpoints.most
        return {"states": (slots.rows - saved) * slots.stride, "checkpoints": saved * slots.stride}

    def attach(self, sequence: CachedSequence, hit: Hit) -> None:
        sequence.slot, sequence.replay = self._free_slots.pop(), 0
        if hit.length:
            point = self.checkpoints.along(hit.nodes, sequence.tokens, hit.length)[-1]
            self._copy(self.pool.row(sequence.slot), self.pool.row(self._kept[point]))
            sequence.replay = point.replay

    def advance(self, sequence: CachedSequence, stored: int) -> None:
        sequence.replay = sequence.computed - stored
        if not sequence.checkpoints:
            return
        if stored in sequence.checkpoints:
            self._keep_copy(sequence, stored, 0)
        sequence.checkpoints = [position for position in sequence.checkpoints if position > sequence.computed]

    def release(self, sequence: CachedSequence, resumes: bool) -> None:
        """Its slot becomes a checkpoint without a copy."""
        point = None
        if resumes and sequence.computed >= LEAST_SAVING:
            point = self.checkpoints.add(
                sequence.path, sequence.tokens, sequence.computed, sequence.replay, ending=True
            )
        if point:
            self._kept[point] = sequence.slot
        else:
            self._free_slots.append(sequence.slot)

    def row_count(self, position: int) -> int:
        return 1

    def rows_of(self, point: Checkpoint) -> Sequence[int]:
        return [self._kept[point]]

    def rows_to_fill(self, sequence: CachedSequence, position: int) -> Sequence[int]:
        return [sequence.slot]

    def keep_restored(self, sequence: CachedSequence) -> None:
        self._keep_copy(sequence, sequence.computed, sequence.replay)

    def check_integrity(self, running: Sequence[CachedSequence]) -> None:
        kept = self.checkpoints.kept
        assert len(kept) <= self.checkpoints.most and all(point.node in self._index for point in kept)
        slots = [*self._free_slots, *(sequence.slot for sequence in running), *map(self._kept.get, kept)]
        assert len(slots) == self.pool.whole.rows and set(slots) == set(range(len(slots)))

    def _keep_copy(self, sequence: CachedSequence, position: int, replay: int) -> None:
        if point := self.checkpoints.add(sequence.path, sequence.tokens, position, replay, ending=False):
            self._kept[point] = self._free_slots.pop()
            self._copy(self.pool.row(self._kept[point]), self.pool.row(sequence.slot))
