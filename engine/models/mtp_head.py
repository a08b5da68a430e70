"""A model's MTP head: one more block, which predicts the token after the next."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ...kernels import ops
from ...kernels.memory import Buffer, Matrix
from ...kernels.ops import Op
from ..files.header import quoted
from .architectures import GATED, qwen35
from .config import Config, read_config
from .layers import Block, angles, attention
from .source import Source
from .workspace import Pass

# How far a separate head's output_norm may be from the model's. A fine-tune moves it very little.
SAME_MODEL_DISTANCE = 0.05


class MtpHead:
    """Its block is numbered after the trunk's. What it lacks of its own, it takes from the trunk."""

    def __init__(
        self, source: Source, trunk: Source, config: Config, embedding: Matrix, output: Matrix
    ) -> None:
        self._source, self._trunk, self._config = source, trunk, config
        self._embedding, self._output = embedding, output
        self._nextn = f"blk.{config.layers}.nextn"

    @property
    def output(self) -> Matrix:
        name = f"{self._nextn}.shared_head_head"
        if not self._source.has(f"{name}.weight"):
            return self._output
        return self._source.matrix(name, self._config.vocabulary, self._config.width)

    def fill_cache(self, run: Pass, sampled: Buffer) -> Iterator[Op]:
        """After the trunk, from its true hidden states, drafted rows included."""
        x, hidden = run.buffer("x", self._config.width), run.buffer("hidden", self._config.width)
        yield from self._input(run, sampled, x, hidden)
        yield from attention(self._block(run), x, GATED, store_only=True)
        yield ops.Remember(run.table, hidden, run.workspace.hidden_ring(x.width))

    def draft(self, run: Pass, sampled: Buffer) -> Iterator[Op]:
        """One row a sequence. Its output stands in for the trunk's hidden state until that is known."""
        x, hidden = run.buffer("x", self._config.width), run.buffer("hidden", self._config.width)
        if self._source.has(f"{self._nextn}.shared_head_norm.weight"):
            norm = self._source.norm(f"{self._nextn}.shared_head_norm", x.width)
        else:
            norm = self._trunk.norm("output_norm", x.width)
        yield angles(run, self._config)
        yield from self._input(run, sampled, x, hidden)
        yield from self.layer(run)
        yield ops.Normalize(run.live, x, norm, hidden)
        yield ops.Remember(run.table, hidden, run.workspace.hidden_ring(x.width))

    def layer(self, run: Pass) -> Iterator[Op]:
        return qwen35(self._block(run), run.buffer("x", self._config.width))

    def _block(self, run: Pass) -> Block:
        return Block(run, self._source, self._config, self._config.layers)

    def _input(self, run: Pass, sampled: Buffer, x: Buffer, hidden: Buffer) -> Iterator[Op]:
        block, pair, embedding = self._block(run), run.buffer("pair", 2 * x.width), self._embedding
        if block.has("nextn.embed_tokens.weight"):
            embedding = self._source.embedding(block.name("nextn.embed_tokens"), embedding.rows, x.width)
        enorm, hnorm = block.norm("nextn.enorm"), block.norm("nextn.hnorm")
        ring = run.workspace.hidden_ring(x.width)
        yield ops.Embed(run.table, sampled, embedding, x)
        yield ops.PairWithPrevious(run.table, x, enorm, hidden, ring, hnorm, pair)
        yield ops.Project(run.live, pair, None, (block.target("nextn.eh_proj", x, pair.width),))


def has_head(source: Source) -> bool:
    return any(".nextn." in name for name in source.file.tensors)


def check_belongs(head: Source, model: Source, config: Config) -> None:
    def foreign(reason: str) -> Exception:
        return head.fault(f"is not an MTP head for {model.file.path.name}: {reason}")

    if head.file.architecture != model.file.architecture:
        raise foreign(f"its architecture is {quoted(head.file.architecture)}")
    if not has_head(head):
        raise foreign("it has no nextn tensors")
    theirs = read_config(head, None if head.has("token_embd.weight") else model)
    for name in ("layers", "width", "vocabulary", "heads", "kv_heads", "head_dim", "experts"):
        if getattr(theirs, name) != getattr(config, name):
            raise foreign(f"it has {name} = {getattr(theirs, name)}, not {getattr(config, name)}")
    if head.has("output_norm.weight"):
        a, b = (source.vector("output_norm.weight", config.width).values for source in (head, model))
        if np.linalg.norm(a - b) > SAME_MODEL_DISTANCE * np.linalg.norm(b):
            raise foreign("its output_norm is another model's")
