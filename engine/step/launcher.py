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
        self._image_rows = 0  # past these, the device's image rows are zeros

    def new_table(self, key: PlanKey) -> TableWriter:
        self._writers[key].clear()
        return self._writers[key]

    def launch(self, key: PlanKey, sample_now: bool = True) -> None:
        self.send(key, sample_now)
        plan = self.plans[key]
        plan.run_direct() if self.direct else plan.run()

    def send(self, key: PlanKey, sample_now: bool = True) -> None:
        """The table that was last begun for this key, and those that go with it."""
        writer = self._writers[key]
        self.backend.write(self.buffers.table, writer.words(sample_now))
        if self.buffers.images and (writer.after_images or self._image_rows):  # so text costs no copy
            self.backend.write(self.buffers.images.rows, writer.image_rows(self._image_rows))
            self._image_rows = writer.rows if writer.after_images else 0
        if self.buffers.window_table:
            self.backend.write(self.buffers.window_table, writer.window_words())
