"""The MTP head of a model whose residual is several streams.

Each of its streams starts as nextn.eh_proj of the embedding and the same stream one position back.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ...kernels import ops
from ...kernels.memory import Buffer
from ...kernels.ops import Op
from .images import ImageBuffers
from .mtp_head import MtpHead
from .streams import StreamEnds, StreamLayer, Streams
from .workspace import Pass


class StreamHead(MtpHead):
    @property
    def _streams(self) -> Streams:
        assert isinstance(self._config.ends, StreamEnds)
        return self._config.ends.streams

    def fill_cache(self, run: Pass, sampled: Buffer, images: ImageBuffers | None = None) -> Iterator[Op]:
        x, block = run.buffer("x", self._config.width), self._block(run)
        yield from self._embed(run, sampled, x, images)
        yield from self._pair(run, x, remember=True)
        yield from self._streams.branch_input(block, "hc_attn", x)
        yield from run.with_angles(self._attention.ops(block, x, store_only=True))

    def _draft(self, run: Pass, sampled: Buffer) -> Iterator[Op]:
        x, hidden = run.buffer("x", self._config.width), run.buffer("hidden", self._config.width)
        yield from self._embed(run, sampled, x)
        yield from self._pair(run, x, remember=False)
        for branch in self.branches(run).values():
            yield from branch
        yield from self._streams.read(run, self._source, f"{self._nextn}.hc_head", hidden)
        for stream, ring in self._with_rings(run):
            yield ops.Remember(run.table, stream, ring)

    def branches(self, run: Pass) -> dict[str, Iterator[Op]]:
        layer = StreamLayer(self._attention, self._layer.feed_forward, streams=self._streams)
        return layer.branches(self._block(run))

    def _with_rings(self, run: Pass) -> Iterator[tuple[Buffer, Buffer]]:
        residual = self._streams.residual(run, self._config.width)
        rings = self._streams.each(run.workspace.hidden_ring(residual.width))
        return zip(self._streams.each(residual), rings, strict=True)

    def _pair(self, run: Pass, x: Buffer, remember: bool) -> Iterator[Op]:
        """The head's streams take the place of the trunk's, which it may first remember."""
        block, pair, wide = self._block(run), run.buffer("pair", 2 * x.width), self._streams.count * x.width
        enorm, name = block.norm("nextn.enorm"), block.name("nextn.hnorm.weight")
        for first, (stream, ring) in zip(range(0, wide, x.width), self._with_rings(run), strict=True):
            hnorm = replace(enorm, weight=self._source.vector(name, wide, part=slice(first, first + x.width)))
            yield ops.PairWithPrevious(run.table, x, enorm, stream, ring, hnorm, pair)
            if remember:
                yield ops.Remember(run.table, stream, ring)
            yield ops.Project(run.live, pair, None, (block.target("nextn.eh_proj", stream, pair.width),))
