"""Gemma 3: five sliding layers to each full one, GELU, and a norm on each branch's output."""

from __future__ import annotations

import math
from dataclasses import replace

from ..accounting import refuse_other_values
from ..attention import read_alternating
from ..ends import Ends, read_logit_cap
from ..family import Family, LayerSpec, OutputNorm
from ..feed_forward import read_dense
from ..source import Source

LAYERS_OF_27B = 62  # the one size whose scores are scaled by width / heads, which no key says


def read_layers(source: Source, count: int) -> list[LayerSpec]:
    width = source.integer("embedding_length")
    network = replace(read_dense(source, "ffn_norm"), activation="gelu")
    norms = OutputNorm("post_attention_norm"), OutputNorm("post_ffw_norm")
    layers = []
    for attention in read_alternating(source, count, period=6, local_base=1e4):
        scale = 1 / math.sqrt(width / attention.heads) if count == LAYERS_OF_27B else None
        layers.append(LayerSpec(replace(attention, head_norms=True, scale=scale), network, *norms))
    return layers


def refuse_other_activations(source: Source) -> None:
    refuse_other_values(source, "hidden_activation", ("gelu_pytorch_tanh", "gelu", "geglu"))


def read_ends(source: Source) -> Ends:
    return Ends(math.sqrt(source.integer("embedding_length")), logit_cap=read_logit_cap(source))


FAMILY = Family(
    ("gemma3",),
    read_layers,
    honours=("attention.sliding_window", "final_logit_softcapping", "hidden_activation"),
    refuse=refuse_other_activations,
    read_ends=read_ends,
    large_activations=True,
)
