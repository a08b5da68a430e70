"""Builds what later checks will need, on all the cores, while the earlier ones run.

Left to itself, each check would build its few kernels and leave most cores idle.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from threading import Event
from typing import Any

from ...kernels.backend import Plan, Program
from ...kernels.checks.check import Check
from ...kernels.cpu.compiler import codec_library, core_library
from ...kernels.cpu.routes import route_named
from ...kernels.gpu.compiler.build import build
from ...kernels.gpu.launch import Gpu
from ...kernels.gpu.report import launches_for
from ...kernels.memory import Matrix, TensorType
from ...kernels.ops import weights_of
from ...kernels.reference.backend import ReferenceBackend


class _Listed(Exception):
    def __init__(self, programs: Sequence[Program]) -> None:
        self.programs = programs


class _Listing(ReferenceBackend):
    def load(self, *_: Any) -> None:
        pass

    def compile(self, programs: Sequence[Program]) -> list[Plan]:
        raise _Listed(programs)


def programs_of(checks: Sequence[Check]) -> list[Program]:
    """A check makes its programs as it runs, so each is stopped where it hands them to a backend."""
    programs: list[Program] = []
    for check in checks:
        try:
            check.run(_Listing())
        except _Listed as listed:
            programs += listed.programs
    return programs


def tensor_types(programs: Sequence[Program]) -> set[TensorType]:
    weights = weights_of([op for program in programs for op in program])
    return {weight.type for weight in weights if isinstance(weight, Matrix)}


class BuildsAhead:
    """It only fills the kernel cache. A build that fails here fails again, aloud, where it is needed."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)) + 1)  # one only waits for `build`
        self._builds: list[Future[Any]] = []
        self._abandoned = Event()

    def for_gpu(self, gpu: Gpu, checks: Sequence[Check], others: Sequence[Program] = ()) -> None:
        def build_all() -> None:
            launches = launches_for(gpu, [*programs_of(checks), *others])
            build((launch.kernel for launch in launches), gpu, self._abandoned)

        self._builds.append(self._pool.submit(build_all))

    def for_cpu(self, types: Collection[TensorType], core: bool) -> None:
        route = route_named(None)
        if core:
            self._builds.append(self._pool.submit(core_library, route))
        self._builds += [self._pool.submit(codec_library, route, kind) for kind in types]

    def wait(self) -> None:
        wait(self._builds)

    def close(self) -> None:
        self._abandoned.set()
        self._pool.shutdown(cancel_futures=True)
