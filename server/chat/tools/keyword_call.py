"""Reads arguments that are written as `key:value` or `key=value` between brackets, as a JSON object."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from ..events import Arguments, CallStart, Emit
from ..json_text import parse_json, to_json
from ..parsing.loose_json import CLOSER_OF, QUOTES, pass_json, pass_string
from ..parsing.markers import Markers, Sink
from ..parsing.raw_string import RawStrings
from ..parsing.scanner import Parse, Scanner
from .argument_types import AllowedTypes, ArgumentTypes
from .offer import OfferedTools

OPENING, BETWEEN = re.compile(r"[{(\s]*"), re.compile(r"[\s,;]*")
KEY = re.compile(r"""[^:=,{}()\[\]<"'\n]*""")
NAME = re.compile(r"[\w.-]*")
NULLS = ("null", "None")


@dataclass(frozen=True)
class Notation:
    """How a family writes arguments. The parser takes either bracket and either sign from any."""

    brackets: str
    assign: str
    quote: str = ""  # stands on both sides of a string, in which nothing is escaped
    misspelt_quotes: tuple[str, ...] = ()


class KeywordCall:
    def __init__(
        self,
        scanner: Scanner,
        notation: Notation,
        read_mark: Callable[[Scanner], Parse[str | None]],
        offer: OfferedTools,
        name: str,
        emit: Emit,
    ) -> None:
        """`read_mark` reads any of the marks that stand around a call."""
        self._scanner, self._notation, self._read_mark = scanner, notation, read_mark
        self._name, self._emit, self._enforced = name, emit, offer.enforced
        schema = offer.declared.get(name, offer.tools[name].parameters)
        self._types = ArgumentTypes(schema)
        properties = schema.get("properties")
        self._order = list(properties) if isinstance(properties, dict) else []
        self._written: dict[str, str] = {}  # each key's value, as JSON
        self._closing = notation.brackets[1]
        self._raw = self._nested_raw = None
        if notation.quote:
            quotes = notation.quote, notation.misspelt_quotes
            self._raw = RawStrings(*quotes, self._follows, self._left, offer.enforced)
            self._nested_raw = replace(self._raw, follows=self._follows_nested)

    def read(self) -> Parse[bool]:
        """Reads from the opening bracket to the closing one. False if a limit cut the call."""
        scanner = self._scanner
        self._emit(CallStart(self._name))
        self._write("{")
        if opening := (yield from scanner.run(OPENING)).strip():
            self._closing = ")" if opening[0] == "(" else "}"
        while True:
            yield from scanner.run(BETWEEN)
            key = yield from scanner.attempt(self._key())
            if (yield from scanner.at_cut()):
                return False
            if key := key or (yield from self._positional()):
                if not (yield from self._read_argument(key[0])):
                    return False
            elif not (yield from scanner.attempt(self._closed_early())):
                break
        while (yield from scanner.match("}", ")")):
            pass
        self._write("}")
        return True

    def _write(self, text: str) -> None:
        self._emit(Arguments(text))

    def _key(self) -> Parse[tuple[str] | None]:
        """A key with its sign, or as much of that as a limit has left. It may be empty, if it is quoted."""
        scanner = self._scanner
        if (yield from scanner.peek()) in QUOTES:
            quoted: list[str] = []
            whole = yield from pass_string(scanner, quoted.append, _at_line_break, _anything)
            key = parse_json("".join(quoted)) if whole else None
        elif self._raw and (yield from self._raw.opening(scanner)):
            pieces: list[str] = []
            yield from scanner.until(Markers(self._raw.mark, "\n"), pieces.append)
            key = "".join(pieces) if (yield from self._raw.opening(scanner)) else None
        else:
            key = (yield from scanner.run(KEY)).strip() or None
        signed = yield from scanner.after_spaces(":", "=")
        if (yield from scanner.at_cut()):
            return ("",)
        return (key,) if signed and key is not None else None

    def _unwritten_key(self) -> Parse[bool]:
        yield from self._scanner.run(BETWEEN)
        unwritten = sorted(self._types.names - self._written.keys())
        return bool((yield from self._scanner.match(*(key + self._notation.assign for key in unwritten))))

    def _closed_early(self) -> Parse[bool]:
        closed = yield from self._scanner.match("}", "]")
        return bool(closed) and (yield from self._scanner.look_ahead(self._unwritten_key()))

    def _positional(self) -> Parse[tuple[str] | None]:
        """A value with no key is the first parameter that is still to come."""
        first = yield from self._scanner.peek()
        is_value = first in QUOTES or first.isdigit()
        if not is_value and self._raw:
            is_value = bool((yield from self._scanner.look_ahead(self._raw.opening(self._scanner))))
        return next(((key,) for key in self._order if is_value and key not in self._written), None)

    def _read_argument(self, key: str) -> Parse[bool]:
        """One that only repeats an earlier one is left out: strict JSON readers refuse a key twice."""
        head = f"{', ' if self._written else ''}{to_json(key)}: "
        earlier, pieces = self._written.get(key), []
        self._written[key] = ""

        def write(text: str) -> None:
            pieces.append(text)
            if earlier is None:
                self._write(text)

        if earlier is None:
            self._write(head)
        whole = yield from self._read_value(AllowedTypes() if self._enforced else self._types.of(key), write)
        self._written[key] = value = "".join(pieces)
        if earlier not in (None, value):
            self._write(head + value)
        return whole

    def _read_value(self, allowed: AllowedTypes, write: Sink) -> Parse[bool]:
        """The schema decides where the model has quoted a number, or left a string bare."""
        scanner = self._scanner
        yield from scanner.spaces()
        if (yield from scanner.cut_in(self._notation.quote)):
            return False
        if (yield from scanner.peek()) in CLOSER_OF:
            return (yield from pass_json(scanner, write, self._over, self._nested_string))
        mistyped = bool(allowed.types) and "string" not in allowed.types
        pieces: list[str] = []
        whole = yield from self._string(pieces.append if mistyped else write)
        if whole and mistyped:
            write(allowed.as_json(parse_json("".join(pieces))))
        if whole is not None:
            return whole
        word = yield from self._bare()
        if (yield from scanner.at_cut()):
            return False
        if word in NULLS or (not word and not allowed.only_strings):
            write("null")
        else:
            write((allowed if mistyped or allowed.only_strings else AllowedTypes()).as_json(word))
        return True

    def _string(self, sink: Sink) -> Parse[bool | None]:
        """Passes a string on as JSON, and says whether it was whole. None if none comes next."""
        if (yield from self._scanner.peek()) in QUOTES:
            follows = _anything if self._enforced else self._follows
            return (yield from pass_string(self._scanner, sink, self._over, follows))
        return (yield from _pass_raw(self._scanner, self._raw, sink))

    def _nested_string(self, scanner: Scanner, sink: Sink) -> Parse[bool | None]:
        return _pass_raw(scanner, self._nested_raw, sink)

    def _bare(self) -> Parse[str]:
        scanner, pieces = self._scanner, list[str]()
        pauses = Markers(",", "<", "]", "\n", self._closing)
        while pause := (yield from scanner.until(pauses, pieces.append)):
            if pause == "<" and self._raw and (yield from self._raw.opening(scanner)):
                break  # a string that has lost its first mark
            if pause in (self._closing, "\n") or (yield from scanner.look_ahead(self._follows(scanner))):
                break
            if pause == "," and self._enforced:
                break
            pieces.append((yield from scanner.character()))
        return "".join(pieces).strip()

    def _follows(self, scanner: Scanner) -> Parse[bool]:
        """Whether what comes next may follow an argument."""
        yield from scanner.spaces()
        if (yield from scanner.match(",")):
            yield from scanner.spaces()
            if (yield from scanner.attempt(self._key())):
                return True
        if (yield from scanner.match(")")):  # code is full of `')`
            return (yield from self._follows_bracket())
        if (yield from scanner.peek()) in ("", "}") or (yield from self._read_mark(scanner)):
            return True
        return bool((yield from scanner.attempt(self._list_ends()))) or (yield from self._unwritten_key())

    def _follows_bracket(self) -> Parse[bool]:
        scanner = self._scanner
        if (yield from scanner.after_spaces(",")):
            yield from scanner.spaces()
            yield from scanner.run(NAME)
            return (yield from scanner.peek()) in ("(", "")
        yield from scanner.match(")")
        return (yield from self._list_ends())

    def _list_ends(self) -> Parse[bool]:
        scanner = self._scanner
        yield from scanner.match("]]", "]")
        space = yield from scanner.spaces()
        ended = not (yield from scanner.peek()) or bool((yield from self._read_mark(scanner)))
        return ended or ("\n" in space and (yield from scanner.peek()) == "[")

    def _follows_nested(self, scanner: Scanner) -> Parse[bool]:
        yield from scanner.spaces()
        return (yield from scanner.peek()) in ",:]}" or bool((yield from self._read_mark(scanner)))

    def _left(self, scanner: Scanner) -> Parse[bool]:
        """Whether the call seems to go on, or to end, although the string has not."""
        if (yield from scanner.match(",")):
            return (yield from scanner.peek()) != "," and (yield from self._unwritten_key())
        closed = yield from scanner.match(self._closing)
        return bool((yield from self._read_mark(scanner)) or (closed and not (yield from scanner.peek())))

    def _over(self, scanner: Scanner) -> Parse[bool]:
        """Whether nothing is left but the end of the call, so that a string has lost its closing quote."""
        if not (yield from scanner.peek()):
            return True
        yield from scanner.match(")]", ")")
        return bool((yield from self._read_mark(scanner))) and not (yield from scanner.peek())


def _pass_raw(scanner: Scanner, raw: RawStrings | None, sink: Sink) -> Parse[bool | None]:
    if not raw or not (yield from raw.opening(scanner)):
        return None
    sink('"')
    if whole := (yield from raw.pass_rest(scanner, lambda text: sink(to_json(text)[1:-1]))):
        sink('"')
    return whole


def _at_line_break(scanner: Scanner) -> Parse[bool]:
    return (yield from scanner.peek()) in ("", "\n")


def _anything(scanner: Scanner) -> Parse[bool]:
    yield from ()
    return True
