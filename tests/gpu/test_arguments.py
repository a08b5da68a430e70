"""Packed arguments have the layout that a C compiler gives them."""

import ctypes
from dataclasses import fields, is_dataclass, make_dataclass
from typing import Annotated

from hypothesis import given
from hypothesis import strategies as st

from samebit.kernels.gpu.arguments import pack
from samebit.kernels.memory import Buffer
from samebit.kernels.structs import Pointer

BUFFER = Buffer.new("buffer", 4, 8).take(1, first=2)
BASE = 0x7F12_3456_0000
SCALARS = (
    st.integers(-(2**31), 2**31 - 1) | st.floats(width=32, allow_nan=False) | st.sampled_from([None, BUFFER])
)


def as_struct(members):
    def hint(value):
        return Annotated[Buffer | None, Pointer("float")] if value is None or value is BUFFER else type(value)

    return make_dataclass("Struct", [(f"m{i}", hint(member)) for i, member in enumerate(members)])(*members)


ARGUMENT = st.recursive(SCALARS, lambda members: st.lists(members, min_size=1, max_size=4).map(as_struct))


def as_c(value):
    if value is None or value is BUFFER:
        return ctypes.c_uint64(BASE + 64 if value else 0)
    if is_dataclass(value):
        members = {each.name: as_c(getattr(value, each.name)) for each in fields(value)}
        types = [(name, type(member)) for name, member in members.items()]
        return type("Struct", (ctypes.Structure,), {"_fields_": types})(**members)
    return ctypes.c_int32(value) if isinstance(value, int) else ctypes.c_float(value)


@given(st.lists(ARGUMENT, min_size=1, max_size=6))
def test_arguments_are_a_struct_without_its_last_padding(arguments):
    expected = as_c(as_struct(arguments))
    last = getattr(type(expected), f"m{len(arguments) - 1}")
    assert pack(arguments, {BUFFER.region: BASE}) == bytes(expected)[: last.offset + last.size]
