"""Reads a think block."""

from __future__ import annotations

from ....engine.text.thought import Code
from ..events import Arguments, Emit, Event, Reasoning
from ..formats.base import ReplyFormat, ThinkMarks
from ..json_text import to_json
from ..tools.offer import OfferedTools
from .markers import Markers, Trimmer
from .scanner import Parse, Scanner


def read_thought(
    scanner: Scanner, marks: ThinkMarks, calls_in: ReplyFormat | None, offer: OfferedTools, emit: Emit
) -> Parse[None]:
    """Reads up to and including the closing mark, by the rule of `engine.text.thought`."""
    markers = Markers(marks.end, *(calls_in.call_starts if calls_in else ()))
    reasoning, code = Trimmer(lambda text: emit(Reasoning(text))), Code()

    def think(text: str) -> None:
        nonlocal code
        code = code.after(text.encode())
        reasoning.feed(text)

    while marker := (yield from scanner.until(markers, think)):
        if calls_in and marker != marks.end and scanner.can_backtrack:
            calls = yield from scanner.attempt(_read_final_calls(scanner, marks, calls_in, offer))
            if calls:
                for event in calls:
                    emit(event)
                return
        yield from scanner.match(marker)
        if marker == marks.end and (yield from ends_thought(scanner, marks, code)):
            return
        think(marker)
    reasoning.flush()


def ends_thought(scanner: Scanner, marks: ThinkMarks, code: Code) -> Parse[bool]:
    """Whether the closing mark that was just read, after this code, is no quotation."""
    if not marks.gap:
        return not code.just_opened
    return not code.open or bool((yield from scanner.look_ahead(scanner.match(marks.gap))))


def _read_final_calls(
    scanner: Scanner, marks: ThinkMarks, reply_format: ReplyFormat, offer: OfferedTools
) -> Parse[list[Event] | None]:
    """Calls inside the think block count if they are closed and sound, and nothing follows them."""
    # In a call's arguments, this shows that the call was only begun, and the thinking went on.
    ran_on = to_json(marks.padding + marks.end + marks.gap)[1:-1]
    events: list[Event] = []
    while offer.parallel or not events:
        call: list[Event] = []
        closed = yield from reply_format.read_call(scanner, offer, call.append)
        if not closed or not offer.is_sound(call):
            return None
        if ran_on in "".join(event.text for event in call if isinstance(event, Arguments)):
            return None
        events += call
        yield from scanner.spaces()
        if not (yield from scanner.look_ahead(scanner.match(*reply_format.call_starts))):
            break
    yield from scanner.match(marks.end)
    yield from scanner.spaces()
    return None if (yield from scanner.peek()) or scanner.cut_short else events
