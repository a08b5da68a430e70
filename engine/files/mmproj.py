"""Finds the file with a model's vision tower, downloading or importing it if need be."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from ...kernels.errors import SamebitError
from ...kernels.storage import cache_dir, digest, replacing
from .choice import candidates, choose, projectors
from .importer.cache import import_folder, imported_tower
from .importer.config import has_tower
from .local import companion_of
from .locate import names_in, split_repository

NONE_THERE = "no-mmproj.1"  # a folder of empty files, each named for a snapshot whose repository has none


def own_mmproj(name: str, model: Path) -> Path | None:
    """The one in the folder or repository `name`, which gave `model`. A GGUF file, named itself, has none."""
    try:
        return _own(name, model)
    except OSError as error:
        raise SamebitError(f"cannot read {error.filename or name}: {error.strerror}") from error


def _own(name: str, model: Path) -> Path | None:
    path = Path(name).expanduser().absolute()
    if path.is_file():
        return _imported(path.parent, model)
    folder = path if path.is_dir() else Path(name.rpartition(":")[0]).expanduser().absolute()
    if path.is_dir() or (":" in name and folder.is_dir()):
        return _imported(folder, model) or _beside(model, folder, dict.fromkeys(names_in(folder), folder))
    parts = split_repository(name)
    return _from_hub(parts[0], model) if parts else None


def _imported(folder: Path, model: Path) -> Path | None:
    is_source = import_folder(folder) == model.parent
    return imported_tower(folder) if is_source and has_tower(folder) else None


def _beside(model: Path, root: Path, files: dict[str, Path]) -> Path | None:
    """`files` has paths below `root`, each with its folder. The model's own subfolder is searched first."""
    own = model.relative_to(root).as_posix() if model.is_relative_to(root) else ""
    near = {name: folder for name, folder in files.items() if Path(name).parent == Path(own).parent}
    for names in (near, files):
        models = candidates(names)
        for each in models:
            if own in each.files and (found := companion_of(each, models, projectors(names), names)):
                return found
    return None


def _from_hub(repository: str, model: Path) -> Path | None:
    from .hub import Listing, snapshots

    folders = snapshots(repository)
    home = next(filter(model.is_relative_to, folders), None)
    if home is None:
        return next(filter(None, (_imported(folder, model) for folder in folders)), None)
    downloaded = {name: folder for folder in reversed(folders) for name in names_in(folder)}
    note = cache_dir() / NONE_THERE / digest(repository.lower(), home.name)
    if (found := _beside(model, home, downloaded)) or note.exists():
        return found
    listing = Listing.fetch(repository)
    if listed := _beside(model, home, dict.fromkeys([*downloaded, *listing.names], Path())):
        return listing.download([listed.as_posix()]) / listed
    with suppress(SamebitError), replacing(note) as partial:  # so that later starts need no network
        partial.touch()
    return None


def locate_mmproj(name: str) -> Path:
    """`name` is a file, a folder or `owner/repo`; the last may end in `:QUANT`."""
    try:
        path = Path(name).expanduser().absolute()
        if path.is_dir():
            return path / _chosen(names_in(path), None, name)
        if path.exists():
            return path
    except (OSError, RuntimeError) as error:
        raise SamebitError(f"cannot read {name}: {getattr(error, 'strerror', error)}") from error
    if not (parts := split_repository(name)):
        raise SamebitError(f"mmproj not found: {name} is not a file, a folder or an owner/repo name")

    from .hub import Listing, snapshots

    repository, quant = parts
    for folder in snapshots(repository):
        with suppress(SamebitError):
            return folder / _chosen(names_in(folder), quant, repository)
    listing = Listing.fetch(repository)
    file = _chosen(listing.names, quant, repository)
    return listing.download([file]) / file


def _chosen(names: list[str], quant: str | None, source: str) -> str:
    if not (offered := projectors(names)):
        raise SamebitError(f"{source} holds no vision tower (a GGUF file with mmproj in its name)")
    return choose(offered, quant, source).files[0]
