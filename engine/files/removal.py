"""Deletes downloads from a cache that other tools share, and so only the files that were named."""

from __future__ import annotations

import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from huggingface_hub import constants, scan_cache_dir

from ...kernels.errors import SamebitError
from .choice import candidates
from .hub import snapshots
from .importer import layout
from .importer.cache import import_folder
from .local import downloaded_models
from .locate import names_in, split_repository

NOTES = ("refs", "trees", ".no_exist")  # huggingface-hub's folders of what it has learnt about a repository


@dataclass(frozen=True)
class NamedDownload:
    name: str
    repository: str
    files: frozenset[Path]  # in every snapshot, or an older copy would take the name over
    imports: frozenset[Path] = frozenset()  # the folders of what was imported from them

    @property
    def size(self) -> int:
        imported = [path for folder in self.imports for path in folder.iterdir()]
        return sum(path.stat().st_size for path in {each.resolve() for each in (*self.files, *imported)})


def named_download(name: str) -> NamedDownload:
    """A model as it is listed, or `owner/repo:FILE` for any GGUF file. Nothing is chosen by default."""
    if not (parts := split_repository(name)):
        raise SamebitError(f"{name} is not the name of a download, such as owner/repo:Q4_K_M")
    repository, tag = parts
    folders = snapshots(repository)
    listed = [model for model in downloaded_models() if any(map(model.path.is_relative_to, folders))]
    wanted = f"{repository}:{tag}".lower()
    matches = [model for model in listed if not tag or wanted in map(str.lower, (model.name, *model.aliases))]
    if len(matches) > 1 and not tag:  # safetensors are listed under the bare name
        matches = [model for model in matches if model.path.is_dir()] or matches
    if len(matches) > 1:
        raise SamebitError(f"{name} has several models; name one: {', '.join(m.name for m in matches)}")
    if matches and matches[0].path.is_dir():
        return _safetensors(matches[0].name, repository, folders)
    if matches:
        (model,) = matches
        home = next(filter(model.path.is_relative_to, folders))
        files = [path.relative_to(home).as_posix() for path in model.files]
        return NamedDownload(model.name, repository, _copies(folders, files))
    if tag and (files := _files_called(tag, gguf_files(repository), name)):
        return NamedDownload(name, repository, _copies(folders, files))
    others = [model.name for model in listed] or [f"{repository}:{file}" for file in gguf_files(repository)]
    raise SamebitError(f"{name} is not downloaded" + f"; there is {', '.join(others)}" * bool(others))


def gguf_files(repository: str) -> list[str]:
    names = {name for folder in snapshots(repository) for name in names_in(folder)}
    return sorted(name for name in names if name.lower().endswith(".gguf"))


def _files_called(tag: str, names: list[str], name: str) -> list[str]:
    """Companions, and the shards of an unfinished download, are in no list of models."""
    offered = candidates(names)
    called = [each for each in offered if each.is_called(tag)]
    called = called or [each for each in offered if each.is_called(f"UD-{tag}")]
    groups = [list(each.files) for each in called]
    groups = groups or [[each] for each in names if tag.lower() in (each.lower(), Path(each).name.lower())]
    if len(groups) > 1:
        raise SamebitError(
            f"{name} may be any of {', '.join(group[0] for group in groups)}: name one in full"
        )
    return groups[0] if groups else []


def _safetensors(name: str, repository: str, folders: list[Path]) -> NamedDownload:
    files = [_copies([folder], (*layout.DESCRIPTIONS, *layout.weight_files(folder))) for folder in folders]
    imports = frozenset(filter(Path.is_dir, map(import_folder, folders)))
    return NamedDownload(name, repository, frozenset().union(*files), imports)


def _copies(folders: list[Path], names: Iterable[str]) -> frozenset[Path]:
    return frozenset(folder / name for name in names for folder in folders if (folder / name).exists())


def remove_downloads(downloads: list[NamedDownload]) -> int:
    """Gives the bytes freed. What another file shares stays, as does a link's target outside the cache."""
    root = Path(constants.HF_HUB_CACHE)
    cache = scan_cache_dir(root)
    known = {file.file_path: file for repo in cache.repos for each in repo.revisions for file in each.files}
    wanted = {root.resolve() / path.relative_to(root) for each in downloads for path in each.files}
    homes = {folder.parents[1] for each in downloads for folder in snapshots(each.repository)}
    if not wanted <= known.keys():
        faults = [str(fault) for fault in cache.warnings if any(home.name in str(fault) for home in homes)]
        raise SamebitError(f"nothing was removed, since the cache is damaged: {'; '.join(faults)}")
    deletion = cache.delete_files(*(known[path] for path in wanted))
    foreign = {blob for blob in deletion.blobs if not blob.is_relative_to(root.resolve())}
    freed = deletion.expected_freed_size - sum(blob.stat().st_size for blob in foreign)
    replace(deletion, blobs=deletion.blobs - foreign).execute()
    for folder in {folder for each in downloads for folder in each.imports}:
        freed += sum(path.stat().st_size for path in folder.iterdir())
        shutil.rmtree(folder)
    for home in homes:
        _drop_if_empty(home)
    return freed


def _drop_if_empty(home: Path) -> None:
    """A repository's folder, once it has only notes about files that are gone."""
    files = (path.relative_to(home) for path in home.rglob("*") if path.is_symlink() or not path.is_dir())
    if all(file.parts[0] in NOTES for file in files):
        with suppress(OSError):
            shutil.rmtree(home)
