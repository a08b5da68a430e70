"""How to run a model: the engine's share of the command line."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from ..kernels.devices import Device
from ..kernels.ops import CacheType

DraftMethod = Literal["auto", "mtp", "dflash", "ngram", "none"]


class EngineOptions(Struct, frozen=True, kw_only=True):
    """None leaves a choice to the engine, which sizes it to the device and its memory."""

    model: str  # a local GGUF file; for a sharded model, its first shard
    extra_shards: tuple[str, ...] = ()  # files with more of its tensors
    draft_model: str | None = None  # a separate MTP head, or a DFlash drafter
    mmproj: str | None = None  # a local GGUF file with the model's vision tower
    mmproj_required: bool = True  # if not, one that cannot be run is left out, and Ready says why
    image_tokens: int | None = None  # the most of one image, or tile; the tower's memory is planned for it
    device: Device = "auto"
    threads: int | None = None
    graphs: bool = True
    context: int | None = None  # the limit for one request
    parallel: int | None = None
    batch_tokens: int | None = None  # the token budget of one step
    key_type: CacheType = "f16"
    value_type: CacheType = "f16"
    draft: DraftMethod = "auto"
    draft_max: int | None = None
    copy_max: int | None = None  # 0 turns copies off
    precise: bool = False
    device_memory: int | None = None  # bytes to plan for, in place of what the device reports
    cache_memory: int | None = None  # bytes for KV pages, states and checkpoints together
    cache_tokens: int | None = None  # the size of the KV pool, in place of its share of the above
    checkpoints: int | None = None  # state checkpoints that the prefix cache may keep
    cache_disk: int | None = None  # bytes that the cache on disk may take; None is no such cache
    shares_device: bool = False  # with other models, so the engine sends a Demand and awaits its Grant
