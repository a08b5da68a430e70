"""Whether a model can run here, decided before any device is opened."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ..files.model_file import ModelFile
from ..text.tokenizer import Tokenizer
from .model import Model


def check_supported(path: str | Path, extra_shards: Sequence[Path] = ()) -> None:
    """Raises Unsupported for a sound file that cannot run, and a plain SamebitError for a damaged one.

    It reads the headers and small tensors such as norms, and of the others a few kilobytes.
    """
    file = ModelFile(path, refuse_zeros=True, extra=extra_shards)
    Model(file)
    Tokenizer(file)
