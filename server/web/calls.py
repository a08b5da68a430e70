"""The life of one HTTP call: a bounded body on the way in, and no work left behind when the client goes."""

from __future__ import annotations

import asyncio
from contextlib import ExitStack, suppress
from functools import partial

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..api import error_response
from ..serving.call_scope import call_scope
from ..settings import ServerLimits
from .nesting import Nesting

LINGER = 10.0  # seconds for a refused client to finish sending


class BodyRefused(Exception):
    def __init__(self, status: int, message: str, code: str) -> None:
        self.status, self.message, self.code = status, message, code


class CallGuard:
    def __init__(self, app: ASGIApp, limits: ServerLimits) -> None:
        self._app = app
        self._limits = limits

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            body = await self._read_body(scope, receive)
        except BodyRefused as refused:
            response = error_response(scope["path"], refused.status, refused.message, refused.code)
            await response(scope, receive, send)
        except ClientDisconnect:
            pass
        else:
            with ExitStack() as held:
                token = call_scope.set(held)
                held.callback(call_scope.reset, token)
                await self._answer(scope, body, receive, send)

    async def _read_body(self, scope: Scope, receive: Receive) -> bytes:
        self._check_size(int(Headers(scope=scope).get("content-length", 0)))
        chunks, size, nesting = [], 0, Nesting()
        async for chunk in Request(scope, partial(self._receive_in_time, receive)).stream():
            chunks.append(chunk)
            size += len(chunk)
            self._check_size(size)
            nesting.feed(chunk)
            if nesting.deepest > self._limits.json_depth:
                message = f"The request body nests deeper than {self._limits.json_depth} levels."
                raise BodyRefused(400, message, "nesting_too_deep")
        return b"".join(chunks)

    async def _receive_in_time(self, receive: Receive) -> Message:
        try:
            async with asyncio.timeout(self._limits.stall_seconds):
                return await receive()
        except TimeoutError:
            message = f"The request body stopped for {self._limits.stall_seconds:g} s (--client-timeout)."
            raise BodyRefused(408, message, "request_timeout") from None

    def _check_size(self, size: int) -> None:
        if size > self._limits.body_bytes:
            message = f"The request body is larger than {self._limits.body_bytes} bytes (--max-body)."
            raise BodyRefused(413, message, "request_too_large")

    async def _answer(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        """Runs the route, and cancels it if the client leaves before the answer is complete."""
        unread: list[Message] = [{"type": "http.request", "body": body}]
        answered = False

        async def replay() -> Message:
            return unread.pop() if unread else await asyncio.shield(departure)

        async def forward(message: Message) -> None:
            nonlocal answered
            answered = message["type"] == "http.response.body" and not message.get("more_body")
            await send(message)

        # With the body read, the only message left to receive is the disconnect.
        departure = asyncio.ensure_future(receive())
        route = asyncio.ensure_future(self._app(scope, replay, forward))
        departure.add_done_callback(lambda _: answered or route.cancel())
        try:
            await route
        except asyncio.CancelledError:
            if not departure.done():
                raise
        finally:
            departure.cancel()


class Linger:
    """Keeps an early refusal open until the body has been sent, and throws the body away.

    Closing a socket with data unread resets it, and a client that writes before it reads sees only that.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        unread = True

        async def read() -> Message:
            nonlocal unread
            message = await receive()
            unread = message.get("more_body", False)
            return message

        async def write(message: Message) -> None:
            if unread and message["type"] == "http.response.body" and not message.get("more_body"):
                await send({**message, "more_body": True})
                with suppress(TimeoutError):
                    async with asyncio.timeout(LINGER):
                        while unread:
                            await read()
                message = {"type": "http.response.body"}
            await send(message)

        await self._app(scope, read, write)
