"""Reads the parameters of a call in XML, and writes them as a JSON object."""

from __future__ import annotations

from ..events import Arguments, CallStart, Emit
from ..json_text import to_json
from ..parsing.loose_json import pass_json
from ..parsing.markers import Markers, Sink
from ..parsing.scanner import Parse, Scanner
from .argument_types import ArgumentTypes
from .offer import OfferedTools
from .tags import CallTags, Tag, Tags
from .xml_parameters import CDATA, CDATA_END, is_quoted
from .xml_value import BareValue, Follower

TAG_STARTS = Markers("\n", "<")
NULLS = ("null", "None")


class XmlCall:
    def __init__(self, scanner: Scanner, outer: CallTags, offer: OfferedTools, name: str, emit: Emit) -> None:
        self._scanner, self._offer, self._name, self._emit = scanner, offer, name, emit
        self._outer = outer
        self._schema = offer.tools[name].parameters
        self._types = ArgumentTypes(offer.declared.get(name, self._schema))
        self._tags = Tags(scanner, outer, self._types.names)
        self._written: dict[str, str] = {}  # each key's value, as JSON
        self._key_as_tag = False  # the model has written <path> for <parameter=path>

    def read(self) -> Parse[bool]:
        """Reads what follows the function's tag, and says whether the call's own closer ended it."""
        self._emit(CallStart(self._name))
        if (yield from self._scanner.look_ahead(self._scanner.after_spaces('{"'))):  # JSON for parameters
            yield from self._scanner.spaces()
            if not (yield from pass_json(self._scanner, self._write, self._tags.left_call)):
                return False
            run = yield from self._tags.closers()
            return bool(run) and run[-1][1].is_closer
        self._write("{")
        self._tags.aliases = {self._name: "function"}
        closed, at_closer = False, False
        while tag := (yield from self._scanner.attempt(self._next_own_tag(closed))):
            if tag.opens("parameter") and not (yield from self._read_parameter(tag)):
                yield from self._scanner.rest(lambda _: None)
                return False
            closed, at_closer = closed or tag.ends_call, tag.is_closer
        if not closed:
            yield from self._scanner.spaces()
        # Closing the object would pass a call that lost its last arguments for a whole one.
        if closed or not (yield from self._scanner.at_cut()):
            self._write("}")
        return at_closer

    def _write(self, text: str) -> None:
        self._emit(Arguments(text))

    def _next_own_tag(self, closed: bool) -> Parse[Tag | None]:
        """Text between the tags of an open call means nothing, and is skipped."""
        found = yield from self._tags.after_spaces()
        if not found and not closed and (short := (yield from self._scanner.attempt(self._key_tag()))):
            self._key_as_tag = True
            return short
        if not found and not closed and not self._offer.tentative:
            found = yield from self._next_tag(lambda _: None)
        if not found:
            return None
        tag = found[1]
        repeated = tag.opens("function") and tag.key == self._name and not (closed or self._written)
        return (
            tag if tag.closing or tag.kind == "parameter" or repeated or self._lost_its_slash(tag) else None
        )

    def _key_tag(self) -> Parse[Tag | None]:
        tags = {f"<{key}>": key for key in sorted(self._types.names - self._written.keys())}
        text = yield from self._scanner.after_spaces(*tags)
        return Tag(text, "parameter", False, tags[text]) if text else None

    def _read_parameter(self, tag: Tag) -> Parse[bool]:
        """Writes a key and its value, and says whether the value was whole.

        One that only repeats an earlier one is left out: strict JSON readers refuse a key that comes twice.
        """
        head = f"{', ' if self._written else ''}{to_json(tag.key)}: "
        earlier, pieces = self._written.get(tag.key), []
        self._written[tag.key] = ""

        def write(text: str) -> None:
            pieces.append(text)
            if earlier is None:
                self._write(text)

        if earlier is None:
            self._write(head)
        whole = yield from self._read_value(tag, write)
        self._written[tag.key] = value = "".join(pieces)
        if earlier not in (None, value):
            self._write(head + value)
        return whole

    def _read_value(self, tag: Tag, write: Sink) -> Parse[bool]:
        """Strings flow as they come."""
        scanner, key, enforced = self._scanner, tag.key, self._offer.enforced
        self._tags.aliases = {self._name: "function", key: "parameter"}
        newline = ""
        if self._outer.frame:
            newline = (yield from scanner.match("\n", "\r\n")) or ""
            while not enforced and (yield from scanner.match(f"{tag.text}\n")):
                newline = "\n"
        else:
            while not enforced and (yield from scanner.match(tag.text, f"\n{tag.text}")):
                pass
        if enforced and is_quoted(self._schema, key, self._outer):
            return (yield from pass_json(scanner, write))
        allowed = self._types.of(key)
        pieces: list[str] = []
        if allowed.only_strings and not (
            allowed.nullable and (yield from scanner.look_ahead(self._is_null()))
        ):
            write('"')

            def write_text(text: str) -> None:
                write(to_json(text)[1:-1])
                pieces.append(text)

            if whole := (yield from self._read_text(write_text, newline)):
                write('"')
        elif whole := (yield from self._read_text(pieces.append, newline)):
            write(allowed.as_json("".join(pieces)))
        self._types.note(key, "".join(pieces))
        return whole

    def _is_null(self) -> Parse[bool]:
        if not (yield from self._scanner.match(*NULLS)):
            return False
        return bool((yield from self._tags.after_spaces())) or not (yield from self._scanner.peek())

    def _next_tag(self, sink: Sink) -> Parse[tuple[str, Tag] | None]:
        """Passes text on up to a tag, and gives it with the line break before it, if it has one."""
        scanner = self._scanner
        while (yield from scanner.until(TAG_STARTS, sink)):
            lead = (yield from scanner.match("\n")) or ""
            next_one = yield from scanner.peek()
            # At the start of a line, a tag may have lost its bracket.
            if next_one in ("<", "/", "p") and (tag := (yield from self._tags.read())):
                return lead, tag
            if not next_one:
                scanner.unread(lead)  # it is framing
                break
            sink(lead or (yield from scanner.character()))
        return None

    def _read_text(self, sink: Sink, newline: str) -> Parse[bool]:
        """Reads a value up to its closing tags, and says whether it was whole. `newline` came before it."""
        if self._outer.cdata and (yield from self._scanner.cut_in(CDATA)):
            return False
        if self._outer.cdata and (yield from self._scanner.match(CDATA)):
            return (yield from self._read_cdata(sink))
        if not self._offer.enforced:
            sink = _without_last_return(sink) if newline == "\r\n" else sink
            return (
                yield from self._read_loose_text(BareValue(self._scanner, self._outer, sink), bool(newline))
            )
        while found := (yield from self._next_tag(sink)):
            if found[1].text == self._outer.parameter_end or found[1].kind == "stump":
                if found[0] and found[1].kind != "stump" and not self._outer.frame:
                    sink(found[0])
                return found[1].kind != "stump"
            sink(found[0] + found[1].text)
        return False

    def _read_cdata(self, sink: Sink) -> Parse[bool]:
        """The template escapes nothing, so only a tag after it shows which `]]>` is the last."""
        scanner, pauses = self._scanner, Markers("]")

        def ends() -> Parse[bool]:
            if not (yield from scanner.match(CDATA_END)):
                return False
            return not (yield from scanner.peek()) or bool(
                (yield from scanner.look_ahead(self._tags.after_spaces()))
            )

        while (yield from scanner.until(pauses, sink)) and not (yield from scanner.cut_in(CDATA_END)):
            if (yield from scanner.attempt(ends())):
                return True
            sink((yield from scanner.character()))
        return not scanner.cut_short

    def _read_loose_text(self, value: BareValue, framed: bool) -> Parse[bool]:
        scanner = self._scanner
        while found := (yield from self._next_tag(value.feed)):
            lead, tag = found
            if tag.closing or (lead and self._lost_its_slash(tag)):
                if (yield from self._read_closers(value, found)):
                    break
                continue
            if tag.opens("function") and tag.key in self._offer.tools and value.call_may_have_ended:
                value.feed(lead + tag.text)
                break
            if framed:
                in_place = bool(lead) and (yield from scanner.peek()) == "\n"
            else:
                in_place = bool(lead or self._outer.frame or not self._outer.gap)
            value.opened(lead, tag, may_be_next=in_place and self._is_expected(tag))
            if value.waiting and not scanner.can_backtrack:
                break
        else:
            if not value.waiting:
                return not scanner.cut_short
        return value.end()

    def _read_closers(self, value: BareValue, first: tuple[str, Tag]) -> Parse[bool]:
        """Reads a run of closing tags, and says whether the search for the value's end is over."""
        run = [first, *(yield from self._tags.closers())]
        follower = yield from self._scanner.look_ahead(self._follower())
        if value.closed(run, follower):
            return True
        hurried = not self._scanner.can_backtrack or (self._offer.tentative and value.call_may_have_ended)
        return value.waiting and (
            follower == "end" or hurried or (follower == "call" and not value.quotes_call)
        )

    def _follower(self) -> Parse[Follower]:
        if self._key_as_tag and (yield from self._scanner.attempt(self._key_tag())):
            return "parameter"
        opened = yield from self._tags.openers()
        if (yield from self._scanner.match(*self._outer.breaks)):
            return "call"
        tag = yield from self._tags.read()
        if tag and tag.opens("function") and tag.key in self._offer.tools:
            return "call"
        if tag and not opened and (tag.text.startswith(self._outer.parameter[0]) or self._is_expected(tag)):
            return "parameter"
        if opened and (yield from self._scanner.match('{"name"')):
            return "call"
        at_end = tag.kind == "stump" if tag else not (yield from self._scanner.peek())
        return "end" if at_end else "text"

    def _lost_its_slash(self, tag: Tag) -> bool:
        closers = (self._outer.parameter_end, self._outer.function_end)
        return tag.text.replace("<", "</") in closers and tag.text != self._outer.opener

    def _is_expected(self, tag: Tag) -> bool:
        return tag.opens("parameter") and tag.key not in self._written and self._types.admits(tag.key)


def _without_last_return(sink: Sink) -> Sink:
    """Where lines end in CRLF, the CR before a closing tag is framing too."""
    held = ""

    def pass_on(text: str) -> None:
        nonlocal held
        text = held + text
        held = "\r" if text.endswith("\r") else ""
        if text != held:
            sink(text.removesuffix(held))

    return pass_on
