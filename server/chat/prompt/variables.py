"""A conversation in the shape that chat templates read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...images.attachments import AS_PART
from ..request import Message, Tool


def template_variables(messages: Sequence[Message], tools: Sequence[Tool], reply: bool) -> dict[str, Any]:
    return {
        "messages": list(map(_message, messages)),
        "tools": [{"type": "function", "function": tool.definition} for tool in tools] or None,
        "add_generation_prompt": reply,
    }


def _parts(content: str) -> list[dict[str, str]]:
    parts = []
    for text in content.split(AS_PART):
        parts += [{"type": "text", "text": text}] * bool(text) + [{"type": "image"}]
    return parts[:-1]


def _message(message: Message) -> dict[str, Any]:
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in message.tool_calls
    ]
    # Templates test whether a key is there, so an absent field has none.
    fields = {
        "role": message.role,
        "content": _parts(message.content) if AS_PART in message.content else message.content,
        "reasoning_content": message.reasoning,
        "tool_calls": calls or None,
        "tool_call_id": message.tool_call_id,
        "name": message.name,
    }
    return {key: value for key, value in fields.items() if value is not None}
