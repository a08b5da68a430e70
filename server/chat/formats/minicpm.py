"""MiniCPM5's format: a `<function>` element for each call, with nothing around it."""

from __future__ import annotations

from ..request import Tool
from ..tools.tags import CallTags
from ..tools.xml_parameters import function_rules
from .base import PROBE_PARAMETER, PROBE_TOOL
from .qwen import THINK
from .tagged import TaggedFormat


class MiniCpmFormat(TaggedFormat):
    name = "minicpm"
    think = THINK
    opener, closer, separator = '<function name="', "</function>", "\n"
    marks = (THINK.start, THINK.end, "<function", closer, "<param", "</param>")
    tags = CallTags(
        opener,
        closer,
        function=(opener, '">'),
        parameter=('<param name="', '">'),
        parameter_end="</param>",
        frame="",
        gap="",
        cdata=True,
        python_values=True,
    )

    def recognises(self, rendered_call: str) -> bool:
        return f'{self.opener}{PROBE_TOOL}"><param name="{PROBE_PARAMETER}">' in rendered_call

    def call_rules(self, rule: str, tool: Tool) -> str:
        return function_rules(rule, tool, self.tags)
