"""Opens the backend that `--device` names."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Literal

from .backend import Backend
from .errors import DeviceUnavailable

Device = Literal["auto", "rocm", "cuda", "cpu"]
RUNTIMES = {"rocm": "ROCm", "cuda": "CUDA"}

log = logging.getLogger(__name__)


def open_backend(
    device: Device,
    threads: int | None = None,
    graphs: bool = True,
    entering: Callable[[str, bool], None] = lambda stage, on_device: None,
) -> Backend:
    """A named device that is missing is an error. `auto` takes the first of rocm, cuda and cpu.

    `entering` hears of each stage, and whether it waits for a GPU alone, so that a hang can be placed.
    """
    if device == "cpu":
        from .cpu.backend import CpuBackend

        entering("opening the CPU", False)
        return CpuBackend(threads)
    if device != "auto":
        from .gpu.backend import open_gpu

        entering(f"starting the {RUNTIMES[device]} runtime", True)
        return open_gpu(device, graphs, lambda: entering("testing the GPU's launches", False))
    passed_over = []
    gpus: tuple[Device, ...] = ("rocm", "cuda")
    for gpu in gpus:
        try:
            backend = open_backend(gpu, threads, graphs, entering)
            break
        except DeviceUnavailable as reason:
            passed_over.append(f"not {gpu}: {reason}")
    else:
        backend = open_backend("cpu", threads, graphs, entering)
    log.info("device auto chose %s (%s)", backend.kind, "; ".join(passed_over) or "the first choice")
    return backend
