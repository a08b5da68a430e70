"""Writes a step's pieces into the host's copy of a step table."""

from __future__ import annotations

import struct
from array import array
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...kernels.table import IMAGE_ROW, NO_MASK, PAGE_TOKENS, ROW, HostTable, StepTable
from ..cache.allocator import pages_for
from ..cache.disk.names import FIRST_STAND_IN
from .sequence import Piece, Sequence

SAMPLE_RECORD = struct.Struct("<Qiiiififfiiii8x")  # kernels.table.SAMPLE; far quicker than NumPy by the row
SAMPLE_EDITS = struct.Struct("<iii")  # its mask, and the start and length of its adjustments
EDITS_OFFSET = SAMPLE_RECORD.size - 8 - SAMPLE_EDITS.size
ROW_WORDS = ROW.itemsize // 4
INT32_MAX = 2**31 - 1
COLDEST = 1e-6  # below this a temperature is greedy, and dividing by it could overflow
MANY_ROWS = 64  # from here on NumPy writes a piece's rows sooner than a loop


def reference_to(entry: int) -> int:
    """What a row holds in place of a token that waits in that entry of the `sampled` buffer."""
    return ~entry


class TableWriter:
    """It keeps no sequence, since a table may go unused for long after a job with many pixels has ended."""

    def __init__(self, table: StepTable) -> None:
        self._host = HostTable(table)
        self._rows, self._sequences = self._host.rows.view(np.int32), self._host.sequences.view(np.int32)
        self._samples = self._host.samples.view(np.uint8).data
        self.clear()

    def clear(self) -> None:
        self._row_words: list[int] = []  # of the last rows, which are not yet in the table
        self._sequence_words: list[int] = []
        self.owners: list[int] = []  # the sequences' ids
        self._pages = array("i")
        self._windows: list[tuple[array[int], int]] = []  # for each run in `_pages`, with its length
        self.rows = self.sequences = self.samples = 0
        self._wanted = 0, 0, 0, 0
        self._after_images: dict[int, NDArray[np.void]] = {}  # IMAGE_ROW records, by their first row

    def add_rows(self, sequence: Sequence, start: int, tokens: list[int], replay: int, logged: int) -> None:
        words, pages, index = self._row_words, sequence.pages, self.sequences
        if sequence.images and sequence.images.affect(start):
            self._after_images[self.rows] = np.zeros(len(tokens), IMAGE_ROW)
            sequence.images.describe(self._after_images[self.rows], start)
            tokens = [token if token < FIRST_STAND_IN else 0 for token in tokens]
        self._sequence_words += (
            self.rows,
            len(tokens),
            start,
            len(self._pages),
            sequence.slot,
            replay,
            logged,
            0,
        )
        if len(tokens) < MANY_ROWS:
            for position, token in enumerate(tokens, start):
                words += token, position, index, pages[position // PAGE_TOKENS]
        else:
            self._flush_rows()
            rows, positions = (
                self._host.rows[self.rows :][: len(tokens)],
                np.arange(start, start + len(tokens)),
            )
            rows["token"], rows["position"], rows["sequence"] = array("i", tokens), positions, index
            rows["page"] = np.array(pages)[positions // PAGE_TOKENS]
        self.owners.append(sequence.id)
        count = pages_for(start + len(tokens))
        self._pages += pages[:count]
        self._windows.append((sequence.window_pages, count))
        self.rows += len(tokens)
        self.sequences += 1

    def want_hidden(self) -> None:
        """Says that the hidden states of the rows so far will be read."""
        self._wanted = self.rows, self.sequences, 0, 0

    def add_rows_again(self, sequence: Sequence, start: int, first_row: int, rows: int) -> None:
        """Rows of the last step, for ops that go by the table's sequences alone."""
        self._sequence_words += first_row, rows, start, 0, sequence.slot, 0, 0, 0
        self.sequences += 1

    def add_sample(
        self, sequence: Sequence, row: int, position: int, destination: int, top_logprobs: int = 0
    ) -> None:
        """A position that the sequence already has is scored, not chosen."""
        sampling, tokens = sequence.job.sampling, sequence.tokens
        SAMPLE_RECORD.pack_into(
            self._samples,
            self.samples * SAMPLE_RECORD.size,
            sampling.seed,
            row,
            position,
            destination,
            tokens[position] if position < len(tokens) else -1,
            sampling.temperature if sampling.temperature >= COLDEST else 0.0,
            min(sampling.top_k, INT32_MAX),
            sampling.top_p,
            sampling.min_p,
            top_logprobs,
            NO_MASK,
            0,
            0,
        )
        self.samples += 1

    def add_samples(self, piece: Piece, first_row: int, destination: int) -> None:
        sequence = piece.sequence
        for at in range(piece.first_logit, piece.first_logit + piece.logit_rows):
            row = first_row + at - piece.start
            self.add_sample(sequence, row, at + 1, destination + self.samples, sequence.job.top_logprobs)

    def edit_sample(self, sample: int, mask: int, first_adjustment: int, adjustments: int) -> None:
        offset = sample * SAMPLE_RECORD.size + EDITS_OFFSET
        SAMPLE_EDITS.pack_into(self._samples, offset, mask, first_adjustment, adjustments)

    def image_rows(self) -> NDArray[np.void] | None:
        """An IMAGE_ROW for each row, unless all are plain text."""
        if not self._after_images:
            return None
        records = np.zeros(self.rows, IMAGE_ROW)
        for first, described in self._after_images.items():
            records[first : first + len(described)] = described
        return records

    def words(self, sample_now: bool = True) -> NDArray[Any]:
        host, pages = self._host, len(self._pages)
        host.counts[0] = self.rows, self.sequences, self.samples, self.samples if sample_now else 0
        host.wanted_counts[0] = self._wanted
        self._flush_rows()
        self._sequences[: len(self._sequence_words)] = self._sequence_words
        host.pages[:pages] = self._pages
        return host.used(pages)

    def window_words(self) -> NDArray[Any]:
        """To follow `words`, and in their place: the same table with the sliding layers' pages."""
        host, pages = self._host, array("i")
        for own, count in self._windows:
            pages += own[:count]
            pages.extend([0] * (count - len(own)))  # a drafter may reach further
        host.pages[: len(pages)] = pages
        rows = host.rows[: self.rows]
        entries = host.sequences["first_page"][rows["sequence"]] + rows["position"] // PAGE_TOKENS
        rows["page"] = host.pages[entries]
        return host.used(len(pages))

    def _flush_rows(self) -> None:
        end = self.rows * ROW_WORDS
        self._rows[end - len(self._row_words) : end] = self._row_words
        self._row_words.clear()
