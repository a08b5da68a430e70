"""Muse Glimmer: three sliding layers to each full one, which has no rope. Attention has a gate."""

from __future__ import annotations

from dataclasses import replace

from ..accounting import refuse_other_values
from ..attention import read_alternating
from ..ends import Ends, read_logit_cap
from ..family import Family, LayerSpec, OutputNorm
from ..feed_forward import read_dense
from ..rope import NO_ROPE
from ..source import Source

OUTPUT_EPS = 1e-8  # no key has it


def read_layers(source: Source, count: int) -> list[LayerSpec]:
    norms = OutputNorm("post_attention_norm", eps=OUTPUT_EPS), OutputNorm("post_ffw_norm", eps=OUTPUT_EPS)
    base, layers = source.number("rope.freq_base", 1e4), []
    for each in read_alternating(source, count, period=4, local_base=base, adjacent_pairs=True):
        attention = replace(
            each, head_norms=True, output_gate=True, rope=each.rope if each.window else NO_ROPE
        )
        layers.append(LayerSpec(attention, read_dense(source, "ffn_norm"), *norms))
    return layers


def refuse_scaled_rope(source: Source) -> None:
    refuse_other_values(source, "rope.scaling.factor", (0, 1))


def read_ends(source: Source) -> Ends:
    return Ends(
        embedding_norm=True, logit_scale=source.number("logit_scale"), logit_cap=read_logit_cap(source)
    )


FAMILY = Family(
    ("muse-glimmer",),
    read_layers,
    honours=("attention.sliding_window", "final_logit_softcapping", "logit_scale"),
    refuse=refuse_scaled_rope,
    read_ends=read_ends,
    large_activations=True,
    pre_tokenizer="llama4",
    causal_drafter=False,
)
