"""Finds the zeros of a file that was allocated in full and never filled, by reading very little of it.

Sound models have zeros too: a whole matrix in a layer that was switched off, and rows or columns of padding.
"""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from .header import Header, TensorEntry, quoted

Read = Callable[[int, int], NDArray[np.uint8]]  # from an offset, so many bytes

EMBEDDINGS = ("token_embd.weight", "output.weight")
NORMS = ("norm.weight", ".ln1.weight", ".ln2.weight")  # the last two are a vision tower's
PROBE_BYTES = 4096
PIECE_BYTES = 1 << 20
CHANCE_ZEROS = 8  # a row of a sound matrix may end in so many zero bytes


def find_unwritten(header: Header, read: Read) -> str | None:
    """Describes the first sign. Norms lie all through a file, so they show any large gap."""

    def read_data(offset: int, size: int) -> NDArray[np.uint8]:
        return read(header.data_start + offset, size)

    tensors = sorted(header.tensors, key=lambda entry: entry.offset)
    norms = [entry for entry in tensors if entry.name.endswith(NORMS)]
    for entry in norms + [entry for entry in tensors if entry.name in EMBEDDINGS]:
        if _all_zeros(read_data, entry.offset, entry.offset + entry.nbytes):
            return f"the tensor {quoted(entry.name)} is all zeros"
    if tensors and (cut := _cut_tensor(tensors, read_data)):
        return f"it is all zeros from within the tensor {quoted(cut.name)} to its end"
    return None


def _all_zeros(read: Read, start: int, end: int) -> bool:
    if read(start, min(PROBE_BYTES, end - start)).any():
        return False
    return not any(read(at, min(PIECE_BYTES, end - at)).any() for at in range(start, end, PIECE_BYTES))


def _cut_tensor(tensors: list[TensorEntry], read: Read) -> TensorEntry | None:
    """The tensor in which a final run of zeros starts, if it starts within a row, as padding does not."""
    end = tensors[-1].offset + tensors[-1].nbytes

    def probe(stop: int) -> NDArray[np.uint8]:
        return read(max(0, stop - PROBE_BYTES), min(stop, PROBE_BYTES))

    stops = range(end % PROBE_BYTES or PROBE_BYTES, end + 1, PROBE_BYTES)
    if not stops or probe(end).any():
        return None
    written = bisect_left(stops, True, key=lambda stop: not probe(stop).any())
    if not written:
        return None
    last = probe(stops[written - 1])
    cut = stops[written - 1] - len(last) + int(np.flatnonzero(last)[-1]) + 1
    entry = tensors[max(0, bisect_right(tensors, cut, key=lambda entry: entry.offset) - 1)]
    row_bytes = max(1, entry.nbytes // math.prod(entry.shape[:-1]))
    lost = -(cut - entry.offset) % row_bytes
    if not row_bytes < cut - entry.offset < entry.nbytes or lost <= CHANCE_ZEROS:
        return None
    above = read(cut - row_bytes, min(lost, PROBE_BYTES))  # columns of padding are zeros there too
    return entry if np.count_nonzero(above) > len(above) // 4 else None
