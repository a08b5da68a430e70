"""What a server with no `-m` offers: the downloads, a folder's models and those of a configuration."""

from __future__ import annotations

import dataclasses
import logging
import unicodedata
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from ...engine.files.local import LocalModel, downloaded_models, folder_models, model_at
from ...engine.files.model_file import ModelFile
from ...engine.models.support import check_settings
from ...engine.options import EngineOptions
from ...engine.vision.projector import Projector
from ...kernels.errors import SamebitError
from ..serving.catalogue import Offer, find_name
from ..settings import Settings
from .config_file import ConfiguredModel
from .drafts import drop_missing_drafter, possible_drafts
from .engine_flags import engine_options, extra_shards
from .mmproj import with_tower
from .sampling_flags import default_sampling

log = logging.getLogger(__name__)


class Offers:
    def __init__(
        self,
        args: Namespace,
        configured: Sequence[ConfiguredModel],
        settings_of: Callable[[Namespace], Settings],
    ) -> None:
        """Every model's settings are made here, so that a missing template file stops the start."""
        self._args = args
        self._settings = settings_of(args)
        self._configured = [(model, settings_of(model.args)) for model in configured]
        self._with_downloads = args.with_downloads or not (args.models_dir or configured)
        self._missed: set[str] = set()  # each is warned of once
        names: dict[str, str] = {}
        for model in configured:
            for name in (model.name, *model.aliases):
                if names.setdefault(name, model.name) != model.name:
                    raise SamebitError(f"{args.config}: {name!r} names both {names[name]} and {model.name}")

    def scan(self) -> list[Offer]:
        """Of namesakes, the configuration's model comes before the folder's, and that before a download."""
        in_folder = (
            [*filter(self._can_be_named, folder_models(self._args.models_dir))]
            if self._args.models_dir
            else []
        )
        downloads = downloaded_models() if self._with_downloads or self._configured else []
        # A download of safetensors is imported under its repository's name, as -m does.
        sources = {model: model.name if model.path.is_dir() else str(model.path) for model in downloads}
        sources |= {model: str(model.path) for model in in_folder}
        local = {model.name: model for model in sources}
        offers = {
            model.name: self._offer(ConfiguredModel(model.name, self._args, (), False), model, sources[model])
            for model in (*downloads * self._with_downloads, *in_folder)
        }
        for configured, settings in self._configured:
            source = configured.args.model or configured.name
            found = model_at(source) if configured.args.model else None
            if not found and (name := find_name(source, local.values())):
                found, source = local[name], sources[local[name]]
            if not found and configured.name not in self._missed:
                self._missed.add(configured.name)
                log.warning(
                    "%s: %s is not on this machine; its first request will look", configured.name, source
                )
            offers[configured.name] = self._offer(configured, found, source, settings)
        return list(offers.values())

    def _can_be_named(self, model: LocalModel) -> bool:
        """A file's name may hold any bytes, and JSON, a label or the log cannot."""
        path = str(model.path)
        sound = not any(unicodedata.category(character) in ("Cc", "Cs") for character in path)
        if not sound and path not in self._missed:
            self._missed.add(path)
            log.warning("passing over %a: its path is not UTF-8, or has a control character", path)
        return sound

    def _offer(
        self, model: ConfiguredModel, found: LocalModel | None, source: str, settings: Settings | None = None
    ) -> Offer:
        args = copy(model.args)
        args.model, args.prefers_head = source, args.draft == "auto" and not args.model_draft
        if found and not args.model_draft:
            drafter = {"auto": found.head or found.dflash, "mtp": found.head, "dflash": found.dflash}.get(
                args.draft
            )
            args.model_draft = drafter and str(drafter)
        if found and found.mmproj and not args.try_mmproj:
            args.try_mmproj = str(found.mmproj)
        tower = args.try_mmproj if args.mmproj is None else args.mmproj
        settings = dataclasses.replace(settings or self._settings, alias=model.name, one_of_many=True)
        return Offer(
            name=model.name,
            aliases=model.aliases + (found.aliases if found and found.name == model.name else ()),
            path=found.path if found else None,
            size=_size(found, args.mmproj is None) if found else 0,
            mmproj=Path(tower).expanduser() if tower else None,
            imports_tower=args.mmproj is None,
            settings=settings,
            load_on_startup=model.load_on_startup,
            open=partial(_open, args, settings),
            extra_shards=extra_shards(args),
        )


def _open(args: Namespace, settings: Settings) -> tuple[Settings, EngineOptions, ModelFile, Projector | None]:
    args = copy(args)
    if args.model_draft:
        drop_missing_drafter(args)
    options = possible_drafts(engine_options(args))
    if args.prefers_head and options.draft_model:
        from ...engine.startup.opening import open_model

        if (model := open_model(options)).dflash and model.mtp_head:  # the head is in the model's own file
            options = replace(options, draft_model=None)
    file = ModelFile(options.model, extra=options.extra_shards)
    check_settings(file)  # the commonest refusals then cost no process
    options, projector = with_tower(args, options, file)
    settings = dataclasses.replace(settings, sampling=default_sampling(args, file.metadata))
    return settings, options, file, projector


def _size(model: LocalModel, with_mmproj: bool) -> int:
    size = 0
    for path in filter(
        None, (*model.files, model.head or model.dflash, model.mmproj if with_mmproj else None)
    ):
        with suppress(OSError):  # a missing shard is named when the model is loaded
            size += path.stat().st_size
    return size
