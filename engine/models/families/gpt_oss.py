"""gpt-oss: sliding and full attention in turn, with sinks, then experts with biases and a clamp."""

from __future__ import annotations

from dataclasses import replace

from ..accounting import refuse_other_values
from ..attention import read_alternating
from ..family import Family, LayerSpec
from ..feed_forward import read_experts
from ..source import Source


def read_layers(source: Source, count: int) -> list[LayerSpec]:
    experts = replace(read_experts(source, "post_attention_norm"), activation="clamped", biased=True)
    attention = read_alternating(source, count, period=2, yarn_truncate=False)
    return [LayerSpec(replace(each, sinks=True), experts) for each in attention]


def refuse_a_second_rope(source: Source) -> None:
    refuse_other_values(source, "rope.freq_base_swa", (source.setting("rope.freq_base"),))


FAMILY = Family(
    ("gpt-oss",),
    read_layers,
    honours=("attention.sliding_window",),
    refuse=refuse_a_second_rope,
    large_activations=True,
    pre_tokenizer="gpt-4o",
)
