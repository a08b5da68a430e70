"""A server's first engine as a fork, which need not import NumPy or read the model's header again."""

from __future__ import annotations

import ctypes
import os
import signal
import socket
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from ...engine.files.model_file import ModelFile

ENGINE_MODULE = "samebit.engine.process"
ARGUMENTS_FIELD = 45  # of /proc/self/stat after the name: where the command line starts; the next, ends


def can_fork() -> bool:
    """Not once there are other threads, as after a download: a lock that one held would never be freed."""
    return len(list(Path("/proc/self/task").iterdir())) == 1


class ForkedEngine:
    """With as much of Popen's interface as an EngineProcess uses."""

    def __init__(self, descriptor: int, file: ModelFile, front_ends: Sequence[socket.socket]) -> None:
        """`front_ends` are the sockets that the engine must not keep open."""
        self.returncode: int | None = None
        sys.stdout.flush()
        self.pid = os.fork()
        if not self.pid:
            _become_engine(descriptor, file, front_ends)

    def poll(self) -> int | None:
        if self.returncode is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            self.returncode = os.waitstatus_to_exitcode(status) if pid else None
        return self.returncode

    def kill(self) -> None:
        if self.poll() is None:
            os.kill(self.pid, signal.SIGKILL)


def _become_engine(descriptor: int, file: ModelFile, front_ends: Sequence[socket.socket]) -> NoReturn:
    status = 1
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        for each in front_ends:
            each.close()
        _show_as(ENGINE_MODULE)
        from ...engine.process import run_engine

        status = run_engine(descriptor, file=file)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)  # the front end's clean-ups are not ours to run


def _show_as(title: str) -> None:
    """Writes over the command line, so that `ps` and `pkill -f` tell the engine from the front end."""
    fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    start, end = map(int, fields[ARGUMENTS_FIELD : ARGUMENTS_FIELD + 2])
    if start < end:  # a sandbox may give zeros
        ctypes.memmove(start, title.encode()[: end - start - 1].ljust(end - start, b"\0"), end - start)
