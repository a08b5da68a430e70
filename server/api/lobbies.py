"""What each dialect's stream says while it waits for its model, and how it ends if it is then refused."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import msgspec
from msgspec import Struct

from ..chat.json_text import mend_surrogates
from .errors import LlamaError, OpenAIError, error_shape
from .wire import HEARTBEAT, named_event, new_id


class Lobby:
    """For OpenAI's chat and completions, and for llama-server's routes."""

    def __init__(self, path: str, model: str) -> None:
        self._path = path

    def beat(self) -> bytes:
        return HEARTBEAT

    def fail(self, refusal: bytes, status: int) -> bytes:
        """`refusal` is the body that a plain reply would have had."""
        ending = b"" if error_shape(self._path) is LlamaError else b"data: [DONE]\n\n"
        return b"data: %b\n\n%b" % (refusal, ending)


class MessagesLobby(Lobby):
    def beat(self) -> bytes:
        return named_event("ping", {"type": "ping"})

    def fail(self, refusal: bytes, status: int) -> bytes:
        return named_event("error", msgspec.Raw(refusal))


class ResponsesLobby(Lobby):
    """Opens the response itself, since this dialect's clients count no comment as a sign of life.

    The reply then goes on with its `id` and its `numbers`.
    """

    def __init__(self, path: str, model: str) -> None:
        self.id = new_id("resp_")
        self.numbers = itertools.count()
        self._opened = False
        self._response: dict[str, Any] = {
            "id": self.id,
            "object": "response",
            "created_at": int(time.time()),
            "status": "in_progress",
            "model": model,
            "output": [],
            "tools": [],
            "tool_choice": "auto",
            "parallel_tool_calls": True,
        }

    def beat(self) -> bytes:
        opening, self._opened = b"" if self._opened else self._event("created"), True
        return opening + self._event("in_progress")

    def fail(self, refusal: bytes, status: int) -> bytes:
        message = msgspec.json.decode(refusal, type=OpenAIError).error.message
        code = "server_error" if status >= 500 else "invalid_prompt"
        self._response |= {"status": "failed", "error": {"code": code, "message": message}}
        return self._event("failed")

    def _event(self, name: str) -> bytes:
        name = f"response.{name}"
        return named_event(
            name, {"type": name, "sequence_number": next(self.numbers), "response": self._response}
        )


# By the last word of each route that streams.
LOBBIES = {
    **dict.fromkeys(("completions", "completion", "infill"), Lobby),
    "messages": MessagesLobby,
    "responses": ResponsesLobby,
}

# Ends the present call's keep-alives, and gives the lobby that has begun its stream, if one has.
leave_lobby: ContextVar[Callable[[], Lobby | None]] = ContextVar("leave_lobby", default=lambda: None)


class _Wishes(Struct):
    stream: bool | None = None
    model: str | None = None


def lobby_for(path: str, body: bytes) -> Lobby | None:
    """None unless the call asks for a stream."""
    if not (kind := LOBBIES.get(path.rpartition("/")[2])):
        return None
    try:
        wishes = msgspec.json.decode(mend_surrogates(body.decode("utf-8-sig")), type=_Wishes)
    except (UnicodeDecodeError, msgspec.DecodeError):
        return None  # the route will refuse it, with a status
    return kind(path, wishes.model or "") if wishes.stream else None
