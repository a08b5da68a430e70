"""The folder of files, which any number of servers share, and its size limit.

- A file is made at its full size in `partial/`, locked while it is written, and renamed when it is whole.
- `usage` holds a count that is never less than the folder's size. Whoever adds or renames a file locks it.
  A count that has reached the limit is put right by a scan, which also deletes the oldest files.
- A file's age is its modification time, which writers set so that a prefix outlasts what follows it.
"""

from __future__ import annotations

import errno
import fcntl
import os
import shutil
import stat
import struct
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ....kernels.storage import cache_dir
from .names import PAGES, STATES

PARTIAL = "partial"
BLOCK = 4096
OVERHEAD = 5 * BLOCK  # the folders themselves, and `usage`
COUNT = struct.Struct("<qq")  # and its complement
KEPT_AFTER_SCAN = 0.9  # of the limit, so that scans are rare
LEFT_FREE, LEFT_FREE_SHARE = 2**30, 0.05  # of the disk, whichever is less, is left to other programs
CLOCK_SLACK = 60 * 10**9  # a file from further in the future would never grow old


class PartialFile(NamedTuple):
    file: BinaryIO
    path: Path

    def discard(self) -> None:
        with suppress(OSError):
            self.path.unlink()
        with suppress(OSError):
            self.file.close()


class _Found(NamedTuple):
    stamp: int
    cost: int
    path: str


def folder_path() -> Path:
    return cache_dir() / "prefixes"


class DiskFolder:
    def __init__(self, path: Path, limit: int) -> None:
        self.path, self.limit = path, limit
        self.used = 0  # when this process last looked

    def has(self, name: str) -> bool:
        return os.path.lexists(f"{self.path}/{name}")

    def states(self) -> list[str]:
        return [f"{STATES}/{entry.name}" for entry in self._entries(STATES)]

    def touch(self, name: str, stamp: int) -> bool:
        """Says whether the file is there."""
        try:
            os.utime(f"{self.path}/{name}", ns=(stamp, stamp), follow_symlinks=False)
        except OSError:
            return False
        return True

    def remove(self, name: str) -> None:
        _remove(f"{self.path}/{name}")

    def create(self, nbytes: int, stamp: int) -> PartialFile | None:
        """Gives None if there is room only at the cost of files newer than `stamp`."""
        cost = _cost(nbytes)
        with self._locked() as usage:
            self.used = _read_count(usage)
            if not 0 <= self.used <= self.limit - cost:
                self._make_room(usage, cost, stamp)
                if self.used + cost > self.limit:
                    return None
            disk = shutil.disk_usage(self.path)
            if disk.free - cost < min(LEFT_FREE, disk.total * LEFT_FREE_SHARE):
                raise OSError(errno.ENOSPC, "the disk is nearly full")
            self._set_count(usage, self.used + cost)
            descriptor, path = tempfile.mkstemp(dir=self.path / PARTIAL)
            partial = PartialFile(os.fdopen(descriptor, "wb"), Path(path))
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                os.ftruncate(descriptor, nbytes)
            except OSError:
                partial.discard()
                raise
        return partial

    def publish(self, partial: PartialFile, name: str, stamp: int) -> None:
        with self._locked(), partial.file, suppress(FileNotFoundError):  # the cache was cleared meanwhile
            os.utime(partial.path, ns=(stamp, stamp))
            partial.path.replace(self.path / name)

    def tidy(self) -> None:
        """Deletes what killed writers left, and what a higher limit allowed."""
        with self._locked() as usage:
            self._make_room(usage, 0, time.time_ns() + CLOCK_SLACK)

    def clear(self, prefix: str = "") -> tuple[int, int]:
        """Deletes the files whose names start so. Gives their number and their bytes."""
        files = nbytes = 0
        with self._locked() as usage:
            for folder in (PAGES, STATES, PARTIAL):
                for entry in self._entries(folder):
                    if entry.name.startswith(prefix):
                        with suppress(FileNotFoundError):
                            nbytes += entry.stat(follow_symlinks=False).st_size
                            files += 1
                            _remove(entry.path, or_raise=True)
            self._set_count(usage, self._scan()[0])
        return files, nbytes

    @contextmanager
    def _locked(self) -> Iterator[int]:
        """Makes the folders afresh, since anyone may have deleted them."""
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        status = self.path.stat()
        if status.st_uid != os.geteuid():
            raise OSError(errno.EPERM, "the folder is another user's")
        if stat.S_IMODE(status.st_mode) & 0o077:
            self.path.chmod(0o700)
        for folder in (PAGES, STATES, PARTIAL):
            (self.path / folder).mkdir(0o700, exist_ok=True)
        usage = os.open(self.path / "usage", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        try:
            fcntl.flock(usage, fcntl.LOCK_EX)
            yield usage
        finally:
            os.close(usage)

    def _make_room(self, usage: int, cost: int, stamp: int) -> None:
        used, files = self._scan()
        older = sorted(file for file in files if file.stamp < stamp)
        if used + cost > self.limit >= used + cost - sum(file.cost for file in older) or not cost:
            enough = self.limit * KEPT_AFTER_SCAN if used + cost > self.limit else self.limit
            for file in older:
                if used + cost <= enough:
                    break
                used -= file.cost * _remove(file.path)
        self._set_count(usage, used)

    def _scan(self) -> tuple[int, list[_Found]]:
        """The folder's size, and the files that may be deleted."""
        files, latest = self._found(PAGES) + self._found(STATES), time.time_ns() + CLOCK_SLACK
        writing = [file for file in self._found(PARTIAL) if _is_locked(file.path) or not _remove(file.path)]
        used = OVERHEAD + sum(file.cost for file in files + writing)
        return used, [file if file.stamp < latest else file._replace(stamp=0) for file in files]

    def _found(self, folder: str) -> list[_Found]:
        files = []
        for entry in self._entries(folder):
            with suppress(FileNotFoundError):
                status = entry.stat(follow_symlinks=False)
                files.append(_Found(status.st_mtime_ns, _cost(status.st_size), entry.path))
        return files

    def _entries(self, folder: str) -> list[os.DirEntry[str]]:
        try:
            return list(os.scandir(self.path / folder))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def _set_count(self, usage: int, used: int) -> None:
        self.used = used
        os.pwrite(usage, COUNT.pack(used, ~used), 0)


def _cost(nbytes: int) -> int:
    """Whole blocks, and one more for its inode and its name."""
    return (-(-nbytes // BLOCK) + 1) * BLOCK


def _read_count(usage: int) -> int:
    """Negative if it is missing or damaged."""
    used, complement = COUNT.unpack(os.pread(usage, COUNT.size, 0).ljust(COUNT.size, b"\0"))
    return int(used) if complement == ~used else -1


def _is_locked(path: str) -> bool:
    try:
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _remove(path: str, or_raise: bool = False) -> bool:
    try:
        try:
            Path(path).unlink(missing_ok=True)
        except IsADirectoryError:
            shutil.rmtree(path)
    except OSError:
        if or_raise:
            raise
        return False
    return True
