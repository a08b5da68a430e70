"""C structs from Python dataclasses: one declaration gives both the header's text and the packed bytes.

A field's annotation decides its member, which has the field's name:

    int, bool, float      the dialect's integer and real
    Literal["a", "b"]     an integer, with the constants FIELD_A and FIELD_B
    Vector                const float *
    Buffer, Matrix        the dialect's own structs
    a dataclass           a nested struct
    X | None              X, all zeros for None
    tuple[X, ...]         `field` and `field_count`, if the dialect has such arrays

The markers below adjust this. Properties that a class names in DERIVED become members too.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from operator import attrgetter
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

import numpy as np

from .memory import Buffer, Vector, round_up

HEADER_NAME = "declared.h"
SPLICED = "spliced"  # Annotated[X, SPLICED] puts X's members straight into the struct
HOST_ONLY = "host only"  # Annotated[X, HOST_ONLY] has no member
_RECORD_TYPES = {"int32": "int", "float32": "float", "uint64": "unsigned long long"}

# From a Python value and the backend's memory to what `struct` packs. memory[x] is a region's or
# a weight's start.
Encode = Callable[[Any, Any], Any]


class Pointer(NamedTuple):
    """Annotated[X, Pointer("int")] is an `int *` to a buffer, a weight or a plain address."""

    target: str


class Length(NamedTuple):
    """Annotated[tuple[X, ...], Length(4)] is an array within the struct."""

    items: int


@dataclass(frozen=True)
class CType:
    name: str
    code: str  # in the `struct` module's notation
    alignment: int
    encode: Encode
    suffix: str = ""
    definitions: tuple[str, ...] = ()  # the text that must precede its use

    @property
    def size(self) -> int:
        return struct.calcsize(f"<{self.code}")


class _Member(NamedTuple):
    name: str
    type: CType
    path: str  # of the attribute that it holds


def address(value: Any, memory: Any) -> int:
    if type(value) is Buffer:
        return int(memory[value.region] + value.offset)
    return 0 if value is None else value if isinstance(value, int) else int(memory[value])


def pointer(target: str) -> CType:
    return CType(f"{target} *", "Q", 8, address)


def number(name: str, code: str) -> CType:
    return CType(name, code, struct.calcsize(code), _itself)


def _itself(value: Any, memory: Any) -> Any:
    return value


def _encoding(members: Sequence[_Member]) -> Encode:
    """A start packs a million members. Most are plain numbers, which cost no call."""
    get = attrgetter(*(member.path for member in members))
    encoders = [(i, each.type.encode) for i, each in enumerate(members) if each.type.encode is not _itself]

    def encode_all(value: Any, memory: Any) -> list[Any]:
        values = list(get(value)) if len(members) > 1 else [get(value)]
        for index, encode in encoders:
            values[index] = encode(values[index], memory)
        return values

    return encode_all


def _typedef(name: str, lines: Iterable[str], size: int) -> str:
    body = "".join(f"  {line}\n" for line in lines)
    check = f'static_assert(sizeof({name}) == {size}, "Python packs {name} in {size} bytes");'
    return f"typedef struct {name} {{\n{body}}} {name};\n{check}\n"


def structure(name: str, members: Iterable[tuple[str, CType]], encode_all: Encode, *methods: str) -> CType:
    """Members lie at their natural alignments. `encode_all` gives a value for each."""
    names, types = zip(*members, strict=True)
    codes, size, alignment = "<", 0, max(each.alignment for each in types)
    for each in types:
        codes += f"{-size % each.alignment}x{each.code}"
        size = round_up(size, each.alignment) + each.size
    layout = struct.Struct(f"{codes}{-size % alignment}x")
    pack, zeros = layout.pack, bytes(layout.size)

    def encode(value: Any, memory: Any) -> bytes:
        return zeros if value is None else pack(*encode_all(value, memory))

    spelled = zip(names, types, strict=True)
    lines = [f"{each.name} {member}{each.suffix};".replace("* ", "*") for member, each in spelled]
    needed = [text for each in types for text in each.definitions]
    definitions = (*dict.fromkeys(needed), _typedef(name, [*lines, *methods], layout.size))
    return CType(name, f"{layout.size}s", alignment, encode, definitions=definitions)


def record(name: str, dtype: np.dtype[np.void]) -> str:
    """The C text for a record that the host reads or writes through NumPy."""
    lines = []
    for member in dtype.names or ():
        lengths = "".join(f"[{length}]" for length in dtype[member].shape)
        lines.append(f"{_RECORD_TYPES[dtype[member].base.name]} {member}{lengths};")
    return _typedef(name, lines, dtype.itemsize)


class Dialect:
    """How one backend's kernels spell Python's types."""

    def __init__(self, own: Mapping[type, CType], keep: Callable[[bytes, Any], int] | None = None) -> None:
        """`keep` gives an array's bytes a lasting address. Without it, arrays of no Length are left out."""
        self._types: dict[type, CType] = {bool: own[int], Vector: pointer("const float"), **own}
        self._keep = keep

    def type_of(self, declared: type) -> CType:
        if declared not in self._types:
            members = list(self._members(declared, ""))
            typed = [(member.name, member.type) for member in members]
            self._types[declared] = structure(declared.__name__, typed, _encoding(members))
        return self._types[declared]

    def pack(self, value: object, memory: Any) -> bytes:
        packed: bytes = self.type_of(type(value)).encode(value, memory)
        return packed

    def header(
        self, constants: Mapping[str, float], records: Mapping[str, Any], roots: Iterable[type]
    ) -> str:
        defines = "".join(f"#define {name} {value}\n" for name, value in constants.items())
        structs = dict.fromkeys(text for root in roots for text in self.type_of(root).definitions)
        opening = "// Generated from the Python declarations; kernels/structs.py says how.\n#pragma once\n"
        return "\n".join([opening, defines, *(record(*item) for item in records.items()), *structs])

    def _members(self, declared: type, prefix: str) -> Iterator[_Member]:
        hints = get_type_hints(declared, include_extras=True)
        named = {each.name: hints[each.name] for each in fields(declared)}
        for name in getattr(declared, "DERIVED", ()):
            named[name] = get_type_hints(getattr(declared, name).fget, include_extras=True)["return"]
        for name, hint in named.items():
            hint, marker = get_args(hint) if get_origin(hint) is Annotated else (hint, None)
            if marker == SPLICED:
                yield from self._members(hint, f"{prefix}{name}.")
            elif marker != HOST_ONLY:
                for member, kind in self._kinds(name, hint, marker):
                    yield _Member(member, kind, prefix + name)

    def _kinds(self, name: str, hint: Any, marker: object) -> Iterator[tuple[str, CType]]:
        origin, choices, integer = get_origin(hint), get_args(hint), self._types[int]
        if isinstance(marker, Pointer):
            yield name, pointer(marker.target)
        elif origin is Literal:
            text = "".join(f"#define {f'{name}_{each}'.upper()} {i}\n" for i, each in enumerate(choices))
            code, alignment = integer.code, integer.alignment
            yield name, CType(integer.name, code, alignment, lambda x, _: choices.index(x), "", (text,))
        elif origin in (Union, UnionType):
            (present,) = set(choices) - {NoneType}
            for member, kind in self._kinds(name, present, None):
                plain = kind.encode is _itself
                yield (
                    member,
                    CType(kind.name, kind.code, kind.alignment, lambda x, _: x or 0) if plain else kind,
                )
        elif origin is tuple:
            yield from self._array(name, dict(self._kinds(name, choices[0], None))[name], marker)
        else:
            yield name, self.type_of(hint)

    def _array(self, name: str, item: CType, marker: object) -> Iterator[tuple[str, CType]]:
        pack, keep, integer = struct.Struct(f"<{item.code}").pack, self._keep, self._types[int]

        def joined(values: Iterable[Any], memory: Any) -> bytes:
            return b"".join([pack(item.encode(value, memory)) for value in values])

        if isinstance(marker, Length):  # `struct` fills it up with zeros
            code, suffix = f"{item.size * marker.items}s", f"[{marker.items}]"
            yield name, CType(item.name, code, item.alignment, joined, suffix, item.definitions)
        elif keep:
            start = f"const {item.name} *"
            yield name, CType(start, "Q", 8, lambda x, m: keep(joined(x, m), m), "", item.definitions)
            yield f"{name}_count", CType(integer.name, integer.code, integer.alignment, lambda x, _: len(x))
