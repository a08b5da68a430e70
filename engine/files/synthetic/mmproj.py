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

from ....kernels.storage import replacing
from ..writer import PendingTensor, write_gguf, write_header
from .shapes import SHAPES

PATCH, MERGE = 16, 2


@dataclass(frozen=True)
class TowerShape:
    layers: int
    hidden: int
    ffn: int
    heads: int
    positions: int = 48  # along a side of the position table


_TINY = TowerShape(2, 288, 176, 4, positions=12)  # as awkward as the large one: heads of 72, and 5.5 x 32
_SMALL, _MEDIUM, _LARGE = (
    TowerShape(12, 768, 3072, 12),
    TowerShape(24, 1024, 4096, 16),
    TowerShape(27, 1152, 4304, 16),
)


def _tower_of(model: str) -> TowerShape:
    if model.startswith("tiny"):
        return _TINY
    return {"0.8b": _SMALL, "2b": _MEDIUM, "4b": _MEDIUM}.get(model, _LARGE)


def write_mmproj(model: str, path: str | Path, seed: int = 0, header_only: bool = False) -> None:
    """With `header_only`, a sparse file whose weights are all zero."""
    shape, width = _tower_of(model), SHAPES[model].hidden
    tensors = [
        PendingTensor(name, kind, dims, partial(_values, name, kind, dims, seed))
        for name, kind, dims in _tensors(shape, width)
    ]
    with replacing(Path(path)) as unfinished:
        (write_header if header_only else write_gguf)(unfinished, _header(model, shape, width), tensors)


def _tensors(shape: TowerShape, width: int) -> Iterator[tuple[str, Quant, tuple[int, ...]]]:
    hidden, merged = shape.hidden, MERGE * MERGE * shape.hidden
    parts: dict[str, tuple[int, ...]] = {"v.patch_embd": (hidden, 3, PATCH, PATCH)}
    for layer in range(shape.layers):
        block = {
            "ln1": (hidden,),
            "attn_qkv": (3 * hidden, hidden),
            "attn_out": (hidden, hidden),
            "ln2": (hidden,),
            "ffn_up": (shape.ffn, hidden),
            "ffn_down": (hidden, shape.ffn),
        }
        parts |= {f"v.blk.{layer}.{name}": dims for name, dims in block.items()}
    parts |= {"v.post_ln": (hidden,), "mm.0": (merged, merged), "mm.2": (width, merged)}
    yield "v.position_embd.weight", Quant.F32, (shape.positions**2, hidden)
    yield "v.patch_embd.weight.1", Quant.F16, parts["v.patch_embd"]
    for name, dims in parts.items():
        yield f"{name}.weight", Quant.F16 if len(dims) > 1 else Quant.F32, dims
        yield f"{name}.bias", Quant.F32, dims[:1]


def _values(name: str, kind: Quant, dims: tuple[int, ...], seed: int) -> Iterator[NDArray[Any]]:
    noise = 2 * np.random.Generator(np.random.SFC64([seed, *name.encode()])).random(dims, np.float32) - 1
    if kind == Quant.F16:
        yield (noise * math.sqrt(3 / math.prod(dims[1:]))).astype(np.float16)
    else:
        is_gain = len(dims) == 1 and name.endswith(".weight")
        yield 0.2 * noise + is_gain


def _header(model: str, shape: TowerShape, width: int) -> gguf.GGUFWriter:
    header = gguf.GGUFWriter(None, "clip")
    header.add_type("mmproj")
    header.add_name(f"synthetic-{model}")
    header.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    header.add_string("clip.projector_type", "qwen3vl_merger")
    header.add_bool("clip.has_vision_encoder", True)
    header.add_bool("clip.use_gelu", True)
    sizes = {
        "projection_dim": width,
        "image_size": shape.positions * PATCH,
        "patch_size": PATCH,
        "spatial_merge_size": MERGE,
        "embedding_length": shape.hidden,
        "feed_forward_length": shape.ffn,
        "block_count": shape.layers,
        "attention.head_count": shape.heads,
    }
    for key, size in sizes.items():
        header.add_uint32(f"clip.vision.{key}", size)
    header.add_float32("clip.vision.attention.layer_norm_epsilon", 1e-6)
    header.add_array("clip.vision.image_mean", [0.5] * 3)
    header.add_array("clip.vision.image_std", [0.5] * 3)
    header.add_array("clip.vision.is_deepstack_layers", [False] * shape.layers)
    return header
