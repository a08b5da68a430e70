"""Qwen's formats: `<think>` blocks, and calls between `<tool_call>` tags, in XML or in JSON."""

from __future__ import annotations

import re

from ..grammar.lark import json_rule, literal
from ..json_text import to_json
from ..request import Tool
from ..tools.tags import CallTags
from ..tools.xml_parameters import function_rules
from .base import PROBE_PARAMETER, PROBE_TOOL, ThinkMarks
from .tagged import TaggedFormat

THINK = ThinkMarks("<think>\n", "</think>", gap="\n\n")


class QwenFormat(TaggedFormat):
    think = THINK
    opener, closer, separator = "<tool_call>", "</tool_call>", "\n"
    marks = (THINK.start, THINK.end, opener, closer)
    tags = CallTags(opener, closer)


class QwenXmlFormat(QwenFormat):
    """Qwen3.5, Qwen3-Coder and Coder-Next: `<function=NAME>` around a `<parameter=KEY>` for each argument.

    Strings are bare and other values are JSON, so only the tool's schema tells 7 from "7".
    """

    name = "xml"

    def recognises(self, rendered_call: str) -> bool:
        pattern = rf"{self.opener}\s*<function={PROBE_TOOL}>\s*<parameter={PROBE_PARAMETER}>"
        return bool(re.search(pattern, rendered_call))

    def call_rules(self, rule: str, tool: Tool) -> str:
        return function_rules(rule, tool, self.tags, "\n", self.closer)


class QwenJsonFormat(QwenFormat):
    """Qwen2.5, Qwen3 and Qwen3-Next, after Hermes: an object with a name and arguments."""

    name = "tagged-json"

    def recognises(self, rendered_call: str) -> bool:
        return bool(re.search(rf'{self.opener}\s*\{{[^<]*"name": ?"{PROBE_TOOL}"', rendered_call))

    def call_rules(self, rule: str, tool: Tool) -> str:
        head = literal(f'\n{{"name": {to_json(tool.name)}, "arguments": ')
        tail = literal(f"}}\n{self.closer}")
        return f"{rule}: {head} {json_rule(tool.parameters)} {tail}"
