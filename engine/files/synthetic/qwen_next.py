"""Generated Qwen3-Next and Flash-Next models: Qwen3.5's keys and tensors, and where they differ."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import gguf
from gguf import GGMLQuantizationType as Quant
from gguf import GGUFValueType as ValueType

from . import qwen
from .shapes import CONV_KERNEL, FlashNextShape, ModelShape
from .weights import Recipe, matrix, norm

STREAMS, KEY_BLOCK, INDEX_HEADS, INDEX_DIM = 4, 4, 4, 128
NGRAM_HEADS = 8  # for bigrams, and as many for trigrams
MULTIPLIERS = (23_456_789_012_345, 31_415_926_535_897, 27_182_818_284_591)
# The model's own norms, which its streams' take the place of.
STREAM_GATES = {
    "attn_norm": "hc_attn",
    "post_attention_norm": "hc_ffn",
    "output_norm": "output_hc",
    "shared_head_norm": "hc_head",
}


def _split(recipe: Recipe) -> tuple[str, str]:
    """The prefix of its name, and its kind."""
    block, dot, kind = recipe.name.removesuffix(".weight").rpartition(".")
    return block + dot, kind


def next_recipes(shape: ModelShape, draftable: bool) -> Iterator[Recipe]:
    for recipe in qwen.recipes(shape, draftable):
        prefix, kind = _split(recipe)
        if kind == "ssm_beta":
            yield matrix(prefix + "ssm_ba", 2 * shape.gdn_v_heads, shape.hidden)
        elif kind != "ssm_alpha":
            yield recipe


def _head_sizes(shape: FlashNextShape) -> list[int]:
    return [shape.ngram_rows + 2 * head + 1 for head in range(2 * NGRAM_HEADS)]


def add_flash_keys(header: gguf.GGUFWriter, shape: FlashNextShape) -> None:
    attends = [(layer + 1) % shape.interval == 0 for layer in range(shape.layers)] + [True]
    sizes = _head_sizes(shape)
    integers = {
        "hyper_connection.count": STREAMS,
        "hyper_connection.low_rank": shape.low_rank,
        "attention.indexer.head_count": INDEX_HEADS,
        "attention.indexer.key_length": INDEX_DIM,
        "attention.indexer.top_k": shape.top_k,
        "ple.ngram_size": len(MULTIPLIERS),
        "ple.heads_per_ngram": NGRAM_HEADS,
        "ple.conv_kernel": CONV_KERNEL,
        "ple.eos_token_id": shape.vocab - 276,
        "embedding_length_per_layer_input": shape.hidden // len(sizes),
    }
    for key, value in integers.items():
        header.add_uint32(f"{header.arch}.{key}", value)
    header.add_array(f"{header.arch}.attention.compress_ratios", [KEY_BLOCK * each for each in attends])
    header.add_array(f"{header.arch}.ple.layers", [shape.ngram_layer])
    offsets = [sum(sizes[:head]) for head in range(len(sizes))]
    wide = {"layer_multipliers": list(MULTIPLIERS), "head_offsets": offsets, "head_vocab_sizes": sizes}
    for key, values in wide.items():
        header.add_key_value(f"{header.arch}.ple.{key}", values, ValueType.ARRAY, ValueType.UINT64)


def _stream_gates(name: str, shape: FlashNextShape, plain_norm: Recipe, draftable: bool) -> Iterator[Recipe]:
    """They halve their input on average. In a draftable model, the head's repeat those that it imitates."""
    wide, kind = STREAMS * shape.hidden, name.rpartition(".")[2]
    low, high = plain_norm.span or (1.0, 1.0)
    gain = Recipe(f"{name}_norm.weight", (wide,), span=(2 * low, 2 * high))
    if plain_norm.data is not None:
        gain = replace(gain, data=(2 * plain_norm.data)[None].repeat(STREAMS, 0))
    ends = kind in ("output_hc", "hc_head")
    down = matrix(f"{name}_down{'' if ends else '_inject'}", shape.low_rank + (0 if ends else STREAMS), wide)
    twin = "output_hc" if ends else "blk.0.hc_ffn" if plain_norm.twin else ""
    for recipe in (gain, down, matrix(f"{name}_up", wide, shape.low_rank)):
        yield replace(recipe, twin=recipe.name.replace(name, twin)) if draftable and twin else recipe


def flash_recipes(shape: FlashNextShape, draftable: bool) -> Iterator[Recipe]:
    hidden, wide = shape.hidden, STREAMS * shape.hidden
    for recipe in qwen.recipes(shape, draftable):
        prefix, kind = _split(recipe)
        if kind in STREAM_GATES:
            yield from _stream_gates(prefix + STREAM_GATES[kind], shape, recipe, draftable)
            continue
        yield replace(recipe, dims=(wide,)) if kind == "hnorm" else recipe
        if kind == "attn_output":
            for part, heads in (("q", INDEX_HEADS), ("k", 1)):
                yield matrix(f"{prefix}indexer.{part}_proj", heads * INDEX_DIM, hidden, quant=Quant.BF16)
                yield norm(f"{prefix}indexer.{part}_norm", INDEX_DIM)
    prefix, sizes = f"blk.{shape.ngram_layer}.", _head_sizes(shape)
    yield matrix(prefix + "ple_key", wide, hidden)
    yield matrix(prefix + "ple_value", hidden, hidden)
    for part in ("key", "query", "conv"):
        yield norm(f"{prefix}ple_norm_{part}", wide)
    yield matrix(prefix + "ple_conv1d", wide, CONV_KERNEL, quant=Quant.F32)
    columns = hidden // len(sizes)
    yield Recipe("per_layer_token_embd.weight", (sum(sizes), columns), Quant.Q5_0, gain=columns**0.5)
