"""Builds the C libraries: one for the ops, and one for each tensor type that a model uses."""

from __future__ import annotations

import ctypes
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from ..errors import DeviceUnavailable, SamebitError
from ..memory import FLOAT_TYPES, TensorType
from ..storage import cached_build, digest
from ..structs import HEADER_NAME
from ..tensor_types import BLOCK_SIZES
from .header import header
from .routes import Route

SOURCES = Path(__file__).resolve().parent / "c"
# Every fused multiply-add is written out, so the bits do not depend on the compiler.
FLAGS = ("-std=gnu11", "-O2", "-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing", "-fPIC")


@cache
def source_digest() -> str:
    return digest(*FLAGS, header(), *(path.read_bytes() for path in sorted(SOURCES.rglob("*.[ch]"))))


def _compiler() -> list[str]:
    named = shlex.split(os.environ.get("CC", ""))
    for command in [named] if named else [["cc"], ["gcc"], ["clang"]]:
        if shutil.which(command[0]):
            return command
    missing = f"CC names {named[0]}, which was not found" if named else "none was found"
    raise DeviceUnavailable(f"the CPU kernels need a C compiler, and {missing}: install gcc or clang")


def _compile(source: str, flags: tuple[str, ...]) -> bytes:
    compiler = _compiler()
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "library.so"
        (Path(folder) / HEADER_NAME).write_text(header())
        command = [
            *compiler,
            *FLAGS,
            *flags,
            f"-I{folder}",
            "-shared",
            "-pthread",
            str(SOURCES / source),
            "-lm",
        ]
        result = subprocess.run([*command, "-o", library], capture_output=True, text=True, errors="replace")
        if result.returncode or not library.exists():
            lines = result.stderr.splitlines() or [f"exit status {result.returncode}"]
            cause = next((line for line in lines if "error" in line), lines[-1])
            raise SamebitError(f"{compiler[0]} could not build the CPU kernels: {cause}")
        return library.read_bytes()


def _library(label: str, source: str, route: Route, *defines: str) -> ctypes.CDLL:
    flags = (*route.flags, f'-DROUTE_NAME="{route.name}"', *defines)
    key = digest(source_digest(), platform.machine(), *platform.libc_ver(), source, *flags)
    path = cached_build(f"cpu-{route.name}-{label}-{key[:24]}.so", lambda: _compile(source, flags))
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise SamebitError(f"cannot load the CPU kernels (SAMEBIT_CACHE moves them): {error}") from error


def core_library(route: Route) -> ctypes.CDLL:
    return _library("core", "core.c", route)


def codec_library(route: Route, tensor_type: TensorType) -> ctypes.CDLL:
    name = tensor_type.name
    values, nbytes = BLOCK_SIZES[tensor_type]
    source = "float_codec.c" if tensor_type in FLOAT_TYPES else "quantized_codec.c"
    defines = f"-DTYPE={name}", f"-DBLOCK_VALUES={values}", f"-DBLOCK_BYTES={nbytes}"
    has_grid = name.startswith(("IQ1", "IQ2", "IQ3"))
    return _library(name, source, route, *defines, f"-DHAS_GRID={has_grid:d}")


def address_of(library: ctypes.CDLL, symbol: str) -> int:
    return ctypes.addressof(ctypes.c_char.in_dll(library, symbol))
