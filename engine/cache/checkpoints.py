"""Saved states: where to take one, which a prompt can use, and which gives way."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter

from ...kernels.memory import round_up
from ...kernels.table import PAGE_TOKENS
from ..protocol import Job
from .index import Hit, Node, PrefixIndex

LEAST_SAVING = 16  # a checkpoint must spare later prompts at least this many tokens
LEAST_EDIT_SAVING = 256  # and this many, if it is taken only in case of an edit
INTERVAL = 4096  # four times as far apart after the eighth
SPARE_AGEING = 8  # how much sooner a checkpoint goes if another can stand in for it


@dataclass(eq=False, slots=True)
class Checkpoint:
    """It dies with the node of its last token."""

    node: Node
    position: int
    replay: int
    ending: bool  # of a reply, which a follow-up reaches only if its history is rendered unchanged
    used: int
    branches: int = 0  # checkpoints, other than endings, that were taken next after this one

    @property
    def spare(self) -> bool:
        """A chat needs only its latest checkpoint; one from which several chats part is worth more."""
        return self.ending or self.branches == 1


def checkpoint_positions(job: Job, hit: Hit, length: int, step_rows: int) -> list[int]:
    """For a prompt that is read from the hit's end to `length`. Guesses count only where they save enough."""
    start = hit.length
    periodic = *range(0, 8 * INTERVAL, INTERVAL), *range(8 * INTERVAL, length, 4 * INTERVAL)
    chosen = {start, *(position for position in job.checkpoints if start < position < length)}
    for position in (hit.fork, len(job.prompt) - 1, *periodic):
        nearest = max(earlier for earlier in chosen if earlier <= max(position, start))
        if nearest + LEAST_SAVING <= position < length:
            chosen.add(position)
    if job.use_cache:
        for before, after in pairwise(sorted(chosen)):
            chosen.update(_against_edits(before, after, length, step_rows))
    return sorted(chosen - {start})


def _against_edits(before: int, after: int, length: int, step_rows: int) -> Iterator[int]:
    """More between two, so that an edit in the second half of a prompt reuses 2/3 of what precedes it."""
    while after > length // 2 and (least := -(-2 * after // 3)) - before >= LEAST_EDIT_SAVING:
        # A step's end costs no step of its own. A half or a quarter of one at least leaves full buckets.
        ends = (before + round_up(least - before, -(-step_rows // parts)) for parts in (1, 2, 4, 8))
        after = next((end for end in ends if end < after - PAGE_TOKENS), round_up(least, PAGE_TOKENS))
        yield after


class Checkpoints:
    def __init__(self, index: PrefixIndex, most: int, on_drop: Callable[[Checkpoint], None]) -> None:
        self.most, self._index, self._on_drop = most, index, on_drop
        self.kept: list[Checkpoint] = []
        self._clock = 0  # counts checkpoints taken
        index.after_eviction.append(self._drop_orphans)

    def along(self, path: list[Node], tokens: list[int], length: int) -> list[Checkpoint]:
        """Those within the first `length` of these tokens, shallowest first."""

        def on_path(point: Checkpoint) -> bool:
            depth, offset = divmod(point.position - 1, PAGE_TOKENS)
            tail = tuple(tokens[point.position - 1 - offset : point.position])
            return point.node.parent is path[depth].parent and point.node.tokens[: offset + 1] == tail

        points = (point for point in self.kept if point.position <= length and on_path(point))
        return sorted(points, key=attrgetter("position"))

    def use_deepest(self, path: list[Node], tokens: list[int], length: int) -> Checkpoint | None:
        usable = self.along(path, tokens, length)
        for point in usable:
            if point is usable[-1] or not point.spare:
                point.used = self._clock
                self._index.touch([point.node])  # it may lie off this path, in the chat that took it
        return usable[-1] if usable else None

    def add(
        self, path: list[Node], tokens: list[int], position: int, replay: int, ending: bool
    ) -> Checkpoint | None:
        """A new checkpoint, whose state the caller must keep; or None if there is one already, or no room."""
        earlier = self.along(path, tokens, position)
        if earlier and earlier[-1].position == position:
            earlier[-1].used, earlier[-1].ending = self._clock, earlier[-1].ending and ending
            return None
        if not self.most:
            return None
        self._clock += 1
        lineage = [point for point in earlier if not point.ending]
        if lineage and not ending:
            lineage[-1].branches += 1
        if len(self.kept) == self.most:
            self.drop_oldest()
        node = path[(position - 1) // PAGE_TOKENS]
        self.kept.append(Checkpoint(node, position, replay, ending, self._clock))
        return self.kept[-1]

    def drop_oldest(self) -> None:
        self._drop(max(self.kept, key=self._age))

    def _age(self, point: Checkpoint) -> int:
        return (self._clock - point.used) * (SPARE_AGEING if point.spare else 1)

    def _drop(self, point: Checkpoint) -> None:
        self.kept.remove(point)
        self._on_drop(point)

    def _drop_orphans(self) -> None:
        for point in [point for point in self.kept if point.node not in self._index]:
            self._drop(point)
