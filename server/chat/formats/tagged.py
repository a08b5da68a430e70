"""A base for formats whose calls stand between XML tags, anywhere in an answer. It forgives slips in them.

Inside the tags it takes JSON or `<function=NAME>`, since a model that was taught one may write the other.
"""

from __future__ import annotations

from dataclasses import replace

from ..events import CallStart, Emit, Event, Text
from ..parsing.markers import Markers
from ..parsing.scanner import Parse, Scanner
from ..tools.call_object import read_call_object
from ..tools.content import ContentFilter
from ..tools.offer import OfferedTools
from ..tools.tags import FUNCTION, PARAMETER, CallTags, Tag, Tags
from ..tools.xml_call import XmlCall
from .base import ReplyFormat

POSSIBLE_STARTS = Markers("<", "{")
FENCE = "```"


class TaggedFormat(ReplyFormat):
    @property
    def call_starts(self) -> tuple[str, ...]:
        return self.opener, FUNCTION

    @property
    def _outer(self) -> CallTags:
        return CallTags(self.opener, self.closer)

    def read_call(self, scanner: Scanner, offer: OfferedTools, emit: Emit) -> Parse[bool]:
        tags = Tags(scanner, self._outer, offer.tools)
        opened = yield from tags.openers()
        fenced = opened and (yield from scanner.match(f"{FENCE}json", FENCE))
        yield from scanner.spaces()
        if opened and (yield from scanner.match("[")):
            yield from scanner.spaces()
        if (yield from scanner.peek()) == "{":
            return (yield from _read_json_call(scanner, tags, offer, emit, opened, bool(fenced)))
        tag = yield from tags.read()
        if not tag or not tag.opens("function") or tag.key not in offer.tools:
            return False
        if not opened and not (yield from scanner.look_ahead(tags.after_spaces())):
            return False  # it is talk about the tag
        return (yield from XmlCall(scanner, self._outer, offer, tag.key, emit).read())

    def read_answer(self, scanner: Scanner, offer: OfferedTools, emit: Emit) -> Parse[None]:
        content, tags = ContentFilter(lambda text: emit(Text(text))), Tags(scanner, self._outer, ())

        def emit_call(event: Event) -> None:
            if isinstance(event, CallStart):
                content.call_starts()
            emit(event)

        while start := (yield from scanner.until(POSSIBLE_STARTS, content.feed)):
            tag = (yield from scanner.look_ahead(tags.read())) if start == "<" else None
            # Only the true opener makes a call of what stands in Markdown code.
            exact = tag is not None and tag.text == self.opener
            possible = exact or (
                not content.code.open and (tag or (start == "{" and not content.code.line_begun))
            )
            if possible and (
                yield from scanner.attempt(self._take_call(scanner, offer, emit_call, exact, content))
            ):
                if self.think:  # the end of a block that was never opened
                    yield from scanner.after_spaces(self.think.end)
                yield from scanner.spaces()
            elif tag and not content.code.open:
                yield from _read_stray(scanner, tag, content)
            else:
                content.feed((yield from scanner.character()))
        content.finish(scanner.cut_short)

    def _take_call(
        self, scanner: Scanner, offer: OfferedTools, emit: Emit, exact: bool, content: ContentFilter
    ) -> Parse[bool]:
        if not offer.enforced:
            return (yield from self.call_started(scanner, offer, emit))
        # A grammar knows a call by its opener. Any other must be checked before the client sees it.
        spare = content.called and not offer.parallel
        if exact and not spare:
            return (yield from self.call_started(scanner, offer, emit))
        events: list[Event] = []
        if scanner.can_backtrack:
            yield from self.read_call(scanner, replace(offer, enforced=exact), events.append)
        sound = offer.is_sound(events)
        for event in events if sound and not spare else ():
            emit(event)
        return sound


def _read_json_call(
    scanner: Scanner, tags: Tags, offer: OfferedTools, emit: Emit, opened: bool, fenced: bool
) -> Parse[bool]:
    """With its opener lost, only the closer tells a call from an answer in JSON."""
    unproven: list[Event] = []
    if not scanner.can_backtrack or not (
        yield from read_call_object(
            scanner, emit if opened else unproven.append, offer.tools, tags.left_call, opened
        )
    ):
        return False
    while opened and (yield from scanner.attempt(_next_in_list(scanner, tags, offer, emit))):
        pass
    if fenced:
        yield from scanner.attempt(scanner.after_spaces(FENCE))
    run = yield from tags.closers()
    for event in unproven if run else ():
        emit(event)
    return bool(run) and run[-1][1].is_closer


def _next_in_list(scanner: Scanner, tags: Tags, offer: OfferedTools, emit: Emit) -> Parse[bool]:
    """Some models put several calls between one pair of tags. Says whether another one started."""
    seen: list[Event] = []

    def pass_on(event: Event) -> None:
        seen.append(event)
        emit(event)

    yield from scanner.after_spaces(",")
    if scanner.can_backtrack:
        yield from read_call_object(scanner, pass_on, offer.tools, tags.left_call, any_keys=False)
    return bool(seen)


def _read_stray(scanner: Scanner, tag: Tag, content: ContentFilter) -> Parse[None]:
    """Reads a tag that starts no call: stray markup, or something that the model talks about."""
    own_line = not content.code.line_begun
    yield from scanner.match(tag.text)
    space = yield from scanner.spaces()
    next_one = yield from scanner.peek()
    scanner.unread(space)
    if tag.closing:
        stray = content.near_markup or tag.text.startswith((FUNCTION, PARAMETER))
    elif tag.kind == "call" or tag.text.startswith((FUNCTION, PARAMETER)):
        stray = next_one in "<{" or (own_line and "\n" in space)
    else:
        stray = False
    if stray:
        content.start_stray()
    content.feed(tag.text)
    if tag.ends_call:
        content.end_stray()
