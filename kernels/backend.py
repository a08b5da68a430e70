"""What the engine needs from a device.

Set-up goes: measure (`weight_bytes`, `scratch_bytes`), then `allocate`, `load` and `compile`.
Writes, copies, runs and fetches take effect in the order of the calls, and may return before they do.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from .memory import Buffer, Region, Weight
from .ops import Op

Program = Sequence[Op]

GPU_KINDS = ("rocm", "cuda")

# Pages and slots are stored on disk as they lie in memory. Raise this when a kernel arranges either anew.
LAYOUT_VERSION = 1


@dataclass(frozen=True)
class DeviceMemory:
    free: int
    total: int
    shared_with_host: bool


@dataclass(frozen=True)
class KernelCall:
    """One launch of a plan, as `/v1/plans` and profiles show it."""

    kernel: str
    shape: str  # the launch shape or tiling, for people
    nbytes: int = 0  # the weights or state that it must move, with a full bucket
    operations: int = 0  # multiplies and adds, with a full bucket


class Plan(Protocol):
    """A program bound to kernels, launch shapes and addresses."""

    @property
    def calls(self) -> Sequence[KernelCall]: ...

    @property
    def arithmetic(self) -> str:
        """Plans with equal ids give equal bits."""

    def run(self) -> None:
        """Replays the whole plan in one call."""

    def run_direct(self) -> None:
        """Launches kernel by kernel, to the same effect."""

    def profile(self) -> list[float]:
        """Runs once, and gives the seconds that each of `calls` took."""


class StagingBlock(Protocol):
    """Host memory that the device copies to and from directly. It lives until the backend closes.

    Its methods are for the backend's thread. From `wait` to the next copy, any thread may use `bytes`.
    """

    @property
    def bytes(self) -> NDArray[np.uint8]: ...

    def upload(self, destination: Buffer) -> None:
        """Starts filling a contiguous buffer from the first of `bytes`."""

    def download(self, source: Buffer) -> None:
        """Starts copying a contiguous buffer to the first of `bytes`."""

    def wait(self) -> None:
        """For the last copy."""


class Backend(Protocol):
    @property
    def kind(self) -> str:
        """`rocm`, `cuda`, `cpu` or `reference`."""

    @property
    def description(self) -> str:
        """The device and its route, for the log."""

    @property
    def identity(self) -> str:
        """What the bits depend on beside ARITHMETIC_VERSION: the target, and its compiler if that matters."""

    @property
    def layout(self) -> str:
        """What the order of the bytes in a page or a slot depends on, beside LAYOUT_VERSION."""

    @property
    def int8_products(self) -> bool:
        """Whether quantised weights meet activations as int8, or else as f16 (ops.Project)."""

    def memory(self) -> DeviceMemory: ...

    def weight_bytes(self, weight: Weight) -> int:
        """What `load` will keep resident for this weight."""

    def scratch_bytes(self, programs: Sequence[Program]) -> int:
        """What `compile` will allocate for these programs, which never run at once."""

    def allocate(self, regions: Sequence[Region]) -> None: ...

    def load(self, weights: Sequence[Weight], progress: Callable[[int], None] = ...) -> None:
        """Makes weights resident, calling `progress` with each further count of file bytes read."""

    def compile(self, programs: Sequence[Program]) -> list[Plan]:
        """Builds every kernel that the programs need, and runs nothing. May be called again."""

    def write(self, buffer: Buffer, data: NDArray[Any]) -> None:
        """Copies the array's bytes to the start of a contiguous buffer; it may be reused at once."""

    def fetch(self, buffer: Buffer) -> Callable[[], NDArray[Any]]:
        """Starts copying a contiguous buffer out; the result waits for it, giving [rows, width]."""

    def copy(self, destination: Buffer, source: Buffer) -> None:
        """Copies between contiguous buffers of one size that do not overlap."""

    def staging(self, nbytes: int) -> StagingBlock: ...

    def read_bandwidth(self) -> float:
        """Measures how many bytes a second the device reads from its memory."""

    def close(self) -> None:
        """Frees all that the backend holds."""
