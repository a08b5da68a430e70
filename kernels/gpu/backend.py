"""The backend for AMD and NVIDIA GPUs."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from ..arithmetic import ARITHMETIC_VERSION
from ..backend import DeviceMemory, Plan, Program, StagingBlock
from ..memory import Buffer, Matrix, Region, Vector, Weight
from ..storage import digest
from . import matmul, probes
from .compiler.rtc import compiler_version
from .device import Device, footprint
from .drivers.cuda import CudaDriver
from .drivers.hip import HipDriver
from .launch import Lowering, scratch_sizes
from .loading import load_matrices
from .lowering import lower
from .plan import DerivedRegion, GpuPlan
from .transfers import PinnedStaging
from .tuning.stored import read_tuning

log = logging.getLogger(__name__)


def open_gpu(
    kind: str, graphs: bool = True, runtime_started: Callable[[], None] = lambda: None
) -> GpuBackend:
    """Raises DeviceUnavailable, with the cure, if there is no usable GPU of this kind."""
    device = Device(HipDriver if kind == "rocm" else CudaDriver)
    try:
        runtime_started()
        return GpuBackend(kind, device, graphs)
    except BaseException:
        device.close()
        raise


class GpuBackend:
    int8_products = False

    def __init__(self, kind: str, device: Device, graphs: bool) -> None:
        self.kind = kind
        self.device = device
        self.tuning = read_tuning(device.gpu)
        self._compiler = compiler_version(device.gpu.vendor)
        self._scratch_sizes: dict[Region, int] = {}
        self._derived: dict[Region, DerivedRegion] = {}
        self._measured: dict[tuple[int, ...], Lowering] = {}
        self.graphs = graphs and probes.graphs_match_direct_launches(device)
        if graphs and not self.graphs:
            log.warning(
                "this runtime's graphs give other results than direct launches, so graphs are off "
                "and steps are slower; a newer %s may cure it",
                "ROCm" if kind == "rocm" else "driver",
            )
        if device.gpu.matching_dots and not probes.dots_match_wmma(device):
            device.gpu = replace(device.gpu, matching_dots=False)
            log.warning(
                "this GPU's dot instructions round unlike WMMA, so the smallest types decode more slowly"
            )

    @property
    def description(self) -> str:
        info = self.device.driver.info
        route = ("graphs" if self.graphs else "direct launches") + (", tuned" if self.tuning else "")
        return f"{info.name} ({info.gpu.arch}, {info.gpu.units} compute units, {info.runtime}, {route})"

    @cached_property
    def identity(self) -> str:
        return f"{self.kind} {self.device.gpu.arch} {digest(self._compiler)[:16]}"

    @property
    def layout(self) -> str:
        return self.device.gpu.arch

    def memory(self) -> DeviceMemory:
        return self.device.driver.memory()

    def weight_bytes(self, weight: Weight) -> int:
        if isinstance(weight, Vector):
            return footprint(weight.values.nbytes)
        return footprint(matmul.packed_bytes(self.device.gpu, weight))

    def scratch_bytes(self, programs: Sequence[Program]) -> int:
        lowerings = [self._lower(program) for program in programs]
        self._measured = {tuple(map(id, lowering.program)): lowering for lowering in lowerings}
        return sum(scratch_sizes(lowerings).values())

    def _lower(self, program: Program) -> Lowering:
        """Programs that were just measured are not lowered again, which saves seconds of a start."""
        known = self._measured.get(tuple(map(id, program)))
        return known or lower(self.device.gpu, tuple(program), self.tuning)

    def allocate(self, regions: Sequence[Region]) -> None:
        self.device.place({region: region.nbytes for region in regions}, self.device.owner)

    def load(self, weights: Sequence[Weight], progress: Callable[[int], None] = lambda nbytes: None) -> None:
        vectors = [weight for weight in weights if isinstance(weight, Vector)]
        self.device.load_vectors(vectors)
        progress(sum(vector.values.nbytes for vector in vectors))
        load_matrices(self.device, [weight for weight in weights if isinstance(weight, Matrix)], progress)

    def compile(self, programs: Sequence[Program]) -> list[Plan]:
        lowerings = [self._lower(program) for program in programs]
        self._measured = {}
        self.prepare(lowerings)
        arithmetic = f"{self.identity} v{ARITHMETIC_VERSION}"
        return [
            GpuPlan(
                self.device,
                each.launches,
                arithmetic,
                self.graphs,
                [self._derived[region] for region in each.derived],
            )
            for each in lowerings
        ]

    def prepare(self, lowerings: Sequence[Lowering]) -> None:
        """Provides the kernels, the scratch memory and the derived weights that these need."""
        self.device.kernels.load(launch.kernel for lowering in lowerings for launch in lowering.every_launch)
        for region, needed in scratch_sizes(lowerings).items():
            if needed > self._scratch_sizes.get(region, 0):  # earlier plans keep the smaller allocation
                self.device.place({region: needed}, self.device.owner)
                self._scratch_sizes[region] = needed
        for lowering in lowerings:
            for region in lowering.derived.keys() - self._derived.keys():
                self._derived[region] = DerivedRegion(self.device, lowering.derived[region])

    def write(self, buffer: Buffer, data: NDArray[Any]) -> None:
        self.device.write(buffer, data)

    def fetch(self, buffer: Buffer) -> Callable[[], NDArray[Any]]:
        return self.device.fetch(buffer)

    def copy(self, destination: Buffer, source: Buffer) -> None:
        nbytes = source.rows * source.row_nbytes
        assert nbytes == destination.rows * destination.row_nbytes
        self.device.driver.copy(self.device.address(destination), self.device.address(source), nbytes)

    def staging(self, nbytes: int) -> StagingBlock:
        return PinnedStaging(self.device.driver, nbytes, self.device.owner, self.device.address)

    def read_bandwidth(self) -> float:
        return probes.read_bandwidth(self.device)

    def close(self) -> None:
        self.device.close()
