"""Reads calls between `<tool_call>` tags, anywhere in an answer.

Qwen's two forms share this, since a model that was taught one sometimes writes the other.
"""

from __future__ import annotations

from dataclasses import replace

from ..events import CallStart, Event, Text
from ..parsing.markers import Markers
from ..parsing.reader import Parse, Reader
from ..parsing.thinking import THINK_END
from .call_object import read_call_object
from .form import Emit, Offer, ToolForm, started
from .prose import Prose
from .tags import CLOSER, FUNCTION, OPENER, PARAMETER, Tag, Tags
from .xml_call import XmlCall

POSSIBLE_STARTS = Markers("<", "{")


class Tagged(ToolForm):
    opener, closer = OPENER, CLOSER
    starts = (OPENER, FUNCTION)

    def read_call(self, reader: Reader, offer: Offer, emit: Emit) -> Parse[bool]:
        tags = Tags(reader, offer.tools)
        opened = yield from tags.openers()
        if (yield from reader.peek()) == "{":
            return (yield from _read_json_call(reader, tags, offer, emit, opened))
        tag = yield from tags.read()
        if not tag or not tag.opens("function") or tag.key not in offer.tools:
            return False
        if not opened and not (yield from reader.look_ahead(tags.after_spaces())):
            return False  # it is talk about the tag
        return (yield from XmlCall(reader, offer, tag.key, emit).read())

    def read_answer(self, reader: Reader, offer: Offer, emit: Emit) -> Parse[None]:
        prose, tags = Prose(lambda text: emit(Text(text))), Tags(reader, ())

        def emit_call(event: Event) -> None:
            if isinstance(event, CallStart):
                prose.call_starts()
            emit(event)

        while start := (yield from reader.until(POSSIBLE_STARTS, prose.feed)):
            tag = (yield from reader.look_ahead(tags.read())) if start == "<" else None
            # Only the true opener makes a call of what stands in Markdown code.
            exact = tag is not None and tag.text == OPENER
            possible = exact or (
                not prose.code.open and (tag or (start == "{" and not prose.code.line_begun))
            )
            if possible and (
                yield from reader.attempt(self._take_call(reader, offer, emit_call, exact, prose))
            ):
                yield from reader.after_spaces(THINK_END)  # of a think block that was never opened
                yield from reader.spaces()
            elif tag and not prose.code.open:
                yield from _read_stray(reader, tag, prose)
            else:
                prose.feed((yield from reader.character()))
        prose.finish(reader.cut_short)

    def _take_call(self, reader: Reader, offer: Offer, emit: Emit, exact: bool, prose: Prose) -> Parse[bool]:
        if not offer.enforced:
            return (yield from started(self.read_call, reader, offer, emit))
        # A grammar knows a call by its opener. Any other must be checked before the client sees it.
        spare = prose.called and not offer.parallel
        if exact and not spare:
            return (yield from started(self.read_call, reader, offer, emit))
        events: list[Event] = []
        if reader.patient:
            yield from self.read_call(reader, replace(offer, enforced=exact), events.append)
        sound = offer.is_sound(events)
        for event in events if sound and not spare else ():
            emit(event)
        return sound


def _read_json_call(reader: Reader, tags: Tags, offer: Offer, emit: Emit, opened: bool) -> Parse[bool]:
    """With its opener lost, only the closer tells a call from an answer in JSON."""
    unproven: list[Event] = []
    if not reader.patient or not (
        yield from read_call_object(
            reader, emit if opened else unproven.append, offer.tools, _left_call, opened
        )
    ):
        return False
    run = yield from tags.closers()
    for event in unproven if run else ():
        emit(event)
    return bool(run) and run[-1][1].text == CLOSER


def _left_call(reader: Reader) -> Parse[bool]:
    """No string in valid JSON is followed by this."""
    if not (yield from reader.match(CLOSER)):
        return not (yield from reader.peek())
    if (yield from reader.after_spaces(OPENER)):
        return bool((yield from reader.after_spaces('{"name"')))
    return not (yield from reader.peek())


def _read_stray(reader: Reader, tag: Tag, prose: Prose) -> Parse[None]:
    """Reads a tag that starts no call: debris, or something that the model talks about."""
    own_line = not prose.code.line_begun
    yield from reader.match(tag.text)
    space = yield from reader.spaces()
    next_one = yield from reader.peek()
    reader.unread(space)
    if tag.closing:
        debris = prose.near_markup or tag.text.startswith((FUNCTION, PARAMETER))
    elif tag.kind == "call" or tag.text.startswith((FUNCTION, PARAMETER)):
        debris = next_one in "<{" or (own_line and "\n" in space)
    else:
        debris = False
    if debris:
        prose.start_debris()
    prose.feed(tag.text)
    if tag.ends_call:
        prose.end_debris()
