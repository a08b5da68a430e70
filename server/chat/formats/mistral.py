"""Mistral's format: `[THINK]` blocks, and `[TOOL_CALLS]NAME[ARGS]` before a call's JSON."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..events import CallStart, Emit
from ..grammar.lark import json_rule, literal
from ..parsing.scanner import Parse, Scanner
from ..request import Message, Tool
from ..tools.call_object import pass_arguments, read_call_list
from ..tools.offer import OfferedTools
from .base import PROBE_TOOL, ThinkMarks
from .histories import with_results_named
from .marked import QUALIFIED_NAME, MarkedFormat, read_mark, read_tool_name

THOUGHT = ThinkMarks("[THINK]", "[/THINK]")
CALL_ID, ARGUMENTS = "[CALL_ID]", "[ARGS]"
ID_LENGTH = 9  # letters and digits; templates that show an id refuse any other
ID = re.compile(r"[\w-]*")


class MistralFormat(MarkedFormat):
    name = "mistral"
    think = THOUGHT
    opener = "[TOOL_CALLS]"
    marks = (THOUGHT.start, THOUGHT.end, opener, CALL_ID, ARGUMENTS)

    def __init__(self, shows_ids: bool = False) -> None:
        self._shows_ids = shows_ids

    def recognises(self, rendered_call: str) -> bool:
        return self.opener + PROBE_TOOL + (CALL_ID if self._shows_ids else ARGUMENTS) in rendered_call

    def read_call(self, scanner: Scanner, offer: OfferedTools, emit: Emit) -> Parse[bool]:
        opened = yield from self.read_openers(scanner)
        if opened and (yield from scanner.peek()) in ("{", "["):  # as Mistral's earlier models write them
            return (yield from read_call_list(scanner, emit, offer.tools))
        if not (name := (yield from read_tool_name(scanner, offer.tools, opened))):
            return False
        marked = False
        yield from scanner.spaces()
        while mark := (yield from read_mark(scanner, ARGUMENTS, CALL_ID)):
            marked = True
            if mark == CALL_ID:
                yield from scanner.run(ID)
            yield from scanner.spaces()
        if not marked and not (opened and (yield from scanner.peek()) == "{"):
            return False
        emit(CallStart(name))
        return (yield from pass_arguments(scanner, emit, self._next_call))

    def _next_call(self, scanner: Scanner) -> Parse[bool]:
        """Whether the arguments have lost their end: no valid JSON has this in it."""
        if not (yield from scanner.match(self.opener)):
            return not (yield from scanner.peek())
        yield from scanner.run(QUALIFIED_NAME)
        if not (yield from scanner.match(f'{ARGUMENTS}{{"')):
            return False
        return (yield from scanner.peek()).isalnum()

    def call_rules(self, rule: str, tool: Tool) -> str:
        arguments = f"{literal(ARGUMENTS)} {json_rule(tool.parameters)}"
        if self._shows_ids:
            return f"{rule}: {literal(tool.name + CALL_ID)} /[A-Za-z0-9]{{{ID_LENGTH}}}/ {arguments}"
        return f"{rule}: {literal(tool.name)} {arguments}"

    def for_template(
        self, messages: Sequence[Message], tools: Sequence[Tool]
    ) -> tuple[Sequence[Message], Sequence[Tool]]:
        """The templates want an answer that is not empty between any two of the user's turns."""
        turns: list[Message] = []
        for message in with_results_named(messages):
            if turns and turns[-1].tool_calls and not (message.role == "tool" or message.tool_calls):
                turns.append(Message("tool"))  # or an answer would be merged into the calls, and not count
            if turns and turns[-1].role == "tool" and message.role in ("user", "system"):
                turns.append(Message("assistant", " "))
            if message.role == "assistant" and not (message.content or message.tool_calls):
                message = replace(message, content=" ")
            turns.append(_with_short_ids(message) if self._shows_ids else message)
        return turns, tools


class ReasoningMistralFormat(MistralFormat):
    """For the templates whose own system prompt asks for a think block."""

    think = replace(THOUGHT, by_default=True)

    def recognises(self, rendered_call: str) -> bool:
        return super().recognises(rendered_call) and THOUGHT.start in rendered_call

    def template_variables(self, usual: dict[str, Any]) -> dict[str, Any]:
        return usual | {"messages": list(map(_with_thinking_part, usual["messages"]))}


class SwitchedMistralFormat(MistralFormat):
    """For the templates in which an effort is the only switch for thinking."""

    def recognises(self, rendered_call: str) -> bool:
        return super().recognises(rendered_call) and '"reasoning_effort": ' in rendered_call

    def template_variables(self, usual: dict[str, Any]) -> dict[str, Any]:
        if (enabled := usual.get("enable_thinking")) is None:
            return usual
        return usual | {"reasoning_effort": usual.get("reasoning_effort", "high") if enabled else "none"}


def _with_short_ids(message: Message) -> Message:
    def short(call_id: str) -> str:
        fits = len(call_id) == ID_LENGTH and call_id.isascii() and call_id.isalnum()
        return call_id if fits else hashlib.sha256(call_id.encode()).hexdigest()[:ID_LENGTH]

    if message.role == "tool":
        return replace(message, tool_call_id=short(message.tool_call_id or ""))
    return replace(message, tool_calls=tuple(replace(call, id=short(call.id)) for call in message.tool_calls))


def _with_thinking_part(message: dict[str, Any]) -> dict[str, Any]:
    if not (thinking := message.get("reasoning_content")):
        return message
    parts = [{"type": "thinking", "thinking": thinking}, {"type": "text", "text": message["content"]}]
    return message | {"content": parts}
