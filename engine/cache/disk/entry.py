"""The format of one file: a page, or a recurrent state with the unfinished page that it ends in.

    head     "samebitC", the version (u32), the notes' length (u32), the notes in msgpack, a checksum of these
    padding  to a multiple of 4,096 bytes
    pieces   as they lay in the device's memory

Numbers are little-endian and checksums are XXH3-128. Each piece can be read and checked by itself.
"""

from __future__ import annotations

import os
import stat
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import msgspec
import xxhash

from ....kernels.memory import round_up
from ...protocol import Span

FORMAT = 1
MAGIC = b"samebitC"
START = struct.Struct("<8sII")
CHECKSUM_BYTES = 16
PAYLOAD_ALIGNMENT = 4096
LONGEST_NOTES = 2**20


class Notes(msgspec.Struct, frozen=True):
    name: str  # a file that was moved or copied to another name is foreign
    history: list[Span]  # the plans that computed its page
    replay: int = 0  # positions that its state has logged but not taken in
    checksums: bytes = b""  # of the pieces
    token_seconds: float = 0.0  # its writer's speed of prefill, for a reader that has not timed its own


class UnsoundEntry(Exception):
    """The file is torn, damaged, foreign or of another format."""


class EntryWriter:
    """Takes the pieces in order. The head is written last, so a file that was cut short has none."""

    def __init__(self, notes: Notes, sizes: Sequence[int]) -> None:
        self._notes, self._checksums = notes, b""
        self._offset = round_up(len(self._head(bytes(CHECKSUM_BYTES * len(sizes)))), PAYLOAD_ALIGNMENT)
        self.nbytes = self._offset + sum(sizes)

    def add(self, file: BinaryIO, piece: memoryview) -> None:
        self._checksums += _checksum(piece)
        file.seek(self._offset)
        self._offset += file.write(piece)

    def finish(self, file: BinaryIO) -> None:
        file.seek(0)
        file.write(self._head(self._checksums))
        file.flush()

    def _head(self, checksums: bytes) -> bytes:
        notes = msgspec.msgpack.encode(msgspec.structs.replace(self._notes, checksums=checksums))
        head = START.pack(MAGIC, FORMAT, len(notes)) + notes
        return head + _checksum(head)


def read_piece(path: Path, name: str, sizes: Sequence[int], index: int, out: memoryview) -> Notes:
    """Fills the start of `out`. Pieces are of one and the same file only if their notes are equal."""
    with _opened(path) as (descriptor, nbytes):
        notes, offset = _read_head(descriptor)
        if notes.name != name or nbytes != offset + sum(sizes):
            raise UnsoundEntry("it is not the file that its name says")
        piece, expected = out[: sizes[index]], notes.checksums[index * CHECKSUM_BYTES :][:CHECKSUM_BYTES]
        if os.preadv(descriptor, [piece], offset + sum(sizes[:index])) != len(piece):
            raise UnsoundEntry("it is cut short")
    if _checksum(piece) != expected:
        raise UnsoundEntry("a checksum is wrong")
    return notes


@contextmanager
def _opened(path: Path) -> Iterator[tuple[int, int]]:
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)  # a pipe would never open
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode) or status.st_uid != os.geteuid():
            raise UnsoundEntry("it is not a file of this user's")
        yield descriptor, status.st_size
    finally:
        os.close(descriptor)


def _read_head(descriptor: int) -> tuple[Notes, int]:
    """Also gives where the pieces start."""
    magic, version, length = START.unpack(os.pread(descriptor, START.size, 0).ljust(START.size, b"\0"))
    if magic != MAGIC or length > LONGEST_NOTES:
        raise UnsoundEntry("it is not a file of the cache")
    if version != FORMAT:
        raise UnsoundEntry(f"it has format {version}, not {FORMAT}")
    end = START.size + length
    head = os.pread(descriptor, end + CHECKSUM_BYTES, 0)
    if _checksum(head[:end]) != head[end:]:
        raise UnsoundEntry("its head is damaged")
    try:
        notes = msgspec.msgpack.decode(head[START.size : end], type=Notes)
    except msgspec.DecodeError as error:
        raise UnsoundEntry(f"its notes cannot be read: {error}") from None
    return notes, round_up(len(head), PAYLOAD_ALIGNMENT)


def _checksum(data: bytes | memoryview) -> bytes:
    hasher = xxhash.xxh3_128()
    hasher.update(data)  # which lets other threads run
    return hasher.digest()
