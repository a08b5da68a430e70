"""Fills a sequence's own pages and state from disk, a little between steps, while other threads read.

Pages come first and the state last. So when a page fails, an earlier state can still go with those before it.
"""

from __future__ import annotations

import logging
import time
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, NamedTuple

from ....kernels.backend import StagingBlock
from ....kernels.memory import Buffer
from ....kernels.table import PAGE_TOKENS
from ...protocol import DiskTraffic, Span
from ..checkpoints import LEAST_SAVING
from ..group import CachedSequence
from ..index import Hit, join_histories
from .entry import Notes, UnsoundEntry, read_piece
from .folder import DiskFolder
from .names import FileNames
from .pieces import Pieces, StagingPool
from .speeds import DiskSpeeds

READERS = 8
GRACE = 2.0  # seconds before a restore's own pace is held against it
LONGEST_STALL = 10.0  # seconds without a byte, which a sleeping hard disk may need

log = logging.getLogger(__name__)


class Restored(NamedTuple):
    """What a sequence now has, whatever part of it came from disk."""

    length: int
    history: list[Span]
    replay: int
    spoilt: bool = False  # it no longer has the state that it joined with, nor any other


class _File(NamedTuple):
    name: str
    buffers: list[Buffer]


class _Read(NamedTuple):
    result: Future[Notes | None]
    block: StagingBlock
    file: _File
    index_in_file: int


# Each yield lets the engine go on. It names the future that is awaited, if any.
Steps = Generator[Future[Any] | None, None, Any]


@dataclass(eq=False)
class Restore:
    sequence: CachedSequence
    names: FileNames
    hit: Hit
    reusable: int
    fault: str = ""  # the first file that was unsound or unreadable; there may be more
    unsound: set[str] = field(default_factory=set)
    nbytes: int = 0
    wanted_bytes: int = 0
    wanted_tokens: int = 0
    seconds: float = 0.0  # that the engine has given to it; other sequences' steps are no fault of the disk's
    progressed: float = field(default_factory=time.monotonic)
    given_up: bool = False


class Restorer:
    def __init__(self, folder: DiskFolder, pieces: Pieces, blocks: StagingPool, speeds: DiskSpeeds) -> None:
        self._folder, self._pieces, self._blocks, self._speeds = folder, pieces, blocks, speeds
        self._readers = ThreadPoolExecutor(READERS, "disk-reader")
        self._running: dict[Restore, Steps] = {}
        self._traffic = DiskTraffic()

    def begin(self, restore: Restore) -> bool:
        """Says whether the disk is worth a look."""
        if not self._is_worth(restore, restore.reusable) or restore.reusable < PAGE_TOKENS:
            return False
        self._running[restore] = self._restore(restore)
        return True

    def drop(self, restore: Restore) -> None:
        self._running.pop(restore).close()

    def work(self, seconds: float, traffic: DiskTraffic) -> list[tuple[Restore, Restored]]:
        """For about so long, or until one has ended. Each takes its turn, a piece at a time."""
        self._traffic, now = traffic, time.monotonic()
        until = now + seconds
        ended: list[tuple[Restore, Restored]] = []
        while self._running:
            awaited, before, now = [], now, time.monotonic()
            for restore, steps in list(self._running.items()):
                restore.seconds += now - before
                try:
                    awaited.append(next(steps))
                except StopIteration as stop:
                    del self._running[restore]
                    ended.append((restore, stop.value))
            if ended or now >= until:
                break
            if all(awaited):
                wait(filter(None, awaited), until - now, FIRST_COMPLETED)
        return ended

    def close(self) -> None:
        self._readers.shutdown(cancel_futures=True)

    def _restore(self, restore: Restore) -> Steps:
        sequence, hit, pieces = restore.sequence, restore.hit, self._pieces
        result = Restored(hit.length, sequence.history, sequence.replay)
        histories = [node.history for node in hit.nodes[: hit.length // PAGE_TOKENS]]
        first = len(histories)
        looking = self._readers.submit(self._look_up, restore, first)
        if (yield from self._await(restore, looking)) and (found := looking.result()):
            names, states = found
            target = states[-1] if states else min((first + len(names)) * PAGE_TOKENS, restore.reusable)
            if not self._is_worth(restore, target):
                return result
            restore.wanted_bytes, restore.wanted_tokens = self._bytes_to(hit, target), target - hit.length
            names = names[: target // PAGE_TOKENS - first] if states else names
            files = (_File(name, pieces.of_page(sequence.pages[i])) for i, name in enumerate(names, first))
            histories += (notes.history for notes in (yield from self._read(restore, files)))
            reach = min(len(histories) * PAGE_TOKENS, restore.reusable)
            if states:
                result = yield from self._restore_state(restore, states, histories, result)
            elif reach > hit.length:
                result = Restored(reach, join_histories(histories, reach), 0)
        if restore.fault:
            log.warning("part of a prompt is computed again, since a file is of no use: %s", restore.fault)
            self._traffic.read_faults += 1
        if restore.nbytes or restore.given_up:
            self._speeds.read(restore.nbytes, restore.seconds)
        return result

    def _restore_state(
        self, restore: Restore, states: list[int], histories: list[list[Span]], joined: Restored
    ) -> Steps:
        """The deepest that is sound and has its pages."""
        sequence, tried = restore.sequence, False
        for position in reversed(states):
            whole = position // PAGE_TOKENS
            if whole <= len(histories) and not restore.given_up:
                rows, tried = self._pieces.states.rows_to_fill(sequence, position), True
                buffers = self._pieces.of_state(rows, position, sequence.pages[whole])
                for notes in (
                    yield from self._read(restore, [_File(restore.names.state(position), buffers)])
                ):
                    unfinished = [notes.history] if position % PAGE_TOKENS else []
                    history = join_histories(histories[:whole] + unfinished, position)
                    return Restored(position, history, notes.replay)
        # At position 0 a state is ignored.
        return joined._replace(spoilt=tried and joined.length > 0)

    def _look_up(self, restore: Restore, first: int) -> tuple[list[str], list[int]] | None:
        """In a reader. The pages from `first` on that are there, and the states that they lead to."""
        names, most = restore.names, restore.reusable
        pages = list(takewhile(self._folder.has, names.pages(first, (most + 1) // PAGE_TOKENS)))
        if not self._pieces.state_bytes:
            return (pages, []) if pages else None
        most = min(most, (first + len(pages) + 1) * PAGE_TOKENS - 1)
        try:
            states = [at for at in names.states_among(self._folder.states(), most) if at > restore.hit.length]
        except OSError:
            return None
        return (pages, states) if states else None

    def _read(self, restore: Restore, files: Iterable[_File]) -> Steps:
        """Copies files to the device in order, up to the first that fails. Gives the notes of the others."""
        wanted = ((file, index) for file in files for index in range(len(file.buffers)))
        reads: deque[_Read] = deque()
        done: list[Notes] = []
        upcoming, first_notes = next(wanted, None), None
        try:
            while upcoming or reads:
                while upcoming and self._blocks.free and len(reads) * len(self._running) < self._blocks.count:
                    reads.append(self._start_read(restore, *upcoming))
                    upcoming = next(wanted, None)
                if not reads:  # others have all the blocks
                    if self._gives_up(restore):
                        break
                    yield Future()
                    continue
                if not (yield from self._await(restore, reads[0].result)):
                    break
                result, block, file, index = reads[0]
                notes = result.result()
                if notes is None and file.name in restore.unsound:
                    # Not left to its reader: an abandoned one may end after the file has been mended.
                    yield from self._await(restore, self._readers.submit(self._folder.remove, file.name))
                # Another server may have replaced the file between two of its pieces.
                if notes is None or (index and notes != first_notes):
                    break
                block.upload(file.buffers[index])
                self._blocks.give_back(reads.popleft().block)
                self._speeds.token_seconds = self._speeds.token_seconds or notes.token_seconds
                first_notes, restore.progressed = notes, time.monotonic()
                restore.nbytes += file.buffers[index].nbytes
                self._traffic.read += file.buffers[index].nbytes
                if index == len(file.buffers) - 1:
                    done.append(notes)
                yield None
        finally:
            for read in reads:
                self._abandon(read)
        return done

    def _start_read(self, restore: Restore, file: _File, index: int) -> _Read:
        block = self._blocks.take()
        return _Read(self._readers.submit(self._read_piece, restore, file, index, block), block, file, index)

    def _read_piece(self, restore: Restore, file: _File, index: int, block: StagingBlock) -> Notes | None:
        """In a reader."""
        path, sizes = self._folder.path / file.name, [buffer.nbytes for buffer in file.buffers]
        try:
            return read_piece(path, file.name, sizes, index, block.bytes.data)
        except FileNotFoundError:  # it gave way to another, or the cache was cleared
            pass
        except (UnsoundEntry, OSError) as error:
            restore.fault = restore.fault or f"{path}: {error}"
            if isinstance(error, UnsoundEntry):
                restore.unsound.add(file.name)
        return None

    def _abandon(self, read: _Read) -> None:
        read.result.cancel()
        read.result.add_done_callback(lambda _: self._blocks.give_back(read.block))

    def _await(self, restore: Restore, future: Future[Any]) -> Steps:
        """Says whether it ended in time."""
        while not future.done():
            if self._gives_up(restore):
                future.cancel()
                return False
            yield future
        return True

    def _gives_up(self, restore: Restore) -> bool:
        left = restore.wanted_bytes - restore.nbytes
        restore.given_up = time.monotonic() - restore.progressed > LONGEST_STALL
        if restore.seconds > GRACE and restore.nbytes and left > 0:
            # Pages count one by one, and a state only with all its pages.
            share = 1 if self._pieces.state_bytes else left / restore.wanted_bytes
            tokens, rate = int(restore.wanted_tokens * share), restore.nbytes / restore.seconds
            restore.given_up |= not self._speeds.worth_reading(left, tokens, rate)
        if restore.given_up:
            log.warning("%s is slower than computing, so the rest of a prompt is computed", self._folder.path)
        return restore.given_up

    def _is_worth(self, restore: Restore, length: int) -> bool:
        tokens = length - restore.hit.length
        return tokens >= LEAST_SAVING and self._speeds.worth_reading(
            self._bytes_to(restore.hit, length), tokens
        )

    def _bytes_to(self, hit: Hit, length: int) -> int:
        pages = -(-length // PAGE_TOKENS) - hit.length // PAGE_TOKENS
        return pages * self._pieces.page_bytes + self._pieces.state_bytes
