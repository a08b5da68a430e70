"""MiniMax's format: any number of `<invoke>` elements between one pair of tags."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..grammar.lark import literal
from ..request import Message, Tool
from ..tools.tags import CallTags
from ..tools.xml_parameters import function_rules
from .base import PROBE_TOOL
from .histories import with_results_named
from .qwen import THINK
from .tagged import TaggedFormat


class MiniMaxFormat(TaggedFormat):
    name = "minimax"
    think = THINK
    opener, closer, separator = "<minimax:tool_call>", "</minimax:tool_call>", "\n"
    marks = (THINK.start, THINK.end, opener, closer)
    tags = CallTags(
        opener,
        closer,
        function=('<invoke name="', '">'),
        function_end="</invoke>",
        parameter=('<parameter name="', '">'),
        frame="",
    )
    grouped = True
    lead = "\n"

    def recognises(self, rendered_call: str) -> bool:
        return bool(re.search(rf'{self.opener}\s*<invoke name="{PROBE_TOOL}">\s*<parameter ', rendered_call))

    def call_rules(self, rule: str, tool: Tool) -> str:
        return function_rules(rule, tool, self.tags, before="\n")

    def calls_rule(self, several: bool) -> str:
        return f"call{'+' * several} {literal(self.separator + self.closer)}"

    def for_template(
        self, messages: Sequence[Message], tools: Sequence[Tool]
    ) -> tuple[Sequence[Message], Sequence[Tool]]:
        return with_results_named(messages), tools
