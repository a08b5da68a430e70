"""Loads the vendors' Python bindings and the libraries behind them, or says why that failed."""

from __future__ import annotations

import ctypes
import os
import shlex
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from ..errors import DeviceUnavailable

# As in pyproject.toml. A hint cannot name the extra, since this package is on no index.
EXTRAS = {
    "rocm": ("hip-python>=10,<11", "pyelftools>=0.31"),
    "cuda": ("cuda-bindings>=13,<14", "nvidia-cuda-nvrtc>=13.0,<13.1", "pyelftools>=0.31"),
}
BINDINGS = {"rocm": "hip-python", "cuda": "cuda-bindings"}
AMD_INDEX = "https://stable.repo.amd.com/rocm/whl-next/"
INSTALL_DRIVER = "install NVIDIA's driver, release 580 or later"


def install_command(*arguments: str) -> str:
    """Installs into this environment, whichever is active. One that uv made has no pip."""
    pip, uv = [sys.executable, "-m", "pip", "install"], ["uv", "pip", "install", "--python", sys.executable]
    return f"`{shlex.join([*(pip if find_spec('pip') else uv), *arguments])}`"


def _module(extra: str, name: str) -> Any:
    for package, module in ((BINDINGS[extra], f"{extra}.bindings.{name}"), ("pyelftools", "elftools")):
        try:
            import_module(module)
        except ModuleNotFoundError as error:
            command = install_command(*EXTRAS[extra])
            raise DeviceUnavailable(f"{package} is not installed; run {command}") from error
        except ImportError as error:
            raise DeviceUnavailable(f"{package} could not be loaded: {error}") from error
    return import_module(f"{extra}.bindings.{name}")


def _why_not_loaded(library: str, path: Callable[[], str], error: Exception) -> str:
    """Bindings hide or garble the loader's reason, so the loader is asked again."""
    try:
        ctypes.CDLL(path())
    except Exception as again:  # AMD's wheels raise several kinds when a part of them is missing
        error = again
    reason = " ".join(str(error).split())
    absent = reason.startswith(f"{library}: cannot open shared object file: No such file")
    return f"{library} was not found" if absent else f"{library} could not be loaded ({reason})"


def _rocm(name: str, library: str, first_call: Callable[[Any], Any]) -> tuple[Any, Any]:
    module = _module("rocm", name)

    def path() -> str:
        return os.fsdecode(import_module("rocm.bindings.util.paths").get_library_path(library))

    try:
        return module, first_call(module)
    except Exception as error:
        command = install_command("--index-url", AMD_INDEX, "rocm")
        raise DeviceUnavailable(
            f"ROCm's {_why_not_loaded(f'lib{library}.so', path, error)}; install ROCm with {command}, "
            "or set ROCM_PATH to a ROCm 7.2 or later that has its development files"
        ) from error


def hip() -> tuple[Any, Any]:
    """The module, and the status with which its runtime started."""
    return _rocm("hip", "amdhip64", lambda module: module.hipInit(0)[0])


def hiprtc() -> Any:
    return _rocm("hiprtc", "hiprtc", lambda module: module.hiprtcVersion())[0]


def cuda() -> tuple[Any, Any]:
    """The module, and the status with which its driver started."""
    module = _module("cuda", "driver")
    try:
        return module, module.cuInit(0)[0]
    except RuntimeError as error:
        reason = _why_not_loaded("libcuda.so.1", lambda: "libcuda.so.1", error)
        raise DeviceUnavailable(f"{reason}; {INSTALL_DRIVER}") from error


def nvrtc() -> Any:
    module = _module("cuda", "nvrtc")
    try:
        module.nvrtcVersion()
    except RuntimeError as error:
        reason, command = str(error).partition("\n")[0], install_command(*EXTRAS["cuda"])
        raise DeviceUnavailable(f"NVRTC could not be loaded ({reason}); run {command}") from error
    return module
