"""Writes the prompt for a chat request."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from ....engine.text.prefixes import common_prefix
from ..errors import RequestError
from ..parsing.reply import Thought
from ..parsing.thinking import THINK_END, THINK_START
from ..request import ChatRequest, Message, Thinking, Tool
from ..tools.form import ToolForm
from .history import normalised, system_prompt, unfinished_thought, with_user_first
from .template import Template, mark, unmarked
from .traits import EFFORTS, find_tool_form, find_traits
from .variables import template_variables

CUT = "\ud801"  # stands for the end of a message that is to be continued; see MARK
# What an effort means to a template that does not read `reasoning_effort`. Higher ones have no limit.
EFFORT_BUDGETS = {"minimal": 256, "low": 2048}


@dataclass(frozen=True)
class Prompt:
    text: str  # with its control tokens marked
    thought: Thought
    form: ToolForm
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
        self._think_start = mark(f"{THINK_START}\n", control_tokens)
        self._think_end = mark(f"\n{THINK_END}\n\n", control_tokens)

    def render(self, request: ChatRequest, constrained: bool) -> Prompt:
        """`constrained` says that a grammar will hold the answer."""
        kwargs, budget = self._thinking(request.thinking, request.template_kwargs)
        enabled = kwargs.get("enable_thinking") is not False
        if self.traits.must_think:
            kwargs["enable_thinking"] = True  # if it is not wanted, the block that this opens is closed below
        form = (
            self.traits.tool_form if kwargs == self._default_kwargs else find_tool_form(self.template, kwargs)
        )
        messages, ending, begun = request.messages, request.ending, None
        if ending == "continue" and enabled and self.traits.thinks:
            begun = unfinished_thought(messages[-1])
        if begun is not None:
            # Templates close a turn's think block, or drop it, so the turn is written here.
            messages, ending = messages[:-1] or [Message("user")], "reply"
            kwargs["enable_thinking"] = True
        elif ending == "continue":
            messages = [*messages[:-1], replace(messages[-1], content=messages[-1].content + CUT)]

        def write(messages: Sequence[Message], reply: bool = False) -> str:
            return self._write(*form.for_template(messages, request.tools), reply, kwargs).partition(CUT)[0]

        text = write(messages, reply=ending == "reply")
        others = [[*system_prompt(messages), Message("user", CUT)]]
        thought: Thought = "none"
        if ending == "reply":
            others.append(list(messages))
            text, thought = self._with_thought(text, enabled, constrained, budget is not None)
        if begun is not None:
            text, thought = text + self._think_start * (thought != "open") + begun, "open"
        shared = []
        for other in others:
            with suppress(RequestError):  # the template need not accept what no client sent
                shared.append(common_prefix(write(other), text))
        return Prompt(text, thought, form, budget if thought in ("open", "forced") else None, tuple(shared))

    def _write(
        self, messages: Sequence[Message], tools: Sequence[Tool], reply: bool, kwargs: Mapping[str, Any]
    ) -> str:
        messages = normalised(messages, self.traits)
        try:
            return self.template.render({**kwargs, **template_variables(messages, tools, reply)})
        except RequestError:
            messages = with_user_first(messages)
            return self.template.render({**kwargs, **template_variables(messages, tools, reply)})

    def _with_thought(
        self, text: str, enabled: bool, constrained: bool, limited: bool
    ) -> tuple[str, Thought]:
        """The prompt, with any tag that it still needs, and the state that the reply starts in."""
        header = unmarked(text[-64:]).rstrip()
        if not self.traits.thinks or header.endswith(THINK_END):
            return text, "none"
        if header.endswith(THINK_START):
            return (text, "open") if enabled else (text + self._think_end, "none")
        # The engine must know whether the reply starts in thought, so the model does not get to choose.
        if enabled and self.traits.thinking_switch and (constrained or limited):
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
