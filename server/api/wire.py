"""Bodies in, and JSON or server-sent events out."""

from __future__ import annotations

import re
import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any, Protocol, TypeVar

import msgspec
from fastapi import Response
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from ..chat.errors import RequestError
from ..chat.events import Event
from ..chat.generation import HEARTBEAT_SECONDS, Generation
from ..chat.json_text import mend_surrogates

T = TypeVar("T")

VALIDATION_MESSAGE = re.compile(r"(.*?)(?: - at (?:`key` in )?`\$(.*)`)?", re.DOTALL)
MISSING_FIELD = re.compile(r"Object missing required field `(.*)`")
HEARTBEAT = b": waiting\n\n"
STREAM_HEADERS = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}

encode = msgspec.json.Encoder().encode


def parse_body(body: bytes, kind: type[T]) -> tuple[T, str | None]:
    """With the model that it names, which any body may, whether or not its type has that field."""
    document = decode_object(body, dict)
    for key, value in document.items():
        if isinstance(value, float) and value.is_integer():  # some languages write 100 as 100.0
            document[key] = int(value)
    model = document.get("model")
    return convert(document, kind, ""), model if isinstance(model, str) else None


def decode_object(body: bytes, kind: type[T]) -> T:
    """`kind` must take any JSON object."""
    try:
        return msgspec.json.decode(mend_surrogates(body.decode("utf-8-sig")), type=kind)
    except (UnicodeDecodeError, msgspec.DecodeError, RecursionError) as error:
        if str(error).startswith("Expected `object`"):
            raise RequestError("the body must be a JSON object") from None
        raise RequestError(f"the body is not valid JSON: {error}") from None


def convert(value: Any, kind: type[T], param: str) -> T:
    """Checks a part of a body, which lies at `param`, against its type."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        parts = VALIDATION_MESSAGE.fullmatch(str(error))
        assert parts
        message, path = parts[1][:300], param + (parts[2] or "").replace("[...]", "")
        if missing := MISSING_FIELD.fullmatch(message):
            message, path = "This field is required", f"{path}.{missing[1]}"
        raise RequestError(message[0].lower() + message[1:], path.lstrip(".") or None) from None


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)


def json_response(content: object) -> Response:
    return Response(encode(content), media_type="application/json")


def data_event(content: object) -> bytes:
    return b"data: %b\n\n" % encode(content)


def named_event(name: str, content: object) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name.encode(), encode(content))


class StreamWriter(Protocol):
    """A dialect's server-sent events."""

    def start(self) -> Iterable[bytes]: ...

    def write(self, index: int, events: list[Event], last: bool) -> Iterable[bytes]:
        """`last` says that no choice has events after these."""

    def fail(self, error: RequestError) -> Iterable[bytes]:
        """Ends the stream cleanly: a broken connection makes Lemonade kill its backend."""


class EventStream(StreamingResponse):
    media_type = "text/event-stream"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The app cancels a call whose client has left, so this need not start a task to watch for that.
        await self.stream_response(send)


def stream_response(
    generation: Generation, writer: StreamWriter, heartbeat: Callable[[], bytes] = lambda: HEARTBEAT
) -> Response:
    """`heartbeat` gives what a quiet stream says. Clients' idle timers may count only real events."""

    async def body() -> AsyncIterator[bytes]:
        if opening := b"".join(writer.start()):
            yield opening
        last_sent = time.monotonic()
        try:
            async for batch in generation.batches():
                sent: list[bytes] = []
                for number, (index, events) in enumerate(batch, 1):
                    sent += writer.write(index, events, last=generation.done and number == len(batch))
                # A writer may hold a batch back, as it does a call that is sent whole.
                if sent or not batch or time.monotonic() - last_sent >= HEARTBEAT_SECONDS:
                    last_sent = time.monotonic()
                    yield b"".join(sent) or heartbeat()
        except RequestError as error:
            yield b"".join(writer.fail(error))

    return EventStream(body(), headers=STREAM_HEADERS)


async def write_unstreamed(generation: Generation, writer: StreamWriter) -> None:
    """For dialects whose plain reply is what their stream builds up, so that the two cannot differ."""
    (events,) = await generation.collect()
    for _ in writer.write(0, events, last=True):
        pass
