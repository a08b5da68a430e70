"""Hyper-connections: the residual is several streams, which each branch reads and writes through gates.

With S streams and N = norm(X), each stream alone:

    u = the mean over the streams of sigmoid(up silu(down N / S)) * N
    X_s += 2 sigmoid(inject N / S)_s * branch(u)
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ...kernels import ops, stream_ops
from ...kernels.memory import Buffer
from ...kernels.ops import Op, Target
from .block import Block
from .ends import Ends
from .family import Branch, LayerSpec
from .ngram_table import NgramTable
from .source import Source
from .workspace import Pass

MOST_STREAMS = 64


@dataclass(frozen=True)
class Streams:
    count: int
    rank: int  # of the gates through which a branch reads

    def residual(self, run: Pass, width: int) -> Buffer:
        return run.buffer("streams", self.count * width)

    def each(self, streams: Buffer) -> list[Buffer]:
        width = streams.width // self.count
        return [streams.columns(width, first) for first in range(0, streams.width, width)]

    def read(
        self, run: Pass, source: Source, name: str, out: Buffer, down: tuple[Target, ...] = ()
    ) -> Iterator[Op]:
        """out = u, by the tensors NAME_*. `down` may give the targets for N, of which the first is down's."""
        streams = self.residual(run, out.width)
        normed, gates = (run.buffer(part, streams.width) for part in ("normed streams", "stream gates"))
        low, active = (run.buffer(part, self.rank) for part in ("low rank", "active low rank"))
        down = down or (Target(source.matrix(f"{name}_down", self.rank, streams.width), low),)
        up = Target(source.matrix(f"{name}_up", streams.width, self.rank), gates)
        # Every use of N divides it by S, so the norm's weights do that.
        norm = source.norm(f"{name}_norm", streams.width)
        weights = source.derived(f"{name}_norm / streams", lambda: norm.weight.values / self.count)
        yield stream_ops.NormalizeStreams(
            run.live, streams, replace(norm, weight=weights), self.count, normed
        )
        yield ops.Project(run.live, normed, None, down)
        yield stream_ops.Silu(run.live, down[0].out, active)
        yield ops.Project(run.live, active, None, (up,))
        yield stream_ops.MixStreams(run.live, normed, gates, out)

    def branch_input(self, block: Block, part: str, u: Buffer) -> Iterator[Op]:
        """Also leaves the gates through which the branch writes."""
        outs = {
            f"{part}_down": block.run.buffer("low rank", self.rank),
            f"{part}_inject": self._shares(block),
        }
        down = replace(block, width=self.count * block.width).targets(f"{part}_down_inject", outs)
        yield from self.read(block.run, block.source, block.name(part), u, down)

    def around(self, branch: Branch, block: Block, part: str) -> Iterator[Op]:
        run = block.run
        u, y = run.buffer("x", block.width), run.buffer("branch", block.width)
        yield from self.branch_input(block, part, u)
        yield from branch.ops(replace(block, out=y), u)
        yield stream_ops.AddToStreams(run.live, self.residual(run, block.width), self._shares(block), y)

    def _shares(self, block: Block) -> Buffer:
        return block.run.buffer("stream shares", self.count)


@dataclass(frozen=True, kw_only=True)
class StreamLayer(LayerSpec):
    """Its branches have no norms of their own."""

    streams: Streams
    ngrams: NgramTable | None = None  # is read before the mixer

    def branches(self, block: Block) -> dict[str, Iterator[Op]]:
        named = {"mixer": (self.mixer, "hc_attn"), "FFN": (self.feed_forward, "hc_ffn")}
        wrapped = {
            name: self.streams.around(each, block, part) for name, (each, part) in named.items() if each
        }
        if not self.ngrams:
            return wrapped
        return {"n-grams": self.ngrams.ops(block, self.streams.residual(block.run, block.width))} | wrapped


@dataclass(frozen=True, kw_only=True)
class StreamEnds(Ends):
    """Each stream starts as the embedding, and the head reads them as a branch does."""

    streams: Streams

    def residual(self, run: Pass, width: int) -> Buffer:
        return self.streams.residual(run, width)

    def start(self, run: Pass, source: Source, sampled: Buffer, x: Buffer) -> Iterator[Op]:
        for stream in self.streams.each(self.residual(run, x.width)):
            yield ops.AddRows(run.live, None, x, None, stream)

    def finish(self, run: Pass, source: Source, x: Buffer, hidden: Buffer) -> Iterator[Op]:
        return self.streams.read(run, source, "output_hc", hidden)


def read_streams(source: Source) -> Streams:
    streams = Streams(
        source.integer("hyper_connection.count", least=2), source.integer("hyper_connection.low_rank")
    )
    if streams.count > MOST_STREAMS:
        raise source.unsupported(
            f"has hyper_connection.count = {streams.count}: at most {MOST_STREAMS} can run"
        )
    return streams
