"""The tags around calls in Qwen's forms, as they are meant and as models misspell them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache
from typing import Literal

from ..parsing.reader import Parse, Reader

# A stump is a tag that the text ends in, too early to tell which.
Kind = Literal["call", "function", "parameter", "stump"]

OPENER, CLOSER = "<tool_call>", "</tool_call>"
FUNCTION, FUNCTION_END = "<function=", "</function>"
PARAMETER, PARAMETER_END = "<parameter=", "</parameter>"

KINDS: dict[str, Kind] = {"tool_call": "call", "function": "function", "parameter": "parameter"}
OTHER_NAMES: dict[str, Kind] = {
    **dict.fromkeys(("tool", "tools", "tool_use"), "call"),
    **dict.fromkeys(("func", "invoke"), "function"),
    **dict.fromkeys(("param", "params", "arg", "argument"), "parameter"),
}
LIKENESS = 0.75  # of a misspelt name to the right one
LONGEST_NAME = 32
MOST_OPENERS = 4  # in a row, before one call
NAME = re.compile(r"[\w-]*")
ATTRIBUTES = re.compile(r"[^<>\n]*")
KEY_START = re.compile(r"\s*(name\s*=|[=:])?")
PLAIN_KEY = re.compile(r"[\w.-]+")


@dataclass(frozen=True)
class Tag:
    text: str
    kind: Kind
    closing: bool
    key: str = ""  # the name of the function or the parameter that it opens

    def opens(self, kind: Kind) -> bool:
        return self.kind == kind and bool(self.key)

    @property
    def ends_call(self) -> bool:
        return self.closing and self.kind in ("function", "call")


class Tags:
    """Reads tags. A step that finds none leaves the text unread."""

    def __init__(self, reader: Reader, keys: Iterable[str]) -> None:
        """`keys` are taken as they are spelt, even with brackets or quotes in them."""
        self._reader = reader
        self._odd_keys = [f"={key}>" for key in keys if not PLAIN_KEY.fullmatch(key)]
        self.aliases: Mapping[str, Kind] = {}  # models close <parameter=path> with </path>, too

    def read(self) -> Parse[Tag | None]:
        return self._reader.attempt(self._read())

    def after_spaces(self) -> Parse[tuple[str, Tag] | None]:
        def parse() -> Parse[tuple[str, Tag] | None]:
            space = yield from self._reader.spaces()
            tag = yield from self._read()
            return (space, tag) if tag else None

        return self._reader.attempt(parse())

    def closers(self) -> Parse[list[tuple[str, Tag]]]:
        def parse() -> Parse[tuple[str, Tag] | None]:
            found = yield from self.after_spaces()
            return found if found and found[1].closing else None

        run = []
        while closer := (yield from self._reader.attempt(parse())):
            run.append(closer)
        return run

    def openers(self) -> Parse[bool]:
        """Reads what stands before a call's name, if anything does, and the spaces after it."""
        opened = False
        for _ in range(MOST_OPENERS):
            if not (found := (yield from self.after_spaces())):
                break
            if found[1].key or found[1].kind not in ("call", "function"):
                self._reader.unread(found[1].text)
                break
            opened = True
        yield from self._reader.spaces()
        return opened

    def _read(self) -> Parse[Tag | None]:
        reader = self._reader
        start = (yield from reader.match("</", "<", "/")) or ""
        name = yield from reader.run(NAME)
        closing, text = start.endswith("/"), start + name
        kind = _kind(name.lower()) if len(name) <= LONGEST_NAME else None
        kind = kind or (self.aliases.get(name) if start == "</" else None)
        key = ""
        if kind and not closing and (odd := (yield from reader.match(*self._odd_keys))):
            return Tag(text + odd, kind, closing, odd[1:-1])
        if kind and ((yield from reader.peek()) == "=" or (start == "<" and not closing)):
            attributes = yield from reader.run(ATTRIBUTES)
            text += attributes
            key = "" if closing else KEY_START.sub("", attributes, count=1).strip().strip("\"'")
        if kind and (yield from reader.match(">")):
            return Tag(f"{text}>", kind, closing, key)
        if not start.startswith("<"):
            return None
        if not (yield from reader.peek()) and (reader.cut_short or (closing and _begins_closer(text))):
            return Tag(text, "stump", True) if kind or _begins_closer(f"</{name}") else None
        return Tag(text, kind, closing, key) if kind else None


def _begins_closer(text: str) -> bool:
    return any(closer.startswith(text) for closer in (PARAMETER_END, FUNCTION_END, CLOSER))


@lru_cache(maxsize=1024)
def _kind(name: str) -> Kind | None:
    longer = [known for known in KINDS if name.startswith(known)]
    alike = longer or get_close_matches(name, KINDS, 1, LIKENESS)
    return KINDS[alike[0]] if alike else OTHER_NAMES.get(name)
