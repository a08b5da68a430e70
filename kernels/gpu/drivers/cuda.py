"""NVIDIA GPUs, through cuda-bindings' driver API."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from ...backend import DeviceMemory
from ...errors import DeviceError, DeviceUnavailable
from .. import bindings
from ..targets import TARGETS
from .base import Call, DeviceInfo, Handle, out_of_memory

STREAM_NON_BLOCKING, EVENT_DISABLE_TIMING = 1, 2
OLDEST_DRIVER = 13_000  # the CUDA version of the NVRTC that the `cuda` extra installs


class CudaDriver:
    end_of_extra = 0

    def __init__(self, owner: ExitStack) -> None:
        cuda = self._cuda = _started_runtime()
        version = self._call(cuda.cuDriverGetVersion)
        runtime = f"CUDA {version // 1000}.{version % 1000 // 10}"
        if version < OLDEST_DRIVER:
            raise DeviceUnavailable(f"NVIDIA's driver only has {runtime}; {bindings.INSTALL_DRIVER}")
        device = self._select_device()
        gpu = replace(TARGETS[self._arch(device)], units=self._attribute(device, "MULTIPROCESSOR_COUNT"))
        name = self._call(cuda.cuDeviceGetName, 256, device).partition(b"\0")[0].decode()
        self.info = DeviceInfo(name, gpu, runtime)
        context = self._call(cuda.cuDevicePrimaryCtxRetain, device)
        owner.callback(cuda.cuDevicePrimaryCtxRelease, device)
        self._call(cuda.cuCtxSetCurrent, context)
        self._stream = self._call(cuda.cuStreamCreate, STREAM_NON_BLOCKING)
        owner.callback(cuda.cuStreamDestroy, self._stream)
        self._early = self._early_configuration()

    def _select_device(self) -> Handle:
        count = self._call(self._cuda.cuDeviceGetCount)
        devices = [self._call(self._cuda.cuDeviceGet, index) for index in range(count)]
        for device in devices:
            if self._arch(device) in TARGETS:
                return device
        raise DeviceUnavailable(
            f"unsupported target {', '.join(map(self._arch, devices))}: the kernels are for sm_90 "
            "(H100, H200); use --device cpu"
        )

    def _attribute(self, device: Handle, name: str) -> int:
        attribute = getattr(self._cuda.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(self._call(self._cuda.cuDeviceGetAttribute, attribute, device))

    def _arch(self, device: Handle) -> str:
        major, minor = (self._attribute(device, f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        return f"sm_{major}{minor}"

    def _early_configuration(self) -> Any:
        """For programmatic dependent launch; see await_inputs in port.h."""
        attribute = self._cuda.CUlaunchAttribute()
        attribute.id = self._cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        attribute.value.programmaticStreamSerializationAllowed = 1
        configuration = self._cuda.CUlaunchConfig()
        configuration.blockDimY = configuration.blockDimZ = 1
        configuration.hStream = self._stream
        configuration.attrs = [attribute]
        configuration.numAttrs = 1
        return configuration

    def _call(self, function: Any, *arguments: object) -> Any:
        result = function(*arguments)
        if result[0]:
            raise self._failure(function.__name__, result[0])
        return result[1] if len(result) == 2 else result[1:]

    def _failure(self, what: str, status: Any) -> DeviceError:
        if status == self._cuda.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            return DeviceError(out_of_memory(what))
        return DeviceError(f"the GPU failed: {what} gave {status.name}")

    def memory(self) -> DeviceMemory:
        free, total = self._call(self._cuda.cuMemGetInfo)
        return DeviceMemory(free, total, shared_with_host=False)

    def allocate(self, nbytes: int, owner: ExitStack) -> int:
        status, memory = self._cuda.cuMemAlloc(nbytes)
        if status:
            raise self._failure(f"allocating {nbytes / 2**20:,.0f} MiB", status)
        owner.callback(self._cuda.cuMemFree, memory)
        return int(memory)

    def allocate_pinned(self, nbytes: int, owner: ExitStack) -> int:
        memory = self._call(self._cuda.cuMemHostAlloc, nbytes, 0)
        owner.callback(self._cuda.cuMemFreeHost, memory)
        return int(memory)

    def upload(self, destination: int, pinned: int, nbytes: int) -> None:
        self._call(self._cuda.cuMemcpyHtoDAsync, destination, pinned, nbytes, self._stream)

    def download(self, pinned: int, source: int, nbytes: int) -> None:
        self._call(self._cuda.cuMemcpyDtoHAsync, pinned, source, nbytes, self._stream)

    def copy(self, destination: int, source: int, nbytes: int) -> None:
        self._call(self._cuda.cuMemcpyDtoDAsync, destination, source, nbytes, self._stream)

    def load_module(self, code: bytes, owner: ExitStack) -> Handle:
        module = self._call(self._cuda.cuModuleLoadData, code)
        owner.callback(self._cuda.cuModuleUnload, module)
        return module

    def function(self, module: Handle, entry: str) -> Handle:
        cuda, attributes = self._cuda, self._cuda.CUfunction_attribute
        function = self._call(cuda.cuModuleGetFunction, module, entry.encode())
        # A launch gets over 48 KiB of shared memory only if its function has asked beforehand.
        declared = self._call(
            cuda.cuFuncGetAttribute, attributes.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function
        )
        limit = attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        self._call(cuda.cuFuncSetAttribute, function, limit, self.info.gpu.shared_bytes - declared)
        return function

    def launch(self, call: Call) -> None:
        shape = (*call.grid, call.threads, 1, 1, call.shared_bytes)
        self._call(self._cuda.cuLaunchKernel, call.function, *shape, self._stream, 0, call.extra)

    def _launch_early(self, call: Call) -> None:
        configuration = self._early
        configuration.gridDimX, configuration.gridDimY, configuration.gridDimZ = call.grid
        configuration.blockDimX, configuration.sharedMemBytes = call.threads, call.shared_bytes
        self._call(self._cuda.cuLaunchKernelEx, configuration, call.function, 0, call.extra)

    def capture(self, calls: Sequence[Call], owner: ExitStack) -> Handle:
        """Only graphs start kernels early, so comparing them with direct launches tests that too."""
        cuda = self._cuda
        mode = cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        self._call(cuda.cuStreamBeginCapture, self._stream, mode)
        try:
            for index, call in enumerate(calls):
                if index and call.early:
                    self._launch_early(call)
                else:
                    self.launch(call)
        except DeviceError:
            cuda.cuStreamEndCapture(self._stream)
            raise
        graph = self._call(cuda.cuStreamEndCapture, self._stream)
        try:
            executable = self._call(cuda.cuGraphInstantiate, graph, 0)
        finally:
            cuda.cuGraphDestroy(graph)
        owner.callback(cuda.cuGraphExecDestroy, executable)
        self._call(cuda.cuGraphUpload, executable, self._stream)
        return executable

    def replay(self, graph: Handle) -> None:
        self._call(self._cuda.cuGraphLaunch, graph, self._stream)

    def event(self, owner: ExitStack, timed: bool = False) -> Handle:
        event = self._call(self._cuda.cuEventCreate, 0 if timed else EVENT_DISABLE_TIMING)
        owner.callback(self._cuda.cuEventDestroy, event)
        return event

    def record(self, event: Handle) -> None:
        self._call(self._cuda.cuEventRecord, event, self._stream)

    def wait(self, event: Handle) -> None:
        self._call(self._cuda.cuEventSynchronize, event)

    def seconds_between(self, start: Handle, end: Handle) -> float:
        return float(self._call(self._cuda.cuEventElapsedTime, start, end)) / 1000

    def synchronize(self) -> None:
        self._call(self._cuda.cuStreamSynchronize, self._stream)


def _started_runtime() -> Any:
    driver, status = bindings.cuda()
    if status:
        raise DeviceUnavailable(
            f"no NVIDIA GPU was found ({status.name}); check that `nvidia-smi` lists it, "
            "and that CUDA_VISIBLE_DEVICES does not hide it"
        )
    return driver
