"""A base for formats that take a call even when its opener is lost or garbled."""

from __future__ import annotations

from dataclasses import replace

from ..events import CallStart, Emit, Event
from ..parsing.scanner import Parse, Scanner
from ..tools.content import ContentFilter
from ..tools.offer import OfferedTools
from .base import ReplyFormat


class LenientFormat(ReplyFormat):
    def take_call(
        self, scanner: Scanner, offer: OfferedTools, emit: Emit, exact: bool, content: ContentFilter
    ) -> Parse[bool]:
        """Says whether a call came next. `exact` says that the true opener does."""

        def pass_on(event: Event) -> None:
            if isinstance(event, CallStart):
                content.call_starts()
            emit(event)

        if not offer.enforced:
            return (yield from self.call_started(scanner, offer, pass_on))
        # A grammar knows a call by its opener. Any other must be checked before the client sees it.
        spare = content.called and not offer.parallel
        if exact and not spare:
            return (yield from self.call_started(scanner, offer, pass_on))
        events: list[Event] = []
        if scanner.can_backtrack:
            yield from self.read_call(scanner, replace(offer, enforced=exact), events.append)
        sound = offer.is_sound(events)
        for event in events if sound and not spare else ():
            pass_on(event)
        return sound
