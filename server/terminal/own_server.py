"""A server that `samebit chat -m` starts for itself, and that cannot outlive it."""

from __future__ import annotations

import ctypes
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx

from ...kernels.errors import SamebitError
from .remote import RemoteServer
from .text import plain

HOST = "127.0.0.1"
POLL_SECONDS, STOP_SECONDS = 0.1, 10
PR_SET_PDEATHSIG = 1


@contextmanager
def own_server(flags: Sequence[str], report: Callable[[str], None]) -> Iterator[RemoteServer]:
    """Gives it once it is ready. `report` hears of each stage until then."""
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    key = secrets.token_hex(16)  # or the machine's other users could use it; `ps` does not show a variable
    command = [sys.executable, "-P", "-m", "samebit", "serve", "--host", HOST, "--port", str(port)]
    with (
        tempfile.TemporaryFile() as log,
        closing(RemoteServer(f"{HOST}:{port}", key, through_proxy=False)) as server,
    ):
        process = subprocess.Popen(
            [*command, "--no-ui", "--parallel", "1", *flags],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=os.environ | {"SAMEBIT_API_KEY": key},
            start_new_session=True,  # Ctrl-C is for the reply
            preexec_fn=_dying_with_this_process(),
        )
        try:
            ready = _wait(process, server, report)
            lines = plain(Path(f"/proc/self/fd/{log.fileno()}").read_text(errors="replace")).splitlines()
            if not ready:
                raise SamebitError(_last_words(lines, process.returncode))
            for line in lines:
                if warning := line.partition(" WARNING ")[2]:
                    print(f"samebit: warning: {warning}", file=sys.stderr)
            yield server
        finally:
            try:
                process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(STOP_SECONDS)
            finally:
                process.kill()
                process.wait()


def _dying_with_this_process() -> Callable[[], None]:
    """For the child to call. It covers the deaths that run no clean-up, such as SIGKILL and a hang-up."""
    prctl, parent = ctypes.CDLL(None).prctl, os.getpid()

    def arrange() -> None:
        prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(1)

    return arrange


def _wait(process: subprocess.Popen[bytes], server: RemoteServer, report: Callable[[str], None]) -> bool:
    with httpx.Client(trust_env=False) as http:
        while process.poll() is None:
            with suppress(httpx.TransportError):
                health = http.get(f"{server.root}/health").json()
                if health["status"] == "ok":
                    return True
                share = f" {health['done'] / health['total']:.0%}" if health.get("total") else ""
                report(health.get("stage", "starting") + share)
            time.sleep(POLL_SECONDS)
    return False


def _last_words(lines: list[str], status: int) -> str:
    if lines and lines[-1].startswith("samebit: error: "):
        return lines[-1].removeprefix("samebit: error: ")
    return "\n".join([f"the server exited with status {status}", *lines[-20:]])
