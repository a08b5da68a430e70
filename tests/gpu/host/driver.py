"""A GPU backend whose driver is the host model of an H100."""

import ctypes
import struct
from contextlib import closing, contextmanager
from functools import cache
from unittest import mock

from samebit.kernels.backend import DeviceMemory
from samebit.kernels.errors import DeviceError
from samebit.kernels.gpu import backend, device
from samebit.kernels.gpu.drivers.base import DeviceInfo
from samebit.kernels.gpu.targets import TARGETS

from .build import build_kernel, build_runtime

MEMORY_BYTES = 4 << 30


@cache
def _runtime():
    runtime = ctypes.CDLL(build_runtime(), ctypes.RTLD_GLOBAL)  # the kernels find it there
    runtime.host_allocate.argtypes, runtime.host_allocate.restype = [ctypes.c_size_t], ctypes.c_void_p
    runtime.host_release.argtypes = [ctypes.c_void_p]
    runtime.host_launch.argtypes = [ctypes.c_void_p, *[ctypes.c_uint] * 6, ctypes.c_void_p, ctypes.c_bool]
    runtime.host_launch.restype = ctypes.c_char_p
    return runtime


class HostKernel:
    """Built at its first launch, since an engine binds far more kernels than a test runs."""

    def __init__(self, kernel):
        self.kernel, self._image = kernel, None

    def run(self, call, early):
        if self._image is None:
            self._image = ctypes.addressof(
                ctypes.c_char.in_dll(ctypes.CDLL(build_kernel(self.kernel)), "image")
            )
        _, arguments, _, _, _, size = struct.unpack("<6Q", ctypes.string_at(call.extra, 48))
        shape = (*call.grid, call.threads, call.shared_bytes)
        if failure := _runtime().host_launch(self._image, *shape, size, arguments, early):
            raise DeviceError(f"{self.kernel.label}: {failure.decode()}")


class HostKernels:
    def __init__(self):
        self.functions = {}

    def load(self, kernels):
        for kernel in kernels:
            self.functions.setdefault(kernel, HostKernel(kernel))


class HostDriver:
    """Everything ends before its call returns, so there is nothing for events to mark."""

    info = DeviceInfo("Host model", TARGETS["sm_90"], "no runtime")
    end_of_extra = 0

    def memory(self):
        return DeviceMemory(MEMORY_BYTES, MEMORY_BYTES, shared_with_host=False)

    def allocate(self, nbytes, owner):
        address = _runtime().host_allocate(nbytes)
        if not address:
            raise DeviceError(f"the host model cannot allocate {nbytes} bytes")
        owner.callback(_runtime().host_release, address)
        return address

    def copy(self, destination, source, nbytes):
        ctypes.memmove(destination, source, nbytes)

    allocate_pinned, upload, download = allocate, copy, copy

    def launch(self, call):
        call.function.run(call, early=False)

    def capture(self, calls, owner):
        return calls

    def replay(self, graph):
        """As in CudaDriver, only graphs start kernels early."""
        for index, call in enumerate(graph):
            call.function.run(call, early=index > 0 and call.early)

    def event(self, owner, timed=False):
        return None

    def record(self, event):
        pass

    def wait(self, event):
        pass

    def synchronize(self):
        pass


@contextmanager
def host_gpu():
    """Each buffer and weight gets an allocation of its exact size, so that no overrun finds a neighbour."""
    with (
        mock.patch.object(device, "BLOCK_BYTES", 0),
        mock.patch.object(device, "footprint", lambda nbytes: max(nbytes, 1)),
        mock.patch.object(backend, "compiler_version", lambda vendor: "host"),
        closing(device.Device(lambda owner: HostDriver())) as opened,
    ):
        opened.kernels = HostKernels()
        yield backend.GpuBackend("cuda", opened, graphs=True)
