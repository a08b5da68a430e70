"""A model's cache groups, taken together: a prefix is reusable as far as all of them can resume it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from .checkpointed import CheckpointedGroup
from .checkpoints import Checkpoints
from .full import FullGroup
from .group import CachedSequence, CacheGroup, Copy
from .index import Hit, PrefixIndex
from .pool import Pools
from .recurrent import RecurrentGroup
from .sliding import SlidingGroup


class PrefixCache:
    def __init__(self, pools: Pools, copy: Copy, checkpoints: int, window: int = 0) -> None:
        self.pools = pools
        self.on_offer: Callable[[CachedSequence], None] = lambda _: None  # its path and checkpoints are new
        self.index = index = PrefixIndex(pools.pages.whole.rows)
        self.pages = index.allocator
        self.states: CheckpointedGroup
        if window:
            assert not pools.slots.whole.stride, "beside slots, windows keep their pages"
            self.states = SlidingGroup(index, pools.windows, copy, window, checkpoints)
        else:
            self.states = RecurrentGroup(index, pools.slots, copy, checkpoints)
        # The full group comes last: in taking a page it may evict what the others were to copy.
        self.groups: list[CacheGroup] = [FullGroup(index, pools.pages, copy)]
        if self.states.pool.whole.stride:
            self.groups.insert(0, self.states)

    @property
    def checkpoints(self) -> Checkpoints:
        return self.states.checkpoints

    @property
    def checkpoint_count(self) -> int:
        return len(self.checkpoints.kept)

    def memory(self) -> dict[str, int]:
        lines = dict.fromkeys(("kv", "states", "checkpoints"), 0)
        return lines | {name: nbytes for group in self.groups for name, nbytes in group.memory().items()}

    def join(self, sequence: CachedSequence, reusable: int, running: int) -> Hit | None:
        """Gives a sequence room for its tokens, with up to `reusable` of them computed; or else None."""
        hit = self.index.find(sequence.tokens, reusable)
        for group in self.groups:
            hit = group.resumable(hit, sequence.tokens)
        if not all(group.has_room(hit, len(sequence.tokens), running) for group in self.groups):
            return None
        sequence.computed, sequence.history = hit.length, hit.history()
        for group in self.groups:
            group.attach(sequence, hit)
        self.grow(sequence, len(sequence.tokens))
        return hit

    def offer_restored(self, sequence: CachedSequence) -> None:
        """Its own pages and state were filled from disk, as far as it says that it has computed."""
        self._publish(sequence)
        self.states.keep_restored(sequence)
        self.on_offer(sequence)

    def grow(self, sequence: CachedSequence, length: int) -> int:
        """Makes room for up to `length` positions, and says how many have it."""
        for group in self.groups:
            length = group.grow(sequence, length)
        return length

    def prepare(self, sequence: CachedSequence, end: int) -> None:
        for group in self.groups:
            group.prepare(sequence, end)

    def advance(self, sequence: CachedSequence, stored: int, offer: bool) -> None:
        """Follows a step. With `offer`, others may use what the sequence has computed so far."""
        if offer:
            self._publish(sequence)
        for group in self.groups:
            group.advance(sequence, stored)
        if offer:
            self.on_offer(sequence)

    def leave(self, sequence: CachedSequence, resumes: bool) -> None:
        """Its positions stay cached. If `resumes`, a later prompt may go on from its very end."""
        self._publish(sequence)
        for group in self.groups:
            group.release(sequence, resumes)
        self.on_offer(sequence)
        self.index.touch(sequence.path)
        sequence.computed, sequence.history, sequence.path = 0, [], []

    def drop_idle(self) -> None:
        while self.pages.idle:
            self.index.evict_oldest()

    def check_integrity(self, running: Sequence[CachedSequence]) -> None:
        for group in self.groups:
            group.check_integrity(running)

    def _publish(self, sequence: CachedSequence) -> None:
        self.index.publish(
            sequence.path, sequence.tokens, sequence.computed, sequence.pages, sequence.history
        )
