"""Changes to a history, or to its tools, that several families' templates need."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..request import Message, Tool


def one_call_a_turn(messages: Sequence[Message]) -> list[Message]:
    """Gives each of a turn's calls a turn of its own, followed by its result. The first keeps the text."""
    turns: list[Message] = []
    waiting: OrderedDict[object, Message] = OrderedDict()
    for message in messages:
        if message.role != "tool":
            turns += waiting.values()
            waiting.clear()
        elif waiting:
            answered = message.tool_call_id if message.tool_call_id in waiting else next(iter(waiting))
            turns.append(waiting.pop(answered))
        if len(message.tool_calls) <= 1:
            turns.append(message)
            continue
        for number, call in enumerate(message.tool_calls):
            turn = Message("assistant") if number else message
            waiting[number if call.id in waiting else call.id] = replace(turn, tool_calls=(call,))
    return [*turns, *waiting.values()]


def with_results_named(messages: Sequence[Message]) -> list[Message]:
    """Each result has its tool's name. One that follows no call is the user's, or it would be dropped."""
    turns: list[Message] = []
    names: dict[str | None, str] = {}  # of the last turn's calls, by id
    in_order: list[str] = []
    answered = 0
    for message in messages:
        if message.role != "tool":
            names = {call.id: call.name for call in message.tool_calls}
            in_order, answered = [call.name for call in message.tool_calls], 0
        elif in_order:
            name = names.get(message.tool_call_id) or message.name or in_order[answered % len(in_order)]
            message, answered = replace(message, name=name), answered + 1
        else:
            message = replace(message, role="user")
        turns.append(message)
    return turns


def fully_defined(tools: Sequence[Tool]) -> list[Tool]:
    """For templates that fail on a tool with no description, or with no parameters."""

    def filled(definition: dict[str, Any]) -> dict[str, Any]:
        parameters = definition.get("parameters") or {"type": "object", "properties": {}}
        return definition | {"description": definition.get("description") or "", "parameters": parameters}

    return [replace(tool, definition=filled(tool.definition)) for tool in tools]


def with_required_as_lists(tools: Sequence[Tool]) -> list[Tool]:
    """For templates that fail on `"required": true`, which JSON Schema's early drafts had."""

    def mended(schema: Any) -> Any:
        if not isinstance(schema, dict):
            return schema
        kept = (item for item in schema.items() if item[0] != "required" or not isinstance(item[1], bool))
        return {key: mended(value) for key, value in kept}

    return [replace(tool, definition=mended(tool.definition)) for tool in tools]


def with_reasoning_as_thinking(variables: dict[str, Any]) -> dict[str, Any]:
    """For templates that read past reasoning under that name."""
    messages = [
        message | {"thinking": message["reasoning_content"]} if message.get("reasoning_content") else message
        for message in variables["messages"]
    ]
    return variables | {"messages": messages}
