"""Tools as chat and Responses offer them: function, custom, namespaced and built-in.

The model knows only functions. A custom tool is one with a single string parameter, and a tool in a
namespace is one with a dotted name.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, cast

from msgspec import Meta, Struct

from ...chat.errors import RequestError
from ...chat.json_text import parse_arguments, to_json
from ...chat.request import Schema, Tool, ToolChoice
from ..fields import Name, first_given, one_of
from ..tool_types import HOSTED, check_hosted, check_tool_count, family
from ..wire import convert
from .client_tools import CLIENT_TOOLS

CUSTOM_PARAMETERS: Schema = {
    "type": "object",
    "properties": {"input": {"type": "string"}},
    "required": ["input"],
}

ToolList = Annotated[
    list[dict[str, Any]],
    Meta(description="Functions, custom tools, namespaces and, in Responses, tools that the client runs."),
]


class FunctionTool(Struct):
    name: Name
    description: str | None = None
    parameters: Schema | None = None
    strict: bool | None = None


class CustomTool(Struct):
    name: Name
    description: str | None = None
    format: dict[str, Any] | None = None


class Namespace(Struct):
    name: Name
    tools: list[dict[str, Any]]
    description: str | None = None


class Environment(Struct):
    type: str | None = None
    skills: list[dict[str, Any]] | None = None


class BuiltInTool(Struct):
    description: str | None = None
    parameters: Schema | None = None
    execution: str | None = None
    environment: Environment | None = None

    def hosted(self, kind: str) -> bool:
        if kind == "tool_search":
            return (self.execution or "").lower() != "client"
        return self.environment is not None and (self.environment.type or "local").lower() != "local"

    def tool(self, kind: str, param: str) -> Tool:
        known = CLIENT_TOOLS[kind]
        description = self.description or known.description
        if self.environment and self.environment.skills:
            description += (
                f" Read a skill's SKILL.md to use it. The skills: {to_json(self.environment.skills)}"
            )
        return Tool.of(kind, description, self.parameters or known.parameters, False, f"{param}.parameters")


class ToolSelector(Struct, kw_only=True, omit_defaults=True):
    """Chat nests what Responses puts beside the type."""

    type: str | None = None
    name: str | None = None
    namespace: str | None = None
    mode: str | None = None
    tools: list[ToolSelector] | None = None
    function: ToolSelector | None = None
    custom: ToolSelector | None = None
    allowed_tools: ToolSelector | None = None

    def full_name(self) -> str | None:
        named = self.function or self.custom or self
        return named.name and full_name(named.name, named.namespace)


@dataclass(frozen=True)
class Origin:
    """A tool as its client knows it."""

    name: str
    namespace: str | None = None
    kind: str = "function"  # its type

    @classmethod
    def built_in(cls, kind: str) -> Origin:
        return cls(kind, None, kind)

    @property
    def custom(self) -> bool:
        return self.kind == "custom"


SEARCH = Origin.built_in("tool_search")


def full_name(name: str, namespace: str | None) -> str:
    return f"{namespace}.{name}" if namespace else name


def custom_input(arguments: str) -> str:
    value = first_given(parse_arguments(arguments).get("input"), "")
    return value if isinstance(value, str) else to_json(value)


class OpenAIToolbox:
    """The tools of one request. In Responses, items of the history may add, load and remove some."""

    def __init__(self, entries: list[dict[str, Any]] | None, client_tools: bool = False) -> None:
        """`client_tools` says that the dialect has items for the calls of OpenAI's built-in tools."""
        self._client_tools = client_tools
        self._declared: dict[Origin, Tool] = {}
        self._deferred: set[Origin] = set()
        self._removed: set[Origin] = set()
        self._namespaces: dict[str, str] = {}  # their descriptions
        self._functions: dict[str, Origin] = {}  # by the names that the model knows
        self._short_names: dict[str, Origin] = {}  # without their namespaces
        self._members: dict[str, list[Origin]] = {}  # of each namespace
        self._client_searches = False
        self.add(entries or [], "tools", loaded=False)

    @property
    def tools(self) -> list[Tool]:
        """A deferred tool waits only where there is a search that could find it."""
        searches = self._client_searches or (SEARCH in self._declared and SEARCH not in self._removed)
        hidden = self._removed | self._deferred if searches else self._removed
        tools, unsaid = [], dict(self._namespaces)
        for origin, tool in self._declared.items():
            if origin not in hidden:
                definition = tool.definition | {"name": self.name(origin)}
                if about := unsaid.pop(origin.namespace or "", None):  # said once, with the first member
                    own = definition.get("description", "")
                    definition["description"] = (
                        f"{own}\n\nAbout all {origin.namespace} tools: {about}".strip()
                    )
                tools.append(replace(tool, definition=definition))
        return tools

    def name(self, origin: Origin) -> str:
        """As the model knows it. A built-in tool gives way to a client's own of the same name."""
        name = full_name(origin.name, origin.namespace)
        while origin.kind in CLIENT_TOOLS and name in self._functions:
            name += "_"
        return name

    def origin(self, name: str) -> Origin:
        built_in = (origin for origin in map(Origin.built_in, CLIENT_TOOLS) if origin in self._declared)
        named = next((origin for origin in built_in if self.name(origin) == name), Origin(name))
        return self._functions.get(name, named)

    def wants_encryption(self, origin: Origin) -> bool:
        """Codex marks the parameters that OpenAI would encrypt."""
        properties = self._declared[origin].parameters.get("properties") if origin in self._declared else None
        return isinstance(properties, dict) and any(
            isinstance(schema, dict) and schema.get("encrypted") for schema in properties.values()
        )

    def add(self, entries: list[dict[str, Any]], param: str, loaded: bool = True) -> list[Origin]:
        check_tool_count(len(entries), param)
        return [
            origin
            for number, entry in enumerate(entries)
            for origin in self.add_one(entry, f"{param}[{number}]", loaded)
        ]

    def add_one(
        self, entry: dict[str, Any], param: str, loaded: bool = True, namespace: str | None = None
    ) -> list[Origin]:
        kind = convert(entry.get("type") or "function", str, f"{param}.type").lower()
        path, fields = (param, entry) if entry.get(kind) is None else (f"{param}.{kind}", entry[kind])
        if kind == "namespace":
            return self._add_namespace(convert(fields, Namespace, path), path, loaded, namespace)
        if kind == "function":
            origin, tool = _function(fields, path, namespace, nested=fields is not entry)
        elif kind == "custom":
            origin, tool = _custom(convert(fields, CustomTool, path), path, namespace)
        elif kind in CLIENT_TOOLS and self._client_tools:
            options = convert(fields, BuiltInTool, path)
            if options.hosted(kind):
                return []
            origin, tool = Origin.built_in(kind), options.tool(kind, path)
        else:
            check_hosted(kind, f"{param}.type")
            return []
        if origin.kind not in CLIENT_TOOLS:
            if (other := self._functions.get(tool.name, origin)) != origin:
                del self._declared[other]
            self._functions[tool.name] = self._short_names[origin.name] = origin
        if namespace and origin not in self._declared:
            self._members.setdefault(namespace, []).append(origin)
        self._declared[origin] = tool
        check_tool_count(len(self._declared), "tools")
        self.load([origin])
        deferred = entry.get("defer_loading") or fields.get("defer_loading")
        if deferred and not loaded and origin != SEARCH:
            self._deferred.add(origin)
        return [origin]

    def load(self, origins: list[Origin]) -> None:
        self._deferred.difference_update(origins)
        self._removed.difference_update(origins)

    def found_by_client(self, names: list[str]) -> None:
        """Chat has no search tool. A history that refers to tools shows that the client has its own."""
        self._client_searches = True
        self.load([self._functions[name] for name in names if name in self._functions])

    def remove(self, origins: list[Origin]) -> None:
        self._removed.update(origins)

    def remove_all(self) -> None:
        self._removed.update(self._declared)

    def find(self, reference: ToolSelector) -> list[Origin]:
        """The declared tools that a reference means. It may leave out a tool's namespace."""
        kind, name = (reference.type or "").lower(), reference.full_name()
        if kind == "namespace":
            return self._members.get(name or "", [])
        if kind in CLIENT_TOOLS:
            return [origin for origin in [Origin.built_in(kind)] if origin in self._declared]
        if not name or family(kind) in HOSTED:
            return []
        origin = self._functions.get(name) or self._short_names.get(name)
        return [origin] if origin else []

    def choice(self, given: str | ToolSelector | None, parallel: bool | None) -> ToolChoice:
        """Loads any deferred tool that it names."""
        several = parallel is not False
        if not isinstance(given, ToolSelector):
            return ToolChoice(_mode(given or "auto", "tool_choice"), None, several)
        kind = (given.type or "").lower()
        if kind == "allowed_tools":
            allowed = given.allowed_tools or given
            names = tuple(name for reference in allowed.tools or () for name in self._chosen(reference))
            return ToolChoice(_mode(allowed.mode or "auto", "tool_choice.mode"), names, several)
        if names := self._chosen(given):
            return ToolChoice("required", names, parallel=False)
        if kind in ("auto", "none", "required"):
            return self.choice(kind, parallel)
        raise RequestError(f"{kind[:40]!r} names no offered tool that the client runs", "tool_choice")

    def _chosen(self, reference: ToolSelector) -> tuple[str, ...]:
        if origins := self.find(reference):
            self._deferred.difference_update(origins)
            return tuple(map(self.name, origins))
        name = reference.full_name()  # an unknown one is refused with the rest of the choice
        return (name,) if name and family(reference.type or "") not in HOSTED else ()

    def _add_namespace(self, group: Namespace, param: str, loaded: bool, outer: str | None) -> list[Origin]:
        name = full_name(group.name, outer)
        if group.description:
            self._namespaces[name] = group.description
        return [
            origin
            for number, entry in enumerate(group.tools)
            for origin in self.add_one(entry, f"{param}.tools[{number}]", loaded, name)
        ]


def _function(fields: Any, param: str, namespace: str | None, nested: bool) -> tuple[Origin, Tool]:
    function = convert(fields, FunctionTool, param)
    name, strict = full_name(function.name, namespace), bool(function.strict)
    origin, param = Origin(function.name, namespace), f"{param}.parameters"
    if not nested:
        return origin, Tool.of(name, function.description, function.parameters, strict, param)
    # The template shows the client's own object, in its own order, as under transformers.
    definition = {key: value for key, value in fields.items() if value is not None and key != "defer_loading"}
    return origin, Tool(definition | {"name": name}, strict, param)


def _custom(custom: CustomTool, param: str, namespace: str | None) -> tuple[Origin, Tool]:
    name, description = full_name(custom.name, namespace), custom.description or ""
    grammar = (custom.format or {}).get("grammar") or custom.format
    parameters, strict = CUSTOM_PARAMETERS, False
    if isinstance(grammar, dict) and grammar.get("definition"):
        if grammar.get("syntax") == "regex":
            text = {"type": "string", "pattern": f"^(?:{grammar['definition']})$"}
            parameters, strict = CUSTOM_PARAMETERS | {"properties": {"input": text}}, True
        description += (
            f"\n\nThe input must match this {grammar.get('syntax')} grammar:\n{grammar['definition']}"
        )
    tool = Tool.of(name, description.strip(), parameters, strict, f"{param}.format")
    return Origin(custom.name, namespace, "custom"), tool


def _mode(value: str, param: str) -> Literal["auto", "none", "required"]:
    return cast(Literal["auto", "none", "required"], one_of(value, ("auto", "none", "required"), param))
