"""The vision tower that goes with a generated model: an mmproj file in F16."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Quant
from numpy.typing import NDArray

from ....kernels.errors import SamebitError
from ....kernels.storage import replacing
from ..writer import PendingTensor, write_gguf, write_header
from .shapes import SHAPES

PATCH, QWEN_MERGE, GEMMA_MERGE = 16, 2, 3

Parts = dict[str, tuple[int, ...]]  # tensors' shapes, by name


@dataclass(frozen=True)
class TowerShape:
    kind: str
    layers: int
    hidden: int
    ffn: int
    heads: int
    positions: int  # along a side of the position table
    clamped: bool = False


_QWEN_LARGE = TowerShape("qwen3vl_merger", 27, 1152, 4304, 16, 48)
_QWEN_MEDIUM = TowerShape("qwen3vl_merger", 24, 1024, 4096, 16, 48)
_GEMMA_LARGE = TowerShape("gemma4v", 27, 1152, 4304, 16, 10_240)
_GEMMA_SMALL = TowerShape("gemma4v", 16, 768, 3072, 12, 10_240, clamped=True)
TOWERS = {
    "0.8b": TowerShape("qwen3vl_merger", 12, 768, 3072, 12, 48),
    **dict.fromkeys(("2b", "4b"), _QWEN_MEDIUM),
    **dict.fromkeys(("9b", "27b", "35b-a3b", "flash-next", "flash-next-32"), _QWEN_LARGE),
    **dict.fromkeys(("gemma4-e2b", "gemma4-e4b"), _GEMMA_SMALL),
    "gemma4-12b": TowerShape("gemma4uv", 0, 3840, 0, 0, 1120),
    **dict.fromkeys(("gemma4-26b-a4b", "gemma4-31b"), _GEMMA_LARGE),
    # As awkward as the large ones: heads of 72, and an FFN that is no multiple of 32.
    **dict.fromkeys(
        ("tiny", "tiny-moe", "tiny-deep", "tiny-deep-moe", "tiny-flash-next"),
        TowerShape("qwen3vl_merger", 2, 288, 176, 4, 12),
    ),
    "tiny-gemma4": TowerShape("gemma4v", 2, 288, 176, 4, 1024),
    "tiny-gemma4-e": TowerShape("gemma4v", 2, 288, 176, 4, 1024, clamped=True),
    "tiny-gemma4-moe": TowerShape("gemma4uv", 0, 96, 0, 0, 1120),
}


def write_mmproj(model: str, path: str | Path, seed: int = 0, header_only: bool = False) -> None:
    """With `header_only`, a sparse file whose weights are all zero."""
    if model not in TOWERS:
        raise SamebitError(f"the shape {model} has no vision tower")
    shape, width, tensors = TOWERS[model], SHAPES[model].hidden, []
    parts = {"qwen3vl_merger": _qwen, "gemma4v": _gemma4, "gemma4uv": _gemma4_embedder}[shape.kind]
    for name, dims in parts(shape, width).items():
        kind = Quant.F16 if len(dims) > 1 and "position" not in name else Quant.F32
        tensors.append(PendingTensor(name, kind, dims, partial(_values, name, kind, dims, seed)))
    with replacing(Path(path)) as unfinished:
        (write_header if header_only else write_gguf)(unfinished, _header(model, shape, width), tensors)


def _weights(parts: Parts, biased: bool = False) -> Parts:
    biases = {f"{name}.bias": dims[:1] for name, dims in parts.items() if biased}
    return {f"{name}.weight": dims for name, dims in parts.items()} | biases


def _in_each_layer(shape: TowerShape, block: Parts) -> Parts:
    return {f"v.blk.{layer}.{name}": dims for layer in range(shape.layers) for name, dims in block.items()}


def _qwen(shape: TowerShape, width: int) -> Parts:
    hidden, merged = shape.hidden, QWEN_MERGE**2 * shape.hidden
    kernel = hidden, 3, PATCH, PATCH
    block: Parts = {
        "ln1": (hidden,),
        "attn_qkv": (3 * hidden, hidden),
        "attn_out": (hidden, hidden),
        "ln2": (hidden,),
        "ffn_up": (shape.ffn, hidden),
        "ffn_down": (hidden, shape.ffn),
    }
    ends: Parts = {
        "v.patch_embd": kernel,
        "v.post_ln": (hidden,),
        "mm.0": (merged, merged),
        "mm.2": (width, merged),
    }
    unbiased: Parts = {
        "v.position_embd.weight": (shape.positions**2, hidden),
        "v.patch_embd.weight.1": kernel,
    }
    return unbiased | _weights(ends | _in_each_layer(shape, block), biased=True)


def _gemma4_ends(shape: TowerShape, width: int) -> Parts:
    return _weights(
        {"v.position_embd": (2, shape.positions, shape.hidden), "mm.input_projection": (width, shape.hidden)}
    )


def _gemma4(shape: TowerShape, width: int) -> Parts:
    hidden = shape.hidden
    matrices: Parts = {f"attn_{part}": (hidden, hidden) for part in ("q", "k", "v", "out")}
    matrices |= {
        "ffn_gate": (shape.ffn, hidden),
        "ffn_up": (shape.ffn, hidden),
        "ffn_down": (hidden, shape.ffn),
    }
    norms: Parts = dict.fromkeys(("ln1", "ln2", "attn_post_norm", "ffn_post_norm"), (hidden,))
    norms |= dict.fromkeys(("attn_q_norm", "attn_k_norm"), (hidden // shape.heads,))
    block, ends = _weights(matrices | norms), _gemma4_ends(shape, width)
    if shape.clamped:
        bounds = "input_min", "input_max", "output_min", "output_max"
        block |= {f"{matrix}.{bound}": (1,) for matrix in matrices for bound in bounds}
    else:
        ends |= {"v.std_bias": (hidden,), "v.std_scale": (hidden,)}
    return {"v.patch_embd.weight": (hidden, 3, PATCH, PATCH), **_in_each_layer(shape, block), **ends}


def _gemma4_embedder(shape: TowerShape, width: int) -> Parts:
    values = 3 * (GEMMA_MERGE * PATCH) ** 2
    parts: Parts = {"v.patch_norm.1": (values,), "v.patch_embd": (shape.hidden, values)}
    parts |= dict.fromkeys(("v.patch_norm.2", "v.patch_norm.3"), (shape.hidden,))
    return _weights(parts, biased=True) | _gemma4_ends(shape, width)


def _values(name: str, kind: Quant, dims: tuple[int, ...], seed: int) -> Iterator[NDArray[Any]]:
    noise = 2 * np.random.Generator(np.random.SFC64([seed, *name.encode()])).random(dims, np.float32) - 1
    if kind == Quant.F16:
        yield (noise * math.sqrt(3 / math.prod(dims[1:]))).astype(np.float16)
    elif name.endswith(("_min", "_max")):
        yield 0.2 * noise + (3 if name.endswith("_max") else -3)
    elif name.endswith(("q_norm.weight", "k_norm.weight")):  # Gemma 4 has no other scale for its scores
        yield (0.2 * noise + 1) * dims[0] ** -0.25
    else:
        is_gain = len(dims) == 1 and name.endswith((".weight", "_scale"))
        yield 0.2 * noise + is_gain


def _header(model: str, shape: TowerShape, width: int) -> gguf.GGUFWriter:
    header, is_qwen = gguf.GGUFWriter(None, "clip"), shape.kind == "qwen3vl_merger"
    header.add_type("mmproj")
    header.add_name(f"synthetic-{model}")
    header.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    header.add_string("clip.projector_type", shape.kind)
    header.add_bool("clip.has_vision_encoder", True)
    header.add_bool("clip.use_gelu", True)
    sizes = {
        "projection_dim": width,
        "image_size": shape.positions * PATCH if is_qwen else 224,
        "patch_size": PATCH,
        "embedding_length": shape.hidden,
        "feed_forward_length": shape.ffn,
        "block_count": shape.layers,
        "attention.head_count": shape.heads,
    }
    for key, size in sizes.items():
        header.add_uint32(f"clip.vision.{key}", size)
    header.add_float32("clip.vision.attention.layer_norm_epsilon", 1e-6)
    header.add_array("clip.vision.image_mean", [0.5 if is_qwen else 0.0] * 3)
    header.add_array("clip.vision.image_std", [0.5 if is_qwen else 1.0] * 3)
    if is_qwen:
        header.add_uint32("clip.vision.spatial_merge_size", QWEN_MERGE)
        header.add_array("clip.vision.is_deepstack_layers", [False] * shape.layers)
    return header
