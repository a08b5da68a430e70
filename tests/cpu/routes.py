"""Backends on every route that this processor can run or emulate."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from samebit.kernels.cpu.backend import ROUTES, CpuBackend, available_routes
from samebit.kernels.storage import digest


def emulated(name):
    """Where the processor has AVX-512, only VNNI is stood in for."""
    if "avx512" in available_routes():
        header, lacking = Path(__file__).with_name("emulated_vnni.h"), "-mavx512vnni"
    else:
        header, lacking = Path(__file__).with_name("emulated_avx512.h"), "-mavx512"
    flags = [flag for flag in ROUTES[name].flags if not flag.startswith(lacking)]
    flags += ["-include", str(header), f"-DEMULATION={digest(header.read_bytes())}"]
    return replace(ROUTES[name], flags=tuple(flags))


def backend_on(name, threads=1):
    if name in available_routes():
        return closing(CpuBackend(threads, name))
    if "avx2" not in available_routes():
        pytest.skip(f"this processor cannot run the {name} route")
    return closing(CpuBackend(threads, emulated(name)))
