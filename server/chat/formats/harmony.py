"""gpt-oss's format, Harmony: messages on the channels `analysis`, `commentary` and `final`."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from ..events import CallStart, Emit
from ..grammar.lark import json_rule, literal
from ..json_text import to_json
from ..parsing.scanner import Parse, Scanner
from ..request import Message, Tool
from ..tools.call_object import pass_arguments, pass_text_as_arguments
from ..tools.offer import OfferedTools
from .base import PROBE_TOOL, ThinkMarks
from .histories import (
    fully_defined,
    one_call_a_turn,
    with_reasoning_as_thinking,
    with_required_as_lists,
    with_results_named,
)
from .messages import BODY, NEXT_MESSAGE, START, MessageFormat, MessageHeader, Purpose

CHANNEL, CONSTRAIN, END = "<|channel|>", "<|constrain|>", "<|end|>"
NAMESPACE = "functions."
PURPOSES: dict[str, Purpose] = {"analysis": "thinking", "commentary": "preamble", "final": "content"}
CHANNELS = re.compile("|".join(PURPOSES), re.IGNORECASE)
RECIPIENT = re.compile(r"(?:\bto\s*=\s*|(?=functions\.))([^\s<]+)")
# What the model runs into a tool's name, when it loses the mark or the space between them.
RUN_ON = re.compile(r"(\W|json|commentary|analysis)*")


class HarmonyFormat(MessageFormat):
    name = "harmony"
    think = ThinkMarks(f"{CHANNEL}analysis{BODY}", END, gap=NEXT_MESSAGE, by_default=True)
    content_header = f"{CHANNEL}final{BODY}"
    preamble_header, pause = f"{CHANNEL}commentary{BODY}", END + NEXT_MESSAGE
    header_marks = (START, CHANNEL)
    parallel = False  # a call ends the reply
    marks = (START, CHANNEL, CONSTRAIN, BODY, END)
    efforts = ("low", "medium", "high")

    def recognises(self, rendered_call: str) -> bool:
        return f"to={NAMESPACE}{PROBE_TOOL}" in rendered_call and f"{CHANNEL}commentary" in rendered_call

    def read_header(self, text: str, tools: Collection[str]) -> MessageHeader:
        """The recipient may stand before the channel or after it. Of several channels, the last counts."""
        recipients = [name for name in RECIPIENT.findall(text) if name not in ("assistant", "user", "final")]
        for name in sorted(tools, key=len, reverse=True) if recipients else ():
            _, found, rest = text.partition(NAMESPACE + name)
            if (found and RUN_ON.fullmatch(re.split(r"[\s<]", rest, maxsplit=1)[0])) or name in recipients:
                return MessageHeader("call", name)
        if recipients:
            return MessageHeader("call", recipients[0].removeprefix(NAMESPACE))
        channels = CHANNELS.findall(text)
        return MessageHeader(PURPOSES[channels[-1].lower()] if channels else "content")

    def body_start(self, header: str) -> int | None:
        if "{" in header and RECIPIENT.search(header.partition("{")[0]):
            return header.index("{")
        found = re.search(rf"{re.escape(CHANNEL)}(final|analysis)(?! to=| <)\s?(?=[^\s<])", header)
        return found.end() if found else None

    def read_arguments(self, scanner: Scanner, offer: OfferedTools, name: str, emit: Emit) -> Parse[None]:
        emit(CallStart(name))
        yield from scanner.attempt(scanner.after_spaces("```json", "```"))
        if (yield from scanner.look_ahead(scanner.after_spaces("{", '"'))):
            yield from pass_arguments(scanner, emit, _message_ends)
        else:
            yield from pass_text_as_arguments(scanner, emit, offer.tools[name], END)

    def call_rules(self, rule: str, tool: Tool) -> str:
        recipient, channel = literal(f" to={NAMESPACE}{tool.name}"), literal(f"{CHANNEL}commentary")
        kind = " | ".join(map(literal, (" json", f" {CONSTRAIN}json", f"{CONSTRAIN}json")))
        header = f"({recipient} {channel} | {channel} {recipient}) ({kind})? {literal(BODY)}"
        return f"{rule}: {rule.upper()} {json_rule(tool.parameters)}\n{rule.upper()}: {header}"

    def for_template(
        self, messages: Sequence[Message], tools: Sequence[Tool]
    ) -> tuple[Sequence[Message], Sequence[Tool]]:
        turns = one_call_a_turn(with_results_named(messages))
        tools = with_required_as_lists(fully_defined(tools))
        return list(map(_with_one_text, turns)), list(map(_with_defaults_as_text, tools))

    def template_variables(self, usual: dict[str, Any]) -> dict[str, Any]:
        return with_reasoning_as_thinking(usual)


def _message_ends(scanner: Scanner) -> Parse[bool]:
    yield from scanner.match(END)
    return not (yield from scanner.peek())


def _with_one_text(message: Message) -> Message:
    """The template shows either beside a call as thinking, and refuses both."""
    if not (message.tool_calls and message.content and message.reasoning):
        return message
    return replace(message, reasoning=f"{message.reasoning}\n\n{message.content}", content="")


def _with_defaults_as_text(tool: Tool) -> Tool:
    """The template fails on a choice whose default is no string."""

    def mended(schema: Any) -> Any:
        if not isinstance(schema, dict) or isinstance(schema.get("default", ""), str):
            return schema
        is_choice = schema.get("enum") or schema.get("oneOf")
        return schema | {"default": to_json(schema["default"])} if is_choice else schema

    if not isinstance(properties := tool.parameters.get("properties"), dict):
        return tool
    parameters = tool.parameters | {"properties": {key: mended(value) for key, value in properties.items()}}
    return replace(tool, definition=tool.definition | {"parameters": parameters})
