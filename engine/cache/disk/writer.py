"""The saver's work with files. One thread runs all of it, in the order in which it was asked for."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from ....kernels.backend import StagingBlock
from ....kernels.table import PAGE_TOKENS
from ..allocator import pages_for
from ..checkpoints import Checkpoint
from ..index import Node
from .entry import EntryWriter, Notes, UnsoundEntry, read_piece
from .folder import DiskFolder, PartialFile
from .names import FileNames
from .pieces import Pieces
from .speeds import DiskSpeeds

AGE_PER_PAGE = 1000  # nanoseconds by which a page counts as older than the one before it

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Trail:
    """How far one sequence has been saved."""

    names: FileNames
    start: int  # checkpoints before this are other requests' business
    stamp: int = field(default_factory=time.time_ns)
    pages: int = 0  # these and the next have been handed to the writer
    points: set[Checkpoint] = field(default_factory=set)
    last_state: int = 0  # the deepest that is about to be written, other than at a reply's end
    suspect: bool = False  # its files are read and checked, not only looked for
    stopped: bool = False  # a file was not written, so those after it would be of no use


@dataclass(eq=False)
class Unsaved:
    """A full page, or a checkpoint with the page that it ends in."""

    trail: Trail
    name: str
    node: Node
    end: int
    point: Checkpoint | None = None
    writing: tuple[EntryWriter, PartialFile] | None = None

    @property
    def stamp(self) -> int:
        return _stamp(self.trail, self.end, state=bool(self.point))


class FileWriter:
    def __init__(self, folder: DiskFolder, pieces: Pieces, speeds: DiskSpeeds) -> None:
        self._folder, self._pieces, self._speeds = folder, pieces, speeds
        self.written = self.faults = 0
        self._failing = False

    def survey(self, trail: Trail, first: int, nodes: list[Node], points: list[Checkpoint]) -> list[Unsaved]:
        """Which of these checkpoints, and pages from `first` on, need writing. The rest count as used."""
        unsaved = []
        for index, name in enumerate(trail.names.pages(first, first + len(nodes))):
            page = Unsaved(trail, name, nodes[index], (first + index + 1) * PAGE_TOKENS)
            if not self._keeps(trail, name, page.stamp, None):
                unsaved.append(page)
        if points:
            self._guarded(trail, lambda: unsaved.extend(self._survey_states(trail, points)))
        return sorted(unsaved, key=lambda entry: entry.end)

    def write(self, entry: Unsaved, notes: Notes, sizes: list[int], index: int, block: StagingBlock) -> None:
        """One piece. A file's pieces come in order, and then either the last one or `discard`."""
        self._guarded(entry.trail, lambda: self._write(entry, notes, sizes, index, block))
        if entry.trail.stopped:
            self.discard(entry)

    def discard(self, entry: Unsaved) -> None:
        if entry.writing:
            entry.writing[1].discard()
            entry.writing = None

    def tidy(self) -> None:
        self._guarded(None, self._folder.tidy)

    def erase(self, prefix: str) -> None:
        self._guarded(None, lambda: self._folder.clear(prefix))

    def _survey_states(self, trail: Trail, points: list[Checkpoint]) -> list[Unsaved]:
        """A state is large, so one that is a short way past another is not worth its bytes."""
        names, unsaved = trail.names, []
        stored = names.states_among(self._folder.states(), points[-1].position)
        for point in points:
            end, before = point.position, trail.last_state if trail.last_state <= point.position else 0
            for at in reversed([at for at in stored if before <= at <= end]):
                if self._keeps(trail, names.state(at), _stamp(trail, at, state=True), at):
                    before = at
                    break
            if before < end and self._speeds.worth_reading(self._pieces.state_bytes, end - before):
                unsaved.append(Unsaved(trail, names.state(end), point.node, end, point))
                trail.last_state = trail.last_state if point.ending else end
        return unsaved

    def _keeps(self, trail: Trail, name: str, stamp: int, state_at: int | None) -> bool:
        """Whether the folder has this file, which is then marked as used."""
        if trail.suspect:
            sizes, scratch = self._pieces.sizes(state_at), memoryview(bytearray(self._pieces.size))
            try:
                for index in range(len(sizes)):
                    read_piece(self._folder.path / name, name, sizes, index, scratch)
            except (UnsoundEntry, OSError):
                self._folder.remove(name)
        return self._folder.touch(name, stamp)

    def _write(self, entry: Unsaved, notes: Notes, sizes: list[int], index: int, block: StagingBlock) -> None:
        if index == 0 and not entry.trail.stopped and not self._folder.has(entry.name):
            encoder = EntryWriter(replace(notes, token_seconds=self._speeds.token_seconds), sizes)
            partial = self._folder.create(encoder.nbytes, entry.stamp)
            entry.writing = partial and (encoder, partial)
            entry.trail.stopped |= partial is None
        if entry.writing:
            encoder, partial = entry.writing
            encoder.add(partial.file, block.bytes.data[: sizes[index]])
            if index == len(sizes) - 1:
                encoder.finish(partial.file)
                self._folder.publish(partial, entry.name, entry.stamp)
                self.written, self._failing, entry.writing = self.written + encoder.nbytes, False, None

    def _guarded(self, trail: Trail | None, action: Callable[[], object]) -> None:
        """Each request tries afresh, so the writing goes on once the fault has gone."""
        try:
            action()
        except OSError as error:
            if not self._failing:
                cause = error.strerror or error
                log.warning(
                    "cannot write to %s, so prompts are not saved for now: %s", self._folder.path, cause
                )
            self.faults, self._failing = self.faults + 1, True
            if trail:
                trail.stopped = True


def _stamp(trail: Trail, end: int, state: bool) -> int:
    """Whatever a file needs is newer than it, and so outlasts it."""
    return trail.stamp - (2 * pages_for(end) + state) * AGE_PER_PAGE
