"""Builds kernels in parallel, through the kernel cache."""

from __future__ import annotations

import logging
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import cache
from pathlib import Path

from ...errors import SamebitError
from ...storage import cached_build, digest
from ..launch import Gpu, Kernel
from ..targets import target_named
from . import rtc
from .source import translation_unit

MAX_WORKERS = 16  # each compiler takes a few hundred megabytes
PROGRESS_INTERVAL = 5.0

log = logging.getLogger(__name__)


class CompileError(SamebitError):
    """The message has the first error, and the exception's note has the whole log."""


def build(
    kernels: Iterable[Kernel], gpu: Gpu, abandoned: threading.Event | None = None
) -> dict[Kernel, Path]:
    """Each kernel's code object. Entry points of one file with equal macros share one.

    Another thread may set `abandoned`, and then this soon raises CancelledError.
    """
    gpu = target_named(gpu.arch)
    toolchain = (rtc.compiler_version(gpu.vendor), *rtc.options_for(gpu.arch))
    wanted = list(dict.fromkeys(kernels))
    units = {(kernel.source, kernel.defines): kernel for kernel in wanted}
    workers = _Workers(gpu.arch)

    def build_one(kernel: Kernel) -> Path:
        if abandoned and abandoned.is_set():
            raise CancelledError
        text = translation_unit(kernel)
        suffix = "co" if gpu.vendor == "amd" else "cubin"
        name = f"{Path(kernel.source).stem}-{gpu.arch}-{digest(text, *toolchain)[:24]}.{suffix}"
        return cached_build(name, lambda: workers.compile(kernel, text))

    paths, logged_at = {}, time.monotonic()
    try:
        with ThreadPoolExecutor(min(MAX_WORKERS, len(os.sched_getaffinity(0)))) as pool:
            for unit, path in zip(units, pool.map(build_one, units.values()), strict=True):
                paths[unit] = path
                if time.monotonic() - logged_at > PROGRESS_INTERVAL:
                    log.info("compiled %d of %d kernels", len(paths), len(units))
                    logged_at = time.monotonic()
    finally:
        workers.close()
    return {kernel: paths[kernel.source, kernel.defines] for kernel in wanted}


@cache
def _announce(arch: str) -> None:
    log.info("compiling kernels for %s; later starts will find them in the cache", arch)


class _Workers:
    """A compiler process for each thread that misses the cache."""

    def __init__(self, arch: str) -> None:
        self._arch = arch
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        self._starting = threading.Lock()

    def _process(self) -> subprocess.Popen[bytes]:
        thread = threading.get_ident()
        with self._starting:
            _announce(self._arch)
            if thread not in self._processes:
                command = [sys.executable, "-P", "-m", rtc.__name__]
                self._processes[thread] = subprocess.Popen(
                    command, stdin=subprocess.PIPE, stdout=subprocess.PIPE
                )
            return self._processes[thread]

    def compile(self, kernel: Kernel, text: str) -> bytes:
        process = self._process()
        assert process.stdin and process.stdout
        try:
            pickle.dump((text, self._arch), process.stdin)
            process.stdin.flush()
            reply: bytes | str = pickle.load(process.stdout)
        except (EOFError, BrokenPipeError):
            reply = (
                f"the compiler ended with status {process.wait()}, as one does that is too old for the GPU"
            )
        if isinstance(reply, bytes):
            return reply
        lines = reply.splitlines()
        first = next((line for line in lines if "error" in line), lines[-1])
        error = CompileError(f"cannot compile {kernel.label} for {self._arch}: {first.strip()}")
        error.add_note(reply)
        raise error

    def close(self) -> None:
        for process in self._processes.values():
            process.communicate()
