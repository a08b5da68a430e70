"""LFM's format: a Python list of calls, `[f(a='s', n=2)]`, between two marks."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..events import Emit
from ..grammar.lark import literal
from ..json_text import to_json
from ..parsing.markers import Markers
from ..parsing.scanner import Parse, Scanner
from ..prompt.template import MARK
from ..request import Message, Tool
from ..tools.call_object import read_call_list
from ..tools.keyword_call import KeywordCall, Notation
from ..tools.keyword_rules import KeywordRules
from ..tools.offer import OfferedTools
from .base import PROBE_TOOL, ThinkMarks
from .histories import with_reasoning_as_thinking
from .marked import MarkedFormat, read_tool_name

NOTATION = Notation("()", "=")
LIST_START, LIST_END = re.compile(r"[\[\s]*"), re.compile(r"\]*")


class LfmFormat(MarkedFormat):
    name = "lfm"
    think = ThinkMarks("<think>", "</think>", by_default=True)
    opener, closer = "<|tool_call_start|>", "<|tool_call_end|>"
    marks = (think.start, think.end, opener, closer)

    def recognises(self, rendered_call: str) -> bool:
        return f"{self.opener}[{PROBE_TOOL}(" in rendered_call

    def read_call(self, scanner: Scanner, offer: OfferedTools, emit: Emit) -> Parse[bool]:
        opened = yield from self.read_openers(scanner)
        listed = (yield from scanner.run(LIST_START)) if opened else (yield from scanner.match("["))
        if not (opened or listed):
            return False
        if opened and (yield from scanner.peek()) == "{":
            yield from read_call_list(scanner, emit, offer.tools)
            return (yield from self.read_closers(scanner))

        def next_name() -> Parse[str | None]:
            yield from scanner.after_spaces(",")
            yield from scanner.spaces()
            name = yield from read_tool_name(scanner, offer.tools, opened)
            return name if (yield from scanner.peek()) == "(" else None

        called = False
        while name := (yield from scanner.attempt(next_name())):
            called = True
            if not (yield from KeywordCall(scanner, NOTATION, self.read_call_mark, offer, name, emit).read()):
                return False
        if called and opened and (yield from scanner.attempt(scanner.after_spaces(","))):
            # What is left is a tool that was not offered, or a name that a limit cut.
            yield from scanner.until(Markers(self.opener, self.closer), lambda _: None)
        yield from scanner.attempt(scanner.after_spaces("]"))
        yield from scanner.run(LIST_END)
        return called and (yield from self.read_closers(scanner))

    def call_rules(self, rule: str, tool: Tool) -> str:
        return KeywordRules(rule, tool.parameters, NOTATION).arguments(tool.name)

    def calls_rule(self, several: bool) -> str:
        more = '(", " call)* ' if several else ""
        return f'"[" call {more}{literal(f"]{self.closer}")}'

    def template_variables(self, usual: dict[str, Any]) -> dict[str, Any]:
        return with_reasoning_as_thinking(usual)


class UnwrittenLfmFormat(LfmFormat):
    """For LFM's templates that list the tools, but leave past calls to the client."""

    def recognises(self, rendered_call: str) -> bool:
        return bool(re.search(rf"List of tools: (<\|tool_list_start\|>)?\[.*{PROBE_TOOL}", rendered_call))

    def for_template(
        self, messages: Sequence[Message], tools: Sequence[Tool]
    ) -> tuple[Sequence[Message], Sequence[Tool]]:
        return list(map(self._with_calls_as_text, messages)), tools

    def _with_calls_as_text(self, message: Message) -> Message:
        if not message.tool_calls:
            return message
        calls = ", ".join(
            f"{call.name}({', '.join(f'{key}={_python(value)}' for key, value in call.arguments.items())})"
            for call in message.tool_calls
        )
        written = f"{MARK}{self.opener}[{calls}]{MARK}{self.closer}"
        return replace(message, content=message.content + written, tool_calls=())


def _python(value: Any) -> str:
    return repr(value) if value is None or isinstance(value, bool) else to_json(value)
