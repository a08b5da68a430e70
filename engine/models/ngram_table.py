"""A table of hashed n-grams that is too large to load. The host reads each token's rows from the file.

With e those rows side by side, and X the residual's streams:

    Y = GateStreams of ple_norm_key(ple_key e), ple_norm_query(X) and ple_value e
    X += Y + silu(conv(ple_norm_conv(Y)))
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...kernels import ops, stream_ops
from ...kernels.memory import Buffer
from ...kernels.ops import Op
from ...kernels.tensor_types import dequantize
from ..files.model_file import TABLE, Tensor
from .block import Block
from .short_convolution import count_taps, read_taps
from .source import Source
from .workspace import Workspace

INPUT = "n-gram rows"
LONGEST = 8
# So many are decoded as one row, which stays in cache. The gguf package is slow on many short rows.
RUN_VALUES = 2**17


@dataclass(frozen=True, eq=False)
class NgramTable:
    layer: int
    tensor: Tensor
    scale: float
    multipliers: NDArray[np.uint64]  # for the token, and for each before it in the longest n-gram
    sizes: NDArray[np.uint64]  # of each head's part of the table: [n - 2, head]
    offsets: NDArray[np.uint64]
    boundary: int  # no n-gram reaches back past this token, which also stands in before position 0
    image_token: int  # stands in for the rows of an image
    vocabulary: int
    taps: int

    @property
    def width(self) -> int:
        return self.sizes.size * self.tensor.shape[-1]

    def input(self, workspace: Workspace) -> Buffer:
        """The host fills it with `values` before each step."""
        return workspace.buffer(INPUT, self.width)

    def rows(
        self, tokens: Sequence[int], start: int, end: int, drafts: Sequence[int] = ()
    ) -> NDArray[np.uint64]:
        """The table's rows for tokens [start, end) and then the drafts: [position, head]."""
        reach = len(self.multipliers) - 1
        known = [*[self.boundary] * (reach - start), *tokens[max(start - reach, 0) : end], *drafts]
        window = np.array([each if each < self.vocabulary else self.image_token for each in known], np.uint64)
        hashed, cut = window[reach:] * self.multipliers[0], np.zeros(len(window) - reach, bool)
        rows = []
        for back in range(1, reach + 1):
            earlier = window[reach - back : -back]
            cut |= earlier == self.boundary
            hashed = hashed ^ np.where(cut, np.uint64(self.boundary), earlier) * self.multipliers[back]
            rows.append(hashed[:, None] % self.sizes[back - 1] + self.offsets[back - 1])
        return np.hstack(rows)

    def values(self, rows: NDArray[np.uint64]) -> NDArray[np.float32]:
        if not len(rows):
            return np.empty((0, self.width), np.float32)
        distinct, places = np.unique(rows, return_inverse=True)
        stored = self.tensor.gather(distinct.tolist())[places].reshape(len(rows), -1)
        values, step = np.empty((len(rows), self.width), np.float32), -(-RUN_VALUES // self.width)
        for first in range(0, len(rows), step):
            run = dequantize(stored[first : first + step].reshape(1, -1), self.tensor.type)
            np.multiply(run.reshape(-1, self.width), np.float32(self.scale), out=values[first : first + step])
        return values

    def ops(self, block: Block, x: Buffer) -> Iterator[Op]:
        run, streams, dilation = block.run, x.width // block.width, len(self.multipliers)
        keys, normed, queries = (
            run.buffer(name, x.width) for name in ("stream gates", "k", "normed streams")
        )
        rows, value, gated = run.buffer(INPUT, self.width), run.buffer("branch", block.width), keys
        targets = block.target("ple_key", keys, self.width), block.target("ple_value", value, self.width)
        weights = read_taps(block, "ple_conv1d", x.width, self.taps)
        ring = run.workspace.ring("n-gram ring", (self.taps - 1) * dilation, x.width)

        def normalize(part: str, given: Buffer, out: Buffer) -> Op:
            return stream_ops.NormalizeStreams(run.live, given, block.norm(part, x.width), streams, out)

        yield ops.Project(run.live, rows, None, targets)
        yield normalize("ple_norm_key", keys, normed)
        yield normalize("ple_norm_query", x, queries)
        yield stream_ops.GateStreams(run.live, normed, queries, value, gated)
        yield ops.AddRows(run.live, x, gated, None, x)
        yield normalize("ple_norm_conv", gated, normed)
        yield ops.RingConvolve(run.table, normed, weights, dilation, ring, x, activated=True, accumulate=True)


def read_ngram_table(source: Source) -> NgramTable | None:
    layers = source.setting("ple.layers", ())
    if not np.size(layers):  # type: ignore[arg-type]
        return None
    if np.size(layers) > 1:  # type: ignore[arg-type]
        raise source.unsupported("has several layers in ple.layers: only one can read the n-gram table")
    longest, heads = source.integer("ple.ngram_size", least=2), source.integer("ple.heads_per_ngram")
    if longest > LONGEST:
        raise source.unsupported(f"has ple.ngram_size = {longest}: at most {LONGEST} can run")
    sizes, offsets = (
        _integers(source, key, (longest - 1) * heads).reshape(-1, heads)
        for key in ("ple.head_vocab_sizes", "ple.head_offsets")
    )
    rows = source.tensor(TABLE).rows
    tensor = source.tensor(TABLE, rows, source.integer("embedding_length_per_layer_input"))
    if not sizes.all() or sizes.max() > rows or (offsets > rows - sizes).any():
        raise source.fault(
            f"has ple.head_offsets and ple.head_vocab_sizes that do not fit the {rows} rows of {TABLE}"
        )
    boundary = source.integer("ple.eos_token_id", least=0)
    scales = source.scales(TABLE.removesuffix(".weight"), 1)
    return NgramTable(
        layer=source.integer("ple.layers", least=0),
        tensor=tensor,
        scale=float(scales.values[0]) if scales else 1.0,
        multipliers=_integers(source, "ple.layer_multipliers", longest),
        sizes=sizes,
        offsets=offsets,
        boundary=boundary,
        image_token=source.integer("ple.image_token_id", 0, least=0) or boundary,
        vocabulary=source.tensor("token_embd.weight").rows,
        taps=count_taps(source, "ple.conv_kernel"),
    )


def _integers(source: Source, key: str, count: int) -> NDArray[np.uint64]:
    values = source.setting(key)
    if (
        not isinstance(values, np.ndarray)
        or values.dtype.kind not in "iu"
        or len(values) != count
        or values.min() < 0
    ):
        raise source.fault(f"needs {count} integers for {source.file.architecture}.{key}")
    return values.astype(np.uint64)
