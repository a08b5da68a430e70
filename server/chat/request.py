"""The one form of request, into which every dialect is translated."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ..images.attachments import Attachment

Role = Literal["system", "user", "assistant", "tool"]
Schema = dict[str, Any]


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Message:
    role: Role
    content: str = ""
    reasoning: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    name: str | None = None


@dataclass(frozen=True)
class Tool:
    definition: dict[str, Any]  # OpenAI's `function` object, which the template shows as it stands
    strict: bool = False
    param: str = "tools"  # where the client put its schema, for errors

    @classmethod
    def of(
        cls, name: str, description: str | None, parameters: Schema | None, strict: bool, param: str
    ) -> Tool:
        fields = {"name": name, "description": description, "parameters": parameters}
        return cls({key: value for key, value in fields.items() if value is not None}, strict, param)

    @property
    def name(self) -> str:
        return str(self.definition["name"])

    @property
    def parameters(self) -> Schema:
        return self.definition.get("parameters") or {"properties": {}}


@dataclass(frozen=True)
class ToolChoice:
    mode: Literal["auto", "none", "required"] = "auto"
    names: tuple[str, ...] | None = None  # the tools that may be called, if not all
    parallel: bool = True


@dataclass(frozen=True)
class OutputFormat:
    kind: Literal["json_schema", "regex", "grammar"]
    source: Any  # a schema, or text
    param: str
    strict: bool = True  # whether a schema that cannot be enforced in full is an error


@dataclass(frozen=True)
class Thinking:
    """None leaves a choice to the server's settings, and then to the template."""

    enabled: bool | None = None
    effort: str | None = None
    budget: int | None = None  # in tokens; negative is no limit


@dataclass(frozen=True, kw_only=True)
class Options:
    """How to generate. None, and a sampling field left out, take the server's default."""

    max_tokens: int | None = None
    sampling: Mapping[str, Any] = field(default_factory=dict)  # fields of the engine's Sampling
    seed: int | None = None
    choices: int = 1
    stop: Sequence[str] = ()
    ignore_eos: bool = False
    top_logprobs: int | None = None  # None reports no logprobs at all
    format: OutputFormat | None = None
    use_cache: bool = True
    record: bool = False
    priority: int = 0


@dataclass(frozen=True, kw_only=True)
class ChatRequest:
    messages: Sequence[Message]
    images: Sequence[Attachment] = ()  # by the numbers in the marks that the messages hold
    options: Options = Options()
    tools: Sequence[Tool] = ()
    tool_choice: ToolChoice = ToolChoice()
    thinking: Thinking = Thinking()
    template_kwargs: Mapping[str, Any] = field(default_factory=dict)
    # After the messages comes a new assistant turn, more of the last message, or nothing.
    ending: Literal["reply", "continue", "closed"] = "reply"


@dataclass(frozen=True, kw_only=True)
class CompletionRequest:
    prompts: Sequence[str | list[int]]
    options: Options = Options()
    echo: bool = False
