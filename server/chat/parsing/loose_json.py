"""Reads JSON as models write it, and passes on valid JSON as it comes.

Valid text comes through as it is. Mended are lost, doubled and mismatched brackets, lost and spare commas,
single quotes, bare keys, Python's words, and strings with raw line breaks, bare quotes or wrong escapes.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

from ..json_text import parse_json, to_json
from .markers import Sink
from .scanner import Parse, Scanner

Ending = Callable[[Scanner], Parse[bool]]  # whether what comes next shows that the model has left the JSON
# Passes on a string of another notation as JSON, and says whether it was whole; None if none comes next.
OtherString = Callable[[Scanner, Sink], Parse[bool | None]]

QUOTES = ('"', "'")
CLOSER_OF = {"{": "}", "[": "]"}
PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
GAP = re.compile(r"[\s,:]*")
WORD = re.compile(r"""[^\s,:{}\[\]<"']*""")
LITERAL = re.compile(r"true|false|null|-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
PLAIN = re.compile(r"""[^"'\\}\])<\x00-\x1f]*""")
LAST_BRACKETS = re.compile(r"[}\]\s]*")
JSON_SPACE = " \t\r\n"
HEX_DIGITS = frozenset("0123456789abcdefABCDEF")


def end_of_text(scanner: Scanner) -> Parse[bool]:
    return not (yield from scanner.peek())


def pass_json(
    scanner: Scanner, sink: Sink, ending: Ending = end_of_text, other_string: OtherString | None = None
) -> Parse[bool]:
    """Passes on one value. False if there is none, or if a limit cut it: then a prefix was passed on."""
    first = yield from scanner.peek()
    if first in CLOSER_OF:
        return (yield from _pass_nested(scanner, sink, ending, other_string))
    if first in QUOTES:
        return (yield from pass_string(scanner, sink, ending))
    word = yield from scanner.run(WORD)
    word = PYTHON_WORDS.get(word, word)
    cut = yield from scanner.at_cut()
    if LITERAL.fullmatch(word):
        sink(word)
    elif word and not cut:
        sink(to_json(word))
    return bool(word) and not cut


def read_json(scanner: Scanner, ending: Ending = end_of_text) -> Parse[Any]:
    """None where there is no whole value."""
    pieces: list[str] = []
    whole = yield from pass_json(scanner, pieces.append, ending)
    try:
        return parse_json("".join(pieces)) if whole else None
    except ValueError:  # it is nested too deeply
        return None


def mended(text: str) -> str | None:
    """Valid JSON for a text that is one object or array, however loosely written."""
    pieces: list[str] = []
    whole = False

    def parse(scanner: Scanner) -> Parse[None]:
        nonlocal whole
        if (yield from scanner.peek()) in CLOSER_OF:
            yield from pass_json(scanner, pieces.append)
            yield from scanner.run(LAST_BRACKETS)
            whole = yield from end_of_text(scanner)

    scanner = Scanner(parse)
    scanner.feed(text.strip())
    scanner.end(cut_short=False)
    return "".join(pieces) if whole else None


def _pass_nested(
    scanner: Scanner, sink: Sink, ending: Ending, other_string: OtherString | None
) -> Parse[bool]:
    closers: list[str] = []  # of the open brackets
    awaited: Counter[str] = Counter()
    separator = ""  # due before the next item; after a key it is the colon
    while True:
        gap = yield from scanner.run(GAP)
        if (yield from scanner.at_cut()):
            return False
        next_one = yield from scanner.peek()
        string: list[str] = []
        whole = (
            (yield from other_string(scanner, string.append)) if other_string and next_one == "<" else None
        )
        left = next_one == "[" and (yield from scanner.look_ahead(ending(scanner)))
        if left or (whole is None and next_one in ("", "<", "}", "]")):
            closer = closers.pop()
            awaited[closer] -= 1
            if next_one == closer or (next_one in ("}", "]") and not awaited[next_one]):
                yield from scanner.character()
            sink((": null" if separator == ":" else "" if gap.strip(JSON_SPACE) else gap) + closer)
            if not closers:
                return True
            separator = ","
            continue
        is_key = closers[-1:] == ["}"] and separator != ":"
        if is_key and next_one in CLOSER_OF:
            yield from scanner.character()
            continue
        sink(gap if gap.strip(JSON_SPACE) == separator else separator and f"{separator} ")
        separator = ":" if is_key else ","
        if whole is not None:
            sink("".join(string))
            if not whole:
                return False
        elif next_one in CLOSER_OF:
            sink((yield from scanner.character()))
            closers.append(CLOSER_OF[next_one])
            awaited[closers[-1]] += 1
            separator = ""
        elif is_key and next_one not in QUOTES:
            sink(to_json((yield from scanner.run(WORD))))
        elif not (yield from pass_json(scanner, sink, ending)):
            return False


def pass_string(scanner: Scanner, sink: Sink, ending: Ending, follows: Ending | None = None) -> Parse[bool]:
    """`follows` says whether what comes after a quote may follow a string, where that is not as in JSON."""

    def escaped(text: str) -> None:
        sink(to_json(text)[1:-1])

    quote = yield from scanner.character()
    sink('"')
    while True:
        yield from scanner.pass_run(PLAIN, sink)
        # Where the closing quote was lost, the last brackets are no part of the string.
        brackets = yield from scanner.run(LAST_BRACKETS)
        if (yield from scanner.look_ahead(ending(scanner))):
            scanner.unread(brackets)
            if (yield from scanner.look_ahead(_is_cut(scanner))):
                yield from scanner.rest(lambda _: None)
                return False
            break
        if brackets:
            escaped(brackets)
            continue
        character = yield from scanner.character()
        if character == "\\":
            sink((yield from _read_escape(scanner)))
        elif character == quote and (
            yield from scanner.look_ahead(follows(scanner) if follows else _follows_string(scanner, ending))
        ):
            break
        else:
            escaped(character)
    sink('"')
    return True


def _is_cut(scanner: Scanner) -> Parse[bool]:
    yield from scanner.run(LAST_BRACKETS)
    return (yield from scanner.at_cut())


def _follows_string(scanner: Scanner, ending: Ending) -> Parse[bool]:
    """A quote that other text follows is one that the model forgot to escape."""
    space = yield from scanner.spaces()
    next_one = yield from scanner.peek()
    if next_one == "[":
        return (yield from ending(scanner))
    return next_one in ",:}]<" or (bool(space) and next_one in QUOTES)


def _read_escape(scanner: Scanner) -> Parse[str]:
    """What follows a backslash. If it is no escape, the backslash was meant as itself."""
    if letter := (yield from scanner.match(*"\"\\/bfnrt'")):
        return letter if letter == "'" else f"\\{letter}"
    code = (yield from scanner.match("u")) or ""
    while 0 < len(code) < len("uFFFF") and (yield from scanner.peek()) in HEX_DIGITS:
        code += yield from scanner.character()
    if len(code) == len("uFFFF"):
        return f"\\{code}"
    return "" if (yield from scanner.at_cut()) else f"\\\\{code}"
