"""Opens the files that the options name, and says what the bits of their replies depend on."""

from __future__ import annotations

from ...kernels.arithmetic import ARITHMETIC_VERSION
from ...kernels.backend import Backend
from ...kernels.storage import digest
from ..files.identity import identity_of
from ..files.model_file import ModelFile
from ..models.model import Model
from ..options import EngineOptions


def open_file(options: EngineOptions, refuse_zeros: bool = True) -> ModelFile:
    return ModelFile(options.model, refuse_zeros, options.extra_shards)


def open_model(options: EngineOptions, refuse_zeros: bool = True, file: ModelFile | None = None) -> Model:
    """`file` is the model's, if it is already open."""
    file = file or open_file(options, refuse_zeros)
    return Model(file, ModelFile(options.draft_model, refuse_zeros) if options.draft_model else None)


def fingerprint(model: Model, options: EngineOptions, backend: Backend) -> str:
    """Covers all that the bits depend on. Drafting, caching and batching are absent on purpose."""
    parts = identity_of(model.file), options.key_type, options.value_type, backend.identity
    return "fp_" + digest(str(ARITHMETIC_VERSION), *parts)[:16]


def encoder_fingerprint(file: ModelFile, backend: Backend) -> str:
    """An encoder has no cache whose types could matter."""
    return "fp_" + digest(str(ARITHMETIC_VERSION), identity_of(file), backend.identity)[:16]
