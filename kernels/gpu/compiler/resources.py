"""Reads from a code object what its kernels take of a GPU."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from elftools.elf.elffile import ELFFile

from ..launch import RESERVED_SHARED_BYTES

# Attributes in a cubin's .nv.info sections.
SIZED_FORMAT = 4
PARAMETER_BYTES, FRAME_BYTES, REGISTER_COUNT = 0x19, 0x11, 0x2F


@dataclass(frozen=True)
class Resources:
    registers: int  # VGPRs
    spills: int  # registers kept in memory; a cubin shows them only as scratch
    scratch_bytes: int  # for each thread
    shared_bytes: int  # LDS that the kernel declares
    argument_bytes: int
    wave: int = 32


def resources(path: Path) -> dict[str, Resources]:
    """By entry point."""
    with path.open("rb") as stream:
        elf = ELFFile(stream)
        return _of_cubin(elf) if elf["e_machine"] == "EM_CUDA" else _of_amd_object(elf)


def _of_amd_object(elf: Any) -> dict[str, Resources]:
    notes = elf.get_section_by_name(".note").iter_notes()
    metadata = msgspec.msgpack.decode(
        next(note for note in notes if note["n_name"] == "AMDGPU")["n_descdata"]
    )
    found = {}
    for kernel in metadata["amdhsa.kernels"]:
        explicit = [item for item in kernel.get(".args", ()) if not item[".value_kind"].startswith("hidden")]
        found[kernel[".name"]] = Resources(
            registers=kernel[".vgpr_count"],
            spills=kernel[".vgpr_spill_count"],
            scratch_bytes=kernel[".private_segment_fixed_size"],
            shared_bytes=kernel[".group_segment_fixed_size"],
            argument_bytes=max((item[".offset"] + item[".size"] for item in explicit), default=0),
            wave=kernel[".wavefront_size"],
        )
    return found


def _of_cubin(elf: Any) -> dict[str, Resources]:
    symbols = elf.get_section_by_name(".symtab")
    figures: dict[tuple[str, int], int] = {}
    for attribute, value in _attributes(elf.get_section_by_name(".nv.info")):
        if attribute in (FRAME_BYTES, REGISTER_COUNT):
            symbol, figure = struct.unpack("<II", value)
            figures[symbols.get_symbol(symbol).name, attribute] = figure
    found = {}
    for name in (name for name, attribute in figures if attribute == REGISTER_COUNT):
        shared = elf.get_section_by_name(f".nv.shared.{name}")
        own = dict(_attributes(elf.get_section_by_name(f".nv.info.{name}")))
        found[name] = Resources(
            registers=figures[name, REGISTER_COUNT],
            spills=0,
            scratch_bytes=figures.get((name, FRAME_BYTES), 0),
            shared_bytes=shared["sh_size"] - RESERVED_SHARED_BYTES if shared is not None else 0,
            argument_bytes=int.from_bytes(own.get(PARAMETER_BYTES, b""), "little"),
        )
    return found


def _attributes(section: Any) -> Iterator[tuple[int, bytes]]:
    data, at = section.data(), 0
    while at < len(data):
        form, attribute, size = struct.unpack_from("<BBH", data, at)
        end = at + 4 + (size if form == SIZED_FORMAT else 0)
        yield attribute, data[at + 4 : end] if form == SIZED_FORMAT else data[at + 2 : end]
        at = end
