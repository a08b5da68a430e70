"""Gemma 4: Gemma 3's layers, with wider heads in the full ones, a norm on V and a scale on each layer.

26B-A4B has experts beside each dense network. The E sizes give each layer an input of its own, and
their later layers read earlier ones' caches.
"""

from __future__ import annotations

import math
from dataclasses import replace

from ..accounting import refuse_other_values
from ..attention import AttentionSpec, read_alternating, share_caches
from ..ends import Ends, read_logit_cap
from ..family import Family, LayerSpec, OutputNorm
from ..feed_forward import read_dense, read_experts
from ..layer_inputs import LayerInput, LayerInputEnds
from ..parallel_experts import ParallelExperts
from ..source import Source
from .gemma3 import FAMILY as GEMMA3


def read_layers(source: Source, count: int) -> list[LayerSpec]:
    attention = share_caches(source, read_alternating(source, count, period=6, local_base=1e4))
    return [read_layer(source, index, count, each) for index, each in enumerate(attention)]


def read_layer(source: Source, index: int, count: int, attention: AttentionSpec) -> LayerSpec:
    attention = replace(attention, scale=1.0, head_norms=True, value_norm=True, values_from_keys=True)
    dense = replace(read_dense(source, "ffn_norm", index), activation="gelu")
    size, scale = _input_size(source), _layer_scale(source, index)
    # Whichever branch comes last scales the whole residual.
    last = LayerInput(size, count, OutputNorm("post_norm", scale)) if size else None
    output = OutputNorm("post_ffw_norm", 1.0 if last else scale)
    layer = LayerSpec(attention, dense, OutputNorm("post_attention_norm"), output, last)
    if not source.has(f"blk.{index}.ffn_gate_inp.weight"):
        return layer
    experts = replace(read_experts(source, "pre_ffw_norm_2", index), activation="gelu")
    return replace(layer, feed_forward=ParallelExperts(dense, experts, output), feed_forward_output=None)


def _input_size(source: Source) -> int:
    return source.integer("embedding_length_per_layer_input", 0, least=0)


def _layer_scale(source: Source, index: int) -> float:
    name = f"blk.{index}.layer_output_scale.weight"
    return float(source.vector(name, 1).values[0]) if source.has(name) else 1.0


def refuse_variants(source: Source) -> None:
    GEMMA3.refuse(source)
    refuse_other_values(source, "attention.scale", (0, 1))


def read_ends(source: Source) -> Ends:
    scale, cap = math.sqrt(source.integer("embedding_length")), read_logit_cap(source)
    if size := _input_size(source):
        layers = source.integer("block_count")
        return LayerInputEnds(scale, logit_cap=cap, suppresses=True, size=size, layers=layers)
    return Ends(scale, logit_cap=cap, suppresses=True)


FAMILY = Family(
    ("gemma4",),
    read_layers,
    honours=(*GEMMA3.honours, "attention.shared_kv_layers", "attention.scale"),
    refuse=refuse_variants,
    read_ends=read_ends,
    large_activations=True,
)
