"""Whether a model would run on a device, from its headers alone. Nothing is loaded."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ...kernels.backend import Backend
from ...kernels.errors import SamebitError
from ..cache.pool import Pools
from ..encoders.bert import Bert
from ..encoders.layout import EncoderLayout, refuse_too_large
from ..files.importer import layout
from ..files.locate import check_config
from ..files.model_file import ModelFile
from ..options import EngineOptions
from ..text.tokenizer import Tokenizer
from .limits import wanted_limits
from .loading import footprint_of
from .memory_plan import fit, size_text
from .opening import open_model
from .programs import Programs

Q8_0_SHARE = 8.5 / 16  # of a 16-bit model's size


def context_that_fits(path: Path, backend: Backend, device_memory: int | None) -> int:
    """With the default flags, in all of the device's memory. Raises SamebitError if the model cannot run."""
    memory = backend.memory()
    options = EngineOptions(model=str(path), device_memory=device_memory or memory.total)
    file = ModelFile(path, refuse_zeros=True)
    if file.is_encoder:
        encoder = EncoderLayout(Bert(file), options, backend.kind)
        Tokenizer(file)
        refuse_too_large(encoder.memory(backend), device_memory or memory.total)
        return encoder.context
    model = open_model(options, file=file)
    Tokenizer(file)
    wanted = wanted_limits(model, options, backend.kind).without_large_steps()
    footprint = footprint_of(Programs(model, options, wanted, Pools.measuring()), backend)
    return fit(replace(wanted, stateful=footprint.state > 0), options, footprint, memory).context


def check_importable(folder: Path, backend: Backend, device_memory: int | None) -> None:
    """For safetensors that are not yet imported, only the configuration and the size can be judged."""
    check_config(folder)
    weights = round(Q8_0_SHARE * sum((folder / name).stat().st_size for name in layout.weight_files(folder)))
    if weights > (available := device_memory or backend.memory().total):
        raise SamebitError(
            f"the model does not fit: its weights would take about {size_text(weights)}, and"
            f" {size_text(available)} is available"
        )
