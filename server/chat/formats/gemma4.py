"""Gemma 4's format: a channel for thinking, and `call:NAME{key:value}` with strings between marks."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..events import Emit
from ..grammar.lark import literal
from ..parsing.scanner import Parse, Scanner
from ..parsing.thinking import read_thought
from ..prompt.template import MARK
from ..request import Message, Tool
from ..tools.call_object import read_call_list
from ..tools.keyword_call import KeywordCall, Notation
from ..tools.keyword_rules import KeywordRules
from ..tools.offer import OfferedTools
from .base import PROBE_TOOL, ThinkMarks
from .histories import with_required_as_lists, with_results_named
from .marked import MarkedFormat, read_tool_name

CHANNEL, TURN = "<|channel>", "<|turn>"
THOUGHT = ThinkMarks(f"{CHANNEL}thought\n", "<channel|>")
NOTATION = Notation("{}", ":", quote='<|"|>', misspelt_quotes=('<|"|', '<|">', '<"|>'))
MODEL_TURN = f"{MARK}{TURN}model\n"
RESULT_END = f"{MARK}<tool_response|>"
HEADLESS_TURN = re.compile(rf"(?<={MARK}<turn\|>\n)(?!{MARK}<\|turn>)")
# Most of the templates leave out a parameter with one of these names, taking it for a keyword of the schema.
HIDDEN_KEYS = ("description", "type", "properties", "required", "nullable")


class Gemma4Format(MarkedFormat):
    name = "gemma4"
    think = THOUGHT
    opener, closer = "<|tool_call>", "<tool_call|>"
    marks = (CHANNEL, THOUGHT.end, opener, closer, NOTATION.quote, TURN)
    has_asides = True

    def recognises(self, rendered_call: str) -> bool:
        return f"{self.opener}call:{PROBE_TOOL}{{" in rendered_call

    def read_call(self, scanner: Scanner, offer: OfferedTools, emit: Emit) -> Parse[bool]:
        opened = yield from self.read_openers(scanner)
        if opened and (yield from scanner.peek()) in ("{", "["):
            yield from read_call_list(scanner, emit, offer.tools)
            return (yield from self.read_closers(scanner))
        announced = yield from scanner.match("call:", *["call ", ":"] * opened)
        if not (opened or announced):
            return False
        yield from scanner.spaces()
        name = yield from read_tool_name(scanner, offer.tools, opened=True)
        yield from scanner.spaces()
        if not name or not (yield from scanner.look_ahead(scanner.match("{", "(", self.closer))):
            return False
        whole = yield from KeywordCall(scanner, NOTATION, self.read_call_mark, offer, name, emit).read()
        return whole and (yield from self.read_closers(scanner))

    def read_aside(self, scanner: Scanner, offer: OfferedTools, emit: Emit) -> Parse[bool]:
        """The model opens its channel unasked, after content too, and closes one that is not open."""
        found = yield from scanner.match(THOUGHT.start, CHANNEL, THOUGHT.end, f"{TURN}model\n", TURN)
        if found == THOUGHT.start:
            yield from scanner.match(THOUGHT.padding)
            unheld = replace(offer, enforced=False, tentative=True)
            yield from read_thought(scanner, THOUGHT, self if offer.tools else None, unheld, emit)
        return bool(found)

    def call_rules(self, rule: str, tool: Tool) -> str:
        return KeywordRules(rule, tool.parameters, NOTATION).arguments(f"call:{tool.name}")

    def calls_rule(self, several: bool) -> str:
        closer = literal(self.closer)
        return f"call {closer} " + (f"({literal(self.opener)} call {closer})*" if several else "")

    def for_template(
        self, messages: Sequence[Message], tools: Sequence[Tool]
    ) -> tuple[Sequence[Message], Sequence[Tool]]:
        tools = with_required_as_lists(tools)
        shown = [replace(tool, definition=_with_keys_shown(tool.definition)) for tool in tools]
        return with_results_named(messages), shown

    def mended_prompt(self, text: str, reply: bool) -> str:
        """The template ends a turn that has content beside its calls, and omits the next one's header."""
        mended = HEADLESS_TURN.sub(MODEL_TURN, text)
        return mended if reply or text.endswith(MODEL_TURN) else mended.removesuffix(MODEL_TURN)


class FirstGemma4Format(Gemma4Format):
    """For the first templates, which take results only from a field of the turn that has the calls."""

    def recognises(self, rendered_call: str) -> bool:
        return super().recognises(rendered_call) and f"{TURN}tool\n" in rendered_call

    def template_variables(self, usual: dict[str, Any]) -> dict[str, Any]:
        messages: list[dict[str, Any]] = []
        for message in usual["messages"]:
            if message["role"] == "tool":
                result = {"name": message["name"], "response": message["content"]}
                messages[-1].setdefault("tool_responses", []).append(result)
            else:
                messages.append(dict(message))
        return usual | {"messages": messages}

    def mended_prompt(self, text: str, reply: bool) -> str:
        """The model's turn goes on after the results, where the template would begin it again."""
        return super().mended_prompt(text.replace(RESULT_END + MODEL_TURN, RESULT_END), reply)


def _with_keys_shown(schema: Any, are_names: bool = False) -> Any:
    """A MARK that no control token follows makes a key differ, and adds nothing to the prompt."""
    if not isinstance(schema, dict):
        return schema
    return {
        key + MARK * (are_names and key in HIDDEN_KEYS): _with_keys_shown(
            value, not are_names and key == "properties"
        )
        for key, value in schema.items()
    }
