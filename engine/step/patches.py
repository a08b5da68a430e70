"""Corrects tables that were written before the last step's results were known.

They suppose that all of its drafts were accepted, and have 0 for each decoder's newest token. So positions
only move back, onto pages that the tables already list, and a few array operations mend all of them at once.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ...kernels.table import PAGE_TOKENS, HostTable, StepTable
from .buffers import PlanKey
from .launcher import Packet


class TablePlaces:
    """Where each field of a table lies among its words."""

    def __init__(self, table: StepTable) -> None:
        host = HostTable(table)
        self.pages = len(host.used(0))
        host.words[: self.pages] = np.arange(self.pages)
        self.counts, self.rows, self.sequences, self.samples = (
            {name: records[name].astype(np.intp) for name in records.dtype.names or ()}
            for records in (host.counts, host.rows, host.sequences, host.samples[["row", "position"]])
        )


class Patch:
    def __init__(self, packets: list[Packet], places: Mapping[PlanKey, TablePlaces], ids: list[int]) -> None:
        """`ids` are of the sequences whose tokens are awaited. The packets' tables move into one array."""
        words = self._words = np.concatenate([table for packet in packets for table in packet.tables])
        order, first = {awaited: index for index, awaited in enumerate(ids)}, 0
        changes, pages = [], []
        for packet in packets:
            at, owners = places[packet.key], np.array([order.get(owner, -1) for owner in packet.owners])
            sequences = np.flatnonzero(owners >= 0)
            for index, table in enumerate(packet.tables):
                packet.tables[index] = words[first : first + len(table)]
                row_sequences = table[at.rows["sequence"][: table[at.counts["rows"][0]]]]
                row_owners = owners[row_sequences]
                rows = np.flatnonzero(row_owners >= 0)
                sample_owners = row_owners[table[at.samples["row"][: table[at.counts["logit_rows"][0]]]]]
                samples = np.flatnonzero(sample_owners >= 0)
                newest = rows[table[at.rows["token"][rows]] == 0]  # the others refer to drafts
                positions = first + at.rows["position"][rows]
                changes += [
                    (positions, row_owners[rows]),
                    (first + at.samples["position"][samples], sample_owners[samples]),
                    (first + at.sequences["start"][sequences], owners[sequences]),
                    (first + at.rows["token"][newest], len(ids) + row_owners[newest]),
                ]
                if packet.key.role == "step":
                    changes.append((first + at.sequences["replay"][sequences], owners[sequences]))
                page_lists = first + at.pages + table[at.sequences["first_page"][row_sequences[rows]]]
                pages.append((first + at.rows["page"][rows], page_lists, positions))
                first += len(table)
        self._places, self._sources = map(np.concatenate, zip(*changes, strict=True))
        self._pages, self._page_lists, self._positions = map(np.concatenate, zip(*pages, strict=True))
        self._supposed = words[self._places]

    def apply(self, shifts: list[int], tokens: list[int]) -> None:
        """For each awaited sequence, its accepted drafts less those supposed, and its newest token."""
        words = self._words
        words[self._places] = self._supposed + np.array(shifts + tokens, np.int32)[self._sources]
        if any(shifts):
            words[self._pages] = words[self._page_lists + words[self._positions] // PAGE_TOKENS]
