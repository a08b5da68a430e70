"""Turns what a user calls a model into a local GGUF file."""

from __future__ import annotations

import logging
import mmap
import re
from pathlib import Path

from ...kernels.errors import SamebitError
from .choice import PREFERRED, OfferedModel, candidates, choose, drafters, menu
from .header import BadHeader, read_general
from .importer import layout
from .importer.bert.config import imported_type, is_encoder, may_lack_pooling, read_bert_config
from .importer.cache import imported, imported_copy
from .importer.config import read_config
from .model_file import shard_names

log = logging.getLogger(__name__)

IMPORTED_QUANTS = ("Q8_0", "F16")
FOLDER_DEPTH = 3
ASSISTANT = "gemma4-assistant"
# What the header of a file that only accompanies a model has as its general.type or general.architecture.
COMPANION_KINDS = {
    *("adapter", "imatrix", "mmproj", "clip", "controlvector"),
    *("dflash", "eagle3", ASSISTANT),
}
_REPOSITORY = re.compile(
    r"(?:(?:https?://)?(?:hf\.co|huggingface\.co)/)?(?P<name>\w[\w.-]*/\w[\w.-]*)/?(?::(?P<quant>.+))?", re.A
)


def locate_model(name: str, head: bool = False) -> Path:
    """`name` is a file, a folder or `owner/repo`; the last two may end in `:QUANT`.

    With `head`, a folder or a repository gives its MTP head or DFlash drafter in place of its model.
    """
    try:
        return _locate(name, head)
    except OSError as error:
        raise SamebitError(f"cannot read {error.filename or name}: {error.strerror}") from error
    except RuntimeError as error:  # a ~ with no home folder, or a loop of links
        raise SamebitError(f"cannot read {name}: {error}") from error


def _locate(name: str, head: bool) -> Path:
    if not name.strip():
        raise SamebitError("the model's name is empty")
    path = Path(name).expanduser().absolute()
    if path.is_dir():
        return _from_folder(path, None, head)
    if path.exists():
        if path.suffix == ".safetensors" or path.name in (layout.CONFIG, layout.INDEX):
            return imported(path.parent, path.parent.name)
        first = path.with_name(shard_names(path.name)[0])
        return first if first.exists() else path
    folder, _, quant = name.rpartition(":")
    if folder and Path(folder).expanduser().is_dir():
        return _from_folder(Path(folder).expanduser().absolute(), quant or None, head)
    if not (parts := split_repository(name)):
        raise SamebitError(f"model not found: {name} is not a file, a folder or an owner/repo name")
    return from_hub(*parts, head)


def split_repository(name: str) -> tuple[str, str | None] | None:
    """The repository and the quant, if that is the form of the name."""
    match = _REPOSITORY.fullmatch(name)
    if not match or match["name"].lower().endswith((".gguf", ".safetensors")):
        return None
    return match["name"], match["quant"]


def names_in(folder: Path) -> list[str]:
    patterns = ["/".join("*" * depth) for depth in range(1, FOLDER_DEPTH + 1)]
    paths = [path for pattern in patterns for path in folder.glob(pattern)]
    return [path.relative_to(folder).as_posix() for path in paths if path.is_file()]


def wants_import(names: list[str], quant: str | None, head: bool, folder: Path | None = None) -> bool:
    """Safetensors are imported only where there is no GGUF file to take. Their `folder` says as what."""
    suits = quant is None or quant.upper() in ([imported_type(folder).name] if folder else IMPORTED_QUANTS)
    return suits and not head and not candidates(names) and layout.has_weights(names)


def _pick(offered: list[OfferedModel], quant: str | None, head: bool, source: str) -> OfferedModel:
    if not offered and head:
        raise SamebitError(f"{source} holds no separate MTP head (mtp-*.gguf), and no DFlash drafter")
    if not offered and quant is None:
        raise SamebitError(
            f"{source} holds no model: it needs a GGUF file, or safetensors and {layout.CONFIG}"
        )
    model = choose(offered, quant, source)
    if quant is None and len(offered) > 1:
        log.info("%s has %s: using %s; add :QUANT to choose another", source, menu(offered), model.files[0])
    return model


def _declared_kinds(path: Path) -> set[str]:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            general = read_general(data)
    except (OSError, ValueError, BadHeader):  # named later, if this file is the one chosen
        return set()
    return {str(general.get(f"general.{key}")) for key in ("type", "architecture")}


def declares_companion(path: Path) -> bool:
    return bool(_declared_kinds(path) & COMPANION_KINDS)


def is_assistant(path: Path) -> bool:
    """Gemma 4's counts as an MTP head, whatever its name."""
    return ASSISTANT in _declared_kinds(path)


def _from_folder(folder: Path, quant: str | None, head: bool) -> Path:
    names = names_in(folder)
    if head:
        assistants = [model for model in candidates(names) if is_assistant(folder / model.files[0])]
        offered = candidates(names, heads=True) + assistants or drafters(names)
    else:
        companions = [model for model in candidates(names) if declares_companion(folder / model.files[0])]
        names = sorted(set(names).difference(*(model.files for model in companions)))
        if wants_import(names, quant, head, folder):
            return imported(folder, folder.name)
        offered = candidates(names)
    return folder / _pick(offered, quant, head, str(folder)).files[0]


def check_config(folder: Path) -> None:
    """Refuses safetensors that cannot be imported, without reading their weights."""
    read_bert_config(folder) if is_encoder(folder) else read_config(folder)


def from_hub(repository: str, quant: str | None, head: bool) -> Path:
    """A model that is already here is never replaced unasked: its replies would change."""
    from .hub import Listing, snapshots

    short_name, on_offer = repository.partition("/")[2], drafters if head else candidates
    downloaded: dict[str, Path] = {}  # the files of whole GGUF models, and the snapshot that has each
    partial = None  # an encoder that will do, unless the Hub has its pooling
    for snapshot in snapshots(repository):
        names = names_in(snapshot)
        if wants_import(names, quant, head, snapshot) and layout.is_complete(snapshot):
            if not may_lack_pooling(snapshot) or imported_copy(snapshot):
                return imported(snapshot, short_name)
            partial = partial or snapshot
        for model in on_offer(names):
            if set(model.files) <= set(names) and model.files[0] not in downloaded:
                downloaded |= dict.fromkeys(model.files, snapshot)

    def from_downloads() -> Path:
        source = f"the downloaded copy of {repository}"
        first = _pick(on_offer(list(downloaded)), quant, head, source).files[0]
        if quant is None:
            log.info("using the downloaded %s; add :QUANT to %s to choose another", first, repository)
        return downloaded[first] / first

    if any(model.is_called(quant or PREFERRED[0]) for model in on_offer(list(downloaded))):
        return from_downloads()
    try:
        listing = Listing.fetch(repository)
    except SamebitError as error:
        if partial:
            return imported(partial, short_name)
        if not downloaded:
            raise
        try:
            return from_downloads()
        except SamebitError as absence:
            raise SamebitError(f"{error}; {absence}") from error
    if partial and layout.MODULES not in listing.names:
        return imported(partial, short_name)
    if wants_import(listing.names, quant, head):
        # The weights come last, so that a folder which has them is complete.
        folder = listing.download(name for name in layout.DESCRIPTIONS if name in listing.names)
        check_config(folder)  # refuse an unsupported model before its weights are fetched
        if wants_import(listing.names, quant, head, folder):
            return imported(listing.download(layout.weight_files(folder)), short_name)
    model = _pick(on_offer(listing.names), quant, head, repository)
    if model.files[0] in downloaded:
        return downloaded[model.files[0]] / model.files[0]
    return listing.download(model.files) / model.files[0]
