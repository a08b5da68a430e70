"""Whether a model can run here, decided before any device is opened."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ..encoders.bert import Bert
from ..files.model_file import ModelFile
from ..text.tokenizer import Tokenizer
from .config import read_config
from .model import Model
from .source import Source


def check_supported(path: str | Path, extra_shards: Sequence[Path] = ()) -> None:
    """Raises Unsupported for a sound file that cannot run, and a plain SamebitError for a damaged one.

    It reads the headers and small tensors such as norms, and of the others a few kilobytes.
    """
    file = ModelFile(path, refuse_zeros=True, extra=extra_shards)
    Bert(file) if file.is_encoder else Model(file)
    Tokenizer(file)


def check_settings(file: ModelFile) -> None:
    """The commonest refusals, quickly."""
    Bert(file) if file.is_encoder else read_config(Source(file))
