"""Reads the request types of the installed SDKs, and makes an example of each."""

import functools
import types
from collections import abc
from typing import Annotated, Literal, NotRequired, Required, Union, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict

WORD = "zebra"  # every string of an example, so that a prompt shows whether it was read


@functools.cache
def fields(kind):
    return get_type_hints(kind, include_extras=True)


def members(kind):
    """The alternatives of a type."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Annotated, Required, NotRequired):
        return members(arguments[0])
    if origin in (Union, types.UnionType):
        return [member for each in arguments for member in members(each) if member is not type(None)]
    return [kind]


def elements(kind, field):
    """The object types that a field may hold, alone or in a list."""
    held = members(fields(kind)[field]) if field in fields(kind) else []
    held += [each for member in held if _is_list(member) for each in members(get_args(member)[0])]
    return list(filter(is_typeddict, held))


def examples(kinds):
    """Each value of `type` that these have, with an example."""
    return [
        (name, example(kind) | {"type": name})
        for kind in dict.fromkeys(kinds)
        for name in get_args(members(fields(kind)["type"])[0])
    ]


def example(kind):
    """It has the required fields alone."""
    kind = members(kind)[0]
    if is_typeddict(kind):
        return {name: example(each) for name, each in fields(kind).items() if _is_required(each)}
    if get_origin(kind) is Literal:
        return get_args(kind)[0]
    if _is_list(kind):
        return [example(get_args(kind)[0])]
    return {str: WORD, int: 1, float: 1.0, bool: False}.get(kind, {})


def _is_required(kind):
    return get_origin(kind) is Required or (get_origin(kind) is Annotated and _is_required(get_args(kind)[0]))


def _is_list(kind):
    origin = get_origin(kind)
    return origin in (list, abc.Iterable, abc.Sequence) or getattr(origin, "__name__", "") == "SequenceNotStr"
