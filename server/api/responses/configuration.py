"""A request's tools, effort and format, after the items of its history that change them."""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from ...chat.errors import RequestError
from ...chat.request import OutputFormat
from ..fields import ResponseFormat, effort_of
from ..openai.chat_request import ReasoningOptions
from ..openai.tools import OpenAIToolbox, ToolSelector
from ..wire import convert
from .items import Item

# Codex's levels above OpenAI's. It sends `persistent` as `disabled`: the limit is off, not the thinking.
CODEX_EFFORTS = dict.fromkeys(("ultra", "persistent", "disabled"), "max")


class TextOptions(Struct):
    format: ResponseFormat | None = None


class ToolEntry(Struct):
    definition: dict[str, Any] | None = None
    reference: ToolSelector | None = None


class ToolUpdate(Struct):
    add: list[ToolEntry] | None = None
    remove: list[ToolSelector] | None = None
    replace: list[ToolEntry] | None = None


class Configuration:
    def __init__(
        self, tools: list[dict[str, Any]] | None, reasoning: ReasoningOptions, text: TextOptions | None
    ) -> None:
        self.toolbox = OpenAIToolbox(tools, client_tools=True)
        self.effort = _effort(reasoning, "reasoning.effort")
        self.format: OutputFormat | None = None
        self._set_format(text or TextOptions(), "text")

    def read(self, item: Item, param: str) -> None:
        if item.kind in ("additional_tools", "tool_search_output"):
            tools = convert(item.tools or [], list[dict[str, Any]], f"{param}.tools")
            self.toolbox.add(tools, f"{param}.tools")
        elif item.kind == "configuration_update":
            reasoning = convert(item.reasoning or {}, ReasoningOptions, f"{param}.reasoning")
            self.effort = _effort(reasoning, f"{param}.reasoning.effort") or self.effort
            self._set_format(convert(item.text or {}, TextOptions, f"{param}.text"), f"{param}.text")
            self._update_tools(convert(item.tools or {}, ToolUpdate, f"{param}.tools"), f"{param}.tools")

    def _set_format(self, text: TextOptions, param: str) -> None:
        if text.format:
            self.format = text.format.output_format(f"{param}.format")

    def _update_tools(self, update: ToolUpdate, param: str) -> None:
        if update.replace is not None:
            self.toolbox.remove_all()
        for reference in update.remove or ():
            self.toolbox.remove(self.toolbox.find(reference))
        for field, entries in (("replace", update.replace), ("add", update.add)):
            for number, entry in enumerate(entries or ()):
                path = f"{param}.{field}[{number}]"
                if entry.definition is not None:
                    self.toolbox.add_one(entry.definition, f"{path}.definition")
                elif entry.reference is not None:
                    self.toolbox.load(self.toolbox.find(entry.reference))
                else:
                    raise RequestError("this needs a definition or a reference", path)


def _effort(reasoning: ReasoningOptions, param: str) -> str | None:
    return effort_of(CODEX_EFFORTS.get((reasoning.effort or "").lower(), reasoning.effort), param)
