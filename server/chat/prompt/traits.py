"""What a template can do, found by rendering small conversations with it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..errors import RequestError
from ..formats.base import PROBE_PARAMETER, PROBE_TOOL, ReplyFormat, ThinkMarks
from ..formats.registry import FORMATS
from ..request import Message, Tool, ToolCall
from .template import Template, unmarked
from .variables import template_variables

EFFORTS = ("minimal", "low", "medium", "high", "xhigh", "max")


@dataclass(frozen=True)
class Traits:
    system: bool  # it shows a system message that comes first
    lone_system: bool  # also if no turn follows, unless it refuses that
    late_system: bool  # and any other, in its place
    alternating: bool  # it refuses two turns in a row from one role
    reply_format: ReplyFormat  # unless a request's variables choose another
    must_think: bool  # it refuses to render with thinking off
    thinking_switch: bool  # `enable_thinking` changes the prompt
    off_by_default: bool  # and leaving it out is the same as turning it off
    efforts: tuple[str, ...]  # the values of `reasoning_effort` that it takes; none if it does not read it


def _probe(template: Template, variables: Mapping[str, Any]) -> str:
    """Nothing, if the template refuses."""
    try:
        return unmarked(template.render(variables))
    except RequestError:
        return ""


def find_reply_format(template: Template, variables: Mapping[str, Any]) -> ReplyFormat:
    """Some templates have a variable that chooses it."""
    schema = {"type": "object", "properties": {PROBE_PARAMETER: {"type": "string"}}}
    call = ToolCall("probecall", PROBE_TOOL, {PROBE_PARAMETER: "value"})
    turns = [Message("user", "probe-question"), Message("assistant", tool_calls=(call,))]
    turns.append(Message("tool", "result", tool_call_id=call.id, name=PROBE_TOOL))
    tools = [Tool.of(PROBE_TOOL, "A tool.", schema, False, "tools")]
    usual = template_variables(turns, tools, reply=True)
    with_call = _probe(template, {**variables, **usual}) or _probe(
        template, {"enable_thinking": True} | usual
    )
    return next(each for each in FORMATS if each.recognises(with_call))


def find_think_marks(template: Template, reply_format: ReplyFormat) -> ThinkMarks | None:
    """The format's, if the template knows of think blocks."""
    marks = reply_format.think
    if marks is None or marks.start in template.source:
        return marks
    return replace(marks, by_default=False) if marks.end in template.source else None


def find_traits(template: Template, defaults: Mapping[str, Any]) -> Traits:
    """`defaults` are the server's own values for the template's variables."""

    reply_format = find_reply_format(template, defaults)

    def render(messages: Sequence[Message], **extra: Any) -> str:
        usual = template_variables(messages, (), reply=True)
        return _probe(template, reply_format.template_variables(extra | usual)) or _probe(
            template, reply_format.template_variables({"enable_thinking": True} | extra | usual)
        )

    user, answer = Message("user", "probe-question"), Message("assistant", "probe-answer")
    system, late = Message("system", "probe-rules"), Message("system", "probe-late")
    thinking, not_thinking = (render([user], enable_thinking=on) for on in (True, False))
    efforts = reply_format.efforts
    if not efforts and "reasoning_effort" in template.source:
        named = [effort for effort in EFFORTS if re.search(f"[\"']{effort}[\"']", template.source)]
        candidates = named if len(named) > 1 else EFFORTS
        efforts = tuple(effort for effort in candidates if render([user], reasoning_effort=effort))
    in_place = f"(?s){system.content}.*{answer.content}.*{late.content}"
    return Traits(
        system=system.content in render([system, user]),
        lone_system=system.content in (render([system]) or system.content),
        late_system=bool(re.search(in_place, render([system, user, answer, late, user]))),
        alternating=not render([user, user]),
        reply_format=reply_format,
        must_think=bool(thinking and not not_thinking),
        thinking_switch=thinking != not_thinking,
        off_by_default=thinking != not_thinking == render([user]),
        efforts=efforts,
    )
