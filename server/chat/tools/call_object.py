"""Reads a call that is written as one JSON object."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ..events import Arguments, CallStart, Emit
from ..json_text import parse_arguments, to_json
from ..parsing.loose_json import GAP, QUOTES, Ending, mended, pass_json, read_json
from ..parsing.scanner import Parse, Scanner
from ..request import Tool
from .argument_types import ArgumentTypes

ARGUMENT_KEYS = ("arguments", "parameters")
CALL_KEYS = ("name", "type", "id", *ARGUMENT_KEYS)
OTHER_ARGUMENT_KEYS = ("args", "input", "params")  # other dialects' words, which a tool may use too
# Qwen2.5's own template shows its example with doubled braces.
OPENING, CLOSING = re.compile(r"[{\s]*"), re.compile(r"[}\]\s]*")


def read_call_object(
    scanner: Scanner, emit: Emit, tools: Mapping[str, Tool], ending: Ending, any_keys: bool = True
) -> Parse[bool]:
    """Whether the object was a whole call to one of `tools`. Its keys may come in any order.

    Without `any_keys`, a key that calls do not have ends the search, so that other JSON is not held up.
    """
    if "{" not in (yield from scanner.run(OPENING)):
        return False
    name, arguments, streamed = None, None, False
    others: dict[str, Any] = {}  # some models write the arguments beside the name
    while (yield from scanner.peek()) in QUOTES or (not name and (yield from scanner.peek()).isalpha()):
        key = yield from read_json(scanner, ending)
        if ":" not in (yield from scanner.run(GAP)) or not (any_keys or key in CALL_KEYS):
            if name and (streamed or (yield from scanner.at_cut())):
                break
            return False
        if key in ARGUMENT_KEYS and name and not streamed and (yield from scanner.peek()) == "{":
            emit(CallStart(name))
            streamed = True
            if not (yield from pass_json(scanner, lambda text: emit(Arguments(text)), ending)):
                return False
        elif key in ARGUMENT_KEYS:
            arguments = yield from read_json(scanner, ending)
        elif key == "name" and not name:
            name = yield from read_json(scanner, ending)
            if not isinstance(name, str) or name not in tools:
                return False
        else:
            others[str(key)] = yield from read_json(scanner, ending)
        yield from scanner.run(GAP)
    if not name:
        return False
    if not streamed:
        emit(CallStart(name))
        if (yield from scanner.at_cut()):
            return False
        emit(Arguments(_as_object(_beside(others, tools[name]) if arguments is None else arguments)))
    brackets = yield from scanner.run(CLOSING)
    scanner.unread(brackets[len(brackets.rstrip()) :])
    return True


def _beside(others: dict[str, Any], tool: Tool) -> Any:
    """The arguments of a call that has no key for them."""
    beside = {key: value for key, value in others.items() if key not in CALL_KEYS}
    match list(beside.items()):
        case [(key, dict() as inner)] if key in OTHER_ARGUMENT_KEYS:
            return beside if ArgumentTypes(tool.parameters).admits(key) else inner
    return beside


def _as_object(arguments: Any) -> str:
    """Some models write the object inside a string."""
    text = (mended(arguments) or arguments) if isinstance(arguments, str) else to_json(arguments)
    return to_json(parse_arguments(text))
