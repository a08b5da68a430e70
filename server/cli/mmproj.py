"""Chooses a server's vision tower. Only one that --mmproj names is worth a failed start."""

from __future__ import annotations

import logging
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ...kernels.errors import SamebitError

if TYPE_CHECKING:
    from ...engine.files.model_file import ModelFile
    from ...engine.options import EngineOptions
    from ...engine.vision.projector import Projector

log = logging.getLogger(__name__)


def with_tower(
    args: Namespace, options: EngineOptions, file: ModelFile
) -> tuple[EngineOptions, Projector | None]:
    """`options` are the flags' own, with the file that --mmproj names. The engine checks the rest of it."""
    from ...engine.files.mmproj import locate_mmproj
    from ..images.sizing import usual_tokens

    required, path = options.mmproj is not None, options.mmproj
    try:
        if args.mmproj is None:
            found = locate_mmproj(args.try_mmproj) if args.try_mmproj else own_tower(args.model, file)
            path = str(found) if found else None
        if not path:
            return options, None
        projector = _checked(path, file)
    except SamebitError as reason:
        if required:
            raise
        log.warning("serving text alone, with no mmproj: %s", reason)
        return options, None
    most = options.image_tokens or max(usual_tokens(projector), getattr(args, "image_min_tokens", None) or 0)
    tokens = projector.tile_tokens or most
    return replace(options, mmproj=path, mmproj_required=required, image_tokens=tokens), projector


def own_tower(name: str, file: ModelFile) -> Path | None:
    """That of the folder or repository `name`. None is looked for if the model has no tokens for images."""
    from ...engine.files.mmproj import own_mmproj

    return own_mmproj(name, file.path) if has_image_tokens(file) else None


def has_image_tokens(file: ModelFile) -> bool:
    from ..images.markers import made_for_images

    return made_for_images(_tokens(file))


def fetch_own_tower(name: str, model: Path) -> Path | None:
    """For commands that download ahead of a server, which will name any fault of the model itself."""
    from ...engine.files.model_file import ModelFile

    try:
        file = ModelFile(model)
    except SamebitError:
        return None
    try:
        return own_tower(name, file)
    except SamebitError as reason:
        log.warning("the model will see no images: %s", reason)
        return None


def _checked(path: str, file: ModelFile) -> Projector:
    from ...engine.files.model_file import ModelFile
    from ...engine.vision.projector import read_projector
    from ..images.markers import MARKERS

    projector = read_projector(ModelFile(path))
    if (width := file.metadata.get(f"{file.architecture}.embedding_length")) != projector.width:
        reason = f"its vectors are {projector.width} wide, and the model's {width}"
        raise SamebitError(f"{path} was not made for {file.path}: {reason}")
    if missing := MARKERS[projector.kind].missing_from(_tokens(file)):
        raise SamebitError(f"{path} was not made for {file.path}, which has no token {missing}")
    return projector


def _tokens(file: ModelFile) -> list[str]:
    tokens = file.metadata.get("tokenizer.ggml.tokens")
    return tokens if isinstance(tokens, list) else []
