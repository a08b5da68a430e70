"""The group of layers whose state has one size at any length, and lies in a slot.

A slot is free, or a sequence's, or a checkpoint's. A state cannot be wound back, so a prefix resumes
only at a checkpoint.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...kernels.table import PAGE_TOKENS
from .checkpoints import LEAST_SAVING, Checkpoints
from .group import CachedSequence, CacheGroup, Copy
from .index import Hit, PrefixIndex
from .pool import Pool


class RecurrentGroup(CacheGroup):
    def __init__(self, index: PrefixIndex, pool: Pool, copy: Copy, checkpoints: int) -> None:
        self._index, self._pool, self._copy = index, pool, copy
        # A stack, so that memory that was touched before is used again first.
        self._free_slots = list(reversed(range(pool.whole.rows)))
        self.checkpoints = Checkpoints(index, checkpoints, self._free_slots)

    def memory(self) -> dict[str, int]:
        slots, saved = self._pool.whole, self.checkpoints.most
        return {"states": (slots.rows - saved) * slots.stride, "checkpoints": saved * slots.stride}

    def resumable(self, hit: Hit, tokens: list[int]) -> Hit:
        point = self.checkpoints.use_deepest(hit.nodes, tokens, hit.length)
        if not point:
            return Hit(0, [], hit.fork)
        return Hit(point.position, [*hit.nodes[: (point.position - 1) // PAGE_TOKENS], point.node], hit.fork)

    def attach(self, sequence: CachedSequence, hit: Hit) -> None:
        sequence.slot, sequence.replay = self._free_slots.pop(), 0
        if hit.length:
            point = self.checkpoints.along(hit.nodes, sequence.tokens, hit.length)[-1]
            self._copy(self._pool.row(sequence.slot), self._pool.row(point.slot))
            sequence.replay = point.replay

    def keep_restored(self, sequence: CachedSequence) -> None:
        """Makes a checkpoint of a state that came from elsewhere."""
        path, position = sequence.path, sequence.computed
        if point := self.checkpoints.add(path, sequence.tokens, position, sequence.replay, ending=False):
            self._copy(self._pool.row(point.slot), self._pool.row(sequence.slot))

    def advance(self, sequence: CachedSequence, stored: int) -> None:
        sequence.replay = sequence.computed - stored
        if not sequence.checkpoints:
            return
        if stored in sequence.checkpoints and (
            point := self.checkpoints.add(sequence.path, sequence.tokens, stored, 0, ending=False)
        ):
            self._copy(self._pool.row(point.slot), self._pool.row(sequence.slot))
        sequence.checkpoints = [position for position in sequence.checkpoints if position > sequence.computed]

    def release(self, sequence: CachedSequence, resumes: bool) -> None:
        """Its slot becomes a checkpoint without a copy."""
        if resumes and sequence.computed >= LEAST_SAVING:
            point = self.checkpoints.add(
                sequence.path, sequence.tokens, sequence.computed, sequence.replay, ending=True
            )
            if point:
                point.slot, sequence.slot = sequence.slot, point.slot
        self._free_slots.append(sequence.slot)

    def check_integrity(self, running: Sequence[CachedSequence]) -> None:
        kept = self.checkpoints.kept
        assert len(kept) <= self.checkpoints.most and all(point.node in self._index for point in kept)
        slots = [*self._free_slots, *(sequence.slot for sequence in running), *(point.slot for point in kept)]
        assert sorted(slots) == list(range(self._pool.whole.rows))
