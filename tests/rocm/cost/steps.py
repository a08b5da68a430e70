"""The engine's own programs for a model of real shape, and made-up steps for them."""

import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from samebit.engine.cache.allocator import pages_for
from samebit.engine.cache.pool import Pools
from samebit.engine.drafters.mtp import draft_key
from samebit.engine.files.synthetic import write_header_only
from samebit.engine.options import EngineOptions
from samebit.engine.startup.limits import wanted_limits
from samebit.engine.startup.opening import open_model
from samebit.engine.startup.programs import Programs
from samebit.kernels.table import PAGE_TOKENS, HostTable, bucket_for

CONTEXT = 32768 + 2048  # the pages that are set aside, in tokens
MOST_SEQUENCES = 32


@cache
def _model(shape):
    with tempfile.TemporaryDirectory() as folder:
        write_header_only(shape, path := Path(folder) / "model.gguf")
        return open_model(EngineOptions(model=str(path)), refuse_zeros=False)


def fill_table(table, sequences, rows, start, logit_rows, replay=0, drafts=0):
    """Equal sequences, each with `rows` rows from position `start`, of which the last `logit_rows` sample."""
    host, pages = HostTable(table), pages_for(start + rows)
    host.pages[: sequences * pages] = np.arange(sequences * pages)
    positions = start + np.arange(rows)
    for index in range(sequences):
        host.sequences[index] = index * rows, rows, start, index * pages, index, replay, drafts, 0
        own = host.rows[index * rows : (index + 1) * rows]
        own["position"], own["sequence"] = positions, index
        own["page"] = index * pages + positions // PAGE_TOKENS
        samples = host.samples[index * logit_rows : (index + 1) * logit_rows]
        samples["row"] = np.arange((index + 1) * rows - logit_rows, (index + 1) * rows)
    host.samples["forced"], host.samples["mask"], host.samples["top_p"] = -1, -1, 1
    host.samples["destination"] = np.arange(len(host.samples))
    host.counts[0] = sequences * rows, sequences, sequences * logit_rows, sequences * logit_rows
    return host


class Steps:
    """Each method gives the launches of one plan, with their surveys."""

    def __init__(self, surveyor, shape, draft, routing, batch_tokens=None):
        self._surveyor, self._routing = surveyor, routing
        model = _model(shape)
        options = EngineOptions(model=shape, draft=draft, batch_tokens=batch_tokens)
        # With no window freed, sliding layers read as much as ever, and go by the one table.
        self.limits = limits = replace(wanted_limits(model, options, "rocm"), window=0)
        sizes = Pools.measuring()
        measuring = Programs(model, options, limits, sizes)
        for key in measuring.largest_keys():
            measuring.program(key)
        pools = Pools.of(pages_for(CONTEXT), sizes.pages.claimed, MOST_SEQUENCES, sizes.slots.claimed)
        self._programs = Programs(model, options, limits, pools)
        self._buffers, self._states = self._programs.buffers, [pool.whole.region for pool in pools]

    def _survey(self, key, *contents, **recurrence):
        host = fill_table(self._buffers.table_for(key), *contents, **recurrence)
        return self._surveyor.survey(self._programs.program(key), host, self._routing, self._states)

    def prefill(self, rows, start):
        return self._survey(self._buffers.step_key(rows, 1), 1, rows, start, 1)

    def decode(self, sequences, start, drafts=0, replay=0):
        rows = 1 + drafts
        key = self._buffers.step_key(sequences * rows, sequences * rows)
        return self._survey(key, sequences, rows, start, rows, replay=replay, drafts=drafts)

    def draft(self, sequences, start):
        return self._survey(draft_key(bucket_for(sequences)), sequences, 1, start, 1)

    def catch_up(self, rows, start):
        """Nothing, for drafts that fit the log or a model with no recurrence."""
        key = self._buffers.catch_up_key
        if rows <= self.limits.logged_rows or key not in self._programs.plan_keys():
            return []
        return self._survey(key, 1, rows, start, 0)
