"""Counts and logs every answer of 400 and above."""

from __future__ import annotations

import logging
import re
from http import HTTPMethod, HTTPStatus

import msgspec
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..api.errors import OpenAIError
from ..serving.metrics import ServerMetrics
from .access import HEALTH_PATHS

log = logging.getLogger(__name__)

LONGEST_TEXT = 500  # characters of a path or a message


class RefusalReport:
    """A path, a message and a nested field's name may all quote the client, so they need `with_text`."""

    def __init__(self, app: ASGIApp, metrics: ServerMetrics, with_text: bool) -> None:
        self._app = app
        self._metrics = metrics
        self._with_text = with_text

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        unreported: list[int] = []

        async def report(message: Message) -> None:
            if message["type"] == "http.response.start" and message["status"] >= 400:
                unreported.append(message["status"])
            elif unreported:
                status = unreported.pop()
                self._metrics.refused.labels(status).inc()
                log.info("%s", self._line(scope, status, message.get("body", b"")))
            await send(message)

        await self._app(scope, receive, send if scope["path"] in HEALTH_PATHS else report)

    def _line(self, scope: Scope, status: int, body: bytes) -> str:
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "*"
        path = repr(scope["path"][:LONGEST_TEXT]) if self._with_text else _masked_path(scope)
        line = f"{method} {path}: refused with {status} {HTTPStatus(status).phrase}"
        try:
            detail = msgspec.json.decode(body, type=OpenAIError).error  # Anthropic's shape has it too
        except msgspec.DecodeError:
            return line
        if detail.code:
            line += f"; {detail.code}"
        if field := re.match(r"\w+", detail.param or ""):
            line += f"; field {field[0]}"
        return f"{line}; {detail.message[:LONGEST_TEXT]!r}" if self._with_text else line


def _masked_path(scope: Scope) -> str:
    """Keeps the words that our own routes are made of, which is enough to show a wrong base URL."""
    known = scope["app"].state.route_words
    return "/".join(word if word in known else "*" for word in scope["path"][:LONGEST_TEXT].split("/"))
