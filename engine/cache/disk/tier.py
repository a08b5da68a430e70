"""What the engine sees of the cache on disk, and how much of its time that may take."""

from __future__ import annotations

import time
from concurrent.futures import Future
from itertools import islice
from typing import Any

from ....kernels.backend import GPU_KINDS, LAYOUT_VERSION, Backend
from ....kernels.storage import digest
from ...protocol import DiskTraffic
from ..allocator import pages_for
from ..group import CachedSequence
from ..index import Hit
from ..prefix_cache import PrefixCache
from .entry import FORMAT
from .folder import DiskFolder
from .names import FileNames, prefix_of
from .pieces import Pieces, StagingPool
from .restoring import Restore, Restored, Restorer
from .saving import Saver
from .speeds import DiskSpeeds
from .writer import FileWriter, Trail

SAVING_SHARE = 0.015  # of the time that steps take
RESTORING_SHARE = 0.1
MOST_SAVED_UP = 0.002  # seconds of saving that quiet steps may put by
LEAST_RESTORING = 0.001  # seconds, so that a look at the disk seldom costs a request a step
IDLE_RESTORING, IDLE_SAVING = 0.02, 0.002  # seconds before an idle engine looks for commands again
DOWNLOAD_RATE = 20e9  # bytes a second; a GPU's stream runs nothing else meanwhile


class DiskTier:
    def __init__(self, folder: DiskFolder, cache: PrefixCache, backend: Backend, fingerprint: str) -> None:
        layout = str(LAYOUT_VERSION), backend.layout, *cache.pools.layouts
        self._space = digest(str(FORMAT), fingerprint, *layout)
        self._folder, self._cache, self.speeds = folder, cache, DiskSpeeds()
        self._shares_cores = backend.kind not in GPU_KINDS
        pieces = Pieces(cache)
        blocks = StagingPool(backend, pieces.size)
        self._writer = FileWriter(folder, pieces, self.speeds)
        self._saver = Saver(cache, self._writer, pieces, blocks)
        self._restorer = Restorer(folder, pieces, blocks, self.speeds)
        self._trails: dict[CachedSequence, Trail] = {}
        self.restoring: dict[CachedSequence, Restore] = {}
        self._erasure: Future[Any] | None = None
        self._credit = self._step_seconds = 0.0
        self._traffic, self._reported = DiskTraffic(), (0, 0, 0)
        cache.on_offer = self._offered

    @property
    def saving(self) -> bool:
        return self._saver.busy

    def would_lose(self, sequence: CachedSequence, reusable: int) -> bool:
        """Whether making room for this sequence would evict pages that are about to be saved."""
        pages = self._cache.pages
        short = pages_for(len(sequence.tokens)) - len(pages.free)
        if short <= 0 or not (unsaved := self._saver.unsaved_pages()):
            return False
        shared = {node.page for node in self._cache.index.find(sequence.tokens, reusable).nodes}
        others = (page for page in pages.idle if page not in shared)
        return not unsaved.isdisjoint(islice(others, max(0, short - len(shared))))

    def join(self, sequence: CachedSequence, hit: Hit, reusable: int, after_fault: bool) -> None:
        """From now on the sequence is saved. If the disk may have more of it, it is among `restoring`."""
        names = FileNames(self._space, sequence.tokens)
        self._trails[sequence] = Trail(names, hit.length, suspect=after_fault)
        if after_fault or (self._erasure and not self._erasure.done()):
            return
        restore = Restore(sequence, names, hit, reusable)
        if self._restorer.begin(restore):
            self.restoring[sequence] = restore

    def leave(self, sequence: CachedSequence) -> None:
        self._trails.pop(sequence, None)
        if restore := self.restoring.pop(sequence, None):
            self._restorer.drop(restore)

    def restore(self, idle: bool) -> list[tuple[Restore, Restored]]:
        """Works on the restores, for a moment if other sequences wait. Gives those that have ended."""
        seconds = IDLE_RESTORING if idle else max(LEAST_RESTORING, RESTORING_SHARE * self._step_seconds)
        ended = self._restorer.work(seconds, self._traffic)
        for restore, restored in ended:
            trail = self._trails[restore.sequence]
            trail.start, trail.suspect = restored.length, bool(restore.fault)
            del self.restoring[restore.sequence]
        return ended

    def stepped(self, seconds: float, prompt_rows: int) -> None:
        self.speeds.computed(prompt_rows, seconds)
        self._step_seconds = seconds
        self._credit = min(self._credit, MOST_SAVED_UP) + SAVING_SHARE * seconds

    def save_beside_step(self) -> None:
        """As much as the steps so far have paid for. On a GPU, the copies queue behind the running step."""
        if not self._saver.busy:
            return
        began = time.thread_time()
        writing = self._saver.collect()
        self._credit -= writing * self._shares_cores
        while self._credit > time.thread_time() - began and (nbytes := self._saver.copy_piece()):
            self._credit -= nbytes / DOWNLOAD_RATE
        self._credit -= time.thread_time() - began

    def save_while_idle(self) -> None:
        """At full speed, for a moment."""
        until = time.monotonic() + IDLE_SAVING
        self._saver.collect()
        while time.monotonic() < until and self._saver.copy_piece():
            pass
        self._saver.collect()
        self._saver.wait(0 if self.restoring else until - time.monotonic())
        self._credit = 0.0

    def erase(self) -> None:
        """Deletes this model's files. Running sequences are saved afresh."""
        self._erasure = self._saver.erase(prefix_of(self._space))
        self._trails = {sequence: Trail(trail.names, trail.start) for sequence, trail in self._trails.items()}

    def traffic(self) -> DiskTraffic | None:
        """Since it was last asked; None if nothing has changed."""
        now = written, faults, used = self._writer.written, self._writer.faults, self._folder.used
        traffic = self._traffic
        if now == self._reported and not (traffic.read or traffic.read_faults):
            return None
        traffic.written, traffic.write_faults = written - self._reported[0], faults - self._reported[1]
        traffic.used, self._traffic, self._reported = max(used, 0), DiskTraffic(), now
        return traffic

    def close(self) -> None:
        self._restorer.close()
        self._saver.close()

    def _offered(self, sequence: CachedSequence) -> None:
        if sequence not in self.restoring and (trail := self._trails.get(sequence)):
            self._saver.follow(sequence, trail)
