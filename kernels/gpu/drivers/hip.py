"""AMD GPUs, through hip-python."""

from __future__ import annotations

import os
import platform
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...backend import DeviceMemory
from ...errors import DeviceError, DeviceUnavailable
from .. import bindings
from ..targets import TARGETS
from .base import Call, DeviceInfo, Handle, out_of_memory

KFD = Path("/dev/kfd")
DXG = Path("/dev/dxg")
DRM = Path("/sys/class/drm")
MEMINFO = Path("/proc/meminfo")
STREAM_NON_BLOCKING, EVENT_BLOCKING_SYNC = 1, 1
SMALL_GPU_UNITS = 12  # a processor's own small GPU may be listed ahead of a card, but is the last choice
RAISE_GTT = "; on an APU, raise the GTT limit with `amd-ttm --set GB`"


class HipDriver:
    end_of_extra = 3

    def __init__(self, owner: ExitStack) -> None:
        hip, status = bindings.hip()
        if status:
            raise DeviceUnavailable(_why_no_gpu(status.name))
        self._hip = hip
        properties = self._select_device()
        # On RDNA the runtime counts workgroup processors, which are pairs of compute units.
        gpu = replace(TARGETS[_arch(properties)], units=2 * properties.multiProcessorCount)
        version = self._call(hip.hipRuntimeGetVersion)
        runtime = f"HIP {version // 10**7}.{version // 10**5 % 100}"
        self.info = DeviceInfo(_text(properties.name), gpu, runtime)
        self._integrated = bool(properties.integrated)
        self._stream = self._call(hip.hipStreamCreateWithFlags, STREAM_NON_BLOCKING)
        owner.callback(hip.hipStreamDestroy, self._stream)
        self._to_device = hip.hipMemcpyKind.hipMemcpyHostToDevice
        self._to_host = hip.hipMemcpyKind.hipMemcpyDeviceToHost
        self._on_device = hip.hipMemcpyKind.hipMemcpyDeviceToDevice

    def _select_device(self) -> Any:
        status, count = self._hip.hipGetDeviceCount()
        if status or not count:
            raise DeviceUnavailable(_why_no_gpu(status.name))
        devices = [self._call(self._hip.hipGetDeviceProperties, index) for index in range(count)]
        usable = {index: gpu for index, each in enumerate(devices) if (gpu := TARGETS.get(_arch(each)))}
        if usable:
            index = min(usable, key=lambda index: usable[index].units <= SMALL_GPU_UNITS)
            self._call(self._hip.hipSetDevice, index)
            return devices[index]
        supported = ", ".join(arch for arch, gpu in TARGETS.items() if gpu.vendor == "amd")
        raise DeviceUnavailable(
            f"unsupported target {', '.join(map(_arch, devices))}: the kernels are for {supported}; "
            "use --device cpu"
        )

    def _call(self, function: Any, *arguments: object) -> Any:
        result = function(*arguments)
        if result[0]:
            raise self._failure(function.__name__, result[0])
        return result[1] if len(result) == 2 else result[1:]

    def _failure(self, what: str, status: Any) -> DeviceError:
        if status == self._hip.hipError_t.hipErrorOutOfMemory:
            return DeviceError(out_of_memory(what, RAISE_GTT))
        return DeviceError(f"the GPU failed: {what} gave {status.name}")

    def memory(self) -> DeviceMemory:
        free, total = self._call(self._hip.hipMemGetInfo)
        # An APU allocates from system memory once the GTT limit exceeds the firmware's carve-out,
        # and then reports the limit, whatever the system has left.
        shared = self._integrated and total > _carve_out()
        return DeviceMemory(min(free, _host_available()) if shared else free, total, shared)

    def allocate(self, nbytes: int, owner: ExitStack) -> int:
        status, memory = self._hip.hipMalloc(nbytes)
        if status:
            raise self._failure(f"allocating {nbytes / 2**20:,.0f} MiB", status)
        owner.callback(self._hip.hipFree, memory)
        return int(memory)

    def allocate_pinned(self, nbytes: int, owner: ExitStack) -> int:
        memory = self._call(self._hip.hipHostMalloc, nbytes, 0)
        owner.callback(self._hip.hipHostFree, memory)
        return int(memory)

    def upload(self, destination: int, pinned: int, nbytes: int) -> None:
        self._call(self._hip.hipMemcpyAsync, destination, pinned, nbytes, self._to_device, self._stream)

    def download(self, pinned: int, source: int, nbytes: int) -> None:
        self._call(self._hip.hipMemcpyAsync, pinned, source, nbytes, self._to_host, self._stream)

    def copy(self, destination: int, source: int, nbytes: int) -> None:
        self._call(self._hip.hipMemcpyAsync, destination, source, nbytes, self._on_device, self._stream)

    def load_module(self, code: bytes, owner: ExitStack) -> Handle:
        module = self._call(self._hip.hipModuleLoadData, code)
        # The runtime may read the image again until the module is unloaded, so the owner holds it.
        owner.callback(lambda image: self._hip.hipModuleUnload(module), code)
        return module

    def function(self, module: Handle, entry: str) -> Handle:
        return self._call(self._hip.hipModuleGetFunction, module, entry.encode())

    def launch(self, call: Call) -> None:
        shape = (*call.grid, call.threads, 1, 1, call.shared_bytes)
        self._call(self._hip.hipModuleLaunchKernel, call.function, *shape, self._stream, None, call.extra)

    def capture(self, calls: Sequence[Call], owner: ExitStack) -> Handle:
        hip = self._hip
        mode = hip.hipStreamCaptureMode.hipStreamCaptureModeThreadLocal
        self._call(hip.hipStreamBeginCapture, self._stream, mode)
        try:
            for call in calls:
                self.launch(call)
        except DeviceError:
            status, unfinished = hip.hipStreamEndCapture(self._stream)
            if not status:
                hip.hipGraphDestroy(unfinished)
            raise
        graph = self._call(hip.hipStreamEndCapture, self._stream)
        owner.callback(hip.hipGraphDestroy, graph)
        executable = self._call(hip.hipGraphInstantiateWithFlags, graph, 0)
        owner.callback(hip.hipGraphExecDestroy, executable)
        return executable

    def replay(self, graph: Handle) -> None:
        self._call(self._hip.hipGraphLaunch, graph, self._stream)

    def event(self, owner: ExitStack, timed: bool = False) -> Handle:
        # A wait must sleep: on an APU, a core that spins takes its power from the GPU. The runtime
        # compares the flags for equality, so adding hipEventDisableTiming would bring the spin back.
        event = self._call(self._hip.hipEventCreateWithFlags, EVENT_BLOCKING_SYNC)
        owner.callback(self._hip.hipEventDestroy, event)
        return event

    def record(self, event: Handle) -> None:
        self._call(self._hip.hipEventRecord, event, self._stream)

    def wait(self, event: Handle) -> None:
        self._call(self._hip.hipEventSynchronize, event)

    def seconds_between(self, start: Handle, end: Handle) -> float:
        return float(self._call(self._hip.hipEventElapsedTime, start, end)) / 1000

    def synchronize(self) -> None:
        self._call(self._hip.hipStreamSynchronize, self._stream)


def _why_no_gpu(status: str) -> str:
    if not KFD.exists() and DXG.exists():
        return (
            f"ROCm sees no AMD GPU ({status}) behind WSL's {DXG}; install AMD's Windows driver and "
            "librocdxg, set HSA_ENABLE_DXG_DETECTION=1, and check that `rocminfo` lists it"
        )
    if not KFD.exists() and "microsoft" in platform.release().lower():
        return (
            f"no AMD GPU was found, as WSL's {DXG} does not exist; use WSL 2 with AMD's Windows driver, "
            f"or give the container `--device {DXG}`"
        )
    if not KFD.exists():
        return (
            f"no AMD GPU was found, as {KFD} does not exist; load the amdgpu driver, "
            "or give the container `--device /dev/kfd --device /dev/dri`"
        )
    if not os.access(KFD, os.R_OK | os.W_OK):
        return (
            f"no permission to use {KFD}; run `sudo usermod -aG render,video $USER` and log in again, "
            f"or give the container `--group-add {KFD.stat().st_gid}`"
        )
    return (
        f"ROCm sees no AMD GPU ({status}); check that `rocminfo` lists it, that /dev/dri is "
        "accessible, and that HIP_VISIBLE_DEVICES does not hide it"
    )


def _text(value: bytes | str) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _arch(properties: Any) -> str:
    return _text(properties.gcnArchName).partition(":")[0]


def _carve_out() -> int:
    return max((int(path.read_text()) for path in DRM.glob("card*/device/mem_info_vram_total")), default=0)


def _host_available() -> int:
    fields = dict(line.split(":") for line in MEMINFO.read_text().splitlines())
    return int(fields["MemAvailable"].split()[0]) * 1024
