"""Copies what the cache in memory has gained to the disk, oldest first, so that what is there is a prefix.

It holds nothing back from eviction. Before each piece it checks that the page or checkpoint is still cached,
and the device's stream orders that copy ahead of whatever may overwrite it.
"""

from __future__ import annotations

import time
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from ....kernels.backend import StagingBlock
from ....kernels.memory import Buffer
from ....kernels.table import PAGE_TOKENS
from ..group import CachedSequence
from ..index import Node
from ..prefix_cache import PrefixCache
from .entry import Notes
from .pieces import Pieces, StagingPool
from .writer import FileWriter, Trail, Unsaved

MOST_TASKS = 4096  # more than this wait only for a disk that hangs

Task = Callable[[], list[Unsaved] | None]  # for the writer's thread; it may find more to save


class _Asked(NamedTuple):
    result: Future[tuple[list[Unsaved], float]]  # with the processor time that it took
    block: StagingBlock | None
    deepest: Node | None  # of the pages that it surveys


class Saver:
    def __init__(self, cache: PrefixCache, writer: FileWriter, pieces: Pieces, blocks: StagingPool) -> None:
        self._cache, self._writer, self._pieces, self._blocks = cache, writer, pieces, blocks
        self._thread = ThreadPoolExecutor(1, "disk-writer")
        self._asked: deque[_Asked] = deque()
        self._queue: OrderedDict[str, Unsaved] = OrderedDict()
        self._copies: Iterator[int] | None = None  # of the entry that is under way
        self._current: Unsaved | None = None
        self._copying: list[tuple[Task, StagingBlock | None]] = []  # tasks that wait for a download, in order
        self._blocks_held = 0
        self._outdated = 0  # how many of `_asked` are from before an erasure
        self._thread.submit(writer.tidy)

    @property
    def busy(self) -> bool:
        return bool(self._asked or self._queue or self._current or self._copying)

    def follow(self, sequence: CachedSequence, trail: Trail) -> None:
        """The sequence has just offered what it has computed."""
        if trail.stopped or len(self._asked) > MOST_TASKS or sequence.computed < PAGE_TOKENS:
            return
        first, end = trail.pages, sequence.computed // PAGE_TOKENS
        along = self._cache.checkpoints.along(sequence.path, sequence.tokens, sequence.computed)
        least = max(trail.start, PAGE_TOKENS)
        points = [point for point in along if point.position >= least and point not in trail.points]
        if first < end or points:
            trail.pages = end
            trail.points.update(points)
            survey = partial(self._writer.survey, trail, first, sequence.path[first:end], points)
            self._ask(survey, deepest=sequence.path[-1])

    def unsaved_pages(self) -> set[int]:
        """Enough of them to tell whether an eviction would cost any: a path is evicted from its end."""
        entries = filter(None, [self._current, *self._queue.values()])
        nodes = [*(entry.node for entry in entries), *(asked.deepest for asked in self._asked)]
        return {node.page for node in nodes if node}

    def collect(self) -> float:
        """Hands on the pieces that were last copied. Gives the processor time of the tasks that ended."""
        for task, block in self._copying:
            if block:
                block.wait()
            self._ask(task, block)
        self._copying, seconds = [], 0.0
        while self._asked and self._asked[0].result.done():
            result, block, _ = self._asked.popleft()
            if block:
                self._blocks.give_back(block)
                self._blocks_held -= 1
            found, taken = result.result()
            seconds += taken
            if self._outdated:
                self._outdated -= 1
            else:
                self._queue.update((entry.name, entry) for entry in found)
        while self._queue and not self._is_wanted(next(iter(self._queue.values()))):
            self._queue.popitem(last=False)
        return seconds

    def copy_piece(self) -> int:
        """Starts one more download, and gives its bytes; or 0. Half of the blocks are left for restoring."""
        while self._blocks.free and self._blocks_held < self._blocks.count // 2:
            if self._copies is None:
                if not self._queue:
                    break
                self._current = self._queue.popitem(last=False)[1]
                self._copies = self._copy(self._current)
            if nbytes := next(self._copies, 0):
                return nbytes
            self._copies = self._current = None
        return 0

    def wait(self, seconds: float) -> None:
        if self._asked:
            wait([self._asked[0].result], seconds)
        elif self._queue and not self._blocks.free:
            time.sleep(max(seconds, 0))

    def erase(self, prefix: str) -> Future[tuple[list[Unsaved], float]]:
        """Forgets all that is unsaved, and deletes the files whose names start so."""
        if self._current:
            self._copying.append((partial(self._writer.discard, self._current), None))
        self.collect()
        self._queue.clear()
        self._copies = self._current = None
        self._outdated = len(self._asked)
        self._ask(partial(self._writer.erase, prefix))
        return self._asked[-1].result

    def close(self) -> None:
        """A file that is unfinished is deleted by the next scan."""
        self._thread.shutdown(cancel_futures=True)

    def _copy(self, entry: Unsaved) -> Iterator[int]:
        history = [replace(span, drafted=None, drafter=None) for span in entry.node.history]
        notes = Notes(entry.name, history, entry.point.replay if entry.point else 0)
        sizes = self._pieces.sizes(entry.end if entry.point else None)
        page, buffers = -1, list[Buffer]()
        for index, nbytes in enumerate(sizes):
            if not self._is_wanted(entry):
                self._copying.append((partial(self._writer.discard, entry), None))
                return
            if entry.node.page != page:  # a longer page with the same start may take its place
                page, buffers = entry.node.page, self._buffers(entry)
            block = self._blocks.take()
            block.download(buffers[index])
            self._blocks_held += 1
            self._copying.append((partial(self._writer.write, entry, notes, sizes, index, block), block))
            yield nbytes

    def _buffers(self, entry: Unsaved) -> list[Buffer]:
        if entry.point:
            return self._pieces.of_state(self._cache.states.rows_of(entry.point), entry.end, entry.node.page)
        return self._pieces.of_page(entry.node.page)

    def _is_wanted(self, entry: Unsaved) -> bool:
        if entry.node not in self._cache.index:
            entry.trail.pages = 0  # if its sequence still runs, that offers pages of its own instead
            return False
        return not entry.trail.stopped and (not entry.point or entry.point in self._cache.checkpoints.kept)

    def _ask(self, task: Task, block: StagingBlock | None = None, deepest: Node | None = None) -> None:
        self._asked.append(_Asked(self._thread.submit(_timed, task), block, deepest))


def _timed(task: Task) -> tuple[list[Unsaved], float]:
    began = time.thread_time()
    return task() or [], time.thread_time() - began
