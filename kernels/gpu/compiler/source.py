"""Turns a kernel into one self-contained text, so that what is hashed is what is compiled."""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path

from ...storage import digest
from ...structs import HEADER_NAME
from ..header import header
from ..launch import Kernel

KERNELS = Path(__file__).resolve().parents[2]
HIP = KERNELS / "gpu" / "hip"
INCLUDE = re.compile(r'\s*#\s*include\s+"([^"]+)"')
ONCE = "#pragma once"


def translation_unit(kernel: Kernel) -> str:
    macros = "".join(f"#define {name} {value}\n" for name, value in kernel.defines)
    return macros + _expanded(HIP / kernel.source)


def source_digest() -> str:
    """Covers every GPU kernel's source, and the Python that picks its macros."""
    files = [path for path in HIP.parent.rglob("*") if path.suffix in (".h", ".hip", ".py")]
    return digest(*(path.read_bytes() for path in sorted(files)), header())


@cache
def _expanded(path: Path) -> str:
    name = path.relative_to(KERNELS).as_posix()
    lines = (header() if path.name == HEADER_NAME else path.read_text(encoding="utf-8")).splitlines()
    pieces = [f'#line 1 "{name}"']
    for number, line in enumerate(lines, 1):
        if included := INCLUDE.match(line):
            pieces += [_expanded(_locate(included[1], path)), f'#line {number + 1} "{name}"']
        else:
            pieces.append("" if line == ONCE else line)
    if ONCE in lines:
        guard = "INCLUDED_" + re.sub(r"\W", "_", name)
        pieces = [f"#ifndef {guard}", f"#define {guard}", *pieces, "#endif"]
    return "\n".join(pieces) + "\n"


def _locate(name: str, includer: Path) -> Path:
    if name == HEADER_NAME:
        return HIP / name
    for folder in (includer.parent, HIP):
        if (folder / name).is_file():
            return (folder / name).resolve()
    raise FileNotFoundError(f"{includer} includes {name}, which does not exist")
