"""Packs kernel arguments as the device expects them. The bindings' own packing is 20 times slower."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Mapping, Sequence
from types import NoneType

from ..memory import Buffer, Matrix, Region, Vector, Weight, round_up
from ..structs import CType, Dialect, number, pointer, structure
from .launch import Argument
from .matmul.layout import band_stride, exponents_offset

Addresses = Mapping[Region | Weight, int]

# {BUFFER_POINTER, arguments, BUFFER_SIZE, &size, END}, then the size that it points to.
_EXTRA = struct.Struct("<6Q")
_BUFFER_POINTER, _BUFFER_SIZE = 1, 2


_INT = number("int", "i")
_ROWS = structure(
    "Rows",
    [("first", pointer("float")), ("stride", _INT), ("width", _INT)],  # both in floats, whatever it holds
    lambda buffer, at: (at[buffer.region] + buffer.offset, buffer.stride // 4, buffer.row_nbytes // 4),
    "DEV float *operator[](int row) const { return first + (i64)row * stride; }",
)
_PACKED_MATRIX = structure(
    "PackedMatrix",
    [
        ("bands", pointer("const u8")),
        ("exponents", pointer("const u8")),
        ("band_bytes", number("u32", "I")),
        ("rows", _INT),  # of one expert
    ],
    lambda matrix, at: (at[matrix], at[matrix] + exponents_offset(matrix), band_stride(matrix), matrix.rows),
)
HIP = Dialect({int: _INT, float: number("float", "f"), Buffer: _ROWS, Matrix: _PACKED_MATRIX})
_ADDRESS = pointer("void")
_BY_ADDRESS = NoneType, Buffer, Matrix, Vector


def type_of(argument: Argument) -> CType:
    return _ADDRESS if isinstance(argument, _BY_ADDRESS) else HIP.type_of(type(argument))


def pack(arguments: Sequence[Argument], addresses: Addresses) -> bytes:
    """The arguments at their natural alignments."""
    packed = b""
    for argument in arguments:
        kind = type_of(argument)
        packed += bytes(-len(packed) % kind.alignment) + struct.pack(
            kind.code, kind.encode(argument, addresses)
        )
    return packed


class ArgumentBlock:
    """Host memory with an `extra` array for each launch. It must outlive the launches' use."""

    def __init__(self, packed: Sequence[bytes], end_marker: int) -> None:
        sizes = [_EXTRA.size + round_up(len(arguments), 16) for arguments in packed]
        self._memory = ctypes.create_string_buffer(sum(sizes))
        base = ctypes.addressof(self._memory)
        self.extras: list[int] = []
        offset = 0
        for arguments, size in zip(packed, sizes, strict=True):
            start = base + offset + _EXTRA.size
            extra = (_BUFFER_POINTER, start, _BUFFER_SIZE, start - 8, end_marker, len(arguments))
            _EXTRA.pack_into(self._memory, offset, *extra)
            ctypes.memmove(start, arguments, len(arguments))
            self.extras.append(base + offset)
            offset += size
