"""A process that tries one request's large grammars. Unlike a thread, it may crash, and it can be stopped."""

from __future__ import annotations

import json
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from typing import Self

from ...serving.errors import Refused
from ..cancellation import stop_if_abandoned
from . import compiler

COMMAND = [sys.executable, "-P", compiler.__file__]
CHILD_SECONDS = 20.0  # for one grammar; only a backstop
GLANCE = 0.05  # seconds between looks at the clock and the client
STACK_OVERFLOWS = (-signal.SIGSEGV, -signal.SIGBUS)


class TrialUnfinished(Refused):
    """Says nothing of the grammar, so it is not remembered, and no schema is relaxed for it."""

    status = 503
    code = "grammar_busy"

    def __init__(self, cause: str) -> None:
        super().__init__(f"The request's schemas or grammar could not be compiled just now: {cause}.")


class TrialChild:
    """The process starts at the first trial, and again after a crash."""

    def __init__(self) -> None:
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def fault(self, grammar: str) -> str:
        process, link = self._running = self._running or _start()
        if answer := _exchange(link, json.dumps(grammar).encode() + b"\n"):
            return str(json.loads(answer))
        self._stop()
        if process.returncode in STACK_OVERFLOWS:
            return 'its chains of rules or of "$ref" are too long to compile'
        # Killed for want of memory, say, which another day would not be.
        raise TrialUnfinished(f"the compiler ended with status {process.returncode}")

    def _stop(self) -> None:
        if self._running:
            (process, link), self._running = self._running, None
            process.kill()
            process.wait()
            link.close()


def _start() -> tuple[subprocess.Popen[bytes], socket.socket]:
    try:
        link, theirs = socket.socketpair()
        with theirs:
            end = theirs.fileno()
            return subprocess.Popen(COMMAND, stdin=end, stdout=end, stderr=subprocess.DEVNULL), link
    except OSError as error:
        raise TrialUnfinished(f"the compiler could not start ({error.strerror})") from None


def _exchange(link: socket.socket, question: bytes) -> bytes:
    """The line that answers, or nothing if the child has died."""
    deadline = time.monotonic() + CHILD_SECONDS
    unsent, answer = memoryview(question), b""
    link.settimeout(GLANCE)
    with suppress(ConnectionError):
        while time.monotonic() < deadline:
            stop_if_abandoned()
            with suppress(TimeoutError):
                if unsent:
                    unsent = unsent[link.send(unsent) :]
                elif not (received := link.recv(4096)):
                    return b""
                elif (answer := answer + received).endswith(b"\n"):
                    return answer
        raise TrialUnfinished(f"it took more than {CHILD_SECONDS:g} s")
    return b""
