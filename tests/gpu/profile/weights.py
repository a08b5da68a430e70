"""A model of real shape with no file behind it, whose weights reach a device in a moment."""

import re
import tempfile
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from samebit.engine.files.model_file import ModelFile, Tensor
from samebit.engine.files.synthetic import SHAPES
from samebit.engine.files.synthetic.shapes import NemotronShape
from samebit.engine.files.synthetic.weights import Recipe, tensor_chunks
from samebit.engine.files.synthetic.write import describe, pending
from samebit.engine.files.writer import write_header
from samebit.engine.models.model import Model
from samebit.kernels.memory import Matrix

PERIOD = 2039  # rows. It is prime, so that no two experts are alike
EMBEDDING_STD = 64  # The token outweighs all layers, so routers spread tokens evenly, as in a draftable file


@dataclass(frozen=True, eq=False)
class RepeatingTensor(Tensor):
    recipe: Recipe

    @cached_property
    def _first_rows(self):
        recipe, rows = self.recipe, min(self.rows, PERIOD)
        if recipe.name == "token_embd.weight":
            recipe = replace(recipe, gain=EMBEDDING_STD * self.shape[-1] ** 0.5)
        chunks = tensor_chunks(replace(recipe, dims=(rows, self.shape[-1])), seed=0)
        data = np.concatenate([np.ascontiguousarray(chunk).reshape(-1).view(np.uint8) for chunk in chunks])
        return data.reshape(rows, -1)

    def read(self, first_row, count):
        return self._first_rows[np.arange(first_row, first_row + count) % PERIOD]


def _with_layers(shape, layers):
    if isinstance(shape, NemotronShape):
        return replace(shape, pattern=shape.pattern[:layers])
    return replace(shape, layers=min(layers, shape.layers))


def generated_model(name, layers=None):
    shape = _with_layers(SHAPES[name], layers) if layers else SHAPES[name]
    header, recipes = describe(name, shape, draftable=False)
    with tempfile.TemporaryDirectory() as folder:
        write_header(path := Path(folder) / "model.gguf", header, [pending(each, 0) for each in recipes])
        file = ModelFile(path)
    for recipe in recipes:
        file.tensors[recipe.name] = RepeatingTensor(**vars(file.tensors[recipe.name]), recipe=recipe)
    return Model(file)


def _role(matrix):
    """Equal for a matrix and its like in other layers."""
    form = (getattr(matrix, field.name) for field in fields(matrix))
    return re.sub(r"blk\.\d+", "", matrix.name), *(value for value in form if isinstance(value, int))


def load_alike(backend, weights):
    """Each matrix has memory of its own, but only the first in each role is generated."""
    firsts, device = {}, backend.device
    sources = {each: firsts.setdefault(_role(each), each) for each in weights if isinstance(each, Matrix)}
    copies = {each: backend.weight_bytes(each) for each, source in sources.items() if source is not each}
    backend.load([weight for weight in weights if weight not in copies])
    device.place(copies, device.owner)
    for matrix, nbytes in copies.items():
        device.driver.copy(device.addresses[matrix], device.addresses[sources[matrix]], nbytes)
