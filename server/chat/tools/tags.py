"""The XML tags of tool calls, as they are meant and as models misspell them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property, lru_cache
from typing import Literal

from ..parsing.markers import Markers
from ..parsing.scanner import Parse, Scanner

# A stump is a tag that the text ends in, too early to tell which.
Kind = Literal["call", "function", "parameter", "stump"]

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
TOOL_NAME = re.compile(r"[^\s<>{]*")
PLAIN_KEY = re.compile(r"[\w.-]+")


@dataclass(frozen=True)
class CallTags:
    """How a format spells a call. The defaults are Qwen's."""

    opener: str
    closer: str
    function: tuple[str, str] = ("<function=", ">")  # before the tool's name, and after it
    function_end: str = "</function>"
    parameter: tuple[str, str] = ("<parameter=", ">")  # before a key, and between it and its value
    parameter_end: str = "</parameter>"
    frame: str = "\n"  # stands on both sides of a value, and is no part of it
    gap: str = "\n"  # between tags
    cdata: bool = False  # a value may be a CDATA section
    python_values: bool = False  # the template prints values as Python does
    breaks: tuple[str, ...] = ()  # marks that end the message which holds the call

    @property
    def named_starts(self) -> tuple[str, str]:
        return self.function[0], self.parameter[0]

    @property
    def keyed(self) -> bool:
        """Whether names stand between tags, as in `<arg_key>path</arg_key>`, and not inside them."""
        return self.parameter[0].endswith(">")

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        """By the tags' names, without any namespace. Qwen's are understood in every format."""
        own: list[tuple[str, Kind]] = [
            (self.closer, "call" if self.opener.endswith(">") else "function"),
            (self.function_end, "function"),
            (self.parameter[0], "parameter"),
            (self.parameter_end, "parameter"),
        ]
        kinds: dict[str, Kind] = {}
        for name, kind in [*((_name_of(tag), kind) for tag, kind in own), *KINDS.items()]:
            kinds.setdefault(name, kind)
        return kinds

    @cached_property
    def parameter_starts(self) -> tuple[str, ...]:
        """How a parameter's opening tag starts, with or without its key."""
        if self.keyed:
            return (self.parameter[0],)
        return tuple(f"<{self.parameter_end.strip('</>')}{after}" for after in "= >")


def _name_of(tag: str) -> str:
    return re.split("[ =>]", tag.lstrip("</"))[0].rpartition(":")[2]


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
            for form in (
                ">{}>",
                "={}/>",
                ' name="{}"/>',
                *["={}>", ' name="{}">'] * (not PLAIN_KEY.fullmatch(key)),
            )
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
        opener, closer = self.outer.opener, self.outer.closer
        if self.outer.function_end != closer and (yield from scanner.match(self.outer.function_end)):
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
        tag = yield from self._read_one()
        if not (tag and self.outer.keyed) or tag.closing or tag.key:
            return tag
        if tag.kind == "call":
            return (yield from self._scanner.attempt(self._with_name(tag))) or tag
        return (yield from self._with_key(tag)) if "k" in tag.text.lower() else tag

    def _with_name(self, opener: Tag) -> Parse[Tag | None]:
        """An opener with the name after it counts as the function's tag."""
        scanner = self._scanner
        space = yield from scanner.spaces()
        name = yield from scanner.run(TOOL_NAME)
        text, following = opener.text + space + name, (yield from scanner.spaces())
        if (yield from scanner.at_cut()):
            return Tag(text + following, "stump", True)
        ends = "\n" in following or (yield from scanner.peek()) in "<{"
        scanner.unread(following)
        return Tag(text, "function", False, name) if name and ends else None

    def _with_key(self, opening: Tag) -> Parse[Tag]:
        """All that stands before a value counts as the parameter's tag."""
        scanner = self._scanner
        key = yield from scanner.run(ATTRIBUTES)
        text, value_opened = opening.text + key, False

        def before_value() -> Parse[tuple[str, Tag] | None]:
            space = (yield from scanner.match("\n")) if value_opened else (yield from scanner.spaces())
            tag = yield from self._read_one()
            if not tag or (tag.kind != "stump" and tag.kind != "parameter"):
                return None
            of_key = "k" in tag.text.lower()
            fits = (
                not (of_key or tag.closing) if value_opened else tag.closing == of_key or tag.kind == "stump"
            )
            return (space or "", tag) if fits else None

        while found := (yield from scanner.attempt(before_value())):
            text += found[0] + found[1].text
            value_opened = not found[1].closing
        if not value_opened and (space := (yield from scanner.attempt(self._spaces_to_cut()))):
            return Tag(text + space[0], "stump", True)
        return Tag(text, "parameter", False, key.strip())

    def _spaces_to_cut(self) -> Parse[tuple[str] | None]:
        space = yield from self._scanner.spaces()
        return (space,) if (yield from self._scanner.at_cut()) else None

    def _read_one(self) -> Parse[Tag | None]:
        scanner = self._scanner
        start = (yield from scanner.match("</", "<", "/")) or ""
        name = yield from scanner.run(NAME)
        closing, text = start.endswith("/"), start + name
        if ":" in self.outer.closer and (yield from scanner.match(":")):
            name = yield from scanner.run(NAME)
            text += f":{name}"
        kind = _kind(name.lower(), self.outer) if len(name) <= LONGEST_NAME else None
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
            return Tag(text, "stump", True) if kind or self._begins_closer(f"</{text.lstrip('</')}") else None
        return Tag(text, kind, closing, key) if kind else None

    def _begins_closer(self, text: str) -> bool:
        outer = self.outer
        closers = (outer.parameter_end, outer.function_end, outer.closer, outer.parameter[1])
        return any(closer.startswith(text) for closer in closers)


@lru_cache(maxsize=1024)
def _kind(name: str, outer: CallTags) -> Kind | None:
    kinds = outer.kinds
    longer = [known for known in kinds if name.startswith(known)]
    alike = longer or get_close_matches(name, kinds, 1, LIKENESS)
    return kinds[alike[0]] if alike else OTHER_NAMES.get(name)
