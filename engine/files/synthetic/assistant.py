"""A generated assistant for a Gemma 4 shape. It costs what a real one costs, and is almost never right."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from ....kernels.errors import SamebitError
from ....kernels.storage import replacing
from ..writer import PendingTensor, write_gguf
from . import gemma4
from .keys import add_tokenizer
from .shapes import SHAPES, Gemma4Shape
from .weights import Recipe, matrix, tensor_chunks

ARCHITECTURE, LAYERS = "gemma4-assistant", 4


def write_assistant(name: str, path: str | Path, seed: int = 0) -> None:
    trunk = SHAPES[name]
    if not isinstance(trunk, Gemma4Shape):
        raise SamebitError(f"{name} has no assistant: only Gemma 4 does")
    width = min(256 if trunk.layer_input else 1024, trunk.hidden // 2)
    shape = replace(trunk, layers=LAYERS, period=LAYERS, sharing_layers=LAYERS, hidden=width, ffn=8 * width)
    shape = replace(shape, sharing_ffn=0, layer_input=0, experts=0)
    header = gemma4.header(shape, ARCHITECTURE)
    header.add_name(f"synthetic-{name}-assistant")
    header.add_nextn_predict_layers(LAYERS)
    header.add_uint32(f"{ARCHITECTURE}.embedding_length_out", trunk.hidden)
    add_tokenizer(header, shape.vocab)
    tensors = [
        PendingTensor(recipe.name, recipe.quant, recipe.dims, partial(tensor_chunks, recipe, seed))
        for recipe in _recipes(shape, trunk.hidden)
    ]
    with replacing(Path(path)) as unfinished:
        write_gguf(unfinished, header, tensors)


def _recipes(shape: Gemma4Shape, trunk_width: int) -> Iterator[Recipe]:
    yield from gemma4.recipes(shape)
    yield matrix("nextn.pre_projection", shape.hidden, 2 * trunk_width)
    yield matrix("nextn.post_projection", trunk_width, shape.hidden)
