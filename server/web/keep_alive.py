"""Keeps a stream's client from giving up while its model loads."""

from __future__ import annotations

import asyncio

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..api.lobbies import Lobby, leave_lobby, lobby_for
from ..api.wire import STREAM_HEADERS, EventStream
from ..chat.generation import HEARTBEAT_SECONDS
from ..serving.call_scope import on_wait
from ..serving.metrics import ServerMetrics

HEADERS = EventStream((), headers=STREAM_HEADERS).raw_headers


class KeepAlive:
    """After a second's wait it begins the stream itself, and so turns a later refusal into an error event.

    A plain reply gets nothing, since any byte would have to follow a status that is not yet known.
    """

    def __init__(self, app: ASGIApp, metrics: ServerMetrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        call = _WaitingCall(scope["path"], receive, send)
        on_wait.set(call.begin_waiting)
        leave_lobby.set(call.stop_waiting)
        try:
            await self._app(scope, call.receive, call.send)
        finally:
            call.stop_waiting()
            if call.refusal:
                self._metrics.refused.labels(call.refusal).inc()


class _WaitingCall:
    def __init__(self, path: str, receive: Receive, send: Send) -> None:
        self.refusal: int | None = None  # the status that came too late to be sent
        self._path = path
        self._receive = receive
        self._send = send
        self._body = b""
        self._lobby: Lobby | None = None  # once the stream has begun
        self._beating: asyncio.Task[None] | None = None
        self._sending: asyncio.Future[None] | None = None

    async def receive(self) -> Message:
        message = await self._receive()
        self._body = self._body or message.get("body", b"")  # it comes whole
        return message

    def begin_waiting(self) -> None:
        self._beating = self._beating or asyncio.create_task(self._beat())

    def stop_waiting(self) -> Lobby | None:
        if self._beating:
            self._beating.cancel()
        return self._lobby

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start" and self.stop_waiting():
            assert self._sending
            await self._sending
            self.refusal = message["status"] if message["status"] >= 400 else None
        elif self._lobby and self.refusal:
            await self._send({**message, "body": self._lobby.fail(message["body"], self.refusal)})
        else:
            await self._send(message)

    async def _beat(self) -> None:
        await asyncio.sleep(HEARTBEAT_SECONDS)
        self._lobby = await asyncio.to_thread(lobby_for, self._path, self._body)
        opening: list[Message] = [{"type": "http.response.start", "status": 200, "headers": HEADERS}]
        while self._lobby:
            beat = {"type": "http.response.body", "body": self._lobby.beat(), "more_body": True}
            self._sending, opening = asyncio.ensure_future(self._send_all([*opening, beat])), []
            await asyncio.shield(self._sending)  # the reply must not cut in
            await asyncio.sleep(HEARTBEAT_SECONDS)

    async def _send_all(self, messages: list[Message]) -> None:
        for message in messages:
            await self._send(message)
