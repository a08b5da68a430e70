"""Runs a tower by itself."""

from samebit.engine.files.model_file import ModelFile
from samebit.engine.vision.tower import ImageEncoder, Tower
from samebit.kernels.checks.rig import Rig


def encoder_on(backend, path, max_tokens):
    """Its buffers start as NaNs."""
    tower = Tower(ModelFile(path), max_tokens)
    return ImageEncoder(tower, backend, Rig(backend).compile(tower.programs))


def vectors(backend, encoder, pixels):
    encoding = encoder.start(pixels)
    encoding.finish()
    return backend.fetch(encoder.tower.out.take(encoding.tokens))()
