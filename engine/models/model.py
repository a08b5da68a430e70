"""A whole model, from tokens to logits."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, takewhile

from ...kernels import ops
from ...kernels.memory import I32, Buffer
from ...kernels.ops import Op
from ..files.model_file import ModelFile
from .accounting import refuse_unread_tensors
from .assistant import ARCHITECTURE as ASSISTANT
from .assistant import Assistant
from .attention import AttentionSpec
from .block import Block
from .config import has_head, read_config
from .dflash import ARCHITECTURE as DFLASH
from .dflash import DFlash
from .images import ImageBuffers
from .mtp_head import MtpHead, check_belongs
from .ngram_table import NgramTable
from .source import Source
from .stream_head import StreamHead
from .streams import StreamEnds, StreamLayer
from .workspace import Pass

# Ops that read the residual before a layer, which is given by its index.
Reader = Callable[[Pass, int, Buffer], Iterable[Op]]


class Model:
    def __init__(self, file: ModelFile, draft_file: ModelFile | None = None) -> None:
        self.file, self.draft_file = file, draft_file
        self.source = source = Source(file)
        self.config = config = read_config(source)
        self.embedding = self.output = source.embedding("token_embd", config.vocabulary, config.width)
        if source.has("output.weight"):
            self.output = source.matrix("output", config.vocabulary, config.width)
        self._bias = source.vector("output.bias", config.vocabulary) if source.has("output.bias") else None
        has_streams = isinstance(config.ends, StreamEnds)
        self.mtp_head, self.dflash, self.assistant = None, None, None
        if draft_file and draft_file.architecture == ASSISTANT:
            self.assistant = Assistant(Source(draft_file), source, config, self.embedding)
            draft_file = None
        if draft_file and draft_file.architecture == DFLASH:
            if has_streams:
                raise source.unsupported(
                    "has hyper_connection.count streams, which no DFlash drafter can read yet"
                )
            self.dflash = DFlash(Source(draft_file), source, config, self.embedding, self.output)
            draft_file = None
        head_source = Source(draft_file) if draft_file else source
        if draft_file:
            check_belongs(head_source, source, config)
        if config.family.mtp and has_head(head_source):
            head = StreamHead if has_streams else MtpHead
            self.mtp_head = head(config.family.mtp, head_source, source, config, self.embedding, self.output)
        self._dry_run()

    @property
    def has_mtp(self) -> bool:
        """Whether `--draft mtp` can run."""
        return bool(self.mtp_head or self.assistant)

    def _dry_run(self) -> None:
        """Builds every op once, so that whatever is amiss is found before a device is opened."""
        run = Pass.measuring()
        self.trunk(run, Buffer.new("sampled", 1, 2, I32))
        list(self.logits(run.live, self.hidden(run), run.buffer("logits", self.config.vocabulary)))
        refuse_unread_tensors(self.source, self.config.layers)

    @property
    def ngram_table(self) -> NgramTable | None:
        layers = (spec for spec in self.config.specs if isinstance(spec, StreamLayer))
        return next((layer.ngrams for layer in layers if layer.ngrams), None)

    @property
    def skippable_layers(self) -> int:
        """The last ones that store nothing, so that only rows whose hidden states are read need them."""
        if self.dflash or self.mtp_head:  # they read every row's residual
            return 0
        lenders = map(self._cache_lender, reversed(range(self.config.layers)))
        return len(list(takewhile(lambda lender: lender is not None, lenders)))

    def _cache_lender(self, index: int) -> int | None:
        mixer = self.config.specs[index].mixer if index < self.config.layers else None
        return mixer.cache_of if isinstance(mixer, AttentionSpec) else None

    def hidden(self, run: Pass) -> Buffer:
        return run.buffer("hidden", self.config.width)

    def trunk(
        self, run: Pass, sampled: Buffer, reader: Reader = lambda *_: (), images: ImageBuffers | None = None
    ) -> list[Op]:
        return run.with_angles(self._trunk(run, sampled, reader, images))

    def _trunk(self, run: Pass, sampled: Buffer, reader: Reader, images: ImageBuffers | None) -> Iterator[Op]:
        x, ends = run.buffer("x", self.config.width), self.config.ends
        yield from ends.embed(run, self.source, sampled, self.embedding, x)
        if images:
            yield from images.inject(run.live, x, 0)
        yield from ends.start(run, self.source, sampled, x)
        for_all_rows = self.config.layers - self.skippable_layers
        for index in range(self.config.layers):
            yield from reader(run, index, x)
            for op in chain(*self._branches(run, index).values()):
                yield op if index < for_all_rows else _for_wanted_rows(op, run)
            if images:
                yield from images.inject(run.live, x, index + 1)
        yield from reader(run, self.config.layers, x)
        yield from ends.finish(run, self.source, x, self.hidden(run))

    def layer(self, run: Pass, index: int) -> dict[str, list[Op]]:
        """One layer's branches alone, acting on the residual. The MTP head's follows the trunk's.

        A layer that reads another's cache first fills it, from the same residual.
        """
        branches = self._branches(run, index)
        if (lender := self._cache_lender(index)) is not None:
            mixer, block = self.config.specs[lender].mixer, Block(run, self.source, self.config.width, lender)
            assert isinstance(mixer, AttentionSpec)
            filling = mixer.ops(block, run.buffer("x", block.width), store_only=True)
            branches["mixer"] = chain(filling, branches["mixer"])
        return {name: run.with_angles(branch) for name, branch in branches.items()}

    def _branches(self, run: Pass, index: int) -> dict[str, Iterator[Op]]:
        if self.mtp_head and index == self.config.layers:
            return self.mtp_head.branches(run)
        return self.config.specs[index].branches(Block(run, self.source, self.config.width, index))

    def logits(self, live: Buffer, hidden: Buffer, out: Buffer) -> Iterator[Op]:
        yield ops.Project(live, hidden, None, (ops.Target(self.output, out, self._bias),))
        yield from self.config.ends.cap(live, self.source, out)


def _for_wanted_rows(op: Op, run: Pass) -> Op:
    if isinstance(op, ops.Attend):
        return replace(op, table=op.table.wanted)
    assert isinstance(op, ops.Project | ops.GatedProject | ops.Experts | ops.AddRows | ops.Activate)
    return replace(op, live=run.table.wanted.live_rows)
