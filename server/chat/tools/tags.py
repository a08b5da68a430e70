"""The XML tags of tool calls, as they are meant and as models misspell them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache
from typing import Literal, NamedTuple

from ..parsing.markers import Markers
from ..parsing.scanner import Parse, Scanner

# A stump is a tag that the text ends in, too early to tell which.
Kind = Literal["call", "function", "parameter", "stump"]

FUNCTION, FUNCTION_END = "<function=", "</function>"
PARAMETER, PARAMETER_END = "<parameter=", "</parameter>"

KINDS: dict[str, Kind] = {"function": "function", "parameter": "parameter"}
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


class CallTags(NamedTuple):
    """The outermost tags of a call, which are the format's own."""

    opener: str
    closer: str


@dataclass(frozen=True)
class Tag:
    text: str
    kind: Kind
    closing: bool
    key: str = ""  # the name of the function or the parameter that it opens
    is_closer: bool = False  # it is the format's closer, to the letter

    def opens(self, kind: Kind) -> bool:
        return self.kind == kind and bool(self.key)

    @property
    def ends_call(self) -> bool:
        return self.closing and self.kind in ("function", "call")


class Tags:
    """Reads tags. A step that finds none leaves the text unread."""

    def __init__(self, scanner: Scanner, outer: CallTags, keys: Iterable[str]) -> None:
        """`keys` are taken as they are spelt, even with brackets or quotes in them."""
        self._scanner = scanner
        self.outer = outer
        # Two slips can be read only beside a known key: <parameter>path>, and <function=list/>.
        self._endings = {
            form.format(key): key
            for key in sorted(keys)
            for form in (">{}>", "={}/>", *["={}>"] * (not PLAIN_KEY.fullmatch(key)))
        }
        self.aliases: Mapping[str, Kind] = {}  # models close <parameter=path> with </path>, too

    def read(self) -> Parse[Tag | None]:
        return self._scanner.attempt(self._read())

    def after_spaces(self) -> Parse[tuple[str, Tag] | None]:
        def parse() -> Parse[tuple[str, Tag] | None]:
            space = yield from self._scanner.spaces()
            tag = yield from self._read()
            return (space, tag) if tag else None

        return self._scanner.attempt(parse())

    def closers(self) -> Parse[list[tuple[str, Tag]]]:
        def parse() -> Parse[tuple[str, Tag] | None]:
            found = yield from self.after_spaces()
            return found if found and found[1].closing else None

        run = []
        while closer := (yield from self._scanner.attempt(parse())):
            run.append(closer)
        return run

    def openers(self) -> Parse[bool]:
        """Reads what stands before a call's name, if anything does, and the spaces after it."""
        opened = False
        for _ in range(MOST_OPENERS):
            if not (found := (yield from self.after_spaces())):
                break
            if found[1].key or found[1].kind not in ("call", "function"):
                self._scanner.unread(found[1].text)
                break
            opened = True
        yield from self._scanner.spaces()
        return opened

    def left_call(self, scanner: Scanner) -> Parse[bool]:
        """Whether a JSON string has lost its closing quote: none in valid JSON is followed by this."""
        opener, closer = self.outer
        if (yield from scanner.match(FUNCTION_END)):
            closed = yield from scanner.after_spaces(closer)
        else:
            closed = yield from scanner.match(closer)
        if not closed:
            return not (yield from scanner.peek())
        if (yield from scanner.after_spaces(opener)):
            return bool((yield from scanner.after_spaces('{"name"')))
        if not (yield from scanner.peek()):
            return True
        goes_on = yield from scanner.until(Markers('"', closer), lambda _: None)
        return not goes_on and not scanner.cut_short

    def _read(self) -> Parse[Tag | None]:
        scanner = self._scanner
        start = (yield from scanner.match("</", "<", "/")) or ""
        name = yield from scanner.run(NAME)
        closing, text = start.endswith("/"), start + name
        kind = _kind(name.lower(), self.outer.opener) if len(name) <= LONGEST_NAME else None
        kind = kind or (self.aliases.get(name) if start == "</" else None)
        key = ""
        if kind and not closing and (ending := (yield from scanner.match(*self._endings))):
            return Tag(text + ending, kind, closing, self._endings[ending])
        if kind and ((yield from scanner.peek()) == "=" or (start == "<" and not closing)):
            attributes = yield from scanner.run(ATTRIBUTES)
            text += attributes
            key = "" if closing else KEY_START.sub("", attributes, count=1).strip().strip("\"'")
        if kind and (yield from scanner.match(">")):
            return Tag(f"{text}>", kind, closing, key, is_closer=f"{text}>" == self.outer.closer)
        if not start.startswith("<"):
            return None
        if not (yield from scanner.peek()) and (scanner.cut_short or (closing and self._begins_closer(text))):
            return Tag(text, "stump", True) if kind or self._begins_closer(f"</{name}") else None
        return Tag(text, kind, closing, key) if kind else None

    def _begins_closer(self, text: str) -> bool:
        return any(closer.startswith(text) for closer in (PARAMETER_END, FUNCTION_END, self.outer.closer))


@lru_cache(maxsize=1024)
def _kind(name: str, opener: str) -> Kind | None:
    kinds: dict[str, Kind] = {opener.strip("<>"): "call", **KINDS}
    longer = [known for known in kinds if name.startswith(known)]
    alike = longer or get_close_matches(name, kinds, 1, LIKENESS)
    return kinds[alike[0]] if alike else OTHER_NAMES.get(name)
