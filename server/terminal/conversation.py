"""A chat's turns and settings, and each reply as it streams in."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec import Struct

from ...kernels.errors import SamebitError
from .images import MessageContent
from .remote import RemoteServer
from .text import plain


class _Delta(Struct):
    content: str | None = None
    reasoning_content: str | None = None


class _DeltaChoice(Struct):
    delta: _Delta = msgspec.field(default_factory=_Delta)
    finish_reason: str | None = None


class _StreamFault(Struct):
    message: str


class _PromptShare(Struct):
    total: int
    processed: int


class _StreamChunk(Struct):
    choices: list[_DeltaChoice] = []
    error: _StreamFault | None = None
    timings: dict[str, float | None] | None = None
    prompt_progress: _PromptShare | None = None


class _CardStatus(Struct):
    value: str


class _ListedModel(Struct):
    id: str
    status: _CardStatus | None = None
    capabilities: list[str] | None = None


class _ModelListing(Struct):
    data: list[_ListedModel]


@dataclass
class Arrival:
    """What one read brought, which is nothing if it was a keep-alive."""

    thought: str = ""
    answer: str = ""
    prompt_read: float | None = None  # from 0 to 1


@dataclass
class ChatTurn:
    question: str  # as it was typed
    content: MessageContent  # as it is sent, with its images
    thought: str = ""
    answer: str = ""
    finish: str | None = None
    timings: dict[str, float | None] = field(default_factory=dict)


@dataclass
class Conversation:
    server: RemoteServer
    fields: dict[str, Any]  # of each request, beside the messages; None leaves one to the server
    system: str | None = None
    turns: list[ChatTurn] = field(default_factory=list)

    def _cards(self) -> list[_ListedModel]:
        try:
            return msgspec.json.decode(self.server.fetch("GET", "/v1/models"), type=_ModelListing).data
        except msgspec.DecodeError:
            raise SamebitError(f"{self.server.root} gave no list of models (see --url)") from None

    def sees(self) -> bool:
        """A model whose abilities are not known is given the benefit of the doubt."""
        known = (card.capabilities for card in self._cards() if card.id == self.fields["model"])
        return "vision" in (next(known, None) or ["vision"])

    def models(self) -> dict[str, bool]:
        """Those that can chat, and whether each is loaded."""
        cards = self._cards()
        able = [card for card in cards if card.capabilities is None or "chat" in card.capabilities]
        return {card.id: not card.status or card.status.value != "unloaded" for card in able or cards}

    def reply(self, turn: ChatTurn) -> Generator[Arrival, None, None]:
        """Fills in `turn`, and leaves it to the caller to keep. Closing the iterator stops the server."""
        body = {name: value for name, value in self.fields.items() if value is not None}
        body |= {"messages": self._messages(turn.content), "stream": True, "return_progress": True}
        with self.server.stream("POST", "/v1/chat/completions", json=body) as response:
            for events in _events(response.iter_bytes()):
                arrival, fault = Arrival(), None
                for chunk in events:
                    _take(chunk, turn, arrival)
                    fault = fault or chunk.error
                yield arrival
                if fault:
                    raise SamebitError(plain(fault.message))
        if not turn.finish:
            raise SamebitError(f"{self.server.root} ended the stream before the reply had ended")

    def _messages(self, content: MessageContent) -> list[dict[str, Any]]:
        messages: list[dict[str, Any]] = [{"role": "system", "content": self.system}] if self.system else []
        for turn in self.turns:
            thought = {"reasoning_content": turn.thought} if turn.thought else {}
            messages.append({"role": "user", "content": turn.content})
            messages.append({"role": "assistant", "content": turn.answer, **thought})
        return [*messages, {"role": "user", "content": content}]


def _take(chunk: _StreamChunk, turn: ChatTurn, arrival: Arrival) -> None:
    turn.timings = chunk.timings or turn.timings
    if progress := chunk.prompt_progress:
        arrival.prompt_read = progress.processed / max(progress.total, 1)
    for choice in chunk.choices:
        thought, answer = choice.delta.reasoning_content or "", choice.delta.content or ""
        arrival.thought, arrival.answer = arrival.thought + thought, arrival.answer + answer
        turn.thought, turn.answer = turn.thought + thought, turn.answer + answer
        turn.finish = choice.finish_reason or turn.finish


def _events(reads: Iterable[bytes]) -> Iterator[list[_StreamChunk]]:
    """Lines are split as bytes: as text, a U+2028 in a reply would end one."""
    rest = b""
    for read in reads:
        *lines, rest = (rest + read).split(b"\n")
        payloads = [line[5:].strip() for line in lines if line.startswith(b"data:")]
        try:
            chunks = [msgspec.json.decode(each, type=_StreamChunk) for each in payloads if each != b"[DONE]"]
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise SamebitError(f"the server's stream is not a chat completion: {plain(str(error))}") from None
        yield chunks
