"""What an mmproj file's header says about its tower. It needs no device, and reads no weights."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from ...kernels.errors import SamebitError
from ..files.header import quoted
from ..files.model_file import ModelFile
from ..models.source import Source

ProjectorKind = Literal["qwen3vl_merger", "idefics3", "gemma3", "gemma4v", "gemma4uv"]
KINDS: tuple[ProjectorKind, ...] = get_args(ProjectorKind)

QWEN_LEAST_TOKENS, QWEN_USUAL_TOKENS, QWEN_MOST_TOKENS = 64, 4096, 16384  # for one image
GEMMA_BUDGETS, GEMMA_USUAL_TOKENS = (70, 140, 280, 560, 1120), 280  # those that it was trained with

_USUAL_MERGE = {"qwen3vl_merger": 2, "idefics3": 4, "gemma3": 4, "gemma4v": 3, "gemma4uv": 3}


@dataclass(frozen=True)
class Projector:
    kind: ProjectorKind
    patch: int  # a patch's side, in pixels
    merge: int  # a token's side, in patches
    tile: int  # the side of every input, in pixels; 0 if any multiples of `token_side` will do
    longest_side: int  # to which SmolVLM scales a picture before cutting tiles; 0 for the others
    width: int  # of a token's vector: the text model's
    deepstack_layers: tuple[int, ...]  # each gives every token one more vector
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @property
    def token_side(self) -> int:
        return self.patch * self.merge

    @property
    def deepstack_levels(self) -> int:
        return len(self.deepstack_layers)

    @property
    def out_width(self) -> int:
        """A token's own vector, then one for each deepstack level."""
        return self.width * (1 + self.deepstack_levels)

    @property
    def tile_tokens(self) -> int:
        return (self.tile // self.token_side) ** 2

    @property
    def usual_tokens(self) -> int:
        """The most for one pass through the tower, unless a flag says otherwise."""
        if self.tile:
            return self.tile_tokens
        return QWEN_USUAL_TOKENS if self.kind == "qwen3vl_merger" else GEMMA_USUAL_TOKENS

    def grid(self, width: int, height: int) -> tuple[int, int]:
        """The rows and columns of tokens for a resized image. Tokens go row by row."""
        side = self.token_side
        if self.tile and (width, height) != (self.tile, self.tile):
            raise SamebitError(f"this tower takes {self.tile}x{self.tile} pixels, not {width}x{height}")
        if min(width, height) < side or width % side or height % side:
            raise SamebitError(f"this tower takes sides that are multiples of {side}, not {width}x{height}")
        return height // side, width // side


def read_projector(file: ModelFile) -> Projector:
    """Raises Unsupported for a sound file that cannot run, and a plain SamebitError for any other."""
    source = Source(file)
    kind = _kind(source)
    key = "spatial_merge_size" if kind == "qwen3vl_merger" else "projector.scale_factor"
    patch, merge = source.integer("vision.patch_size"), source.integer(f"vision.{key}", _USUAL_MERGE[kind])
    if kind == "gemma4uv":  # it has no layers, and embeds a token's pixels at once
        patch, merge = patch * merge, 1
    tile = source.integer("vision.image_size") if kind in ("idefics3", "gemma3") else 0
    if tile % (patch * merge):
        raise source.unsupported(f"has tiles of {tile} pixels, which tokens of {patch * merge} do not fill")
    std = _channels(source, "image_std")
    if min(std) <= 0:
        raise source.fault("needs positive numbers for clip.vision.image_std")
    return Projector(
        kind=kind,
        patch=patch,
        merge=merge,
        tile=tile,
        longest_side=source.integer("vision.preproc_image_size", tile) if kind == "idefics3" else 0,
        width=source.integer("vision.projection_dim"),
        deepstack_layers=_deepstack_layers(source),
        mean=_channels(source, "image_mean"),
        std=std,
    )


def _kind(source: Source) -> ProjectorKind:
    if source.file.architecture != "clip":
        raise source.fault(f"is not an mmproj file: its architecture is {quoted(source.file.architecture)}")
    if source.setting("has_vision_encoder") is False or source.setting("vision.patch_size") is None:
        raise source.unsupported("has no vision tower")
    named = source.setting("vision.projector_type") or source.setting("projector_type", "mlp")
    for kind in KINDS:
        if str(named) == kind:
            return kind
    raise source.unsupported(f"has a tower of type {quoted(str(named))}: only {', '.join(KINDS)} can run")


def _channels(source: Source, key: str) -> tuple[float, ...]:
    values = source.setting(f"vision.{key}")
    if not isinstance(values, np.ndarray) or len(values) < 3 or not np.isfinite(values).all():
        raise source.fault(f"needs three numbers for clip.vision.{key}")
    return tuple(map(float, values[:3]))


def _deepstack_layers(source: Source) -> tuple[int, ...]:
    """By the tensors, which every converter writes, and not by the flags, which some leave out."""
    layers = range(min(source.integer("vision.block_count", 0, least=0), len(source.file.tensors)))
    return tuple(layer for layer in layers if source.has(f"v.deepstack.{layer}.fc1.weight"))
