"""Nemotron's format: Qwen3.5's calls, with other white space around them."""

from __future__ import annotations

import re
from dataclasses import replace

from ..grammar.lark import literal
from .base import ThinkMarks
from .qwen import THINK, QwenXmlFormat


class NemotronFormat(QwenXmlFormat):
    think = ThinkMarks(THINK.opening, THINK.end)  # some of the models write a line break next, and some none
    lead = "\n"
    tags = replace(QwenXmlFormat.tags, python_values=True)

    def recognises(self, rendered_call: str) -> bool:
        unspaced = re.search(rf"{THINK.start}{THINK.end}\s*{self.opener}", rendered_call)
        return bool(unspaced) and super().recognises(rendered_call)

    def calls_rule(self, several: bool) -> str:
        """A line break follows the last call too. If only a call could follow one, they would never end."""
        return f"{super().calls_rule(several)} {literal(self.separator)}?"
