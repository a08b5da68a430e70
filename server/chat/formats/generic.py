"""The format for templates that have none. Tools, calls and results are written into ordinary turns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from ..json_text import to_json
from ..request import Message, Tool, ToolCall
from .qwen import QwenJsonFormat

INSTRUCTIONS = """You can call these tools:
{tools}

To call one, write:
<tool_call>
{{"name": "the tool's name", "arguments": {{"a parameter": "its value"}}}}
</tool_call>
Its result comes back between <tool_response> tags. If you need no tool, just answer."""


class GenericFormat(QwenJsonFormat):
    name = "supplied"
    separator = ""  # offered a newline, a model with no training in tools goes on calling for ever

    def recognises(self, rendered_call: str) -> bool:
        return True

    def for_template(
        self, messages: Sequence[Message], tools: Sequence[Tool]
    ) -> tuple[Sequence[Message], Sequence[Tool]]:
        turns: list[Message] = []
        for is_result, run in groupby(messages, lambda message: message.role == "tool"):
            if is_result:
                results = (f"<tool_response>\n{result.content}\n</tool_response>" for result in run)
                turns.append(Message("user", "\n".join(results)))
            else:
                turns += map(self._with_calls_as_text, run)
        if tools:
            listing = INSTRUCTIONS.format(tools="\n".join(to_json(tool.definition) for tool in tools))
            if turns[0].role == "system":
                listing = f"{turns.pop(0).content}\n\n{listing}"
            turns.insert(0, Message("system", listing))
        return turns, ()

    def _with_calls_as_text(self, message: Message) -> Message:
        if not message.tool_calls:
            return message
        parts = [message.content, self.separator.join(map(self._written, message.tool_calls))]
        return replace(message, content="\n".join(filter(None, parts)), tool_calls=())

    def _written(self, call: ToolCall) -> str:
        return f"{self.opener}\n{to_json({'name': call.name, 'arguments': call.arguments})}\n{self.closer}"
