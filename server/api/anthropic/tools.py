"""The tools of a Messages request, which blocks of its history may add, load and remove."""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from ...chat.json_text import to_json
from ...chat.request import Schema, Tool
from ..content import required
from ..fields import Name, one_of
from ..tool_types import HOSTED_SEARCHES, check_hosted, check_tool_count, family
from .client_tools import CLIENT_TOOLS

TARGETS = ("tool_reference", "tool_definition", "mcp_tool_reference", "mcp_toolset_reference")


class ToolDefinition(Struct, kw_only=True):
    name: Name | None = None
    type: str | None = None
    description: str | None = None
    input_schema: Schema | None = None
    input_examples: list[Any] | None = None
    strict: bool | None = None
    defer_loading: bool | None = None
    max_wait_seconds: float | None = None


class ChangedTool(Struct):
    type: str
    name: str | None = None
    definition: ToolDefinition | None = None


class AnthropicToolbox:
    def __init__(self, definitions: list[ToolDefinition]) -> None:
        check_tool_count(len(definitions), "tools")
        self._declared: dict[str, Tool] = {}
        self._deferred: set[str] = set()
        self._removed: set[str] = set()
        for number, definition in enumerate(definitions):
            if (name := self._declare(definition, f"tools[{number}]")) and definition.defer_loading:
                self._deferred.add(name)
        # A deferred tool waits only where a tool of the client's could find it.
        hosted_search = any(family(definition.type or "") in HOSTED_SEARCHES for definition in definitions)
        if hosted_search or self._deferred == self._declared.keys():
            self._deferred.clear()

    @property
    def tools(self) -> list[Tool]:
        hidden = self._deferred | self._removed
        return [tool for name, tool in self._declared.items() if name not in hidden]

    def load(self, *names: str) -> None:
        self._deferred.difference_update(names)

    def change(self, tool: ChangedTool, added: bool, param: str) -> None:
        match one_of(tool.type, TARGETS, f"{param}.type"):
            case "tool_reference":
                name: str | None = required(tool.name, f"{param}.name")
            case "tool_definition":
                name = self._declare(tool.definition or ToolDefinition(), f"{param}.definition")
            case _:
                name = None  # an MCP server's tools are hosted
        if name and added:
            self.load(name)
            self._removed.discard(name)
        elif name:
            self._removed.add(name)

    def _declare(self, tool: ToolDefinition, param: str) -> str | None:
        kind, name = (tool.type or "custom").lower(), tool.name
        description, schema = tool.description, tool.input_schema
        if schema is None and family(kind) in CLIENT_TOOLS:
            usual_name, usual_description, schema = CLIENT_TOOLS[family(kind)](kind)
            name, description = name or usual_name, description or usual_description
        elif schema is None and kind != "custom":
            check_hosted(kind, f"{param}.type")
            return None
        name = required(name, f"{param}.name")
        if tool.max_wait_seconds:
            description = f"{description} One wait lasts {tool.max_wait_seconds:g} seconds at most."
        if tool.input_examples:
            description = f"{description or ''}\n\nExamples of input: {to_json(tool.input_examples)}".strip()
        self._declared[name] = Tool.of(name, description, schema, bool(tool.strict), f"{param}.input_schema")
        return name
