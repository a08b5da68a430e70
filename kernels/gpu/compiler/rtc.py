"""The vendors' run-time compilers. Run as a module, this serves builds over its standard streams.

Builds get processes of their own because hiprtc compiles one program at a time, and because a
compiler's memory and crashes are better kept out of the engine.
"""

from __future__ import annotations

import os
import pickle
import signal
import sys
from functools import cache
from pathlib import Path
from typing import Any

from ...storage import digest
from .. import bindings
from ..libraries import build_id, loaded, needed


def options_for(arch: str) -> tuple[str, ...]:
    """Contraction is off: a fused multiply-add happens only where the source writes one."""
    if arch.startswith("gfx"):
        # Without -cuid, each build names a symbol at random, and equal sources give unequal files.
        return (f"--offload-arch={arch}", "-O3", "-std=c++17", "-ffp-contract=off", "-cuid=samebit")
    # The suffix brings the instructions that only this architecture has, such as wgmma.
    return (f"--gpu-architecture={arch}a", "--std=c++17", "--fmad=false", "-default-device")


@cache
def compiler_version(vendor: str) -> str:
    """Changes with every build of the compiler. AMD's wheels keep one file name and one hiprtcVersion."""
    if vendor == "amd":
        bindings.hiprtc()
        fronts = loaded("libhiprtc.so")
        parts = [part for front in fronts for part in (front, *_behind_hiprtc(front.parent))]
    else:
        bindings.nvrtc()
        parts = fronts = loaded("libnvrtc.so")
    builds = digest(*sorted(map(build_id, parts)))[:16]
    return " ".join([*(front.name for front in fronts), f"(build {builds})"])


def _behind_hiprtc(folder: Path) -> set[Path]:
    """The compiler proper, which hiprtc loads from beside itself, and only when it first compiles."""
    parts = {path.resolve() for path in folder.glob("libamd_comgr.so*") if path.is_file()}
    for comgr in list(parts):
        names = [name for name in needed(comgr) if name.startswith(("libLLVM", "libclang"))]
        places = comgr.parent, comgr.parent / "llvm" / "lib"
        parts |= {path.resolve() for name in names for place in places if (path := place / name).is_file()}
    return parts


class _Failure(Exception):
    pass


def compile_text(text: str, arch: str) -> bytes | str:
    """The code object, or else the compiler's complaint."""
    amd = arch.startswith("gfx")
    library, prefix, product = (
        (bindings.hiprtc(), "hiprtc", "Code") if amd else (bindings.nvrtc(), "nvrtc", "CUBIN")
    )

    def call(name: str, *arguments: object) -> Any:
        status, *results = getattr(library, prefix + name)(*arguments)
        if status:
            raise _Failure(f"{prefix}{name}: {status.name}")
        return results[0] if results else None

    def read(name: str) -> bytes:
        data = bytearray(call(f"Get{name}Size", program))
        if data:
            call(f"Get{name}", program, data)
        return bytes(data)

    program = call("CreateProgram", text.encode(), b"kernel.hip", 0, [], [])
    options = [option.encode() for option in options_for(arch)]
    try:
        call("CompileProgram", program, len(options), options)
        return read(product)
    except _Failure as failure:
        return read("ProgramLog").rstrip(b"\0").decode(errors="replace") + str(failure)
    finally:
        call("DestroyProgram", program.createRef() if amd else program)


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides, by closing the pipe
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a compiler prints must stay out of the replies
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        pickle.dump(compile_text(*pickle.load(sys.stdin.buffer)), replies)
        replies.flush()


if __name__ == "__main__":
    serve()
