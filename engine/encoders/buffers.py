"""The buffers of an encoder's step, and the tables that say what is in one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...kernels.encoder_ops import BLOCK_ROWS, ROW_SPAN, RUN_BLOCK, TABLE_TAPS, run_blocks
from ...kernels.memory import I32, Buffer, round_up
from ...kernels.table import HostTable, StepTable, words
from ..protocol import Job

ROWS_PER_BLOCK = 8  # a step has room for a block of attention, and so an input, for each so many rows


@dataclass(frozen=True)
class EncoderShape:
    width: int
    inner: int
    head_dim: int
    segments: int  # this and the next are the rows of one table, in this order, that is added to the tokens
    positions: int
    labels: int


def blocks_of(job: Job) -> int:
    return -(-len(job.prompt) // BLOCK_ROWS)


@dataclass(frozen=True)
class EncoderBuffers:
    shape: EncoderShape
    table: StepTable
    counts: Buffer
    sampled: Buffer  # Embed asks for it, and no row refers to it
    taps: Buffer
    blocks: Buffer
    spans: Buffer
    angles: Buffer
    x: Buffer
    u: Buffer
    products: Buffer
    pooled: Buffer
    logits: Buffer

    @staticmethod
    def new(shape: EncoderShape, rows: int) -> EncoderBuffers:
        inputs = rows // ROWS_PER_BLOCK
        return EncoderBuffers(
            shape=shape,
            table=StepTable.within(Buffer.new("table", 1, StepTable.size(rows, 1, 1, 1), I32), rows, 1, 1),
            counts=Buffer.new("counts", 1, 2, I32),
            sampled=Buffer.new("sampled", 1, 1, I32),
            taps=Buffer.new("taps", rows, words(TABLE_TAPS), I32),
            blocks=Buffer.new("blocks", inputs, words(RUN_BLOCK), I32),
            spans=Buffer.new("spans", inputs, words(ROW_SPAN), I32),
            angles=Buffer.new("angles", rows, shape.head_dim),
            x=Buffer.new("states", rows, shape.width),
            u=Buffer.new("branch", rows, shape.width),
            products=Buffer.new("products", rows, max(3 * shape.width, shape.inner)),
            pooled=Buffer.new("pooled", inputs, shape.width),
            logits=Buffer.new("logits", inputs, round_up(shape.labels or 1, 4)),
        )

    def take(self, rows: int) -> EncoderBuffers:
        """The same memory, for a smaller bucket."""
        sizes = dict.fromkeys(("taps", "angles", "x", "u", "products"), rows)
        sizes |= dict.fromkeys(("blocks", "spans", "pooled", "logits"), rows // ROWS_PER_BLOCK)
        views = {name: getattr(self, name).take(size) for name, size in sizes.items()}
        return replace(self, table=StepTable.within(self.table.whole, rows, 1, 1), **views)

    @property
    def rows(self) -> int:
        return self.x.rows

    @property
    def live(self) -> Buffer:
        return self.table.live_rows

    @property
    def live_blocks(self) -> Buffer:
        return self.counts.columns(1, 0)

    @property
    def live_inputs(self) -> Buffer:
        return self.counts.columns(1, 1)

    def wide(self, width: int) -> Buffer:
        """All of these share their memory."""
        return replace(self.products, width=width, stride=4 * width)

    def holds(self, rows: int, blocks: int) -> bool:
        return rows <= self.rows and blocks <= self.blocks.rows

    @cached_property
    def _host(self) -> HostTable:
        return HostTable(self.table)

    def tables(self, jobs: Sequence[Job]) -> dict[Buffer, NDArray[Any]]:
        """What to write before a step that has these jobs' rows, one job after another."""
        lengths = np.array([len(job.prompt) for job in jobs])
        starts, rows, host = np.cumsum(lengths) - lengths, int(lengths.sum()), self._host
        positions = np.arange(rows) - np.repeat(starts, lengths)
        host.counts["rows"] = rows
        host.rows["token"][:rows] = np.fromiter(chain.from_iterable(job.prompt for job in jobs), np.int32)
        host.rows["position"][:rows] = positions
        blocks = run_blocks(lengths.tolist())
        spans = [
            {"mean": (start, length), "last": (start + length - 1, 1)}.get(job.pooling or "", (start, 1))
            for job, start, length in zip(jobs, starts.tolist(), lengths.tolist(), strict=True)
        ]
        tables = {
            self.table.whole: host.used(0),
            self.counts: np.array([len(blocks), len(jobs)], np.int32),
            self.blocks: blocks.view(np.int32),
            self.spans: np.array(spans, np.int32),
        }
        if self.shape.segments or self.shape.positions:
            second = np.repeat([job.second_segment or len(job.prompt) for job in jobs], lengths)
            tables[self.taps] = self._taps(positions, positions >= second).view(np.int32)
        return tables

    def _taps(self, positions: NDArray[Any], in_second: NDArray[np.bool_]) -> NDArray[np.void]:
        taps, segments = np.zeros(len(positions), TABLE_TAPS), self.shape.segments
        if segments:
            taps["entries"][:, 0], taps["weights"][:, 0] = in_second & (segments > 1), 1
        if self.shape.positions:
            taps["entries"][:, 1], taps["weights"][:, 1] = segments + positions, 1
        return taps
