"""The tools that a reply may call."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ..events import Arguments, CallStart, Event, merged
from ..grammar.schemas import conforms
from ..json_text import parse_json
from ..request import Schema, Tool


@dataclass(frozen=True)
class OfferedTools:
    tools: Mapping[str, Tool]
    declared: Mapping[str, Schema]  # their schemas as the client sent them, where a grammar has others
    parallel: bool
    enforced: bool  # the call is written under the format's grammar
    tentative: bool = False  # the call counts only if it ends the reply, so text after it settles the matter

    def is_sound(self, events: list[Event]) -> bool:
        """Whether these events are whole calls that a grammar would have allowed."""
        events = merged(events)
        calls = [events[at : at + 2] for at in range(0, len(events), 2)]
        return bool(calls) and (self.parallel or len(calls) == 1) and all(map(self._is_sound_call, calls))

    def _is_sound_call(self, call: list[Event]) -> bool:
        match call:
            case [CallStart(name), Arguments(text)] if tool := self.tools.get(name):
                try:
                    arguments = parse_json(text)
                except ValueError:
                    return False
                return not tool.strict or conforms(arguments, tool.parameters)
        return False
