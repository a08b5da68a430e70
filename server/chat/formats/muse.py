"""Muse's format: messages to `self`, to `user` or to a tool, with a call's arguments in XML."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from ..events import Emit
from ..parsing.scanner import Parse, Scanner
from ..request import Message, Tool
from ..tools.offer import OfferedTools
from ..tools.tags import CallTags, Tags
from ..tools.xml_call import XmlCall
from ..tools.xml_parameters import function_rules
from .base import PROBE_TOOL, ThinkMarks
from .histories import fully_defined, with_results_named
from .messages import BODY, NEXT_MESSAGE, START, MessageFormat, MessageHeader

PAUSE = "<|eom|>"
TAGS = CallTags(
    "<atem:function_calls>",
    "</atem:function_calls>",
    function=('<atem:invoke name="', '">'),
    function_end="</atem:invoke>",
    parameter=('<atem:parameter name="', '">'),
    parameter_end="</atem:parameter>",
    frame="",
    breaks=(PAUSE, START),
)
RECIPIENT = re.compile(r"\bto\s*=\s*([^<]+)")


class MuseFormat(MessageFormat):
    name = "muse"
    think = ThinkMarks(f" to=self{BODY}", PAUSE, gap=NEXT_MESSAGE, by_default=True)
    content_header = preamble_header = f" to=user{BODY}"
    separator = pause = PAUSE + NEXT_MESSAGE
    closer = TAGS.closer
    marks = (START, BODY, PAUSE)
    efforts = ("low", "medium", "high")

    def recognises(self, rendered_call: str) -> bool:
        return f"to={PROBE_TOOL}{BODY}{TAGS.opener}" in rendered_call

    def read_header(self, text: str, tools: Collection[str]) -> MessageHeader:
        recipient = found[-1].strip() if (found := RECIPIENT.findall(text)) else "user"
        if recipient in ("self", "user"):
            return MessageHeader("thinking" if recipient == "self" else "content")
        return MessageHeader("call", _offered(recipient, tools) or recipient)

    def body_start(self, header: str) -> int | None:
        if "<atem:" in header:
            return header.index("<atem:")
        found = re.search(r"to=(self|user)\s(?=[^\s<])", header)
        return found.end() if found else None

    def read_arguments(self, scanner: Scanner, offer: OfferedTools, name: str, emit: Emit) -> Parse[None]:
        """The header has named the tool, so the body need not. It may hold further calls."""
        tags = Tags(scanner, TAGS, offer.tools)

        def function() -> Parse[str | None]:
            yield from tags.openers()
            tag = yield from tags.read()
            return _offered(tag.key, offer.tools) if tag and tag.opens("function") else None

        yield from tags.openers()
        next_name: str | None = (yield from scanner.attempt(function())) or name
        while next_name:
            yield from XmlCall(scanner, TAGS, offer, next_name, emit).read()
            next_name = yield from scanner.attempt(function())

    def call_rules(self, rule: str, tool: Tool) -> str:
        return function_rules(rule, tool, TAGS, f" to={tool.name}{BODY}{TAGS.opener}\n", TAGS.closer)

    def for_template(
        self, messages: Sequence[Message], tools: Sequence[Tool]
    ) -> tuple[Sequence[Message], Sequence[Tool]]:
        """The template would drop the content of a turn that has calls."""
        turns: list[Message] = []
        for turn in with_results_named(messages):
            if turn.content and turn.tool_calls:
                turns += [replace(turn, tool_calls=()), Message("assistant", tool_calls=turn.tool_calls)]
            else:
                turns.append(turn)
        return turns, fully_defined(tools)

    def template_variables(self, usual: dict[str, Any]) -> dict[str, Any]:
        messages = usual["messages"]
        messages = [
            message | {"end_turn": False} if message["role"] == after["role"] == "assistant" else message
            for message, after in zip(messages, [*messages[1:], {"role": ""}], strict=True)
        ]
        return {"reasoning_strength": usual.get("reasoning_effort")} | usual | {"messages": messages}


def _offered(name: str, tools: Collection[str]) -> str | None:
    """The prompt's example has a namespace before the name, and the model may make one up."""
    return next((each for each in (name, name.rpartition(".")[2]) if each in tools), None)
