"""A model's MTP head: one more block, which predicts the token after the next.

Its input is nextn.eh_proj of the token's embedding and the hidden state one position back, each normed.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...kernels import ops
from ...kernels.memory import Buffer, Matrix
from ...kernels.ops import Op
from ..files.header import quoted
from .accounting import refuse_unhonoured_keys
from .block import Block
from .config import Config, has_head, trunk_layers
from .family import LayerSpec, MtpSpec
from .images import ImageBuffers
from .source import Source
from .workspace import Pass

# How far a separate head's output_norm may be from the model's. A fine-tune moves it very little.
SAME_MODEL_DISTANCE = 0.05


class MtpHead:
    """Its block is numbered after the trunk's. What it lacks of its own, it takes from the trunk."""

    def __init__(
        self, spec: MtpSpec, source: Source, trunk: Source, config: Config, embedding: Matrix, output: Matrix
    ) -> None:
        self._source, self._trunk, self._config = source, trunk, config
        source.other_eps_key = trunk.other_eps_key
        self._embedding, self._output = embedding, output
        self._nextn = f"blk.{config.layers}.nextn"
        # The block has no row for position 0, which no hidden state precedes.
        self._attention = replace(spec.read_attention(trunk), first_key=1)
        self._layer = LayerSpec(self._attention, spec.read_feed_forward(source))

    @property
    def output(self) -> Matrix:
        name = f"{self._nextn}.shared_head_head"
        if not self._source.has(f"{name}.weight"):
            return self._output
        return self._source.matrix(name, self._config.vocabulary, self._config.width)

    def fill_cache(self, run: Pass, sampled: Buffer, images: ImageBuffers | None = None) -> Iterator[Op]:
        """After the trunk, from its true hidden states, drafted rows included."""
        x, hidden = run.buffer("x", self._config.width), run.buffer("hidden", self._config.width)
        yield from self._input(run, sampled, x, hidden, images)
        yield from run.with_angles(self._attention.ops(self._block(run), x, store_only=True))
        yield ops.Remember(run.table, hidden, run.workspace.hidden_ring(x.width))

    def draft(self, run: Pass, sampled: Buffer) -> list[Op]:
        """One row a sequence. Its output stands in for the trunk's hidden state until that is known."""
        return run.with_angles(self._draft(run, sampled))

    def _draft(self, run: Pass, sampled: Buffer) -> Iterator[Op]:
        x, hidden = run.buffer("x", self._config.width), run.buffer("hidden", self._config.width)
        if self._source.has(f"{self._nextn}.shared_head_norm.weight"):
            norm = self._source.norm(f"{self._nextn}.shared_head_norm", x.width)
        else:
            norm = self._trunk.norm("output_norm", x.width)
        yield from self._input(run, sampled, x, hidden)
        for branch in self.branches(run).values():
            yield from branch
        yield ops.Normalize(run.live, x, norm, hidden)
        yield ops.Remember(run.table, hidden, run.workspace.hidden_ring(x.width))

    def branches(self, run: Pass) -> dict[str, Iterator[Op]]:
        return self._layer.branches(self._block(run))

    def _block(self, run: Pass) -> Block:
        return Block(run, self._source, self._config.width, self._config.layers)

    def _embed(
        self, run: Pass, sampled: Buffer, x: Buffer, images: ImageBuffers | None = None
    ) -> Iterator[Op]:
        embedding, name = self._embedding, f"{self._nextn}.embed_tokens"
        if self._source.has(f"{name}.weight"):
            embedding = self._source.embedding(name, embedding.rows, x.width)
        yield ops.Embed(run.table, sampled, embedding, x)
        if images:
            yield from images.inject(run.live, x, 0)

    def _input(
        self, run: Pass, sampled: Buffer, x: Buffer, hidden: Buffer, images: ImageBuffers | None = None
    ) -> Iterator[Op]:
        block, pair = self._block(run), run.buffer("pair", 2 * x.width)
        enorm, hnorm = block.norm("nextn.enorm"), block.norm("nextn.hnorm")
        ring = run.workspace.hidden_ring(x.width)
        yield from self._embed(run, sampled, x, images)
        yield ops.PairWithPrevious(run.table, x, enorm, hidden, ring, hnorm, pair)
        yield ops.Project(run.live, pair, None, (block.target("nextn.eh_proj", x, pair.width),))


def _sizes(source: Source, config: Config) -> dict[str, int]:
    """What a head's file and its model's must agree on. A head may borrow the model's embedding."""
    own_embedding = source.has("token_embd.weight")
    sizes = {
        "layers": trunk_layers(source, config.family),
        "width": source.integer("embedding_length"),
        "vocabulary": source.tensor("token_embd.weight").rows if own_embedding else config.vocabulary,
        "experts": source.integer("expert_count", 0, least=0),
    }
    if config.family.mtp:
        attention = config.family.mtp.read_attention(source)
        sizes |= {"heads": attention.heads, "kv_heads": attention.kv_heads, "head_dim": attention.head_dim}
    return sizes


def check_belongs(head: Source, model: Source, config: Config) -> None:
    def foreign(reason: str) -> Exception:
        return head.fault(f"is not an MTP head for {model.file.path.name}: {reason}")

    if head.file.architecture != model.file.architecture:
        raise foreign(f"its architecture is {quoted(head.file.architecture)}")
    if not has_head(head):
        raise foreign("it has no nextn tensors")
    refuse_unhonoured_keys(head, config.family.honours)
    theirs = _sizes(head, config)
    for name, ours in _sizes(model, config).items():
        if theirs[name] != ours:
            raise foreign(f"it has {name} = {theirs[name]}, not {ours}")
    if head.has("output_norm.weight"):
        a, b = (source.vector("output_norm.weight", config.width).values for source in (head, model))
        if np.linalg.norm(a - b) > SAME_MODEL_DISTANCE * np.linalg.norm(b):
            raise foreign("its output_norm is another model's")
