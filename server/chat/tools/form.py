"""What a form of tool call must provide."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from ..events import Arguments, CallStart, Event, merged
from ..grammar.schemas import conforms
from ..json_text import parse_json
from ..parsing.reader import Parse, Reader
from ..request import Message, Schema, Tool

Emit = Callable[[Event], None]

# A template's form is recognised from how it renders this call.
PROBE_TOOL, PROBE_PARAMETER = "probe_tool", "probe_parameter"


@dataclass(frozen=True)
class Offer:
    tools: Mapping[str, Tool]
    declared: Mapping[str, Schema]  # their schemas as the client sent them, where a grammar has others
    parallel: bool
    enforced: bool  # the call is written under the form's grammar
    tentative: bool = False  # the call counts only if it ends the reply, so text after it settles the matter

    def is_sound(self, call: list[Event]) -> bool:
        """Whether these events are one whole call that a grammar would have allowed."""
        match merged(call):
            case [CallStart(name), Arguments(text)] if tool := self.tools.get(name):
                try:
                    arguments = parse_json(text)
                except ValueError:
                    return False
                return not tool.strict or conforms(arguments, tool.parameters)
        return False


def started(
    read_call: Callable[[Reader, Offer, Emit], Parse[bool]], reader: Reader, offer: Offer, emit: Emit
) -> Parse[bool]:
    """Whether a call started. Once one has, the client has seen it, however it goes on."""
    seen = False

    def pass_on(event: Event) -> None:
        nonlocal seen
        seen = True
        emit(event)

    yield from read_call(reader, offer, pass_on)
    return seen


class ToolForm(ABC):
    name: str
    opener = closer = ""  # the tags around a call; with none, calls can only open the answer
    starts: tuple[str, ...] = ()  # what a call inside the think block may start with
    parallel = True  # whether one turn may hold several calls
    separator = "\n"  # between them

    @abstractmethod
    def recognises(self, rendered_call: str) -> bool:
        """Whether a template that renders the probe call like this uses this form."""

    @abstractmethod
    def read_call(self, reader: Reader, offer: Offer, emit: Emit) -> Parse[bool]:
        """Reads a call with its tags, and says whether it was properly closed.

        It emits nothing for text that is no call to an offered tool; otherwise CallStart, then Arguments
        as they come. These make a JSON object, or the start of one if a limit cut the call.
        """

    def read_answer(self, reader: Reader, offer: Offer, emit: Emit) -> Parse[None]:
        """Reads an answer's calls and the text between them. What it leaves unread is content."""
        return self.read_leading_calls(reader, offer, emit)

    def read_leading_calls(self, reader: Reader, offer: Offer, emit: Emit) -> Parse[None]:
        def next_call() -> Parse[bool]:
            if (yield from reader.look_ahead(reader.after_spaces(self.opener))) is None:
                return False
            return (yield from started(self.read_call, reader, offer, emit))

        while (yield from reader.attempt(next_call())):
            yield from reader.after_spaces(";")

    @abstractmethod
    def call_rules(self, rule: str, tool: Tool) -> str:
        """Lark rules for what follows the opener in a call to this tool. Their names start with `rule`."""

    def for_template(
        self, messages: Sequence[Message], tools: Sequence[Tool]
    ) -> tuple[Sequence[Message], Sequence[Tool]]:
        """The history and the tools as the template can take them."""
        return messages, tools
