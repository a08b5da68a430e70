"""Keeps the files imported from each safetensors model, and knows when they must be made again."""

from __future__ import annotations

import logging
import shutil
from collections.abc import Callable
from pathlib import Path

import msgspec

from ....kernels.errors import SamebitError
from ....kernels.storage import cache_dir, digest, replacing
from ..identity import identity_of
from ..model_file import ModelFile
from . import layout
from .bert.config import imported_type, is_encoder

log = logging.getLogger(__name__)

RECEIPT = "import.json"
TOWER, TOWER_RECEIPT = "mmproj-F16.gguf", "mmproj.json"


class Receipt(msgspec.Struct):
    """Written after the file that it describes."""

    version: int
    source_stamp: str
    identity: str


def imported(folder: Path, name: str) -> Path:
    """The safetensors model in this folder as a GGUF file."""
    path = import_folder(folder) / f"{name}-{imported_type(folder).name}.gguf"
    return _kept(folder.resolve(), path, name, _convert_text)


def imported_tower(folder: Path) -> Path:
    """Its vision tower as an mmproj file."""
    return _kept(folder.resolve(), import_folder(folder) / TOWER, "its vision tower", _convert_tower)


def _convert_text(folder: Path, path: Path) -> None:
    from .convert import convert  # the converters are slow to import, and a warm start does without them

    convert(folder, path)


def _convert_tower(folder: Path, path: Path) -> None:
    from .tower import convert_tower

    convert_tower(folder, path)


def _kept(folder: Path, path: Path, name: str, convert: Callable[[Path, Path], None]) -> Path:
    stamp = _stamp(folder, path)
    if _is_current(path, stamp):
        return path

    from filelock import FileLock  # as slow to import

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.parent / ".lock"):
            if _is_current(path, stamp):  # another server has just made it
                return path
            for abandoned in path.parent.glob(".partial-*"):
                shutil.rmtree(abandoned, ignore_errors=True)
            with replacing(path) as partial:
                convert(folder, partial)
            receipt = Receipt(layout.IMPORT_VERSION, stamp, identity_of(ModelFile(path)))
            with replacing(_receipt_of(path)) as partial:
                partial.write_bytes(msgspec.json.encode(receipt))
    except OSError as error:
        raise SamebitError(
            f"cannot write {path}: {error.strerror}; SAMEBIT_CACHE names another cache"
        ) from error
    log.info("imported %s as %s", name, path)
    return path


def imported_copy(folder: Path) -> Path | None:
    """What an earlier import made of the folder, if that is still good."""
    folder = folder.resolve()
    models = (path for path in import_folder(folder).glob("*.gguf") if path.name != TOWER)
    return next((path for path in models if _is_current(path, _stamp(folder, path))), None)


def import_folder(folder: Path) -> Path:
    return cache_dir().absolute() / "imports" / digest(ascii(str(folder.resolve())))[:16]


def _receipt_of(path: Path) -> Path:
    return path.with_name(TOWER_RECEIPT if path.name == TOWER else RECEIPT)


def _stamp(folder: Path, made: Path) -> str:
    """Of the files that `made` is made from."""
    facts, reads_all = [], made.name == TOWER or is_encoder(folder)
    descriptions = layout.DESCRIPTIONS if reads_all else layout.TEXT_DESCRIPTIONS
    for name in (*descriptions, *layout.weight_files(folder)):
        if (folder / name).exists():
            status = (folder / name).stat()
            facts.append((name, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return digest(ascii(facts))


def _is_current(path: Path, stamp: str) -> bool:
    try:
        receipt = layout.read_json(_receipt_of(path), Receipt)
        is_fresh = (receipt.version, receipt.source_stamp) == (layout.IMPORT_VERSION, stamp)
        return is_fresh and receipt.identity == identity_of(ModelFile(path))
    except SamebitError:
        return False
