"""The models that are on this machine, in a folder or among the downloads, and the names that they go by."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from ...kernels.errors import SamebitError
from .choice import OfferedModel, candidates, choose, drafters, projectors
from .importer import layout
from .importer.bert.config import imported_type
from .locate import declares_companion, is_assistant, names_in, wants_import


@dataclass(frozen=True)
class LocalModel:
    name: str  # what a request calls it
    path: Path  # its first GGUF file, or its folder of safetensors
    files: tuple[Path, ...]  # every shard, or every file that the import reads
    head: Path | None = None  # a separate MTP head that lies beside it
    aliases: tuple[str, ...] = ()
    dflash: Path | None = None  # a DFlash drafter that lies beside it
    mmproj: Path | None = None  # and a vision tower


def downloaded_models() -> list[LocalModel]:
    """Whole downloads, as `owner/repo:QUANT`, or `owner/repo` for safetensors. It asks nothing of the Hub."""
    from .hub import repositories

    found: dict[str, LocalModel] = {}
    for repository in repositories():
        with suppress(OSError):  # it is being removed, or is another user's
            for model in _downloads_of(repository):
                found.setdefault(model.name, model)  # the newest snapshot's, as -m takes
    return sorted(found.values(), key=lambda model: model.name.lower())


def _downloads_of(repository: str) -> Iterator[LocalModel]:
    from .hub import snapshots

    whole: dict[OfferedModel, Path] = {}
    beside: dict[str, Path] = {}  # each file of the newest snapshot that has it
    for snapshot in snapshots(repository):
        names = names_in(snapshot)
        if _holds_safetensors(snapshot, names):
            yield _safetensors(repository, snapshot, f"{repository}:{imported_type(snapshot).name}")
        beside = dict.fromkeys(names, snapshot) | beside
        for model in _models(snapshot, names):
            if set(model.files) <= set(names):
                whole.setdefault(model, snapshot)
    models, default = candidates(model.files[0] for model in whole), None
    if models:
        with suppress(SamebitError):  # different models have no default
            default = choose(models, None, repository)
    quants = Counter(model.quant for model in models)
    for model in models:
        tag = model.quant if quants[model.quant] == 1 else model.stem
        found = _gguf(f"{repository}:{tag}", whole[model], model, models, beside)
        yield replace(found, aliases=(repository,) * (model == default))


def folder_models(folder: Path) -> list[LocalModel]:
    """`NAME.gguf` is `NAME`, as is a folder `NAME` with one model. Namesakes keep their paths."""
    try:
        folder = folder.expanduser().absolute()
        next(folder.iterdir(), None)  # a glob would pass over a folder that cannot be read
        names = [name for name in names_in(folder) if "/." not in f"/{name}"]
    except (OSError, RuntimeError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise SamebitError(f"cannot read the folder of models {folder}: {reason}") from None
    places: dict[PurePosixPath, list[str]] = {}
    for name in names:
        places.setdefault(PurePosixPath(name).parent, []).append(PurePosixPath(name).name)
    found: dict[str, LocalModel] = {}  # by its path in the folder
    for place, beside in places.items():
        if _holds_safetensors(folder / place, beside):
            found[str(place)] = _safetensors((folder / place).name, folder / place)
        models = _models(folder / place, beside)
        for model in models:
            each = _gguf(model.name, folder / place, model, models, dict.fromkeys(beside, folder / place))
            if len(models) == 1 and len(place.parts) == 1:
                each = replace(each, name=place.name, aliases=(model.name,))
            found[str(place / model.stem)] = each
    uses = Counter(model.name for model in found.values())
    named = (model if uses[model.name] == 1 else replace(model, name=path) for path, model in found.items())
    return sorted(named, key=lambda model: model.name.lower())


def model_at(name: str) -> LocalModel | None:
    """The model in this file or folder, with its companions, or None if that is not plain to see."""
    with suppress(OSError, RuntimeError, SamebitError):
        path = Path(name).expanduser().absolute()
        if path.is_dir():
            return _only_model_in(path)
        if path.is_file() and path.suffix not in (".safetensors", ".json"):
            beside = [each.name for each in path.parent.glob("*.[gG][gG][uU][fF]")]
            models = _models(path.parent, beside)
            for model in (model for model in models if path.name in model.files):
                return _gguf(model.name, path.parent, model, models, dict.fromkeys(beside, path.parent))
            return LocalModel(path.name, path, (path,))
    return None


def _only_model_in(folder: Path) -> LocalModel | None:
    models = folder_models(folder)
    return models[0] if len(models) == 1 else None


def _holds_safetensors(folder: Path, names: list[str]) -> bool:
    try:
        return wants_import(names, None, False) and layout.is_complete(folder)
    except SamebitError:  # a damaged index must not hide the other models
        return False


def _models(folder: Path, names: list[str]) -> list[OfferedModel]:
    return [model for model in candidates(names) if not declares_companion(folder / model.files[0])]


def companion_of(
    model: OfferedModel, models: list[OfferedModel], offered: list[OfferedModel], beside: dict[str, Path]
) -> Path | None:
    """The first that is named for the model or, where there is no other model, the first of all."""
    whole = [each for each in offered if set(each.files) <= beside.keys()]
    alone = len({each.title for each in models}) == 1
    suited = [each for each in whole if each.title == model.title] or (whole if alone else [])
    return beside[suited[0].files[0]] / suited[0].files[0] if suited else None


def _drafter_of(
    model: OfferedModel, models: list[OfferedModel], offered: list[OfferedModel], beside: dict[str, Path]
) -> Path | None:
    """The model's own quant is best."""
    return companion_of(model, models, sorted(offered, key=lambda each: each.quant != model.quant), beside)


def _gguf(
    name: str, folder: Path, model: OfferedModel, models: list[OfferedModel], beside: dict[str, Path]
) -> LocalModel:
    """`beside` has the names of the files around it, and the folder of each."""
    files = tuple(folder / file for file in model.files)
    others = [each for each in candidates(beside) if each not in models and each.files[0] in beside]
    assistants = [each for each in others if is_assistant(beside[each.files[0]] / each.files[0])]
    head = _drafter_of(model, models, candidates(beside, heads=True) + assistants, beside)
    dflash = _drafter_of(
        model, models, drafters([each for each in beside if "dflash" in each.lower()]), beside
    )
    mmproj = companion_of(model, models, projectors(beside), beside)
    return LocalModel(name, files[0], files, head, dflash=dflash, mmproj=mmproj)


def _safetensors(name: str, folder: Path, *aliases: str) -> LocalModel:
    files = (folder / file for file in (*layout.DESCRIPTIONS, *layout.weight_files(folder)))
    return LocalModel(name, folder, tuple(file for file in files if file.exists()), aliases=aliases)
