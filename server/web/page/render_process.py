"""Renders Markdown in a process of its own, which starts at first use and ends with the server.

A thread would not do: a regular expression holds the interpreter's lock, and so every client's stream,
for as long as it runs, and the text that it runs on is the model's.
"""

from __future__ import annotations

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import msgspec

from ...chat.errors import RequestError
from .passages import Passage

COMMAND = [sys.executable, "-P", "-m", f"{__package__}.render_worker"]


class RenderProcess:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._turns = ThreadPoolExecutor(1, "markdown")  # an exchange ends even if its client has left

    async def render(self, passage: Passage) -> bytes:
        """A Rendering, as JSON."""
        return await asyncio.get_running_loop().run_in_executor(self._turns, self._exchange, passage)

    def _exchange(self, passage: Passage) -> bytes:
        if self._process is None or self._process.poll() is not None:
            # In a session of its own, Ctrl-C does not reach it. It exits when its input closes.
            pipe = subprocess.PIPE
            self._process = subprocess.Popen(COMMAND, stdin=pipe, stdout=pipe, start_new_session=True)
        assert self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError):
            self._process.stdin.write(msgspec.json.encode(passage) + b"\n")
            self._process.stdin.flush()
        answer = self._process.stdout.readline()
        if not answer.endswith(b"\n"):
            self._process.wait()
            raise RequestError("the Markdown renderer failed; the server's log has the cause", status=500)
        return answer
