"""Llama 3's format: the whole answer is an object with a name and parameters."""

from __future__ import annotations

from collections.abc import Sequence

from ..events import Emit
from ..grammar.lark import ANY_TEXT, json_rule
from ..grammar.schemas import standalone
from ..parsing.loose_json import end_of_text
from ..parsing.scanner import Parse, Scanner
from ..request import Message, Tool
from ..tools.call_object import read_call_object
from ..tools.offer import OfferedTools
from .base import PROBE_TOOL, ReplyFormat
from .histories import one_call_a_turn
from .qwen import THINK


class Llama3Format(ReplyFormat):
    name = "bare-json"
    think = THINK  # for fine-tunes that reason
    parallel = False
    marks = (THINK.start, THINK.end)

    def recognises(self, rendered_call: str) -> bool:
        return f'{{"name": "{PROBE_TOOL}", "parameters":' in rendered_call

    def read_call(self, scanner: Scanner, offer: OfferedTools, emit: Emit) -> Parse[bool]:
        # With no tag, only the name tells a call from an answer in JSON.
        return read_call_object(scanner, emit, offer.tools, end_of_text)

    def call_rules(self, rule: str, tool: Tool) -> str:
        # All of it is one JSON rule, so that it shares its first lexemes with an answer in JSON.
        parameters = standalone(tool.parameters, tool.parameters)
        definitions = parameters.pop("$defs", {})
        fields = {"name": {"const": tool.name}, "parameters": parameters}
        call = {"type": "object", "properties": fields, "required": [*fields], "additionalProperties": False}
        return f"{rule}: {json_rule(call | {'$defs': definitions})}"

    def text_rule(self, callable_tools: bool) -> str:
        if callable_tools:
            return r"/\s*([^\s{](?s:.*))?/"
        return rf'{ANY_TEXT} & ~/\s*\{{\s*"(name|type|parameters|arguments)"(?s:.*)/'

    def for_template(
        self, messages: Sequence[Message], tools: Sequence[Tool]
    ) -> tuple[Sequence[Message], Sequence[Tool]]:
        turns = one_call_a_turn(messages)
        # The template lists the tools in the turn after the system prompt, and takes it for the user's.
        first = int(turns[0].role == "system")
        if tools and (first == len(turns) or turns[first].role != "user"):
            turns.insert(first, Message("user"))
        return turns, tools
