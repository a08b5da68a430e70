"""Writes SmolVLM's vision tower as an mmproj file, under the names that llama.cpp's converter gives."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as TensorType
from msgspec import Struct, field
from numpy.typing import NDArray

from ....kernels.errors import SamebitError
from ..header import quoted
from ..progress import ByteProgress
from ..writer import PendingTensor, write_gguf
from . import layout
from .config import Positive, Size, read_config
from .weights import PIECE_VALUES, TOWER_PREFIXES, UnclaimedTensors

TILES_ON_A_SIDE = 4  # for a checkpoint that does not say


class _Tower(Struct):
    hidden_size: Size = 1152
    intermediate_size: Size = 3072
    num_hidden_layers: Size = 12
    num_attention_heads: Size = 16
    image_size: Size = 224
    patch_size: Size = 32
    layer_norm_eps: Positive = 1e-6
    hidden_act: str = "gelu_pytorch_tanh"


class _Config(Struct):
    vision_config: _Tower = field(default_factory=_Tower)
    scale_factor: Size = 2


class _Edge(Struct):
    longest_edge: Size | None = None


class _Preprocessor(Struct):
    image_mean: tuple[float, float, float] = (0.5, 0.5, 0.5)
    image_std: tuple[float, float, float] = (0.5, 0.5, 0.5)
    size: _Edge = field(default_factory=_Edge)


def convert_tower(folder: Path, path: Path) -> None:
    config, width = layout.read_json(folder / layout.CONFIG, _Config), read_config(folder).hidden_size
    if (activation := config.vision_config.hidden_act) != _Tower().hidden_act:
        raise SamebitError(f"cannot import {folder}: no support for a tower with {quoted(activation)}")
    source = UnclaimedTensors(folder, lambda name: name.startswith(TOWER_PREFIXES))
    tensors = [_tensor(source, *each) for each in _tensors(config, width)]
    source.check_all_claimed()
    header = _header(config, layout.read_json_if_there(folder / layout.PREPROCESSOR, _Preprocessor), width)
    with ByteProgress(desc="importing", total=sum(tensor.nbytes for tensor in tensors)) as bar:
        write_gguf(path, header, tensors, bar.update)


def _tensors(config: _Config, width: int) -> Iterator[tuple[str, str, tuple[int, ...]]]:
    """Each one's name, its name in the checkpoint, and its shape."""
    tower = config.vision_config
    hidden, ffn, patch = tower.hidden_size, tower.intermediate_size, tower.patch_size
    with_bias: dict[str, tuple[str, tuple[int, ...]]] = {
        "patch_embd": ("embeddings.patch_embedding", (hidden, 3, patch, patch)),
        "post_ln": ("post_layernorm", (hidden,)),
    }
    layer: dict[str, tuple[str, tuple[int, ...]]] = {
        **{f"ln{number}": (f"layer_norm{number}", (hidden,)) for number in (1, 2)},
        **{f"attn_{part}": (f"self_attn.{part}_proj", (hidden, hidden)) for part in ("q", "k", "v", "out")},
        "ffn_up": ("mlp.fc1", (ffn, hidden)),
        "ffn_down": ("mlp.fc2", (hidden, ffn)),
    }
    for index in range(tower.num_hidden_layers):
        for name, (source, shape) in layer.items():
            with_bias[f"blk.{index}.{name}"] = f"encoder.layers.{index}.{source}", shape
    for name, (source, shape) in with_bias.items():
        yield f"v.{name}.weight", f"vision_model.{source}.weight", shape
        yield f"v.{name}.bias", f"vision_model.{source}.bias", shape[:1]
    positions = (tower.image_size // patch) ** 2, hidden
    yield "v.position_embd.weight", "vision_model.embeddings.position_embedding.weight", positions
    merged = hidden * config.scale_factor**2
    yield "mm.model.fc.weight", "connector.modality_projection.proj.weight", (width, merged)


def _tensor(source: UnclaimedTensors, name: str, source_name: str, shape: tuple[int, ...]) -> PendingTensor:
    stored = source.claim(source_name, shape)
    exact = len(shape) == 1 or "_embd" in name

    def chunks() -> Iterator[NDArray[Any]]:
        for values in stored.pieces(PIECE_VALUES):
            if not exact and np.abs(values).max() > np.finfo(np.float16).max:
                raise SamebitError(f"{stored.path}: {source_name} has a value that F16 cannot hold")
            yield values if exact else values.astype(np.float16)

    return PendingTensor(name, TensorType.F32 if exact else TensorType.F16, shape, chunks)


def _header(config: _Config, preprocessor: _Preprocessor, width: int) -> gguf.GGUFWriter:
    tower, header = config.vision_config, gguf.GGUFWriter(None, "clip")
    header.add_type("mmproj")
    header.add_uint32("samebit.import_version", layout.IMPORT_VERSION)
    header.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    header.add_string("clip.projector_type", "idefics3")
    header.add_bool("clip.has_vision_encoder", True)
    header.add_bool("clip.use_gelu", True)
    sizes = {
        "projection_dim": width,
        "image_size": tower.image_size,
        "preproc_image_size": preprocessor.size.longest_edge or TILES_ON_A_SIDE * tower.image_size,
        "patch_size": tower.patch_size,
        "projector.scale_factor": config.scale_factor,
        "embedding_length": tower.hidden_size,
        "feed_forward_length": tower.intermediate_size,
        "block_count": tower.num_hidden_layers,
        "attention.head_count": tower.num_attention_heads,
    }
    for key, size in sizes.items():
        header.add_uint32(f"clip.vision.{key}", size)
    header.add_float32("clip.vision.attention.layer_norm_epsilon", tower.layer_norm_eps)
    header.add_array("clip.vision.image_mean", list(preprocessor.image_mean))
    header.add_array("clip.vision.image_std", list(preprocessor.image_std))
    return header
