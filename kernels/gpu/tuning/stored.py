"""Where `samebit tune` keeps its choices. Any choice gives the same bits, so a stale one only costs time."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from pathlib import Path

import msgspec

from ...errors import SAMEBIT, SamebitError
from ...storage import cache_dir, replacing
from ..launch import Gpu

FORMAT = 1

log = logging.getLogger(__name__)


class _Versioned(msgspec.Struct):
    format: int


class _Tuning(_Versioned):
    choices: dict[str, int]


def tuning_path(gpu: Gpu) -> Path:
    return cache_dir() / "tuning" / f"{gpu.arch}-{gpu.units}.json"


def _stored(path: Path) -> dict[str, int]:
    try:
        data = path.read_bytes()
        version = msgspec.json.decode(data, type=_Versioned).format
        if version > FORMAT:
            raise SamebitError(f"{path} has format {version}, from a later samebit; upgrade, or delete it")
        return msgspec.json.decode(data, type=_Tuning).choices
    except FileNotFoundError:
        return {}
    except (OSError, msgspec.DecodeError) as error:
        cure = f"delete it and run `{SAMEBIT} tune -m MODEL` again"
        raise SamebitError(f"cannot read {path} ({error}); {cure}") from error


def read_tuning(gpu: Gpu) -> dict[str, int]:
    try:
        return _stored(tuning_path(gpu))
    except SamebitError as error:
        log.warning("using the default launch shapes: %s", error)
        return {}


def save_tuning(gpu: Gpu, choices: Mapping[str, int]) -> Path:
    """Adds to the choices that were made for other models. A file that cannot be read is left alone."""
    path = tuning_path(gpu)
    tuning = _Tuning(FORMAT, dict(sorted({**_stored(path), **choices}.items())))
    with replacing(path) as partial:
        partial.write_bytes(msgspec.json.format(msgspec.json.encode(tuning)) + b"\n")
    return path
