"""Sends a table to the device, and runs the plan that reads it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...kernels.backend import Backend, Plan
from ...kernels.table import IMAGE_ROW
from .buffers import PlanKey, StepBuffers
from .tables import TableWriter


@dataclass(slots=True)
class Packet:
    """All that one run of a plan is sent."""

    key: PlanKey
    owners: list[int]  # the ids of the table's sequences
    tables: list[NDArray[np.int32]]  # the step table, and then the sliding layers', if they have one
    image_rows: NDArray[np.void] | None  # None for plain text


class Launcher:
    def __init__(self, backend: Backend, buffers: StepBuffers, plans: Mapping[PlanKey, Plan]) -> None:
        self.backend, self.buffers, self.plans = backend, buffers, plans
        self._writers = {key: TableWriter(buffers.table_for(key)) for key in plans}
        self.direct = False  # launch kernel by kernel, in place of replaying
        self._image_rows = 0  # past these, the device's image rows are zeros
        self._held: list[Packet] | None = None

    def new_table(self, key: PlanKey) -> TableWriter:
        self._writers[key].clear()
        return self._writers[key]

    def launch(self, key: PlanKey) -> None:
        if self._held is None:
            self.run(self.packet(key))
        else:
            self._held.append(self.packet(key))

    @contextmanager
    def holding(self) -> Iterator[list[Packet]]:
        """Meanwhile launches go into this list, and not to the device."""
        self._held = []
        try:
            yield self._held
        finally:
            self._held = None

    def packet(self, key: PlanKey, sample_now: bool = True) -> Packet:
        """Of the table that was last begun for this key."""
        writer = self._writers[key]
        tables = [writer.words(sample_now).copy()]
        if self.buffers.window_table:
            tables.append(writer.window_words().copy())
        return Packet(key, writer.owners, tables, writer.image_rows())

    def run(self, packet: Packet) -> None:
        self._upload(packet)
        plan = self.plans[packet.key]
        plan.run_direct() if self.direct else plan.run()

    def send(self, key: PlanKey) -> None:
        """The tables alone, for one who runs the plan in another way."""
        self._upload(self.packet(key))

    def _upload(self, packet: Packet) -> None:
        buffers, described = self.buffers, packet.image_rows
        self.backend.write(buffers.table, packet.tables[0])
        if buffers.images and (described is not None or self._image_rows):  # so text costs no copy
            rows = 0 if described is None else len(described)
            records = np.zeros(max(rows, self._image_rows), IMAGE_ROW)
            if described is not None:
                records[:rows] = described
            self.backend.write(buffers.images.rows, records.view(np.int32))
            self._image_rows = rows
        if buffers.window_table:
            self.backend.write(buffers.window_table, packet.tables[1])
