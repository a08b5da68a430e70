"""The GPUs that the kernels are built for."""

from __future__ import annotations

from ..errors import SamebitError
from .launch import Gpu

# Only these names may reach a compiler: hiprtc crashes on one that it does not know.
TARGETS = {
    gpu.arch: gpu
    for gpu in (
        Gpu("amd", "gfx1150", units=16, shared_bytes=64 << 10, matching_dots=True),
        Gpu("amd", "gfx1151", units=40, shared_bytes=64 << 10, matching_dots=True),
        Gpu("amd", "gfx1152", units=8, shared_bytes=64 << 10, matching_dots=True),
        Gpu("amd", "gfx1153", units=4, shared_bytes=64 << 10, matching_dots=True),
        Gpu("amd", "gfx1100", units=96, shared_bytes=64 << 10, matching_dots=True),
        Gpu("amd", "gfx1101", units=60, shared_bytes=64 << 10, matching_dots=True),
        Gpu("amd", "gfx1102", units=32, shared_bytes=64 << 10, matching_dots=True),
        Gpu("amd", "gfx1103", units=12, shared_bytes=64 << 10, matching_dots=True),
        Gpu("amd", "gfx1200", units=32, shared_bytes=64 << 10),
        Gpu("amd", "gfx1201", units=64, shared_bytes=64 << 10),
        Gpu("nvidia", "sm_90", units=132, shared_bytes=227 << 10),
    )
}


def target_named(arch: str) -> Gpu:
    gpu = TARGETS.get(arch.lower())
    if gpu is None:
        raise SamebitError(f"unsupported target {arch!r}: choose one of {', '.join(TARGETS)}")
    return gpu
