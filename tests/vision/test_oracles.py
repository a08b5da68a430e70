"""The towers of the shared oracles, whose files llama.cpp's converter wrote, against transformers."""

import json
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from samebit.kernels.devices import open_backend
from tests.rocm.fixtures import rocm, rocm_env  # noqa: F401
from tests.vision.towers import encoder_on, vectors

ORACLES = ["vision", "vision-gemma4"]


def check_oracle(shared, name, device, images=slice(None)):
    folder = shared / "models" / "oracle"
    oracle = json.loads((folder / f"{name}.json").read_text())
    tolerance = 2e-5 if device in ("cpu", "reference") else 4e-3  # GPUs round activations to f16
    with closing(open_backend(device)) as backend:
        encoder = encoder_on(backend, folder / oracle["mmproj"], 280)
        for file, image in list(oracle["images"].items())[images]:
            pixels = Image.open(folder / file).convert("RGB").resize(image["resized"], Image.BICUBIC)
            found, expected = vectors(backend, encoder, np.asarray(pixels)), np.array(image["embeddings"])
            assert (
                np.abs(found[image["embedding_rows"]] - expected).max() < tolerance * np.abs(expected).max()
            )
            assert np.linalg.norm(found, axis=1) == pytest.approx(image["embedding_norms"], rel=tolerance)


@pytest.mark.parametrize("name", ORACLES)
def test_an_images_vectors_are_the_oracles(shared, name, device):
    check_oracle(shared, name, device)


@pytest.mark.slow
def test_on_emulated_gfx1151(shared, rocm):  # noqa: F811
    """Gemma 4's smallest image has 2,268 patches, which take the emulator too long."""
    check_oracle(shared, "vision", "rocm", images=slice(1, 2))
