"""Reads a think block."""

from __future__ import annotations

from ....engine.text.thought import BLANK_LINE, Code
from ..events import Arguments, Event, Reasoning
from ..json_text import to_json
from ..tools.form import Emit, Offer, ToolForm
from .markers import Markers, Trimmer
from .reader import Parse, Reader

THINK_START, THINK_END = "<think>", "</think>"
# In a call's arguments, this shows that the call was only begun, and that the thinking went on to its end.
RAN_ON = to_json(f"\n{THINK_END}{BLANK_LINE}")[1:-1]


def read_thought(reader: Reader, form: ToolForm | None, offer: Offer, emit: Emit) -> Parse[None]:
    """Reads up to and including the closing tag, by the rule of `engine.text.thought`."""
    markers = Markers(THINK_END, *(form.starts if form else ()))
    reasoning, code = Trimmer(lambda text: emit(Reasoning(text))), Code()

    def think(text: str) -> None:
        nonlocal code
        code = code.after(text.encode())
        reasoning.feed(text)

    while marker := (yield from reader.until(markers, think)):
        tried = form and marker != THINK_END and reader.patient
        if form and tried and (calls := (yield from reader.attempt(_read_final_calls(reader, form, offer)))):
            for event in calls:
                emit(event)
            return
        yield from reader.match(marker)
        if marker == THINK_END and not (code.open and not (yield from _blank_line_follows(reader))):
            return
        think(marker)
    reasoning.flush()


def _blank_line_follows(reader: Reader) -> Parse[str | None]:
    return reader.look_ahead(reader.match(BLANK_LINE))


def _read_final_calls(reader: Reader, form: ToolForm, offer: Offer) -> Parse[list[Event] | None]:
    """Calls inside the think block count if they are closed and sound, and nothing follows them."""
    events: list[Event] = []
    while offer.parallel or not events:
        call: list[Event] = []
        closed = yield from form.read_call(reader, offer, call.append)
        if not closed or not offer.is_sound(call):
            return None
        if RAN_ON in "".join(event.text for event in call if isinstance(event, Arguments)):
            return None
        events += call
        yield from reader.spaces()
        if not (yield from reader.look_ahead(reader.match(*form.starts))):
            break
    yield from reader.match(THINK_END)
    yield from reader.spaces()
    return None if (yield from reader.peek()) or reader.cut_short else events
