"""Qwen3.8-Flash-Next: Qwen3.5's layers around several residual streams, with sparse attention.

One layer also reads a table of n-grams. DeltaNet's output gate is a sigmoid, which no key records.
"""

from __future__ import annotations

from dataclasses import replace

from ..delta_net import read_delta_net
from ..family import Branch, Family, LayerSpec, MtpSpec
from ..feed_forward import read_feed_forward
from ..ngram_table import read_ngram_table
from ..source import Source
from ..sparse_attention import check_block_size, read_sparse_attention
from ..streams import StreamEnds, StreamLayer, read_streams
from . import qwen35


def feed_forward(source: Source) -> Branch:
    if not source.integer("expert_count", 0, least=0):
        raise source.unsupported("has no expert_count: a dense model does not say which DeltaNet gate it has")
    return read_feed_forward(source, norm=None, shared_expert=True)


def read_layers(source: Source, count: int) -> list[LayerSpec]:
    attention, network, streams = read_sparse_attention(source), feed_forward(source), read_streams(source)
    delta_net = replace(read_delta_net(source), norm=None, sigmoid_gate=True)
    table, layers = read_ngram_table(source), list[LayerSpec]()
    if table and table.layer >= count:
        raise source.fault(f"has {table.layer} in qwen4exp.ple.layers, but only {count} layers")
    for index in range(count):
        if not (recurs := qwen35.is_recurrent(source, index)):
            check_block_size(source, index)
        ngrams = table if table and table.layer == index else None
        layers.append(
            StreamLayer(delta_net if recurs else attention, network, streams=streams, ngrams=ngrams)
        )
    return layers


FAMILY = Family(
    ("qwen4exp",),
    read_layers,
    refuse=qwen35.refuse_ollama,
    read_ends=lambda source: StreamEnds(streams=read_streams(source)),
    mtp=MtpSpec(read_sparse_attention, feed_forward, qwen35.ends_trunk),
    pre_tokenizer="qwen35",
)
