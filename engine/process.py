"""The engine process: `python -m samebit.engine.process FD`, where FD is one end of a socketpair."""

from __future__ import annotations

import ctypes
import logging
import select
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress

import msgspec

from ..kernels.backend import GPU_KINDS, Backend
from ..kernels.errors import SamebitError
from .core import Engine
from .encoders.engine import EncoderEngine
from .files.model_file import ModelFile
from .options import EngineOptions
from .protocol import FRAME_HEADER, Demand, Failed, Grant, Progress, Report, Step, command_decoder, frame
from .startup.collector import hold_back_collector, settle_collector
from .startup.opening import open_file
from .verify.encoder import check_encoder_at_start
from .verify.startup import check_at_start

PR_SET_PDEATHSIG = 1
PROGRESS_INTERVAL = 0.1
READ_SIZE = 2**16
WORK_BY_THEMSELVES = GPU_KINDS  # on the CPU, work that is put off costs as much later
# A job with images fills the socket many times over. Between two steps it may take this long to come in.
LONGEST_READ = 0.02  # seconds
LONGEST_FLUSH = 20.0  # seconds; a front end that is itself stopping kills the engine much sooner


class Channel:
    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.setblocking(True)
        self._received = bytearray()
        self._last_progress = 0.0

    def send(self, report: Report) -> None:
        self._socket.sendall(frame(report))

    def progress(self, report: Progress) -> None:
        if report.done in (0, report.total) or time.monotonic() - self._last_progress > PROGRESS_INTERVAL:
            self._last_progress = time.monotonic()
            self.send(report)

    def ask_for_pool(self, demand: Demand) -> int:
        self.send(demand)
        return msgspec.msgpack.decode(self.receive(wait=True) or b"", type=Grant).pool

    def is_quiet(self) -> bool:
        return not self._received and not select.select([self._socket], [], [], 0)[0]

    def receive(self, wait: bool) -> bytearray | None:
        """The next message's body. Raises EOFError once the front end has gone."""
        until = time.monotonic() + LONGEST_READ
        while True:
            if len(self._received) >= FRAME_HEADER.size:
                end = FRAME_HEADER.size + FRAME_HEADER.unpack_from(self._received)[0]
                if len(self._received) >= end:
                    body = self._received[FRAME_HEADER.size : end]
                    del self._received[:end]
                    return body
            if self._received and not wait:
                left = until - time.monotonic()
                if left <= 0 or not select.select([self._socket], [], [], left)[0]:
                    return None
            try:
                data = self._socket.recv(READ_SIZE, 0 if wait else socket.MSG_DONTWAIT)
            except BlockingIOError:
                return None
            if not data:
                raise EOFError
            self._received += data


def serve(engine: Engine | EncoderEngine, channel: Channel) -> None:
    """On a GPU a step's commit and report wait until the next is under way, so that the device never does."""
    overlap = engine.backend.kind in WORK_BY_THEMSELVES
    unsent: list[Step] = []

    def flush() -> None:
        if unsent:
            with suppress(ConnectionError):  # `receive` will say so too, and not in the middle of a step
                channel.send(unsent.pop())

    with suppress(EOFError, ConnectionError):
        while True:
            while body := channel.receive(wait=not engine.busy):
                engine.handle(command_decoder.decode(body))
            unsent.append(engine.step(flush, channel.is_quiet if overlap else None))
            if not (overlap and engine.busy):
                flush()
    engine.flush(LONGEST_FLUSH)


def main(open_backend: Callable[[EngineOptions], Backend | None] = lambda _: None) -> int:
    return run_engine(int(sys.argv[1]), open_backend)


def run_engine(
    descriptor: int,
    open_backend: Callable[[EngineOptions], Backend | None] = lambda _: None,
    file: ModelFile | None = None,
) -> int:
    """`file` is the model's, if it is already open."""
    hold_back_collector()
    # A step that hangs would never see the end of file.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("samebit").setLevel(logging.INFO)
    channel = Channel(descriptor)
    with suppress(EOFError, ConnectionError):
        try:
            options = msgspec.msgpack.decode(channel.receive(wait=True) or b"", type=EngineOptions)
            ask = channel.ask_for_pool if options.shares_device else None
            backend = open_backend(options)
            file = file or open_file(options)
            start = EncoderEngine.start if file.is_encoder else Engine.start
            with closing(start(options, backend, channel.progress, ask, file)) as engine:
                if isinstance(engine, EncoderEngine):
                    self_check = check_encoder_at_start(engine)
                else:
                    self_check = check_at_start(engine, channel.progress)
                settle_collector()
                channel.send(msgspec.structs.replace(engine.ready, self_check=self_check))
                serve(engine, channel)
        except SamebitError as error:
            channel.send(Failed(str(error)))
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
