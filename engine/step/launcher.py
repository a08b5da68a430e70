"""Sends a table to the device, and runs the plan that reads it."""

from __future__ import annotations

from collections.abc import Mapping

from ...kernels.backend import Backend, Plan
from .buffers import PlanKey, StepBuffers
from .tables import TableWriter


class Launcher:
    def __init__(self, backend: Backend, buffers: StepBuffers, plans: Mapping[PlanKey, Plan]) -> None:
        self.backend, self.buffers, self.plans = backend, buffers, plans
        self._writers = {key: TableWriter(buffers.table_for(key)) for key in plans}
        self.direct = False  # launch kernel by kernel, in place of replaying

    def new_table(self, key: PlanKey) -> TableWriter:
        self._writers[key].clear()
        return self._writers[key]

    def launch(self, key: PlanKey, sample_now: bool = True) -> None:
        """With the table that was last begun for this key."""
        self.backend.write(self.buffers.table, self._writers[key].words(sample_now))
        plan = self.plans[key]
        plan.run_direct() if self.direct else plan.run()
