"""One engine process and the socket to it."""

from __future__ import annotations

import asyncio
import signal
import socket
import subprocess
import sys
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec

from ...engine.protocol import FRAME_HEADER, Command, Grant, Report, frame, report_decoder
from .forked_engine import ENGINE_MODULE, ForkedEngine, can_fork

if TYPE_CHECKING:
    from ...engine.files.model_file import ModelFile
    from ...engine.options import EngineOptions

# -P keeps the working directory, and any stray numpy.py in it, off the engine's import path.
ENGINE_COMMAND = [sys.executable, "-P", "-m", ENGINE_MODULE]
# Seconds from hanging up to the kill. With a cache on disk to finish, it is most of what a shutdown has.
PATIENCE, PATIENCE_FOR_DISK = 0.5, 1.2


class EngineProcess:
    """Starts at once and needs no event loop until `reports`, so that it loads while the front end does."""

    options: EngineOptions

    def __init__(self, file: ModelFile | None = None, *listeners: socket.socket) -> None:
        """Given the model's open file, and every socket that this process has, it may be a fork."""
        self._socket, theirs = socket.socketpair()
        self._writer: asyncio.StreamWriter | None = None
        self._patience = PATIENCE
        self._process: ForkedEngine | subprocess.Popen[bytes]
        with theirs:
            if file and ENGINE_COMMAND[-1] == ENGINE_MODULE and can_fork():
                self._process = ForkedEngine(theirs.fileno(), file, [self._socket, *listeners])
            else:
                command = [*ENGINE_COMMAND, str(theirs.fileno())]
                self._process = subprocess.Popen(
                    command, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL
                )

    def load(self, options: EngineOptions) -> None:
        self.options = options
        self._patience = PATIENCE_FOR_DISK if options.cache_disk else PATIENCE
        body = msgspec.msgpack.encode(options)
        with suppress(ConnectionError):  # `reports` will find it dead
            self._socket.sendall(FRAME_HEADER.pack(len(body)) + body)

    @property
    def pid(self) -> int:
        return self._process.pid

    async def reports(self) -> AsyncIterator[Report]:
        """All that the engine says, until it dies."""
        reader, self._writer = await asyncio.open_unix_connection(sock=self._socket)
        try:
            while True:
                (size,) = FRAME_HEADER.unpack(await reader.readexactly(FRAME_HEADER.size))
                yield report_decoder.decode(await reader.readexactly(size))
        except (asyncio.IncompleteReadError, ConnectionError):
            return

    def send(self, command: Command | Grant) -> None:
        """A command to a dead engine is dropped: the scheduler resubmits once the death is noticed."""
        if self._writer and not self._writer.is_closing():
            self._writer.write(frame(command))

    def kill(self) -> None:
        self._process.kill()

    async def hang_up(self, patience: float) -> bool:
        """Tells the engine to stop. Gives whether it has exited within `patience` seconds."""
        if self._writer:
            self._writer.transport.abort()
        else:
            self._socket.close()
        return await self._exits_within(patience)

    async def end(self) -> str:
        """Hangs up, kills the engine if that is not enough, and says how it ended."""
        if not await self.hang_up(self._patience):
            self.kill()
            await self._exits_within(1.0)
        status = self._process.returncode
        if status is None:
            return "it is stuck in the device's driver"
        if status < 0:
            return f"it was ended by signal {-status} ({signal.strsignal(-status)})"
        return f"it exited with status {status}"

    async def _exits_within(self, seconds: float) -> bool:
        """Polls, since the worker threads may all be busy with long prompts."""
        deadline = time.monotonic() + seconds
        while self._process.poll() is None and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        return self._process.returncode is not None
