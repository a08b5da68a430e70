"""A streaming client that only notes arrival times while it reads, and parses afterwards."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse
from itertools import pairwise
from typing import Any

from ...kernels.errors import SamebitError

HOST = "127.0.0.1"
TIMEOUT_SECONDS = 3600
READ_BYTES = 1 << 16

Body = dict[str, Any]
Blocks = list[tuple[float, bytes]]  # what arrived, and when


@dataclass(frozen=True)
class TimedReply:
    sent: float
    first: float  # when the first text arrived
    last: float
    tokens: int
    prompt_tokens: int
    cached: int
    drafted: int
    accepted: int
    text: str
    arrivals: tuple[float, ...] = ()  # of each piece of text

    @property
    def gaps(self) -> list[float]:
        """The wait for each token after the first: none for one that came in a piece with the one before."""
        waits = [later - earlier for earlier, later in pairwise(self.arrivals)]
        return waits + [0.0] * (self.tokens - 1 - len(waits))


@dataclass(frozen=True)
class Client:
    port: int

    def get(self, path: str) -> str:
        with self._response("GET", path, None) as response:
            return response.read().decode()

    def post(self, path: str, body: Body) -> Any:
        with self._response("POST", path, json.dumps(body).encode()) as response:
            return json.loads(response.read())

    def stream(self, path: str, *bodies: Body) -> list[TimedReply]:
        """Sends all the requests at once."""
        return self.stream_scripts(path, [[body] for body in bodies])

    def stream_scripts(self, path: str, scripts: list[list[Body]]) -> list[TimedReply]:
        """Runs all the scripts at once. Each sends its next request when its last reply has ended."""
        streamed = {"model": "any", "stream": True, "stream_options": {"include_usage": True}}
        payloads = [[json.dumps(streamed | body).encode() for body in script] for script in scripts]
        pool = ThreadPoolExecutor(len(scripts))
        try:
            recordings = list(pool.map(lambda script: [self._record(path, one) for one in script], payloads))
        finally:
            pool.shutdown(wait=False)  # after Ctrl-C, the readers end when the server is stopped
        return [parse_stream(sent, blocks) for script in recordings for sent, blocks in script]

    def _record(self, path: str, payload: bytes) -> tuple[float, Blocks]:
        sent, blocks = time.perf_counter(), []
        with self._response("POST", path, payload) as response:
            while block := response.read1(READ_BYTES):
                blocks.append((time.perf_counter(), block))
        return sent, blocks

    @contextmanager
    def _response(self, method: str, path: str, payload: bytes | None) -> Iterator[HTTPResponse]:
        try:
            with closing(HTTPConnection(HOST, self.port, timeout=TIMEOUT_SECONDS)) as connection:
                connection.request(method, path, payload, {"Content-Type": "application/json"})
                response = connection.getresponse()
                if response.status != HTTPStatus.OK:
                    detail = " ".join(response.read(300).decode(errors="replace").split())
                    raise SamebitError(f"{path} answered HTTP {response.status}: {detail}")
                yield response
        except (OSError, HTTPException) as error:
            raise SamebitError(f"{path} failed: {error!r}") from error


def parse_stream(sent: float, blocks: Blocks) -> TimedReply:
    arrivals, texts = [], []
    usage: Body = {}
    timings: Body = {}
    for arrival, event in _events(blocks):
        if "error" in event:
            raise SamebitError(f"the stream ended in an error: {json.dumps(event['error'])[:300]}")
        usage, timings = event.get("usage") or usage, event.get("timings") or timings
        if text := "".join(_text(choice) for choice in event.get("choices", [])):
            arrivals.append(arrival)
            texts.append(text)
    if not usage:
        raise SamebitError("the stream ended before it gave its usage")
    arrivals = arrivals or [blocks[-1][0]]  # a short reply may have no token that prints
    return TimedReply(
        sent=sent,
        first=arrivals[0],
        last=arrivals[-1],
        tokens=usage["completion_tokens"],
        prompt_tokens=usage["prompt_tokens"],
        cached=timings.get("cache_n", 0),
        drafted=timings.get("draft_n", 0),
        accepted=timings.get("draft_n_accepted", 0),
        text="".join(texts),
        arrivals=tuple(arrivals),
    )


def _events(blocks: Blocks) -> Iterator[tuple[float, Body]]:
    unfinished = b""
    for arrival, block in blocks:
        *lines, unfinished = (unfinished + block).split(b"\n")
        for line in lines:
            if line.startswith(b"data: {"):
                yield arrival, json.loads(line.removeprefix(b"data: "))


def _text(choice: Body) -> str:
    delta = choice.get("delta", {})
    calls = [call.get("function", {}) for call in delta.get("tool_calls") or ()]
    called = "".join((call.get("name") or "") + (call.get("arguments") or "") for call in calls)
    return str(choice.get("text") or delta.get("content") or delta.get("reasoning_content") or called)
