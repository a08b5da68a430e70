"""Runs lists of C calls on the thread pool of c/pool.c."""

from __future__ import annotations

import ctypes
import threading
import weakref
from array import array
from collections.abc import Sequence

import numpy as np

from ..errors import DeviceError
from .calls import C
from .compiler import address_of

CALL_BYTES = 16


class CallList:
    """Ops of the core library with their arguments, laid out for `run_calls`."""

    def __init__(self, library: ctypes.CDLL, calls: Sequence[tuple[str, bytes]]) -> None:
        self._arguments, self._entries, offsets = array("q"), array("q"), []
        for _, packed in calls:
            offsets.append(len(self._arguments) * self._arguments.itemsize)
            self._arguments.frombytes(packed)
        arguments, _ = self._arguments.buffer_info()
        for (name, _), offset in zip(calls, offsets, strict=True):
            self._entries.extend((address_of(library, f"op_{name}"), arguments + offset))
        first, _ = self._entries.buffer_info()
        self.addresses = range(first, first + len(calls) * CALL_BYTES, CALL_BYTES)


class ThreadPool:
    def __init__(self, library: ctypes.CDLL, places: Sequence[Sequence[int]]) -> None:
        """Starts a thread for each set of CPUs but the first, which is the calling thread's."""
        pointer, long = ctypes.c_void_p, ctypes.c_long
        library.pool_open.argtypes, library.pool_open.restype = (long, pointer, long), pointer
        library.pool_close.argtypes, library.pool_close.restype = (pointer,), None
        library.run_calls.argtypes, library.run_calls.restype = (pointer, pointer, long, pointer), None
        pairs = np.array([(thread, cpu) for thread, cpus in enumerate(places) for cpu in cpus], np.int64)
        self.library = library
        self.threads = len(places)
        self._handle = library.pool_open(self.threads, pairs.ctypes.data, len(pairs))
        if not self._handle:
            raise DeviceError(f"cannot start {self.threads} threads; ask for fewer with --threads")
        self._leading = threading.Lock()
        self._close = weakref.finalize(self, library.pool_close, self._handle)
        self._close.atexit = False  # a daemon thread may still be running a plan

    def run(self, calls: range, seconds_address: int | None = None) -> None:
        """Runs consecutive entries of a CallList."""
        with self._leading:
            if not self._close.alive:
                raise DeviceError("the CPU backend is closed")
            self.library.run_calls(self._handle, calls.start, len(calls), seconds_address)

    def call(self, name: str, arguments: object) -> None:
        calls = CallList(self.library, [(name, C.pack(arguments, None))])
        self.run(calls.addresses)

    def close(self) -> None:
        with self._leading:
            self._close()
