"""Brings matrices from the file to the device, a piece at a time.

Threads read into pinned memory while earlier pieces upload, and a kernel repacks each piece into
its place. The runtime never sees the file's own pages: on ROCm a copy from a mapped file can hang.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple

from ..memory import U8, Buffer, Matrix, row_bytes
from . import matmul
from .device import Device
from .transfers import Pinned

PIECE_BYTES = 4 << 20
MAX_READERS = 8


class FileRows(NamedTuple):
    matrix: Matrix
    first_row: int
    rows: int
    nbytes: int


def _pieces(matrix: Matrix) -> Iterator[FileRows]:
    size, total = row_bytes(matrix.type, matrix.columns), matrix.experts * matrix.rows
    step = max(1, PIECE_BYTES // size)
    for first in range(0, total, step):
        rows = min(step, total - first)
        yield FileRows(matrix, first, rows, rows * size)


def _read(piece: FileRows, pinned: Pinned) -> None:
    pinned.bytes[: piece.nbytes] = piece.matrix.read(piece.first_row, piece.rows).reshape(-1)


def load_matrices(device: Device, matrices: Sequence[Matrix], progress: Callable[[int], None]) -> None:
    if not matrices:
        return
    driver = device.driver
    device.place({matrix: matmul.packed_bytes(device.gpu, matrix) for matrix in matrices}, device.owner)
    pieces = [piece for matrix in matrices for piece in _pieces(matrix)]
    staged = Buffer.new("staged weights", 1, max(piece.nbytes for piece in pieces), U8)
    readers = min(MAX_READERS, len(os.sched_getaffinity(0)), len(pieces))

    with ExitStack() as owner:
        # One device buffer is enough: the stream finishes a piece's repack before the next upload.
        free = deque(Pinned(driver, staged.width, owner) for _ in range(2 * readers))
        device.place({staged.region: staged.width}, owner)
        repacks = device.bind(
            [
                matmul.repack_launch(device.gpu, piece.matrix, staged, piece.first_row, piece.rows)
                for piece in pieces
            ]
        )
        pool = owner.enter_context(ThreadPoolExecutor(readers))
        unread = deque(pieces)
        reading: deque[tuple[Pinned, Future[None]]] = deque()
        for piece, repack in zip(pieces, repacks.calls, strict=True):
            while unread and len(reading) < readers + readers // 2:
                pinned = free.popleft()
                driver.wait(pinned.released)
                reading.append((pinned, pool.submit(_read, unread.popleft(), pinned)))
            pinned, read = reading.popleft()
            read.result()
            driver.upload(device.address(staged), pinned.address, piece.nbytes)
            driver.record(pinned.released)
            driver.launch(repack)
            free.append(pinned)
            progress(piece.nbytes)
        driver.synchronize()
