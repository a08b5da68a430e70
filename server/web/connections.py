"""Drops a client that stalls inside its headers, where no request exists yet for the app to time."""

from __future__ import annotations

import asyncio
import logging
from http import HTTPStatus

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

from ..api import error_response
from ..serving.metrics import ServerMetrics

log = logging.getLogger(__name__)


def http_protocol(stall_seconds: float, metrics: ServerMetrics) -> type[H11Protocol]:
    """Built on h11: httptools drops the body of a request that offers HTTP/2, as Java's client does."""

    class TimedProtocol(H11Protocol):
        _deadline: asyncio.TimerHandle | None = None

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._watch(True)

        def connection_lost(self, exc: Exception | None) -> None:
            self._watch(False)
            super().connection_lost(exc)

        def handle_events(self) -> None:
            cycle = self.cycle
            super().handle_events()
            if self.cycle is not cycle:
                self._watch(False)  # those headers are whole, and the next have a deadline of their own
            with_app = self.cycle is not None and not self.cycle.response_complete
            kept_alive = self.timeout_keep_alive_task is not None and not self.conn.trailing_data[0]
            self._watch(not with_app and not kept_alive)

        def _watch(self, waiting: bool) -> None:
            """More bytes do not move the deadline, or a trickle could hold a connection for ever."""
            if waiting and not self._deadline:
                self._deadline = self.loop.call_later(stall_seconds, self._give_up)
            elif self._deadline and not waiting:
                self._deadline.cancel()
                self._deadline = None

        def _give_up(self) -> None:
            """A connection on which nothing was asked is closed without a word."""
            has_begun = self.conn.our_state is h11.IDLE and self.conn.trailing_data[0]
            if has_begun and not self.transport.is_closing():
                status = HTTPStatus.REQUEST_TIMEOUT
                message = f"The request's headers took more than {stall_seconds:g} s (--client-timeout)."
                metrics.refused.labels(status.value).inc()
                log.info("unfinished headers: refused with %d %s; request_timeout", status, status.phrase)
                response = error_response("", status, message, "request_timeout")
                headers = [*response.raw_headers, (b"connection", b"close")]
                head = h11.Response(status_code=status, headers=headers, reason=status.phrase)
                self.transport.write(self.conn.send(head) + self.conn.send(h11.Data(bytes(response.body))))
            self.transport.close()

    return TimedProtocol
