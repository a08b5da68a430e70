"""The one stream of events, from which every dialect builds its replies."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from ...engine.protocol import Token


class Text(Struct):
    text: str


class Reasoning(Struct):
    text: str


class CallStart(Struct):
    name: str


class Arguments(Struct):
    """More of the JSON object for the call that started last."""

    text: str


class Alternative(Struct):
    text: bytes
    logprob: float


class ScoredToken(Struct):
    text: bytes
    logprob: float | None  # None for a prompt's first token
    top: list[Alternative]
    offset: int  # in characters of the text


class Logprobs(Struct):
    tokens: list[ScoredToken]


FinishReason = Literal["stop", "stop_string", "length", "tool_calls"]


class Finished(Struct):
    reason: FinishReason
    stop_string: str | None = None


class PromptProgress(Struct):
    """How much of a prompt has been read, in tokens. It comes only where it was asked for."""

    total: int
    cache: int
    processed: int  # those from the cache included
    time_ms: int


class Sampled(Struct):
    """One token with the text that it released, for dialects that report token ids."""

    token: Token
    text: str


Event = Text | Reasoning | CallStart | Arguments | Logprobs | Finished | PromptProgress | Sampled
Emit = Callable[[Event], None]


class Usage(Struct):
    prompt: int  # cached tokens included
    cached: int
    completion: int  # reasoning included
    reasoning: int
    from_disk: int = 0  # of the cached tokens


def merged(events: list[Event]) -> list[Event]:
    """The same events, with each run of one kind of text joined."""
    if len(events) < 2:
        return events.copy()
    runs: list[list[Event]] = []
    for event in events:
        if runs and type(event) is type(runs[-1][0]) and isinstance(event, Text | Reasoning | Arguments):
            runs[-1].append(event)
        else:
            runs.append([event])
    return [run[0] if len(run) == 1 else _joined(run) for run in runs]


def _joined(run: list[Event]) -> Event:
    pieces = [event for event in run if isinstance(event, Text | Reasoning | Arguments)]
    return type(pieces[0])("".join(piece.text for piece in pieces))
