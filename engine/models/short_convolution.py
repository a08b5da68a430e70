"""LFM2's mixer: a gated convolution over the last few positions, which are all of its state."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ...kernels import ops
from ...kernels.memory import Buffer, Vector
from ...kernels.ops import Op, Target
from .block import Block
from .source import Source

MOST_TAPS = 16


@dataclass(frozen=True)
class ShortConvolutionSpec:
    """x += out_proj (C * conv(B * v)), where B, C and v are the thirds of in_proj attn_norm(x)."""

    taps: int

    def ops(self, block: Block, x: Buffer) -> Iterator[Op]:
        run, width, name = block.run, x.width, block.name("shortconv.in_proj")
        before, after, values = thirds = [run.buffer(part, width) for part in "qkv"]
        targets = tuple(
            Target(block.source.matrix(name, 3 * width, width, part=range(i * width, (i + 1) * width)), out)
            for i, out in enumerate(thirds)
        )
        weights, mixed = read_taps(block, "shortconv.conv", width, self.taps), run.buffer("mixed", width)
        ring = run.workspace.ring(f"ring {block.index}", self.taps - 1, width)
        yield ops.Project(run.live, x, block.norm("attn_norm"), targets)
        yield ops.RingConvolve(run.table, values, weights, 1, ring, mixed, before, after)
        yield block.add(x, "shortconv.out_proj", mixed)


def read_short_convolution(source: Source) -> ShortConvolutionSpec:
    return ShortConvolutionSpec(count_taps(source, "shortconv.l_cache"))


def count_taps(source: Source, key: str) -> int:
    if (taps := source.integer(key, least=2)) > MOST_TAPS:
        raise source.unsupported(f"has {key} = {taps}: at most {MOST_TAPS} can run")
    return taps


def read_taps(block: Block, part: str, channels: int, taps: int) -> Vector:
    """As RingConvolve takes them. A file has each channel's together."""
    stored = block.source.vector(block.name(f"{part}.weight"), channels, taps)
    return block.source.derived(f"{stored.name} by tap", lambda: stored.values.reshape(-1, taps).T.ravel())
