"""Reshapes the histories that clients send into ones that the template accepts.

Nothing moves: a change to the start of a prompt would empty the cache.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import groupby, takewhile

from ..formats.base import ThinkMarks
from ..request import Message
from .traits import Traits

BILLING_HEADER = re.compile(r"\A\s*x-anthropic-billing-header:[^\n]*\s*", re.IGNORECASE)


def system_text(parts: Iterable[str], separator: str) -> str:
    """Joins a system prompt's parts, without the header that Claude Code changes on every request."""
    return separator.join(filter(None, (BILLING_HEADER.sub("", part) for part in parts)))


def system_prompt(messages: Sequence[Message]) -> list[Message]:
    return list(takewhile(lambda message: message.role == "system", messages))


def normalised(messages: Sequence[Message], traits: Traits, marks: ThinkMarks | None) -> list[Message]:
    opening = system_prompt(messages)
    turns = list(messages[len(opening) :])
    if marks:
        turns = [_with_reasoning_apart(turn, marks) for turn in turns]
    if not traits.late_system:
        opening = [_joined(opening)] if opening else []
        turns = [replace(turn, role="user") if turn.role == "system" else turn for turn in turns]
    if turns[0].role == "tool" if turns else traits.system and not traits.lone_system:
        turns.insert(0, Message("user"))
    if not traits.system and opening:
        turns.insert(0, replace(_joined(opening), role="user"))
        opening = []
    if traits.alternating:
        turns = _merge_runs(turns, lambda turn: turn.role != "tool")
    return opening + turns


def with_user_first(messages: Sequence[Message]) -> list[Message]:
    """For templates that demand a user's turn, which compaction may have removed."""
    opening = system_prompt(messages)
    return [*opening, Message("user"), *messages[len(opening) :]]


def unfinished_thought(message: Message, marks: ThinkMarks) -> str | None:
    """The thinking of a turn that has nothing else, in its own field or in a block that is still open."""
    content = message.content.lstrip()
    if not content:
        return message.reasoning or None
    if message.reasoning or not content.startswith(marks.start) or marks.end in content:
        return None
    return content.removeprefix(marks.start).removeprefix(marks.padding)


def _with_reasoning_apart(message: Message, marks: ThinkMarks) -> Message:
    """Some clients send the think block back inside the content."""
    if message.role != "assistant" or message.reasoning is not None:
        return message
    thought, tag, content = message.content.partition(marks.end)
    if not tag or not thought.lstrip().startswith(marks.start):
        return message
    reasoning = thought.lstrip().removeprefix(marks.start).strip("\n")
    return replace(message, reasoning=reasoning, content=content.lstrip("\n"))


def _merge_runs(turns: Sequence[Message], mergeable: Callable[[Message], bool]) -> list[Message]:
    merged: list[Message] = []
    for _, group in groupby(turns, lambda turn: turn.role):
        run = list(group)
        merged += [_joined(run)] if mergeable(run[0]) else run
    return merged


def _joined(run: Sequence[Message]) -> Message:
    content = "\n\n".join(message.content for message in run if message.content)
    return replace(run[-1], content=content, tool_calls=tuple(c for m in run for c in m.tool_calls))
