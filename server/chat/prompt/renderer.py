"""Writes the prompt for a chat request."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from ....engine.text.prefixes import common_prefix
from ..errors import RequestError
from ..formats.base import ReplyFormat, ThinkMarks
from ..formats.generic import GenericFormat
from ..parsing.reply import ThinkState
from ..request import ChatRequest, Message, Thinking, Tool
from .history import normalised, system_prompt, unfinished_thought, with_user_first
from .template import Template, mark, unmarked
from .traits import EFFORTS, find_reply_format, find_think_marks, find_traits
from .variables import template_variables

log = logging.getLogger(__name__)

CUT = "\ud801"  # stands for the end of a message that is to be continued; see MARK
# What an effort means to a template that does not read `reasoning_effort`. Higher ones have no limit.
EFFORT_BUDGETS = {"minimal": 256, "low": 2048}


@dataclass(frozen=True)
class Prompt:
    text: str  # with its control tokens marked
    thought: ThinkState
    reply_format: ReplyFormat
    content_header: str  # the format's, unless the prompt is past it
    budget: int | None
    shared: tuple[int, ...]  # lengths of the text that other prompts are likely to start with


class Renderer:
    def __init__(
        self,
        template: Template,
        control_tokens: Mapping[str, int],
        default_kwargs: Mapping[str, Any],
        default_budget: int | None,
    ) -> None:
        self.template = template
        self.traits = find_traits(template, default_kwargs)
        self._default_kwargs = default_kwargs
        self._default_budget = default_budget
        self._control_tokens = control_tokens
        self._warned = False
        if "tool_calls" in template.source:
            self._warn_if_generic(self.traits.reply_format)

    def render(self, request: ChatRequest, constrained: bool) -> Prompt:
        """`constrained` says that a grammar will hold the answer."""
        kwargs, budget = self._thinking(request.thinking, request.template_kwargs)
        enabled = kwargs.get("enable_thinking") is not False
        if self.traits.must_think:
            kwargs["enable_thinking"] = True  # if it is not wanted, the block that this opens is closed below
        reply_format = self.traits.reply_format
        if kwargs != self._default_kwargs:
            reply_format = find_reply_format(self.template, kwargs)
        if request.tools:
            self._warn_if_generic(reply_format)
        if not enabled and reply_format.efforts:
            kwargs.setdefault("reasoning_effort", reply_format.efforts[0])
        marks = find_think_marks(self.template, reply_format)
        messages, ending, begun = request.messages, request.ending, None
        if ending == "continue" and enabled and marks:
            begun = unfinished_thought(messages[-1], marks)
        if begun is not None:
            # Templates close a turn's think block, or drop it, so the turn is written here.
            messages, ending = messages[:-1] or [Message("user")], "reply"
            kwargs["enable_thinking"] = True
        elif ending == "continue":
            messages = [*messages[:-1], replace(messages[-1], content=messages[-1].content + CUT)]

        def write(messages: Sequence[Message], reply: bool = False) -> str:
            messages, tools = reply_format.for_template(messages, request.tools)
            messages = normalised(messages, self.traits, marks)
            return self._write(reply_format, messages, tools, reply, kwargs).partition(CUT)[0]

        text = write(messages, reply=ending == "reply")
        others = [[*system_prompt(messages), Message("user", CUT)]]
        thought: ThinkState = "none"
        if ending == "reply":
            others.append(list(messages))
        if marks and ending == "reply":
            expected = kwargs.get("enable_thinking", not self.traits.off_by_default)
            held = bool(expected) and (constrained or budget is not None)
            text, thought = self._with_thought(text, marks, enabled, constrained, held)
        if marks and begun is not None:
            opening = "" if thought == "open" else mark(marks.opening, self._control_tokens)
            text, thought = text + opening + begun, "open"
        shared = []
        for other in others:
            with suppress(RequestError):  # the template need not accept what no client sent
                shared.append(common_prefix(write(other), text))
        header = reply_format.content_header if ending == "reply" else ""
        budget = budget if thought in ("open", "forced") else None
        return Prompt(text, thought, reply_format, header, budget, tuple(shared))

    def _warn_if_generic(self, reply_format: ReplyFormat) -> None:
        if isinstance(reply_format, GenericFormat) and not self._warned:
            self._warned = True
            log.warning(
                "the chat template has no known format for tool calls, so tools are offered in a generic "
                "one, which the model may not follow"
            )

    def _write(
        self,
        reply_format: ReplyFormat,
        messages: Sequence[Message],
        tools: Sequence[Tool],
        reply: bool,
        kwargs: Mapping[str, Any],
    ) -> str:
        def render(messages: Sequence[Message]) -> str:
            variables = {**kwargs, **template_variables(messages, tools, reply)}
            text = self.template.render(reply_format.template_variables(variables))
            return reply_format.mended_prompt(text, reply)

        try:
            return render(messages)
        except RequestError:
            return render(with_user_first(messages))

    def _with_thought(
        self, text: str, marks: ThinkMarks, enabled: bool, constrained: bool, held: bool
    ) -> tuple[str, ThinkState]:
        """The prompt, with any mark that it still needs, and the state that the reply starts in.

        `held` says that thinking is expected, and that a grammar or a budget must know where it ends.
        """
        tail = unmarked(text[-64:]).rstrip()
        if tail.endswith(marks.end):
            return text, "closed" if marks.gap and text.endswith(marks.end) else "none"
        if tail.endswith(marks.start):
            closing = mark(marks.padding + marks.end + marks.gap, self._control_tokens)
            return (text, "open") if enabled else (text + closing, "none")
        if not enabled and marks.by_default and not self.traits.thinking_switch:
            text += mark(marks.opening + marks.end + marks.gap, self._control_tokens)
        # The engine must know whether the reply starts in thought, so the model does not get to choose.
        if held and (self.traits.thinking_switch or marks.by_default):
            return text, "forced"
        return text, "none" if constrained else "possible"

    def _thinking(self, thinking: Thinking, own: Mapping[str, Any]) -> tuple[dict[str, Any], int | None]:
        """The template's variables, and the budget of thinking tokens."""
        if not isinstance(own.get("enable_thinking"), bool | None):
            raise RequestError("this must be true or false", "chat_template_kwargs.enable_thinking")
        own = {name: value for name, value in own.items() if value is not None}
        effort, budget = thinking.effort, thinking.budget
        enabled = own.get("enable_thinking", thinking.enabled)
        if effort == "none" or budget == 0:
            enabled = False
        elif enabled is None and effort:
            enabled = True
        if budget is None and effort and not self.traits.efforts:
            budget = EFFORT_BUDGETS.get(effort)
        if budget is None and self._default_budget == 0:
            enabled = bool(enabled)
        elif budget is None:
            budget = self._default_budget
        kwargs = dict(self._default_kwargs)
        if effort in EFFORTS and self.traits.efforts:
            kwargs["reasoning_effort"] = _nearest_effort(effort, self.traits.efforts)
        kwargs |= own
        if enabled is not None:
            kwargs["enable_thinking"] = enabled
        return kwargs, budget if budget is None or budget > 0 else None


def _nearest_effort(effort: str, known: Sequence[str]) -> str:
    """The least known effort that is as high, or else the highest."""
    return next((other for other in known if EFFORTS.index(other) >= EFFORTS.index(effort)), known[-1])
