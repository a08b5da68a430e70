"""Reads one GGUF file's header. No count or offset is trusted until it is checked against the file."""

from __future__ import annotations

import itertools
import math
import mmap
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
from gguf import GGML_QUANT_SIZES, GGUF_DEFAULT_ALIGNMENT
from gguf import GGUFValueType as ValueType

from ...kernels.memory import TENSOR_TYPES, round_up
from ...kernels.tensor_types import BLOCK_SIZES

MAX_ENTRIES = 1 << 16  # keys, tensors, and inner arrays; the largest models have about 2,000 tensors
MAX_STRINGS = 1 << 22  # in all arrays together; the largest vocabularies and merges need 800,000
MAX_HEADER_BYTES = 1 << 28
MAX_DIMENSIONS = 4
MAX_NESTING = 8  # of arrays in arrays
MAX_TYPE_ID = 1023  # llama.cpp's forks number their own tensor types into the hundreds

# By id: a type's name, and the values and bytes in a block. The last two are newer than the gguf package.
_TYPES = {int(kind): (kind.name, *block) for kind, block in GGML_QUANT_SIZES.items()} | {
    42: ("Q2_0", *BLOCK_SIZES[42]),
    43: ("F8_E4M3", 1, 1),
}

_LENGTH = struct.Struct("<Q")
_NUMBER_FORMATS: dict[int, str] = {
    ValueType.UINT8: "<B",
    ValueType.INT8: "<b",
    ValueType.UINT16: "<H",
    ValueType.INT16: "<h",
    ValueType.UINT32: "<I",
    ValueType.INT32: "<i",
    ValueType.UINT64: "<Q",
    ValueType.INT64: "<q",
    ValueType.FLOAT32: "<f",
    ValueType.FLOAT64: "<d",
    ValueType.BOOL: "<?",
}
_OTHER_FORMATS = {
    b"version https://git-lfs": "is a Git LFS pointer, not the model: run `git lfs pull`",
    b"<!doctype html": "is a web page, not a GGUF file: download it again",
    b"<html": "is a web page, not a GGUF file: download it again",
}


class BadHeader(Exception):
    """The message completes a sentence that starts with the file's name."""


@dataclass(frozen=True)
class TensorEntry:
    name: str
    type_id: int
    shape: tuple[int, ...]  # row-major
    offset: int  # from the start of the tensors' data

    @property
    def type_name(self) -> str:
        return _TYPES[self.type_id][0] if self.type_id in _TYPES else str(self.type_id)

    @property
    def nbytes(self) -> int:
        """A type of which nothing is known takes at least a bit for each value."""
        _, block_values, block_bytes = _TYPES.get(self.type_id, ("", 8, 1))
        return math.prod(self.shape) // block_values * block_bytes


@dataclass(frozen=True)
class Header:
    metadata: dict[str, Any]
    tensors: list[TensorEntry]
    data_start: int


def read_header(data: mmap.mmap) -> Header:
    _check_magic(data[:64])
    cursor = _Cursor(data, len(b"GGUF"))
    version = cursor.number("<I")
    if version not in (2, 3):
        kind = "big-endian" if version and version % 65536 == 0 else f"version {version}"
        raise BadHeader(f"is a {kind} GGUF file; little-endian versions 2 and 3 are supported")
    tensor_count, key_count = cursor.count("tensors", MAX_ENTRIES), cursor.count("keys", MAX_ENTRIES)
    metadata: dict[str, Any] = {}
    for _ in range(key_count):
        key = cursor.string()
        if key in metadata:
            raise BadHeader(f"is damaged: it has the key {quoted(key)} twice")
        metadata[key] = cursor.value(key)
    tensors = [_tensor_entry(cursor) for _ in range(tensor_count)]
    alignment = metadata.get("general.alignment", GGUF_DEFAULT_ALIGNMENT)
    if not isinstance(alignment, int) or alignment <= 0 or alignment.bit_count() != 1:
        raise BadHeader("is damaged: general.alignment is not a power of two")
    header = Header(metadata, tensors, round_up(cursor.position, alignment))
    _check_placement(header, alignment, len(data))
    return header


def read_general(data: mmap.mmap) -> dict[str, Any]:
    """The `general.*` keys with which a header opens. They say what the file is, at little cost."""
    _check_magic(data[:64])
    cursor, general = _Cursor(data, len(b"GGUF") + struct.calcsize("<IQ")), {}
    for _ in range(cursor.count("keys", MAX_ENTRIES)):
        if not (key := cursor.string()).startswith("general."):
            break
        general[key] = cursor.value(key)
    return general


def quoted(text: object) -> str:
    """A value from a file, made safe for a one-line message."""
    return repr(str(text)[:100])


class _Cursor:
    def __init__(self, data: mmap.mmap, position: int) -> None:
        self.data, self.position = data, position
        self.end = min(len(data), MAX_HEADER_BYTES)
        self.strings_left, self.arrays_left = MAX_STRINGS, MAX_ENTRIES

    def overrun(self) -> BadHeader:
        if self.end < len(self.data):
            return BadHeader(f"is damaged: its header claims more than {MAX_HEADER_BYTES >> 20} MiB")
        return BadHeader(f"is truncated or damaged: its header runs past its {len(self.data):,} bytes")

    def take(self, size: int) -> bytes:
        start, self.position = self.position, self.position + size
        if self.position > self.end:
            raise self.overrun()
        return self.data[start : self.position]

    def number(self, form: str) -> Any:
        return struct.unpack(form, self.take(struct.calcsize(form)))[0]

    def count(self, things: str, limit: int) -> int:
        count: int = self.number("<Q")
        if count > limit:
            raise BadHeader(f"is damaged: it claims {count:,} {things}, and the limit is {limit:,}")
        return count

    def string(self) -> str:
        return self.take(self.number("<Q")).decode(errors="replace")

    def strings(self, count: int) -> list[str]:
        """`string`, unrolled: a vocabulary and its merges are half a million of them."""
        data, position, end, texts = self.data, self.position, self.end, []
        for _ in range(count):
            start = position + _LENGTH.size
            if start > end or (position := start + _LENGTH.unpack_from(data, position)[0]) > end:
                raise self.overrun()
            texts.append(data[start:position].decode("utf-8", "replace"))
        self.position = position
        return texts

    def value(self, key: str) -> Any:
        kind = self.number("<I")
        if kind == ValueType.STRING:
            return self.string()
        if kind != ValueType.ARRAY:
            return self.number(_number_format(kind, key))
        return self.array(key, 1)

    def array(self, key: str, depth: int) -> Any:
        """Strings give a list, numbers a NumPy array, and arrays a tuple."""
        kind = self.number("<I")
        if kind == ValueType.ARRAY:
            if depth == MAX_NESTING:
                raise BadHeader(f"is damaged: the key {quoted(key)} nests more than {MAX_NESTING} arrays")
            count = self.count(f"arrays in {quoted(key)}", self.arrays_left)
            self.arrays_left -= count
            return tuple(self.array(key, depth + 1) for _ in range(count))
        if kind == ValueType.STRING:
            count = self.count(f"strings in {quoted(key)}", self.strings_left)
            self.strings_left -= count
            return self.strings(count)
        dtype = np.dtype(_number_format(kind, key))
        return np.frombuffer(self.take(self.number("<Q") * dtype.itemsize), dtype)


def _number_format(kind: int, key: str) -> str:
    if kind not in _NUMBER_FORMATS:
        raise BadHeader(f"is damaged: the key {quoted(key)} has the unsupported value type {kind}")
    return _NUMBER_FORMATS[kind]


def _check_magic(start: bytes) -> None:
    if start.startswith(b"GGUF"):
        return
    for opening, message in _OTHER_FORMATS.items():
        if start.lower().startswith(opening):
            raise BadHeader(message)
    raise BadHeader("is not a GGUF file")


def _tensor_entry(cursor: _Cursor) -> TensorEntry:
    name = cursor.string()
    rank = cursor.number("<I")
    if not 1 <= rank <= MAX_DIMENSIONS:
        raise BadHeader(f"is damaged: the tensor {quoted(name)} claims {rank} dimensions")
    shape = tuple(reversed([cursor.number("<Q") for _ in range(rank)]))
    type_id, offset = cursor.number("<I"), cursor.number("<Q")
    if type_id > MAX_TYPE_ID:
        raise BadHeader(f"is damaged: the tensor {quoted(name)} claims the type {type_id}")
    entry = TensorEntry(name, type_id, shape, offset)
    if 0 in shape or (type_id in TENSOR_TYPES and shape[-1] % _TYPES[type_id][1]):
        raise BadHeader(f"is damaged: the {entry.type_name} tensor {quoted(name)} has shape {list(shape)}")
    return entry


def _check_placement(header: Header, alignment: int, size: int) -> None:
    ordered = sorted(header.tensors, key=lambda entry: entry.offset)
    for entry, following in itertools.pairwise(ordered):
        room = following.offset - entry.offset
        # PrismML's fork has the same id for blocks of 34 bytes, in place of two of 18.
        if entry.type_name == "Q2_0" and entry.nbytes > room == round_up(entry.nbytes // 36 * 34, alignment):
            raise BadHeader("has Q2_0 in blocks of 128, which is not supported: use its file named g64")
        if entry.nbytes > room:
            raise BadHeader(f"is damaged: tensors {quoted(entry.name)} and {quoted(following.name)} overlap")
    for entry in ordered:
        if entry.offset % alignment:
            raise BadHeader(f"is damaged: the tensor {quoted(entry.name)} is not aligned")
    if ordered and (needed := header.data_start + ordered[-1].offset + ordered[-1].nbytes) > size:
        raise BadHeader(f"is truncated: it has {size:,} bytes, and its tensors need {needed:,}")
