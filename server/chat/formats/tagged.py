"""A base for formats whose calls stand between XML tags, anywhere in an answer. It forgives slips in them.

Inside the tags it takes JSON or `<function=NAME>`, since a model that was taught one may write the other.
"""

from __future__ import annotations

from ..events import Emit, Event, Text
from ..parsing.markers import Markers
from ..parsing.scanner import Parse, Scanner
from ..tools.call_object import read_call_object, read_listed_call
from ..tools.content import ContentFilter
from ..tools.offer import OfferedTools
from ..tools.tags import CallTags, Tag, Tags
from ..tools.xml_call import XmlCall
from .lenient import LenientFormat

POSSIBLE_STARTS = Markers("<", "{")
FENCE = "```"


class TaggedFormat(LenientFormat):
    tags: CallTags
    grouped = False  # one opener and one closer hold all of a turn's calls

    @property
    def call_starts(self) -> tuple[str, ...]:
        return self.opener, self.tags.function[0]

    def read_call(self, scanner: Scanner, offer: OfferedTools, emit: Emit) -> Parse[bool]:
        tags = Tags(scanner, self.tags, offer.tools)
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
        announced = opened or (self.tags.keyed and tag.text.startswith(self.opener))
        if not announced and not (yield from scanner.look_ahead(tags.after_spaces())):
            return False  # it is talk about the tag

        def next_in_group() -> Parse[Tag | None]:
            found = yield from tags.after_spaces()
            return found[1] if found and found[1].opens("function") and found[1].key in offer.tools else None

        closed = False
        while tag:
            closed = yield from XmlCall(scanner, self.tags, offer, tag.key, emit).read()
            tag = (yield from scanner.attempt(next_in_group())) if self.grouped and not closed else None
        return closed

    def read_answer(self, scanner: Scanner, offer: OfferedTools, emit: Emit) -> Parse[None]:
        content, tags = ContentFilter(lambda text: emit(Text(text))), Tags(scanner, self.tags, ())
        while start := (yield from scanner.until(POSSIBLE_STARTS, content.feed)):
            tag = (yield from scanner.look_ahead(tags.read())) if start == "<" else None
            # Only the true opener makes a call of what stands in Markdown code.
            exact = tag is not None and tag.text.startswith(self.opener)
            possible = exact or (
                not content.code.open and (tag or (start == "{" and not content.code.line_begun))
            )
            if possible and (
                yield from scanner.attempt(self.take_call(scanner, offer, emit, exact, content))
            ):
                if self.think:  # the end of a block that was never opened
                    yield from scanner.after_spaces(self.think.end)
                yield from scanner.spaces()
            elif tag and not content.code.open:
                yield from _read_stray(scanner, self.tags, tag, content)
            else:
                content.feed((yield from scanner.character()))
        content.finish(scanner.cut_short)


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
    # Some models put several calls between one pair of tags.
    while opened and (
        yield from scanner.attempt(read_listed_call(scanner, emit, offer.tools, tags.left_call))
    ):
        pass
    if fenced:
        yield from scanner.attempt(scanner.after_spaces(FENCE))
    run = yield from tags.closers()
    for event in unproven if run else ():
        emit(event)
    return bool(run) and run[-1][1].is_closer


def _read_stray(scanner: Scanner, outer: CallTags, tag: Tag, content: ContentFilter) -> Parse[None]:
    """Reads a tag that starts no call: stray markup, or something that the model talks about."""
    own_line = not content.code.line_begun
    yield from scanner.match(tag.text)
    space = yield from scanner.spaces()
    next_one = yield from scanner.peek()
    scanner.unread(space)
    if tag.closing:
        begun = (*outer.named_starts, outer.opener.split()[0].rstrip(">"))
        stray = content.near_markup or tag.text.startswith(begun)
    elif tag.kind == "call" or tag.text.startswith(outer.named_starts):
        stray = next_one in "<{" or (own_line and "\n" in space)
    else:
        stray = False
    if stray:
        content.start_stray()
    content.feed(tag.text)
    if tag.ends_call:
        content.end_stray()
