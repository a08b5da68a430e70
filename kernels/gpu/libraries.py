"""Tells builds of the vendors' libraries apart, which their names and version calls do not."""

from __future__ import annotations

import hashlib
import platform
from pathlib import Path
from typing import Any, BinaryIO

MAPS = Path("/proc/self/maps")
MODULES = Path("/sys/module")
RUNTIMES = ("libamdhip64.so", "libhsa-runtime64.so", "libcuda.so")


def loaded(*stems: str) -> list[Path]:
    """The libraries in this process whose file names start so."""
    lines = MAPS.read_text(errors="surrogateescape").splitlines()
    paths = {Path(line[line.index("/") :]) for line in lines if "/" in line}
    return sorted(path for path in paths if path.name.startswith(stems) and path.is_file())


def build_id(library: Path) -> str:
    """The linker's, or else a hash of the file. Neither depends on where or when it was installed."""
    with library.open("rb") as stream:
        for segment in _elf(stream).iter_segments("PT_NOTE"):
            for note in segment.iter_notes():
                if note["n_type"] == "NT_GNU_BUILD_ID":
                    return str(note["n_desc"])
        stream.seek(0)
        return hashlib.file_digest(stream, "sha256").hexdigest()


def needed(library: Path) -> list[str]:
    """The file names of the libraries that it links to."""
    with library.open("rb") as stream:
        segments = _elf(stream).iter_segments("PT_DYNAMIC")
        return [tag.needed for segment in segments for tag in segment.iter_tags("DT_NEEDED")]


def driver_identity() -> str:
    """The kernel, its GPU module, and the runtime that this process has loaded."""
    modules = [path for name in ("amdgpu", "nvidia") if (path := MODULES / name / "version").exists()]
    parts = [f"Linux {platform.release()}"]
    parts += [f"{path.parent.name} {path.read_text().strip()}" for path in modules]
    parts += [f"{path.name} {build_id(path)[:12]}" for path in loaded(*RUNTIMES)]
    return ", ".join(parts)


def _elf(stream: BinaryIO) -> Any:
    from elftools.elf.elffile import ELFFile  # only the GPU extras install it

    return ELFFile(stream)
