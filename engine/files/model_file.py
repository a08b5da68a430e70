"""A GGUF model, in one file or in shards: its metadata, and tensors that are read on demand."""

from __future__ import annotations

import math
import mmap
import os
import re
import stat
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...kernels.errors import SamebitError, Unsupported
from ...kernels.memory import TENSOR_TYPES, TensorType, row_bytes
from ...kernels.tensor_types import dequantize
from .header import BadHeader, Header, TensorEntry, quoted, read_header
from .zeros import find_unwritten

SHARD_NAME = re.compile(r"(?P<stem>.*)-(?P<number>\d{5})-of-(?P<count>\d{5})(?P<suffix>\.gguf)", re.I)
TABLE = "per_layer_token_embd.weight"  # so large that llama.cpp's converter can give it a file of its own

ENCODER_ARCHITECTURES = ("bert", "nomic-bert")


class Shard:
    """One open file. Weights are read, never mapped, so they do not count twice as resident memory."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # a pipe must not hang us
            weakref.finalize(self, os.close, self._descriptor)
            self.header = self._read_header()
        except OSError as error:
            raise SamebitError(f"cannot read {path}: {error.strerror}") from error
        except BadHeader as error:
            raise SamebitError(f"{path} {error}") from error

    def status(self) -> os.stat_result:
        return os.fstat(self._descriptor)

    @property
    def is_table(self) -> bool:
        return [entry.name for entry in self.header.tensors] == [TABLE]

    def _read_header(self) -> Header:
        status = self.status()
        if not stat.S_ISREG(status.st_mode):
            raise BadHeader("is not a file")
        if status.st_size == 0:
            raise BadHeader("is empty")
        with mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ) as data:
            return read_header(data)

    def read(self, offset: int, size: int) -> NDArray[np.uint8]:
        data, done = np.empty(size, np.uint8), 0
        while done < size:
            try:
                count = os.preadv(self._descriptor, [data[done:].data], offset + done)
            except OSError as error:
                raise SamebitError(f"cannot read {self.path}: {error.strerror}") from error
            if count == 0:
                raise SamebitError(f"{self.path} was truncated while it was being read")
            done += count
        return data

    def gather(self, offsets: Sequence[int], size: int) -> NDArray[np.uint8]:
        """Small pieces from all over the file. All are asked for first, so the disk takes them together."""
        try:
            for offset in offsets:
                os.posix_fadvise(self._descriptor, offset, size, os.POSIX_FADV_WILLNEED)
            data = b"".join([os.pread(self._descriptor, size, offset) for offset in offsets])
        except OSError as error:
            raise SamebitError(f"cannot read {self.path}: {error.strerror}") from error
        if len(data) < len(offsets) * size:
            raise SamebitError(f"{self.path} was truncated while it was being read")
        return np.frombuffer(data, np.uint8).reshape(len(offsets), size)


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    type: TensorType
    shape: tuple[int, ...]  # row-major
    shard: Shard = field(repr=False)
    offset: int = field(repr=False)

    @property
    def rows(self) -> int:
        return math.prod(self.shape[:-1])

    @property
    def nbytes(self) -> int:
        return self.rows * row_bytes(self.type, self.shape[-1])

    def read(self, first_row: int, count: int) -> NDArray[np.uint8]:
        """Rows as stored, uint8 [count, row_bytes], numbered across the leading dimensions."""
        assert 0 <= first_row <= first_row + count <= self.rows
        width = row_bytes(self.type, self.shape[-1])
        return self.shard.read(self.offset + first_row * width, count * width).reshape(count, width)

    def gather(self, rows: Sequence[int]) -> NDArray[np.uint8]:
        width = row_bytes(self.type, self.shape[-1])
        return self.shard.gather([self.offset + row * width for row in rows], width)

    def values(self) -> NDArray[np.float32]:
        return dequantize(self.read(0, self.rows), self.type).reshape(self.shape)


class ModelFile:
    """Opens a model given any of its shards. Every fault is a one-line SamebitError.

    `refuse_zeros` is for a model that is about to run: it looks for the signs of an unfinished download.
    `extra` files add their tensors. One with only TABLE replaces the model's, whose shard may then be absent.
    """

    def __init__(
        self, path: str | Path, refuse_zeros: bool = False, extra: Sequence[str | Path] = ()
    ) -> None:
        added = [Shard(Path(each)) for each in extra]
        replaced = {TABLE} if any(shard.is_table for shard in added) else set()
        own = _open_shards(Path(path), replaced)
        added = [new for new in added if not any(new.path.samefile(shard.path) for shard in own)]
        self.shards = own + added
        self.paths = [shard.path for shard in self.shards]
        self.path = self.paths[0]
        self.metadata: dict[str, Any] = self.shards[0].header.metadata
        architecture = self.metadata.get("general.architecture")
        if not isinstance(architecture, str):
            raise SamebitError(f"{self.path} is not a model: it has no general.architecture")
        self.architecture = architecture
        for shard in self.shards if refuse_zeros else ():
            if sign := find_unwritten(shard.header, shard.read):
                raise SamebitError(f"{shard.path} is damaged, or its download is unfinished: {sign}")
        self.tensors: dict[str, Tensor] = {}
        for shard in self.shards:
            for entry in shard.header.tensors:
                earlier = self.tensors.get(entry.name)
                if earlier and not (shard.is_table and shard in added and earlier.shard in own):
                    raise SamebitError(f"{shard.path} repeats the tensor {quoted(entry.name)}")
                self.tensors[entry.name] = _tensor(shard, entry)

    @property
    def is_encoder(self) -> bool:
        """It embeds or ranks, and generates nothing."""
        return self.architecture in ENCODER_ARCHITECTURES

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors.values())


def shard_names(name: str) -> list[str]:
    """The names of all the files of the model that has a file of this name."""
    match = SHARD_NAME.fullmatch(name)
    if not match or int(match["count"]) == 0:
        return [name]
    numbers = range(1, int(match["count"]) + 1)
    return [f"{match['stem']}-{number:05}-of-{match['count']}{match['suffix']}" for number in numbers]


def _tensor(shard: Shard, entry: TensorEntry) -> Tensor:
    if entry.type_id not in TENSOR_TYPES and (entry.name, entry.type_id) != (TABLE, TensorType.F8_E4M3):
        raise Unsupported(
            f"{shard.path} holds the tensor {quoted(entry.name)} in the unsupported type {entry.type_name}"
        )
    offset = shard.header.data_start + entry.offset
    return Tensor(entry.name, TensorType(entry.type_id), entry.shape, shard, offset)


def _split_value(shard: Shard, key: str, default: int) -> int:
    value = shard.header.metadata.get(f"split.{key}", default)
    if not isinstance(value, int):
        raise SamebitError(f"{shard.path} is damaged: split.{key} is not an integer")
    return value


def _open_shards(path: Path, replaced: set[str]) -> list[Shard]:
    """A shard may be absent if it can only have held the tensors that are `replaced`."""
    given = Shard(path)
    count = _split_value(given, "count", 1)
    if count <= 1:
        return [given]
    names = shard_names(path.name)
    if len(names) != count:
        raise SamebitError(f"{path} is one of {count} shards, so it must be named *-00001-of-{count:05}.gguf")
    shards, absences = [], []
    for index, name in enumerate(names):
        sibling = path.with_name(name)
        if not sibling.exists():
            absences.append(SamebitError(f"shard {index + 1} of {count} is missing: {sibling}"))
            if not index or len(absences) > len(replaced):
                raise absences[0]
            continue
        shard = given if sibling == path else Shard(sibling)
        if (_split_value(shard, "no", -1), _split_value(shard, "count", 1)) != (index, count):
            raise SamebitError(f"{sibling} does not hold shard {index + 1} of {count}")
        shards.append(shard)
    held = [entry.name for shard in shards for entry in shard.header.tensors]
    promised = _split_value(shards[0], "tensors.count", len(held))
    if absences and (promised != len(held) + len(replaced) or replaced.intersection(held)):
        raise absences[0]
    if not absences and promised != len(held) == len(set(held)):  # a repeated tensor is named later
        raise SamebitError(f"the shards of {shards[0].path} hold {len(held)} tensors, not {promised}")
    return shards
