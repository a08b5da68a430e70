"""What `list` and `pull` say of a model: its size, and whether it runs here."""

from __future__ import annotations

import logging
from argparse import ArgumentParser, Namespace
from contextlib import closing, suppress
from typing import TYPE_CHECKING

from msgspec import Struct

from ...kernels.errors import SamebitError
from .engine_flags import DEVICES
from .values import size

if TYPE_CHECKING:
    from ...engine.files.local import LocalModel
    from ...kernels.backend import Backend


class ModelFacts(Struct):
    name: str
    path: str
    size: int  # bytes on disk, with its head, its mmproj and its import
    device: str
    runs: bool = True
    context: int | None = None  # the longest that fits; unknown until safetensors are imported
    reason: str | None = None  # why it does not run

    @property
    def verdict(self) -> str:
        if not self.runs:
            return f"no: {self.reason}"
        return f"yes, on {self.device}, " + (f"context {self.context}" if self.context else "once imported")


def add_device_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("where the models would run").add_argument
    add("--device", type=str.lower, choices=DEVICES, default="auto", help="default: auto")
    add("--device-memory", type=size, metavar="SIZE", help="default: all that the device has")


def facts_of(models: list[LocalModel], args: Namespace) -> list[ModelFacts]:
    from ...kernels import devices

    if not models:
        return []
    devices.log.setLevel(logging.WARNING)  # each verdict names the device
    try:
        with closing(devices.open_backend(args.device, threads=1)) as backend:
            return [_facts(model, backend, args.device_memory) for model in models]
    finally:
        devices.log.setLevel(logging.NOTSET)


def _facts(model: LocalModel, backend: Backend, device_memory: int | None) -> ModelFacts:
    from ...engine.files.importer.cache import imported_copy
    from ...engine.startup.prospect import check_importable, context_that_fits

    facts, gguf = ModelFacts(model.name, str(model.path), 0, backend.kind), None
    try:
        if gguf := imported_copy(model.path) if model.path.is_dir() else model.path:
            facts.context = context_that_fits(gguf, backend, device_memory)
        else:
            check_importable(model.path, backend, device_memory)
    except (SamebitError, OSError) as error:
        facts.runs, facts.reason = False, str(error).replace(f"{model.path.parent}/", "")
    for path in filter(None, {*model.files, model.head, model.mmproj, gguf}):
        with suppress(OSError):  # the reason names a missing shard
            facts.size += path.stat().st_size
    return facts
