"""Qwen2.5's and Qwen3's form: `<tool_call>`, an object with a name and arguments, `</tool_call>`."""

from __future__ import annotations

import re

from ..grammar.lark import json_rule, literal
from ..json_text import to_json
from ..request import Tool
from .form import PROBE_TOOL
from .tagged import Tagged
from .tags import CLOSER


class TaggedJson(Tagged):
    name = "tagged-json"

    def recognises(self, rendered_call: str) -> bool:
        return bool(re.search(rf'<tool_call>\s*\{{[^<]*"name": ?"{PROBE_TOOL}"', rendered_call))

    def call_rules(self, rule: str, tool: Tool) -> str:
        head = literal(f'\n{{"name": {to_json(tool.name)}, "arguments": ')
        tail = literal(f"}}\n{CLOSER}")
        return f"{rule}: {head} {json_rule(tool.parameters)} {tail}"
