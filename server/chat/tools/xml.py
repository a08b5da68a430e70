"""Qwen3.5's and Qwen3-Coder's form: `<function=NAME>` around a `<parameter=KEY>` for each argument.

Strings are bare and other values are JSON, so only the tool's schema tells 7 from "7".
"""

from __future__ import annotations

import re

from ..grammar.lark import literal
from ..request import Tool
from .form import PROBE_PARAMETER, PROBE_TOOL
from .tagged import Tagged
from .tags import CLOSER, FUNCTION_END
from .xml_parameters import parameter_rules


class Xml(Tagged):
    name = "xml"

    def recognises(self, rendered_call: str) -> bool:
        pattern = rf"<tool_call>\s*<function={PROBE_TOOL}>\s*<parameter={PROBE_PARAMETER}>"
        return bool(re.search(pattern, rendered_call))

    def call_rules(self, rule: str, tool: Tool) -> str:
        head, tail = literal(f"\n<function={tool.name}>\n"), literal(f"{FUNCTION_END}\n{CLOSER}")
        return f"{rule}: {head} {rule}_all {tail}\n{parameter_rules(f'{rule}_all', tool.parameters)}"
