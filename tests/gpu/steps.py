"""The engine's own programs for a model, and made-up steps for them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from samebit.engine.cache.allocator import pages_for
from samebit.engine.cache.pool import Pools
from samebit.engine.drafters.mtp import draft_key
from samebit.engine.startup.limits import wanted_limits
from samebit.engine.startup.programs import Programs
from samebit.kernels.backend import Program
from samebit.kernels.table import PAGE_TOKENS, HostTable, bucket_for


class Step(NamedTuple):
    program: Program
    host: HostTable


def fill_table(table, sequences, rows, start, logit_rows, replay=0, drafts=0, staggered=False):
    """Equal sequences, each with `rows` rows from position `start`, of which the last `logit_rows` sample.

    If `staggered`, each is a token further on in its page, so that they store recurrent states in turn.
    """
    host, pages = HostTable(table), pages_for(start + rows)
    host.pages[: sequences * pages] = np.arange(sequences * pages)
    room = pages * PAGE_TOKENS - start - rows if staggered else 0
    for index in range(sequences):
        positions = start + index % (room + 1) + np.arange(rows)
        host.sequences[index] = index * rows, rows, positions[0], index * pages, index, replay, drafts, 0
        own = host.rows[index * rows : (index + 1) * rows]
        own["position"], own["sequence"] = positions, index
        own["page"] = index * pages + positions // PAGE_TOKENS
        samples = host.samples[index * logit_rows : (index + 1) * logit_rows]
        samples["row"] = np.arange((index + 1) * rows - logit_rows, (index + 1) * rows)
    host.samples["forced"], host.samples["mask"], host.samples["top_p"] = -1, -1, 1
    host.samples["destination"] = np.arange(len(host.samples))
    host.counts[0] = sequences * rows, sequences, sequences * logit_rows, sequences * logit_rows
    return host


class MadeUpSteps:
    """Sets aside so many pages and slots. Each method gives one plan's step."""

    def __init__(self, model, options, device_kind, pages, slots):
        # With no window freed, sliding layers read as much as ever, and go by the one table.
        self.limits = limits = replace(wanted_limits(model, options, device_kind), window=0)
        sizes = Pools.measuring()
        measuring = Programs(model, options, limits, sizes)
        for key in measuring.largest_keys():
            measuring.program(key)
        self.pools = Pools.of(pages, sizes.pages.claimed, slots, sizes.slots.claimed)
        self._programs = Programs(model, options, limits, self.pools)
        self.buffers = self._programs.buffers

    def _step(self, key, *contents, **recurrence):
        host = fill_table(self.buffers.table_for(key), *contents, **recurrence)
        return Step(self._programs.program(key), host)

    def prefill(self, rows, start):
        return self._step(self.buffers.step_key(rows, 1), 1, rows, start, 1)

    def decode(self, sequences, start, drafts=0, replay=0):
        rows = 1 + drafts
        key = self.buffers.step_key(sequences * rows, sequences * rows)
        return self._step(key, sequences, rows, start, rows, replay=replay, drafts=drafts, staggered=True)

    def draft(self, sequences, start):
        return self._step(draft_key(bucket_for(sequences)), sequences, 1, start, 1)

    def catch_up(self, rows, start):
        """None, for drafts that fit the log or a model with no recurrence."""
        key = self.buffers.catch_up_key
        if rows <= self.limits.logged_rows or key not in self._programs.plan_keys():
            return None
        return self._step(key, 1, rows, start, 0)
