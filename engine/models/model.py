"""A whole model, from tokens to logits."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ...kernels import ops
from ...kernels.memory import I32, Buffer
from ...kernels.ops import Op
from ..files.header import quoted
from ..files.model_file import ModelFile
from .accounting import refuse_unread_tensors
from .architectures import ARCHITECTURES, qwen35
from .config import read_config
from .layers import Block, angles
from .mtp_head import MtpHead, check_belongs, has_head
from .source import Source
from .workspace import Pass


class Model:
    def __init__(self, file: ModelFile, draft_file: ModelFile | None = None) -> None:
        self.file = file
        self.source = source = Source(file)
        _refuse_other_kinds(source)
        self._layer = ARCHITECTURES[file.architecture]
        self.config = config = read_config(source)
        self.embedding = self.output = source.embedding("token_embd", config.vocabulary, config.width)
        if source.has("output.weight"):
            self.output = source.matrix("output", config.vocabulary, config.width)
        self._bias = source.vector("output.bias", config.vocabulary) if source.has("output.bias") else None
        self.mtp_head = None
        head_source = Source(draft_file) if draft_file else source
        if draft_file:
            check_belongs(head_source, source, config)
        if self._layer is qwen35 and has_head(head_source):
            self.mtp_head = MtpHead(head_source, source, config, self.embedding, self.output)
        self._dry_run()

    def _dry_run(self) -> None:
        """Builds every op once, so that whatever is amiss is found before a device is opened."""
        list(self.trunk(Pass.measuring(), Buffer.new("sampled", 1, 2, I32)))
        refuse_unread_tensors(self.source, self.config.layers)

    def hidden(self, run: Pass) -> Buffer:
        return run.buffer("hidden", self.config.width)

    def trunk(self, run: Pass, sampled: Buffer) -> Iterator[Op]:
        x = run.buffer("x", self.config.width)
        yield angles(run, self.config)
        yield ops.Embed(run.table, sampled, self.embedding, x)
        for index in range(self.config.layers):
            yield from self.layer(run, index)
        yield ops.Normalize(run.live, x, self.source.norm("output_norm", x.width), self.hidden(run))

    def layer(self, run: Pass, index: int) -> Iterator[Op]:
        """One layer alone, acting on the buffer `x`. The MTP head's is numbered after the trunk's."""
        if self.mtp_head and index == self.config.layers:
            return self.mtp_head.layer(run)
        return self._layer(Block(run, self.source, self.config, index), run.buffer("x", self.config.width))

    def logits(self, live: Buffer, hidden: Buffer, out: Buffer) -> Iterator[Op]:
        yield ops.Project(live, hidden, None, (ops.Target(self.output, out, self._bias),))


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
    if has_head(source) and not any(name.startswith("blk.0.") for name in names):
        raise source.fault("holds only an MTP head: give it as --model-draft, and its model as -m")
