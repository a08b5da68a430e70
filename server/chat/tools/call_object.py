"""Reads calls that are written as JSON objects, and arguments that are."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ..events import Arguments, CallStart, Emit, Event
from ..json_text import parse_arguments, to_json
from ..parsing.loose_json import GAP, QUOTES, Ending, end_of_text, mended, pass_json, read_json
from ..parsing.markers import Markers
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
    yield from _skip_brackets(scanner)
    return True


def read_call_list(scanner: Scanner, emit: Emit, tools: Mapping[str, Tool]) -> Parse[bool]:
    """Reads one such object or a list of them, and says whether any call started."""
    yield from scanner.match("[")
    called = False
    while (yield from scanner.attempt(read_listed_call(scanner, emit, tools, end_of_text))):
        called = True
    return called


def read_listed_call(scanner: Scanner, emit: Emit, tools: Mapping[str, Tool], ending: Ending) -> Parse[bool]:
    """Reads the next object of a list, and says whether a call started."""
    seen = False

    def pass_on(event: Event) -> None:
        nonlocal seen
        seen = True
        emit(event)

    yield from scanner.after_spaces(",")
    if scanner.can_backtrack:
        yield from read_call_object(scanner, pass_on, tools, ending, any_keys=False)
    return seen


def pass_arguments(scanner: Scanner, emit: Emit, ending: Ending) -> Parse[bool]:
    """Passes on the object that should come next, and says whether it was whole."""
    yield from scanner.spaces()
    first = yield from scanner.peek()
    if first == "{":
        if not (yield from pass_json(scanner, lambda text: emit(Arguments(text)), ending)):
            return False
        yield from _skip_brackets(scanner)
        return True
    arguments = (yield from read_json(scanner, ending)) if first == '"' else None
    if (yield from scanner.at_cut()):
        return False
    emit(Arguments(_as_object(arguments)))
    return True


def pass_text_as_arguments(scanner: Scanner, emit: Emit, tool: Tool, end: str) -> Parse[None]:
    """Text that is no JSON, such as a patch, is the argument of a tool that takes only one."""
    pieces: list[str] = []
    yield from scanner.until(Markers(end), pieces.append)
    text, names = "".join(pieces), ArgumentTypes(tool.parameters).names
    if not (yield from scanner.at_cut()):
        arguments = dict.fromkeys(names, text) if len(names) == 1 and text.strip() else parse_arguments(text)
        emit(Arguments(to_json(arguments)))


def _skip_brackets(scanner: Scanner) -> Parse[None]:
    brackets = yield from scanner.run(CLOSING)
    scanner.unread(brackets[len(brackets.rstrip()) :])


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
