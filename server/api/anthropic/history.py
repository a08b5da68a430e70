"""Turns and their blocks, as messages. Each type of block is read, or listed as silent, or refused."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

from msgspec import Meta, Struct

from ...chat.json_text import parse_arguments, to_json
from ...chat.prompt.history import system_prompt, system_text
from ...chat.request import Message, Role, ToolCall
from ...images.attachments import attach, joined
from ..content import (
    IMAGE,
    IMAGE_FIELDS,
    MEDIA,
    SEPARATOR,
    TEXT_PARTS,
    ContentPart,
    Images,
    final_user_turn,
    image_in,
    images_in,
    media_note,
    required,
)
from ..fields import effort_of, role_of
from ..wire import convert
from .tools import AnthropicToolbox, ChangedTool

# These say nothing that the model could read: they are encrypted, or a provider's bookkeeping.
SILENT = frozenset(
    ("redacted_thinking", "fallback", "mcp_tool_listing", "web_search_tool_result", "tool_search_tool_result")
)
HOSTED_CALLS = ("server_tool_use", "mcp_tool_use")
HOSTED_RESULTS = frozenset(
    (
        *("mcp_tool_result", "web_fetch_tool_result", "advisor_tool_result", "code_execution_tool_result"),
        *("bash_code_execution_tool_result", "text_editor_code_execution_tool_result"),
    )
)


class ContentBlock(Struct, kw_only=True):
    """Any block of content; its type says which fields count."""

    type: str | None = None
    text: str | None = None
    thinking: str | None = None
    id: str | None = None
    name: str | None = None
    input: dict[str, Any] | str | None = None
    tool_use_id: str | None = None
    tool_name: str | None = None
    content: Any = None
    source: Any = None
    image_url: Any = None
    data: Any = None
    url: Any = None
    detail: Any = None
    file_id: Any = None
    title: Any = None
    context: Any = None
    is_error: bool | None = None
    status: Any = None
    tool: Any = None
    tool_changes: Any = None
    tabs: Any = None


ContentBlocks = str | list[ContentBlock] | None


class TurnConfig(Struct):
    effort: str | None = None


class Turn(Struct, kw_only=True):
    role: Annotated[str, Meta(description="user, assistant or system", examples=["user"])]
    content: ContentBlocks = None
    clear_at: str | None = None
    output_config: TurnConfig | None = None


@dataclass
class OpenMessage:
    """The message that a turn's blocks are adding to."""

    role: Role
    parts: list[str] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)
    results: list[Message] = field(default_factory=list)
    optional: bool = False  # it is no message if it stays empty

    def messages(self) -> list[Message]:
        """A user's tool results come first, each as a message of its own."""
        role = self.role
        content = system_text(self.parts, SEPARATOR) if role == "system" else joined(self.parts, SEPARATOR)
        if role != "assistant":
            spoke = content or not (self.results or self.optional or role == "system")
            return [*self.results, Message(role, content)] if spoke else self.results
        if self.optional and not (content or self.thoughts or self.calls):
            return self.results
        return [
            Message(role, content, SEPARATOR.join(self.thoughts) or None, tuple(self.calls)),
            *self.results,
        ]


class TurnReader:
    """Reads the turns, and applies their changes to the toolbox."""

    def __init__(self, turns: Sequence[Turn], toolbox: AnthropicToolbox, sees: bool) -> None:
        self.messages: list[Message] = []
        self.images: Images = [] if sees else None
        self.effort: str | None = None  # the last that a system turn set
        self._toolbox = toolbox
        self._hosted_calls: dict[str | None, ToolCall] = {}  # shown only with a result that can be read
        roles = [role_of(turn.role, f"messages[{number}].role") for number, turn in enumerate(turns)]
        final = final_user_turn(roles)
        for number, (turn, role) in enumerate(zip(turns, roles, strict=True)):
            param = f"messages[{number}]"
            self._open = OpenMessage(role)
            for place, block in enumerate(_blocks(turn.content)):
                self._read(block, f"{param}.content[{place}]", number == final)
            if turn.output_config:
                self.effort = (
                    effort_of(turn.output_config.effort, f"{param}.output_config.effort") or self.effort
                )
            if not (role == "system" and turn.clear_at == "next_user_message" and number < (final or 0)):
                self.messages += self._open.messages()

    def _read(self, block: ContentBlock, param: str, final: bool) -> None:
        message = self._open
        match kind := (block.type or "text").lower():
            case "thinking":
                message.thoughts.append(block.thinking or "")
            case "tool_use":
                message.calls.append(call := _call(block, param))
                self._toolbox.load(call.name)
            case "tool_result":
                message.results.append(self._result(block, param))
            case "tool_addition" | "tool_removal":
                tool = convert(block.tool, ChangedTool, f"{param}.tool")
                self._toolbox.change(tool, kind == "tool_addition", f"{param}.tool")
            case "compaction":
                self._compact(block, param)
            case _ if kind in HOSTED_CALLS:
                self._hosted_calls[block.id] = _call(block, param)
            case _ if kind in HOSTED_RESULTS:
                self._add_hosted(block, param)
            case _ if kind not in SILENT:
                message.parts.append(self._text(block, param, final, images_in(message.role, self.images)))

    def _compact(self, block: ContentBlock, param: str) -> None:
        """A summary replaces all that came before it. One without content failed, and does nothing."""
        if not block.content:
            return
        summary = self._inner_text(block.content, f"{param}.content")
        opening = system_prompt(self.messages)
        self.messages = [*opening, Message("user", f"A summary of the conversation so far:\n\n{summary}")]
        self._open = OpenMessage(self._open.role, optional=True)
        for number, change in enumerate(
            convert(block.tool_changes or [], list[ContentBlock], f"{param}.tool_changes")
        ):
            self._read(change, f"{param}.tool_changes[{number}]", final=False)

    def _add_hosted(self, block: ContentBlock, param: str) -> None:
        """A hosted tool answers in the middle of the assistant's turn, which then goes on."""
        message = self._open
        if call := self._hosted_calls.pop(block.tool_use_id, None):
            message.calls.append(call)
        message.results.append(self._result(block, param))
        if message.role == "assistant":
            self.messages += message.messages()
            self._open = OpenMessage("assistant", optional=True)

    def _result(self, block: ContentBlock, param: str) -> Message:
        if isinstance(block.content, dict) and block.type != "tool_result":
            text = self._hosted_text(block.content, f"{param}.content")
        else:
            text = self._inner_text(block.content, f"{param}.content", images=self.images)
        if (block.is_error or block.status == "failed") and not text.lower().startswith("error"):
            text = f"Error: {text}"
        elif block.status == "running":
            text = f"Still running. {text}".strip()
        return Message("tool", text, tool_call_id=block.tool_use_id)

    def _hosted_text(self, result: dict[str, Any], param: str) -> str:
        if result.get("type") == "web_fetch_result":
            return self._inner_text([result.get("content")], param)
        if result.get("file_type") in ("image", "pdf"):
            return media_note("file", param, final=False)
        return to_json({key: value for key, value in result.items() if not key.startswith("encrypted_")})

    def _inner_text(self, content: Any, param: str, final: bool = False, images: Images = None) -> str:
        blocks = _blocks(convert(content, ContentBlocks, param))  # type: ignore[arg-type]
        parts = (self._text(block, f"{param}[{n}]", final, images) for n, block in enumerate(blocks))
        return joined(parts, SEPARATOR)

    def _text(self, block: ContentBlock, param: str, final: bool, images: Images) -> str:
        source = block.source if isinstance(block.source, dict) else {}
        match kind := (block.type or "text").lower():
            case _ if kind in TEXT_PARTS:
                return required(block.text, f"{param}.text")
            case "tool_reference":
                self._toolbox.load(block.tool_name or "")
                return block.tool_name or ""
            case "browser_state":
                return to_json({"tabs": block.tabs})
            case "search_result":
                text = self._inner_text(block.content, f"{param}.content", final, images)
                return _headed(text, block.title, block.source)
            case "document" if source.get("type") in ("text", "content"):
                content = source.get("data") or source.get("content")
                text = self._inner_text(content, f"{param}.source", final, images)
                return _headed(text, block.title, block.context)
            case _ if images is not None and MEDIA.get(kind) == IMAGE:
                part = ContentPart(type=kind, **{name: getattr(block, name) for name in IMAGE_FIELDS})
                return attach(images, image_in(part, param, final))
        return media_note(kind, param, final, images is not None)


def _blocks(content: ContentBlocks) -> list[ContentBlock]:
    return [ContentBlock(text=content)] if isinstance(content, str) else content or []


def _call(block: ContentBlock, param: str) -> ToolCall:
    arguments = block.input if isinstance(block.input, dict) else parse_arguments(block.input or "")
    return ToolCall(block.id or "", required(block.name, f"{param}.name"), arguments)


def _headed(text: str, *headings: Any) -> str:
    return "\n".join([*(heading for heading in headings if heading and isinstance(heading, str)), text])
