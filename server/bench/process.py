"""A server under test, as a child process on a loopback port."""

from __future__ import annotations

import os
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from ...kernels.errors import SamebitError
from .client import HOST, Client
from .launches import PEER, ServerLaunch

LOAD_SECONDS, STOP_SECONDS, POLL_SECONDS = 1800, 20, 0.02
PARENT_FIELD, TIME_FIELDS = 1, slice(11, 13)  # of /proc/PID/stat, after the name
# Both servers take settings from the environment, which must not change what is measured.
IGNORED_VARIABLES = ("LLAMA_ARG_", "LLAMA_API_KEY", "SAMEBIT_API_KEY")


@dataclass(frozen=True)
class Server:
    pid: int
    client: Client
    launched: float  # by perf_counter

    def peak_host_bytes(self) -> int:
        """The sum of the resident peaks of the server and its children, by the kernel's count."""
        total = 0
        for path in Path("/proc").glob("[0-9]*/status"):
            with suppress(OSError):  # any process may end while we look
                status = path.read_text(errors="replace")
                peak = re.search(r"^VmHWM:\s+(\d+) kB", status, re.M)
                if peak and re.search(rf"^P?Pid:\s+{self.pid}$", status, re.M):
                    total += int(peak[1]) * 1024
        return total

    def cpu_seconds(self) -> float:
        """What the server and its living children have used so far."""
        ticks = 0
        for path in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                fields = path.read_bytes().rpartition(b")")[2].split()
                if fields and self.pid in (int(path.parent.name), int(fields[PARENT_FIELD])):
                    ticks += sum(map(int, fields[TIME_FIELDS]))
        return ticks / os.sysconf("SC_CLK_TCK")

    def memory_plan(self) -> dict[str, int]:
        return {
            sample.labels["part"]: int(sample.value)
            for family in text_string_to_metric_families(self.client.get("/metrics"))
            for sample in family.samples
            if sample.name == "samebit_memory_plan_bytes"
        }


@contextmanager
def started(launch: ServerLaunch) -> Iterator[Server]:
    with socket.create_server((HOST, 0)) as probe:
        client = Client(probe.getsockname()[1])
    command = [*launch.command, "--host", HOST, "--port", str(client.port)]
    environment = _environment(Path(command[0]) if launch.side == PEER else None)
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        launched = time.perf_counter()
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment)
        try:
            while not _is_healthy(client):
                if process.poll() is not None:
                    log.seek(0)
                    last_words = " ".join(log.read().strip().splitlines()[-1:])
                    raise SamebitError(f"the server exited with status {process.returncode}: {last_words}")
                if time.perf_counter() > launched + LOAD_SECONDS:
                    raise SamebitError(f"the server was not ready after {LOAD_SECONDS} s")
                time.sleep(POLL_SECONDS)
            yield Server(process.pid, client, launched)
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(STOP_SECONDS)
            process.kill()
            process.wait()


def gpu_of(peer: Path) -> str:
    """The name of its first GPU. Unless it is told that name, a build may run on the CPU, and flatter us."""
    command = [str(peer), "--list-devices"]
    listing = subprocess.run(
        command, capture_output=True, text=True, errors="replace", env=_environment(peer)
    )
    if not (found := re.search(r"^\s+(\w+): ", listing.stdout, re.M)):
        raise SamebitError(f"`{peer} --list-devices` names no GPU: give --llama-cpp a build for this one")
    return found[1]


def _environment(peer: Path | None) -> dict[str, str]:
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(IGNORED_VARIABLES)
    }
    if peer:  # a build that has been moved no longer finds its own libraries
        folders = [str(peer.parent), environment.get("LD_LIBRARY_PATH")]
        environment["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))
    return environment


def _is_healthy(client: Client) -> bool:
    try:
        client.get("/health")
    except SamebitError:
        return False
    return True
