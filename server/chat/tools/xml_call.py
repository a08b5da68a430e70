"""Reads the parameters of a call in XML, and writes them as a JSON object."""

from __future__ import annotations

from ..events import Arguments, CallStart
from ..json_text import to_json
from ..parsing.loose_json import pass_json
from ..parsing.markers import Markers, Sink
from ..parsing.reader import Parse, Reader
from .argument_types import ArgumentTypes
from .form import Emit, Offer
from .tags import CLOSER, PARAMETER, PARAMETER_END, Tag, Tags
from .xml_parameters import is_quoted
from .xml_value import Follower, Value

TAG_STARTS = Markers("\n", "<")
NULLS = ("null", "None")


class XmlCall:
    def __init__(self, reader: Reader, offer: Offer, name: str, emit: Emit) -> None:
        self._reader, self._offer, self._name, self._emit = reader, offer, name, emit
        self._schema = offer.tools[name].parameters
        self._types = ArgumentTypes(offer.declared.get(name, self._schema))
        self._tags = Tags(reader, self._types.names)
        self._written: set[str] = set()

    def read(self) -> Parse[bool]:
        """Reads what follows the function's tag, and says whether the call's own closer ended it."""
        self._emit(CallStart(self._name))
        if (yield from self._reader.look_ahead(self._reader.after_spaces('{"'))):  # JSON for parameters
            yield from self._reader.spaces()
            if not (yield from pass_json(self._reader, self._write)):
                return False
            run = yield from self._tags.closers()
            return bool(run) and run[-1][1].text == CLOSER
        self._write("{")
        self._tags.aliases = {self._name: "function"}
        closed, last = False, ""
        while tag := (yield from self._reader.attempt(self._next_own_tag(closed))):
            if tag.opens("parameter") and not (yield from self._read_parameter(tag)):
                yield from self._reader.rest(lambda _: None)
                return False
            closed, last = closed or tag.ends_call, tag.text
        if not closed:
            yield from self._reader.spaces()
        # Closing the object would pass a call that lost its last arguments for a whole one.
        if closed or not (yield from self._reader.at_cut()):
            self._write("}")
        return last == CLOSER

    def _write(self, text: str) -> None:
        self._emit(Arguments(text))

    def _next_own_tag(self, closed: bool) -> Parse[Tag | None]:
        """Text between the tags of an open call means nothing, and is skipped."""
        found = yield from self._tags.after_spaces()
        if not found and not closed and not self._offer.tentative:
            found = yield from self._next_tag(lambda _: None)
        if not found:
            return None
        tag = found[1]
        repeated = tag.opens("function") and tag.key == self._name and not (closed or self._written)
        return tag if tag.closing or tag.kind == "parameter" or repeated or _lost_its_slash(tag) else None

    def _read_parameter(self, tag: Tag) -> Parse[bool]:
        """Writes a key and its value, and says whether the value was whole. Strings flow as they come."""
        reader, key, enforced = self._reader, tag.key, self._offer.enforced
        self._write(f"{', ' if self._written else ''}{to_json(key)}: ")
        self._written.add(key)
        self._tags.aliases = {self._name: "function", key: "parameter"}
        framed = bool((yield from reader.match("\n")))
        while not enforced and (yield from reader.match(f"{tag.text}\n")):
            framed = True
        if enforced and is_quoted(self._schema, key):
            return (yield from pass_json(reader, self._write))
        kinds = self._types.of(key)
        pieces: list[str] = []
        if kinds.only_strings and not (kinds.nullable and (yield from reader.look_ahead(self._is_null()))):
            self._write('"')

            def write_text(text: str) -> None:
                self._write(to_json(text)[1:-1])
                pieces.append(text)

            if whole := (yield from self._read_text(write_text, framed)):
                self._write('"')
        elif whole := (yield from self._read_text(pieces.append, framed)):
            self._write(kinds.as_json("".join(pieces)))
        self._types.note(key, "".join(pieces))
        return whole

    def _is_null(self) -> Parse[bool]:
        if not (yield from self._reader.match(*NULLS)):
            return False
        return bool((yield from self._tags.after_spaces())) or not (yield from self._reader.peek())

    def _next_tag(self, sink: Sink) -> Parse[tuple[str, Tag] | None]:
        """Passes text on up to a tag, and gives it with the line break before it, if it has one."""
        reader = self._reader
        while (yield from reader.until(TAG_STARTS, sink)):
            lead = (yield from reader.match("\n")) or ""
            next_one = yield from reader.peek()
            # At the start of a line, a tag may have lost its bracket.
            if next_one in ("<", "/", "p") and (tag := (yield from self._tags.read())):
                return lead, tag
            if not next_one:
                reader.unread(lead)  # it is framing
                break
            sink(lead or (yield from reader.character()))
        return None

    def _read_text(self, sink: Sink, framed: bool) -> Parse[bool]:
        """Reads a value up to its closing tags, and says whether it was whole."""
        if not self._offer.enforced:
            return (yield from self._read_loose_text(Value(self._reader, sink), framed))
        while found := (yield from self._next_tag(sink)):
            if found[1].text == PARAMETER_END or found[1].kind == "stump":
                return found[1].kind != "stump"
            sink(found[0] + found[1].text)
        return False

    def _read_loose_text(self, value: Value, framed: bool) -> Parse[bool]:
        reader = self._reader
        while found := (yield from self._next_tag(value.feed)):
            lead, tag = found
            if tag.closing or (lead and _lost_its_slash(tag)):
                if (yield from self._read_closers(value, found)):
                    break
                continue
            if tag.opens("function") and tag.key in self._offer.tools and value.call_may_have_ended:
                value.feed(lead + tag.text)
                break
            on_own_line = lead and (yield from reader.peek()) == "\n"
            value.opened(lead, tag, may_be_next=self._is_expected(tag) and bool(on_own_line or not framed))
            if value.waiting and not reader.patient:
                break
        else:
            if not value.waiting:
                return not reader.cut_short
        return value.end()

    def _read_closers(self, value: Value, first: tuple[str, Tag]) -> Parse[bool]:
        """Reads a run of closing tags, and says whether the search for the value's end is over."""
        run = [first, *(yield from self._tags.closers())]
        follower = yield from self._reader.look_ahead(self._follower())
        if value.closed(run, follower):
            return True
        hurried = not self._reader.patient or (self._offer.tentative and value.call_may_have_ended)
        return value.waiting and (
            follower == "end" or hurried or (follower == "call" and not value.quotes_call)
        )

    def _follower(self) -> Parse[Follower]:
        opened = yield from self._tags.openers()
        tag = yield from self._tags.read()
        if tag and tag.opens("function") and tag.key in self._offer.tools:
            return "call"
        if tag and not opened and (tag.text.startswith(PARAMETER) or self._is_expected(tag)):
            return "parameter"
        if opened and (yield from self._reader.match('{"name"')):
            return "call"
        at_end = tag.kind == "stump" if tag else not (yield from self._reader.peek())
        return "end" if at_end else "text"

    def _is_expected(self, tag: Tag) -> bool:
        return tag.opens("parameter") and tag.key not in self._written and self._types.admits(tag.key)


def _lost_its_slash(tag: Tag) -> bool:
    return tag.text in ("<parameter>", "<function>")
