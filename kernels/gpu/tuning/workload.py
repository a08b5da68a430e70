"""A made-up step that fills a program's bucket, and can be run again from the same state."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from ... import ops
from ...backend import Backend, Program
from ...memory import U8, Buffer
from ...storage import digest
from ...table import PAGE_TOKENS, HostTable, StepTable

CONTEXT = 2048  # cached tokens behind each sequence, where the caches hold as many
MOST_DECODERS = 32  # a larger bucket is filled by one prompt
NOISE_BYTES = 8 << 20


def noise(backend: Backend) -> Buffer:
    """Bytes that are small, finite numbers in any layout of halves, floats or int8."""
    buffer = Buffer.new("noise", 1, NOISE_BYTES, U8)
    backend.allocate([buffer.region])
    backend.write(buffer, np.random.default_rng(0).integers(0, 256, NOISE_BYTES, np.uint8) & 0xBB)
    return buffer


class Workload:
    def __init__(self, backend: Backend, program: Program, filler: Buffer) -> None:
        self._backend = backend
        self._filler = filler
        self._regions = ops.regions_of(program)
        tables = dict.fromkeys(getattr(op, "table", None) for op in program)
        self._tables = [
            _full_step(table, program)
            for table in tables
            if isinstance(table, StepTable) and table != table.wanted  # which is a view of the same words
        ]
        # Every op's result reaches the residual stream or the last projection.
        projections = [op for op in program if isinstance(op, ops.Project)]
        ends = [op for op in projections if op.accumulate] + projections[-1:]
        live = {host.table.live_rows: int(host.counts["rows"][0]) for host in self._tables}
        live |= {host.table.live_logit_rows: int(host.counts["logit_rows"][0]) for host in self._tables}
        live |= {host.table.wanted.live_rows: int(host.counts["rows"][0]) for host in self._tables}
        outputs = [target.out.take(live[op.live]) for op in ends for target in op.targets]
        outputs += [op.out.take(live[op.live]) for op in program if isinstance(op, ops.AddRows)]
        self._outputs = dict.fromkeys(outputs)

    def reset(self) -> None:
        for region in self._regions:
            whole = Buffer(region, 0, 1, region.nbytes, region.nbytes, U8)
            for first in range(0, region.nbytes, NOISE_BYTES):
                nbytes = min(NOISE_BYTES, region.nbytes - first)
                self._backend.copy(whole.columns(nbytes, first), self._filler.columns(nbytes))
        for host in self._tables:
            self._backend.write(host.table.whole, host.words)

    def output_digest(self) -> str:
        parts = []
        for out in self._outputs:
            nbytes = (out.rows - 1) * out.stride + out.row_nbytes
            parts.append(
                self._backend.fetch(Buffer(out.region, out.offset, 1, nbytes, nbytes, U8))().tobytes()
            )
        return digest(*parts)


def _full_step(table: StepTable, program: Program) -> HostTable:
    host, rows = HostTable(table), table.rows.rows
    caches = [op.cache for op in program if isinstance(op, ops.StoreKv | ops.StoreSparseKv | ops.Attend)]
    slots = [op.state.matrices.rows for op in program if isinstance(op, ops.Recurrence)]
    slots += [op.ring.rows for op in program if hasattr(op, "ring")]
    pages = min([len(host.pages), *(cache.keys.rows for cache in caches)])
    sequences = min(rows, len(host.sequences), pages, *slots) if rows <= MOST_DECODERS else 1
    pages_each = pages // sequences
    room = min([pages_each * PAGE_TOKENS, *(cache.context for cache in caches)])
    rows = min(rows, sequences * room)
    vocabulary = min((op.weight.rows for op in program if isinstance(op, ops.Embed)), default=1)

    host.pages[:pages] = np.arange(pages)
    host.rows["token"] = np.random.default_rng(0).integers(vocabulary, size=len(host.rows))
    for index, (first, end) in enumerate(pairwise(rows * n // sequences for n in range(sequences + 1))):
        start = min(CONTEXT, room - (end - first))
        host.sequences[index] = (first, end - first, start, index * pages_each, index, 0, 0, 0)
        own = host.rows[first:end]
        own["position"], own["sequence"] = start + np.arange(end - first), index
        own["page"] = index * pages_each + own["position"] // PAGE_TOKENS
    host.samples["row"] = np.arange(len(host.samples)) % rows
    logit_rows = min([len(host.samples), *(op.out.rows for op in program if isinstance(op, ops.Gather))])
    host.counts[0] = host.wanted_counts[0] = (rows, sequences, logit_rows, 0)
    return host
