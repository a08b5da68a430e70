"""A model's dimensions, read from its file and checked against what the kernels can run."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from ...kernels.arithmetic import rope_frequencies
from ...kernels.ops import CONV_TAPS, DELTA_DIM, HEAD_DIMS
from .accounting import refuse_unhonoured_keys
from .source import Source

BLOCK_NAME = re.compile(r"blk\.(?P<index>\d{1,9})\.(?P<head>nextn\.)?")


@dataclass(frozen=True)
class Config:
    layers: int  # without the MTP block
    width: int
    vocabulary: int
    trained_context: int
    window: int  # of sliding attention, or 0. Within it, that is full attention, so the context ends there
    heads: int
    kv_heads: int
    head_dim: int
    frequencies: tuple[float, ...]
    experts: int
    experts_used: int


def read_config(source: Source, lender: Source | None = None) -> Config:
    """`lender` holds the token embedding, if the source does not."""
    width, heads = source.integer("embedding_length"), source.integer("attention.head_count")
    kv_heads = source.integer("attention.head_count_kv", heads)
    head_dim = source.integer("attention.key_length", width // heads)
    if head_dim not in HEAD_DIMS or source.integer("attention.value_length", head_dim) != head_dim:
        raise source.unsupported(
            f"has attention heads of {head_dim}: keys and values must both be one of {HEAD_DIMS}"
        )
    if heads % kv_heads:
        raise source.fault(f"has {heads} attention heads, which {kv_heads} KV heads do not divide")
    experts = source.integer("expert_count", 0, least=0)
    used = source.integer("expert_used_count") if experts else 0
    if used > experts:
        raise source.fault(f"uses {used} of its {experts} experts")
    refuse_unhonoured_keys(source, head_dim, experts)
    layers = _trunk_layers(source)
    if layers < 1:
        raise source.fault("has no layers besides its MTP head")
    return Config(
        layers=layers,
        width=width,
        vocabulary=(lender or source).tensor("token_embd.weight").rows,
        trained_context=source.integer("context_length"),
        window=source.integer("attention.sliding_window", 0, least=0),
        heads=heads,
        kv_heads=kv_heads,
        head_dim=head_dim,
        frequencies=_rope_frequencies(source, head_dim),
        experts=experts,
        experts_used=used,
    )


def _trunk_layers(source: Source) -> int:
    """The tensors must bear out the settings, or a layer would be skipped or the MTP head run as one."""
    stated, uncounted = source.integer("block_count"), source.integer("nextn_predict_layers", 0, least=0)
    blocks = [match for match in map(BLOCK_NAME.match, source.file.tensors) if match]
    if heads := [int(block["index"]) for block in blocks if block["head"]]:
        held = min(heads)
        if stated - held in (0, 1, uncounted):  # with the head counted or not, and declared or not
            return held
    else:
        held = max((int(block["index"]) + 1 for block in blocks), default=0)
        if held <= stated - uncounted:  # whatever is missing is named later
            return stated - uncounted
        if held == stated:
            # The head was stripped, but its setting was left. A block that follows a DeltaNet layer is
            # the trunk's last; any other is what remains of the head.
            return held if source.has(f"blk.{held - 2}.ssm_a") else stated - uncounted
    raise source.fault(
        f"has layers up to blk.{held - 1}, which block_count = {stated} and"
        f" nextn_predict_layers = {uncounted} do not describe"
    )


def delta_heads(source: Source) -> tuple[int, int]:
    """The numbers of key heads and value heads in a Gated DeltaNet layer."""
    for key, supported in (("ssm.state_size", DELTA_DIM), ("ssm.conv_kernel", CONV_TAPS)):
        if source.integer(key) != supported:
            raise source.unsupported(f"has {key} = {source.integer(key)}, and only {supported} is supported")
    key_heads, value_heads = source.integer("ssm.group_count"), source.integer("ssm.time_step_rank")
    if value_heads % key_heads:
        raise source.fault(
            f"has {value_heads} DeltaNet value heads, which {key_heads} key heads do not divide"
        )
    if (inner := source.integer("ssm.inner_size", value_heads * DELTA_DIM)) != value_heads * DELTA_DIM:
        raise source.unsupported(f"has ssm.inner_size = {inner}: only value heads of {DELTA_DIM} can run")
    return key_heads, value_heads


def _rope_frequencies(source: Source, head_dim: int) -> tuple[float, ...]:
    rotated = source.integer("rope.dimension_count", head_dim)
    if rotated > head_dim:
        raise source.fault(f"has rope.dimension_count = {rotated}, for heads of {head_dim}")
    if rotated % 8:
        raise source.unsupported(f"has rope.dimension_count = {rotated}: only multiples of 8 can run")
    pairs = rotated // 2
    frequencies = np.array(rope_frequencies(source.number("rope.freq_base", 10_000.0), pairs))
    if source.has("rope_freqs.weight"):  # Llama 3's scaling
        frequencies /= source.vector("rope_freqs.weight", pairs).values
    scaling = str(source.setting("rope.scaling.type", "linear"))
    if scaling == "linear":
        for key in ("rope.scaling.factor", "rope.scale_linear"):  # the second is its older name
            if source.setting(key):
                frequencies /= source.number(key)
                break
    elif scaling != "none":
        raise source.unsupported(f"needs {scaling[:20]!r} rope scaling, which is not supported")
    return tuple(frequencies.tolist())
