"""How a generated tensor is described, and its contents."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Quant
from numpy.typing import NDArray

from ....kernels.arithmetic import log
from .shapes import GlmShape, ModelShape, NemotronShape

EMBEDDING_STD, CONTEXT_SHARE = 8.0, 0.25  # in draftable files; a larger share lowers the acceptance
CHUNK_BYTES = 1 << 20  # generated at a time. It stays in cache, and threads seldom wait for the interpreter


@dataclass(frozen=True)
class Recipe:
    name: str
    dims: tuple[int, ...]  # numpy order: the input dimension is last
    quant: Quant = Quant.F32
    span: tuple[float, float] | None = None  # uniform range; None means variance 1 / fan-in
    gain: float = 1.0  # multiplies the standard deviation of a quantised tensor
    twin: str = ""  # the tensor whose random numbers this one repeats
    data: NDArray[Any] | None = None  # exact contents, in place of random ones


def norm(name: str, size: int, gain: float = 1.0) -> Recipe:
    return Recipe(f"{name}.weight", (size,), span=(0.8 * gain, 1.2 * gain))


def matrix(name: str, *dims: int, quant: Quant = Quant.Q4_K) -> Recipe:
    """Rows that are no whole number of large blocks take a small-block type, as llama.cpp gives them."""
    if dims[-1] % gguf.QK_K:
        quant = {Quant.Q4_K: Quant.Q5_0, Quant.Q6_K: Quant.Q8_0}.get(quant, quant)
    return Recipe(f"{name}.weight", dims, quant)


def sensitive_quant(block: int, blocks: int) -> Quant:
    """Q4_K_M gives V and down projections Q6_K in the outer eighths and every third block."""
    inner = range(blocks // 8, 7 * blocks // 8)
    return Quant.Q4_K if block in inner and block not in inner[2::3] else Quant.Q6_K


def next_token_recipes(prefix: str, hidden: int) -> Iterator[Recipe]:
    """What an MTP block has beyond a layer's tensors."""
    yield matrix(prefix + "nextn.eh_proj", hidden, 2 * hidden)
    yield norm(prefix + "nextn.enorm", hidden)
    yield norm(prefix + "nextn.hnorm", hidden)
    yield norm(prefix + "nextn.shared_head_norm", hidden, 3.0)


def end_recipes(vocab: int, hidden: int, tied: bool = False) -> Iterator[Recipe]:
    yield matrix("token_embd", vocab, hidden, quant=Quant.Q6_K if tied else Quant.Q4_K)
    yield norm("output_norm", hidden, 3.0)  # logits with a standard deviation near 3
    if not tied:
        yield matrix("output", vocab, hidden, quant=Quant.Q6_K)


def embedding_passthrough(hidden: int) -> NDArray[Any]:
    """The matrix [I, 0] as Q4_K blocks: scale 1 in every sub-block, code 1 on the diagonal."""
    blocks = np.zeros((hidden, 2 * hidden // gguf.QK_K, 144), np.uint8)
    blocks.view(np.float16)[..., 0] = 1.0
    blocks[..., 4:8] = blocks[..., 12:16] = 1
    row = np.arange(hidden)
    block, column = np.divmod(row, gguf.QK_K)
    blocks[row, block, 16 + column // 64 * 32 + column % 32] = np.where(column % 64 < 32, 1, 16)
    return blocks


def make_draftable(recipe: Recipe, shape: ModelShape | GlmShape | NemotronShape, repeated: int = 0) -> Recipe:
    """Let the embedding and one layer's FFN dominate the residual; the MTP block repeats both."""
    block, _, kind = recipe.name.removesuffix(".weight").rpartition(".")
    if block in (f"blk.{repeated}", f"blk.{shape.layers}") and kind.startswith(("ffn_", "post_attention")):
        gain = 3 * EMBEDDING_STD if kind.startswith("ffn_down") else 1.0
        return replace(recipe, twin=f"blk.{repeated}.{kind}.weight", gain=gain)
    if kind == "token_embd":
        return replace(recipe, gain=EMBEDDING_STD * shape.hidden**0.5)
    if kind in ("attn_output", "ssm_out") or kind.startswith("ffn_down"):
        return replace(recipe, gain=CONTEXT_SHARE * EMBEDDING_STD / shape.layers**0.5)
    if kind == "enorm":
        return replace(recipe, span=(EMBEDDING_STD, EMBEDDING_STD))
    if kind == "eh_proj":
        return replace(recipe, data=embedding_passthrough(shape.hidden))
    if kind in ("output_norm", "shared_head_norm"):
        # The signs keep a tied head from predicting its own input token for ever.
        signs = np.random.default_rng(0).choice([-3.0, 3.0], shape.hidden).astype(np.float32)
        return replace(recipe, data=signs / (EMBEDDING_STD * shape.hidden**0.5) if shape.tied else signs)
    return recipe


def random_blocks(quant: Quant, count: int, std: float, rng: np.random.Generator) -> NDArray[Any]:
    """Random bytes, with each block's scales set so its weights have mean 0 and the given std."""
    size = gguf.GGML_QUANT_SIZES[quant][1]
    raw = rng.bit_generator.random_raw(-(-count * size // 8))
    blocks: NDArray[np.uint8] = raw.view(np.uint8)[: count * size].reshape(count, size)
    if quant == Quant.MXFP4:  # 2 ** (exponent - 127) * code (rms 2.93)
        blocks[:, 0] = 127 + round(log(std / 2.93) / log(2))
        return blocks
    halves = blocks.view(np.float16)
    if quant in (Quant.Q8_0, Quant.Q5_0):  # d * centred code (rms 73.9 or 9.25), whose mean d's sign cancels
        halves[:, 0] = std / (73.9 if quant == Quant.Q8_0 else 9.25)
        halves[::2, 0] *= -1
        return blocks
    if quant == Quant.Q6_K:  # d * int8 scale (rms 73.9) * centred 6-bit code (rms 18.5)
        halves[:, -1] = std / (73.9 * 18.5)
        return blocks
    d = std / (36.5 * 4.61)  # Q4_K: d * 6-bit scale (rms 36.5) * code (std 4.61) - dmin * min
    halves[:, 0], halves[:, 1] = d, 7.5 * d
    # Each min differs from its scale in the two lowest bits only, which centres the weights.
    words = blocks.view(np.uint32)
    words[:, 2] = words[:, 1] ^ (words[:, 2] & 0x03030303)
    words[:, 3] = (words[:, 3] & 0x3F3F3F3F) | ((words[:, 3] & 0x0C0C0C0C) << 4)
    return blocks


def tensor_chunks(recipe: Recipe, seed: int) -> Iterator[NDArray[Any]]:
    if recipe.data is not None:
        yield recipe.data
        return
    rng = np.random.Generator(np.random.SFC64([seed, *(recipe.twin or recipe.name).encode()]))
    std = recipe.gain * recipe.dims[-1] ** -0.5
    if recipe.quant in (Quant.F32, Quant.BF16):
        low, high = recipe.span or (-math.sqrt(3) * std, math.sqrt(3) * std)
        yield gguf.quantize(rng.uniform(low, high, recipe.dims).astype(np.float32), recipe.quant)
        return
    block, size = gguf.GGML_QUANT_SIZES[recipe.quant]
    count = math.prod(recipe.dims) // block
    # Damp the head's byte-token rows: a stray UTF-8 fragment makes llama-server answer HTTP 500.
    is_head = recipe.quant in (Quant.Q6_K, Quant.Q8_0) and not recipe.name.startswith("blk.")
    quiet = 256 * recipe.dims[-1] // block if is_head else 0
    if quiet:
        yield random_blocks(recipe.quant, quiet, std / 4, rng)
    step = CHUNK_BYTES // size // 8 * 8  # whole random words, so that the bytes do not depend on it
    for start in range(quiet, count, step):
        yield random_blocks(recipe.quant, min(step, count - start), std, rng)
