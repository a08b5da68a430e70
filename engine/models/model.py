"""A whole model: its trunk and its MTP head, from tokens to the hidden state that gives logits."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ...kernels import ops
from ...kernels.memory import I32, Buffer, Matrix
from ...kernels.ops import Op
from ..files.header import quoted
from ..files.model_file import ModelFile
from .accounting import refuse_unread_tensors
from .architectures import ARCHITECTURES, GATED, qwen35
from .config import Config, read_config
from .layers import Block, attention
from .source import Source
from .workspace import Pass

# How far a separate head's output_norm may be from the model's. A fine-tune moves it very little.
SAME_MODEL_DISTANCE = 0.05


class Model:
    def __init__(self, file: ModelFile, draft_file: ModelFile | None = None) -> None:
        self.file, self.source = file, Source(file)
        _refuse_other_kinds(self.source)
        self._layer = ARCHITECTURES[file.architecture]
        self.config = config = read_config(self.source)
        self.embedding = self.source.embedding("token_embd", config.vocabulary, config.width)
        self.head = self._optional(self.source, "output", self.embedding)
        self.head_bias = None
        if self.source.has("output.bias"):
            self.head_bias = self.source.vector("output.bias", config.vocabulary)
        self._mtp = self.source
        if draft_file:
            self._mtp = Source(draft_file)
            _check_belongs(self._mtp, self.source, config)
        self._nextn = f"blk.{config.layers}.nextn"
        self.has_mtp = self._layer is qwen35 and _has_head(self._mtp)
        self._dry_run()

    def _dry_run(self) -> None:
        """Builds every op once, so that whatever is amiss is found before a device is opened."""
        run, sampled = Pass.measuring(), Buffer.new("sampled", 1, 2, I32)
        list(self.trunk(run, sampled, with_mtp=False))
        refuse_unread_tensors(self.source, self.config.layers)

    def _optional(self, source: Source, name: str, otherwise: Matrix) -> Matrix:
        shape = self.config.vocabulary, self.config.width
        return source.matrix(name, *shape) if source.has(f"{name}.weight") else otherwise

    def hidden(self, run: Pass) -> Buffer:
        return run.buffer("hidden", self.config.width)

    def trunk(self, run: Pass, sampled: Buffer, with_mtp: bool) -> Iterator[Op]:
        """With MTP it also fills the head's KV cache from the true hidden states, drafted rows included."""
        x, hidden = run.buffer("x", self.config.width), self.hidden(run)
        yield self.angles(run)
        yield ops.Embed(run.table, sampled, self.embedding, x)
        for index in range(self.config.layers):
            yield from self.block(run, index)
        yield ops.Normalize(run.live, x, self.source.norm("output_norm", x.width), hidden)
        if with_mtp:
            yield from self._mtp_input(run, sampled, x)
            yield from attention(self._mtp_block(run), x, GATED, store_only=True)
            yield ops.Remember(run.table, hidden, run.workspace.hidden_ring(x.width))

    def draft(self, run: Pass, sampled: Buffer) -> Iterator[Op]:
        """One row a sequence. Its output stands in for the trunk's hidden state until that is known."""
        x, hidden, own_norm = (
            run.buffer("x", self.config.width),
            self.hidden(run),
            f"{self._nextn}.shared_head_norm",
        )
        if self._mtp.has(f"{own_norm}.weight"):
            norm = self._mtp.norm(own_norm, x.width)
        else:
            norm = self.source.norm("output_norm", x.width)
        yield self.angles(run)
        yield from self._mtp_input(run, sampled, x)
        yield from self.block(run, self.config.layers)
        yield ops.Normalize(run.live, x, norm, hidden)
        yield ops.Remember(run.table, hidden, run.workspace.hidden_ring(x.width))

    def block(self, run: Pass, index: int) -> Iterator[Op]:
        """One layer alone, acting on the buffer `x`. The MTP head's is numbered after the trunk's."""
        source = self._mtp if index == self.config.layers else self.source
        return self._layer(Block(run, source, self.config, index), run.buffer("x", self.config.width))

    @property
    def draft_head(self) -> Matrix:
        return self._optional(self._mtp, f"{self._nextn}.shared_head_head", self.head)

    def angles(self, run: Pass) -> Op:
        frequencies = self.config.frequencies
        return ops.Angles(run.table, frequencies, run.buffer("angles", 2 * len(frequencies)))

    def _mtp_block(self, run: Pass) -> Block:
        return Block(run, self._mtp, self.config, self.config.layers)

    def _mtp_input(self, run: Pass, sampled: Buffer, x: Buffer) -> Iterator[Op]:
        block, pair = self._mtp_block(run), run.buffer("pair", 2 * x.width)
        embedding = self.embedding
        if block.has("nextn.embed_tokens.weight"):
            embedding = self._mtp.embedding(block.name("nextn.embed_tokens"), embedding.rows, x.width)
        enorm, hnorm = block.norm("nextn.enorm"), block.norm("nextn.hnorm")
        ring = run.workspace.hidden_ring(x.width)
        yield ops.Embed(run.table, sampled, embedding, x)
        yield ops.PairWithPrevious(run.table, x, enorm, self.hidden(run), ring, hnorm, pair)
        yield ops.Project(run.live, pair, None, (block.target("nextn.eh_proj", x, pair.width),))


def _has_head(source: Source) -> bool:
    return any(".nextn." in name for name in source.file.tensors)


def _refuse_other_kinds(source: Source) -> None:
    architecture, names = source.file.architecture, source.file.tensors
    if source.file.metadata.get("general.type") == "adapter":
        raise source.fault("is a LoRA adapter, not a model")
    if architecture not in ARCHITECTURES:
        raise source.unsupported(
            f"has the architecture {quoted(architecture)}; samebit runs {', '.join(ARCHITECTURES)}"
        )
    if ARCHITECTURES[architecture] is not qwen35:
        return
    kv_heads = source.setting("attention.head_count_kv")
    sparse_heads = isinstance(kv_heads, np.ndarray) and not kv_heads.all()
    if sparse_heads or any(name.endswith(".ssm_dt") or name.startswith("mtp.") for name in names):
        raise source.unsupported(
            "is in Ollama's dialect of GGUF, whose head order is unknown: use a llama.cpp GGUF"
        )
    if _has_head(source) and not any(name.startswith("blk.0.") for name in names):
        raise source.fault("holds only an MTP head: give it as --model-draft, and its model as -m")


def _check_belongs(head: Source, model: Source, config: Config) -> None:
    def foreign(reason: str) -> Exception:
        return head.fault(f"is not an MTP head for {model.file.path.name}: {reason}")

    if head.file.architecture != model.file.architecture:
        raise foreign(f"its architecture is {quoted(head.file.architecture)}")
    if not _has_head(head):
        raise foreign("it has no nextn tensors")
    theirs = read_config(head, None if head.has("token_embd.weight") else model)
    for name in ("layers", "width", "vocabulary", "heads", "kv_heads", "head_dim", "experts"):
        if getattr(theirs, name) != getattr(config, name):
            raise foreign(f"it has {name} = {getattr(theirs, name)}, not {getattr(config, name)}")
    if head.has("output_norm.weight"):
        a, b = (source.vector("output_norm.weight", config.width).values for source in (head, model))
        if np.linalg.norm(a - b) > SAME_MODEL_DISTANCE * np.linalg.norm(b):
            raise foreign("its output_norm is another model's")
