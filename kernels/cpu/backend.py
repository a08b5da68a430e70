"""The Backend protocol on the host's processor. Every call has taken effect when it returns."""

from __future__ import annotations

import os
import platform
import time
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import ops
from ..arithmetic import ARITHMETIC_VERSION
from ..backend import DeviceMemory, Plan, Program, StagingBlock
from ..errors import SamebitError
from ..memory import Buffer, Region, Weight
from ..staging import HostStaging
from . import host, scratch
from .calls import ReadThrough
from .compiler import core_library
from .lowering import CpuLowering
from .pages import Memory, reserve
from .plan import CpuPlan
from .pool import ThreadPool
from .routes import ROUTES, Route, available_routes, processor_field, route_named
from .weights import Weights, resident_bytes

__all__ = ["ROUTES", "CpuBackend", "available_routes"]

MAX_THREADS = 1024
PROBE_BYTES, PROBE_PIECE_BYTES = 1 << 30, 1 << 18
PROBE_SECONDS = 1.0  # long enough to outlast a busy moment on a shared machine


class CpuBackend:
    kind = "cpu"
    int8_products = True

    def __init__(self, threads: int | None = None, route: str | Route | None = None) -> None:
        """By default: a thread for each physical core that may be used, and the fastest route."""
        cores = host.physical_cores(os.sched_getaffinity(0))
        self.threads = host.default_threads(cores, host.cpu_quota()) if threads is None else threads
        if not 1 <= self.threads <= MAX_THREADS:
            raise SamebitError(f"the thread count must be from 1 to {MAX_THREADS}, not {threads}")
        self.route = route if isinstance(route, Route) else route_named(route)
        self._pool = ThreadPool(core_library(self.route), host.place_threads(cores, self.threads))
        self._weights = Weights(self.route, self._pool)
        self._regions: dict[Region, Memory] = {}
        self._arena = reserve(0)

    @property
    def description(self) -> str:
        processor = processor_field("model name") or platform.machine()
        return f"{processor}, {self.route.name} route, {self.threads} thread{'s' * (self.threads > 1)}"

    @property
    def identity(self) -> str:
        """No processor, route, thread count or compiler changes a bit."""
        return "cpu"

    @property
    def layout(self) -> str:
        """A recurrent state lies in strips that are two vectors wide."""
        return f"{self.route.lanes} lanes"

    def memory(self) -> DeviceMemory:
        return DeviceMemory(*host.host_memory(), shared_with_host=True)

    def weight_bytes(self, weight: Weight) -> int:
        return resident_bytes(weight)

    def scratch_bytes(self, programs: Sequence[Program]) -> int:
        transposed = {op.conv for op in chain(*programs) if isinstance(op, ops.DeltaNet)}
        return scratch.arena_bytes(chain(*programs), self.threads) + sum(map(resident_bytes, transposed))

    def allocate(self, regions: Sequence[Region]) -> None:
        for region in regions:
            if region not in self._regions:
                self._regions[region] = reserve(region.nbytes)

    def load(self, weights: Sequence[Weight], progress: Callable[[int], None] = lambda _: None) -> None:
        self._weights.load(weights, progress)

    def compile(self, programs: Sequence[Program]) -> list[Plan]:
        needed = scratch.arena_bytes(chain(*programs), self.threads)
        if needed > self._arena.nbytes:
            self._arena = reserve(needed)
        lowering = CpuLowering(self._regions, self._weights, self._arena, self.threads)
        arithmetic = f"{self.identity}-v{ARITHMETIC_VERSION}"
        return [CpuPlan(program, lowering, self._weights, self._pool, arithmetic) for program in programs]

    def _bytes(self, buffer: Buffer) -> Memory:
        assert buffer.contiguous
        return self._regions[buffer.region][buffer.offset : buffer.offset + buffer.rows * buffer.row_nbytes]

    def write(self, buffer: Buffer, data: NDArray[Any]) -> None:
        self._bytes(buffer)[: data.nbytes] = np.ascontiguousarray(data).reshape(-1).view(np.uint8)

    def fetch(self, buffer: Buffer) -> Callable[[], NDArray[Any]]:
        values = self._bytes(buffer).copy().view(buffer.dtype).reshape(buffer.rows, buffer.width)
        return lambda: values

    def copy(self, destination: Buffer, source: Buffer) -> None:
        self._bytes(destination)[:] = self._bytes(source)

    def staging(self, nbytes: int) -> StagingBlock:
        return HostStaging(nbytes, self._bytes)

    def read_bandwidth(self) -> float:
        pieces = max(1, min(PROBE_BYTES, self.memory().free // 4) // PROBE_PIECE_BYTES)
        probe, sums = reserve(pieces * PROBE_PIECE_BYTES), np.empty(pieces, np.float32)
        probe.fill(1)  # untouched pages would all be one page of zeros
        seconds: list[float] = []
        while sum(seconds) < PROBE_SECONDS:
            start = time.perf_counter()
            self._pool.call(
                "read_through", ReadThrough(probe.ctypes.data, pieces, PROBE_PIECE_BYTES, sums.ctypes.data)
            )
            seconds.append(time.perf_counter() - start)
        return probe.nbytes / min(seconds)

    def close(self) -> None:
        self._pool.close()
        self._weights = Weights(self.route, self._pool)
        self._regions = {}
        self._arena = reserve(0)
