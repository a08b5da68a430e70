"""Builds every kernel that some programs need, with no GPU, and says what each takes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..backend import Program
from ..memory import U8, Buffer, Matrix, row_bytes
from ..ops import weights_of
from . import matmul, probes
from .compiler.build import build
from .compiler.resources import Resources, resources
from .launch import Gpu, Kernel, Launch
from .lowering import lower
from .tuning.stored import read_tuning


@dataclass(frozen=True)
class KernelReport:
    kernel: Kernel
    path: Path
    resources: Resources
    shared_bytes: int  # declared, and the most that any launch adds


def launches_for(gpu: Gpu, programs: Sequence[Program]) -> Iterator[Launch]:
    """Those that load the programs' weights, and those that run them."""
    tuning = read_tuning(gpu)
    for weight in weights_of(dict.fromkeys(op for program in programs for op in program)):
        if isinstance(weight, Matrix):
            staged = Buffer.new("staged weights", 1, row_bytes(weight.type, weight.columns), U8)
            yield matmul.repack_launch(gpu, weight, staged, 0, 1)
    for program in programs:
        lowering = lower(gpu, program, tuning)
        yield from lowering.every_launch


def compile_programs(gpu: Gpu, programs: Sequence[Program]) -> list[KernelReport]:
    dynamic = dict.fromkeys(probes.KERNELS + (probes.SUM_BOTH_WAYS,) * gpu.matching_dots, 0)
    for launch in launches_for(gpu, programs):
        dynamic[launch.kernel] = max(dynamic.get(launch.kernel, 0), launch.shared_bytes)
    paths = build(dynamic, gpu)
    entries = {path: resources(path) for path in set(paths.values())}
    reports = []
    for kernel in sorted(paths, key=lambda kernel: kernel.label):
        used = entries[paths[kernel]][kernel.entry]
        reports.append(KernelReport(kernel, paths[kernel], used, used.shared_bytes + dynamic[kernel]))
    return reports
