"""Writes a generated model's file, from its family's keys and tensors."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import gguf

from ....kernels.storage import replacing
from ..writer import PendingTensor, write_gguf, write_header, write_tensor
from . import dense, gemma3, gemma4, glm, gpt_oss, lfm2, nemotron, qwen, qwen_next
from .keys import add_tokenizer
from .shapes import (
    SHAPES,
    DenseShape,
    FlashNextShape,
    Gemma3Shape,
    Gemma4Shape,
    GlmShape,
    GptOssShape,
    Lfm2Shape,
    ModelShape,
    NemotronShape,
    Qwen3NextShape,
    Shape,
)
from .weights import Recipe, tensor_chunks


def write_model(
    shape: str, path: str | Path, seed: int = 0, draftable: bool = False, sees: bool = False
) -> None:
    """With `sees`, its vocabulary has the tokens that go around an image."""
    with replacing(Path(path)) as unfinished:
        write_gguf(unfinished, *_contents(shape, seed, draftable, sees))


def write_header_only(shape: str, path: str | Path) -> None:
    """A sparse file whose weights are all zero: enough to compile kernels and to plan memory."""
    header, tensors = _contents(shape, seed=0, draftable=False)
    with replacing(Path(path)) as unfinished:
        for tensor, offset in zip(tensors, write_header(unfinished, header, tensors), strict=True):
            if tensor.name == "rope_freqs.weight":  # kernels are compiled for its values
                write_tensor(unfinished, tensor, offset)


def _contents(
    name: str, seed: int, draftable: bool, sees: bool = False
) -> tuple[gguf.GGUFWriter, list[PendingTensor]]:
    header, recipes = describe(name, SHAPES[name], draftable)
    add_tokenizer(header, SHAPES[name].vocab, sees)
    return header, [pending(recipe, seed) for recipe in recipes]


def pending(recipe: Recipe, seed: int) -> PendingTensor:
    return PendingTensor(recipe.name, recipe.quant, recipe.dims, partial(tensor_chunks, recipe, seed))


def describe(name: str, shape: Shape, draftable: bool) -> tuple[gguf.GGUFWriter, list[Recipe]]:
    """All but the vocabulary. Only a model with an MTP head can be made draftable."""
    title = f"synthetic-{name}"
    match shape:
        case Gemma3Shape():
            header, recipes = gemma3.header(shape), gemma3.recipes(shape)
        case Gemma4Shape():
            header, recipes = gemma4.header(shape), gemma4.recipes(shape)
        case GptOssShape():
            header, recipes = gpt_oss.header(shape), gpt_oss.recipes(shape)
        case GlmShape():
            header, recipes = glm.header(shape), glm.recipes(shape, draftable)
        case DenseShape():
            header, recipes = dense.header(shape), dense.recipes(shape)
        case Lfm2Shape():
            header, recipes = lfm2.header(shape), lfm2.recipes(shape)
        case NemotronShape():
            header, recipes = nemotron.header(shape), nemotron.recipes(shape, draftable)
        case Qwen3NextShape():
            header = qwen.header("qwen3next", title, shape)
            recipes = qwen_next.next_recipes(shape, draftable)
        case FlashNextShape():
            header = qwen.header("qwen4exp", title, shape)
            recipes = qwen_next.flash_recipes(shape, draftable)
            qwen_next.add_flash_keys(header, shape)
        case ModelShape():
            header = qwen.header("qwen35moe" if shape.experts else "qwen35", title, shape)
            recipes = qwen.recipes(shape, draftable)
    if not isinstance(shape, ModelShape):
        header.add_name(title)
    return header, list(recipes)
