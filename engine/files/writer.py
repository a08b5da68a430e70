"""Writes a GGUF file whose tensors are produced in chunks, several tensors at a time."""

from __future__ import annotations

import logging
import math
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGMLQuantizationType as TensorType
from gguf import GGUFWriter
from numpy.typing import NDArray

from ...kernels.memory import round_up, row_bytes

MAX_THREADS = 16

logging.getLogger("gguf").setLevel(logging.WARNING)  # its writer narrates every file


@dataclass(frozen=True)
class PendingTensor:
    name: str
    type: TensorType
    shape: tuple[int, ...]  # row-major
    chunks: Callable[[], Iterable[NDArray[Any]]]  # the stored bytes, in order

    @property
    def nbytes(self) -> int:
        return row_bytes(self.type, math.prod(self.shape))


def write_header(path: Path, header: GGUFWriter, tensors: Sequence[PendingTensor]) -> list[int]:
    """Writes a file of the full size whose tensors are holes, and gives their offsets."""
    for tensor in tensors:
        header.add_tensor_info(tensor.name, tensor.shape, np.dtype(np.float32), tensor.nbytes, tensor.type)
    header.write_header_to_file(path)
    header.write_kv_data_to_file()
    header.write_ti_data_to_file()
    header.close()
    offsets, end = [], round_up(path.stat().st_size, header.data_alignment)
    for tensor in tensors:
        offsets.append(end)
        end += round_up(tensor.nbytes, header.data_alignment)
    os.truncate(path, end)
    return offsets


def write_tensor(path: Path, tensor: PendingTensor, offset: int) -> int:
    """Fills its hole, and gives its size."""
    with path.open("r+b") as out:
        out.seek(offset)
        written = sum(out.write(np.ascontiguousarray(chunk).data) for chunk in tensor.chunks())
    assert written == tensor.nbytes, tensor.name
    return written


def write_gguf(
    path: Path,
    header: GGUFWriter,
    tensors: Sequence[PendingTensor],
    advance: Callable[[int], object] = lambda nbytes: None,
) -> None:
    """`header` holds the metadata. `advance` is told the size of each tensor that is finished."""
    offsets = write_header(path, header, tensors)
    with ThreadPoolExecutor(min(MAX_THREADS, len(os.sched_getaffinity(0)))) as pool:
        for written in pool.map(partial(write_tensor, path), tensors, offsets):
            advance(written)
