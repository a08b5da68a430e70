"""GLM's format: the tool's name after `<tool_call>`, and a key tag and a value tag for each argument."""

from __future__ import annotations

from ..request import Tool
from ..tools.tags import CallTags
from ..tools.xml_parameters import function_rules
from .base import PROBE_TOOL, ThinkMarks
from .tagged import TaggedFormat

KEY, KEY_END, VALUE, VALUE_END = "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"


class GlmFormat(TaggedFormat):
    name = "glm"
    opener, closer = "<tool_call>", "</tool_call>"
    marks = ("<think>", "</think>", opener, closer, KEY, KEY_END, VALUE, VALUE_END)

    def __init__(self, gap: str) -> None:
        """GLM-4.5 and 4.6 put a line break between tags, and 4.7 nothing."""
        self.separator = gap
        self.think = ThinkMarks(f"{gap}<think>", "</think>", gap)
        self.tags = CallTags(
            self.opener,
            self.closer,
            function=(self.opener, ""),
            function_end=self.closer,
            parameter=(KEY, KEY_END + gap + VALUE),
            parameter_end=VALUE_END,
            frame="",
            gap=gap,
        )

    def recognises(self, rendered_call: str) -> bool:
        return f"{self.opener}{PROBE_TOOL}{self.separator}{KEY}" in rendered_call

    def call_rules(self, rule: str, tool: Tool) -> str:
        return function_rules(rule, tool, self.tags)
