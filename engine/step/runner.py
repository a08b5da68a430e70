"""Runs a packed step: one pass that prefills, decodes and verifies, and then the sampler."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...kernels.errors import SamebitError
from ...kernels.table import RESULT
from .buffers import PlanKey
from .launcher import Launcher
from .logit_edits import LogitEdits, needs_edits
from .ngram_rows import NgramRows
from .sequence import Piece, Sequence
from .tables import TableWriter, reference_to


@dataclass(slots=True)
class StepResult:
    key: PlanKey
    arithmetic: str
    rows: int
    records: NDArray[np.void]  # a RESULT for each logit row, piece after piece
    hidden: NDArray[np.float32] | None  # for each token row, if any job pools
    failures: dict[Sequence, str]


class Runner:
    def __init__(self, launcher: Launcher) -> None:
        self._launcher, self._backend, self._buffers = launcher, launcher.backend, launcher.buffers
        self._unread = launcher.buffers.first_unread_entry
        table = launcher.buffers.ngram_table
        self._ngrams = table and NgramRows(table, launcher.buffers.workspace, launcher.backend)

    def run(self, pieces: list[Piece], meanwhile: Callable[[], None]) -> StepResult:
        """Fills in the device's drafts. The host waits once, at the end, unless it needs them sooner."""
        backend, buffers = self._backend, self._buffers
        waiting = [piece for piece in pieces if piece.drafts_are_on_device]
        sampled = backend.fetch(buffers.sampled) if waiting else None
        if self._ngrams:  # the drafts choose their own rows of the table
            _read_drafts(waiting, sampled)
        edited = any(map(needs_edits, pieces))
        key, table = self.fill(pieces)
        self._launcher.launch(key, sample_now=not edited)
        pools = any(piece.sequence.job.pooling for piece in pieces)
        hidden = backend.fetch(buffers.hidden.take(table.rows)) if pools else None
        failures: dict[Sequence, str] = {}
        if edited:
            # Masks and penalties must see the drafts. They are made while the device runs the trunk.
            _read_drafts(waiting, sampled)
            sampled, failures = None, self._sample_edited(pieces, table)
        results = backend.fetch(buffers.results.take(max(table.samples, 1)))
        meanwhile()
        if self._ngrams:
            self._ngrams.read_ahead(pieces)
        _read_drafts(waiting, sampled)
        records, arithmetic = results().reshape(-1).view(RESULT), self._launcher.plans[key].arithmetic
        return StepResult(key, arithmetic, table.rows, records, hidden() if hidden else None, failures)

    def rescore(self, sequence: Sequence, first_row: int, row: int) -> NDArray[np.void]:
        """The RESULT of a sequence's last token, by logit row `first_row + row` of the step that just ran."""
        rows, position = first_row + row + 1, len(sequence.tokens) - 1
        key = PlanKey.for_sampling(rows)
        table = self._launcher.new_table(key)
        for index in range(rows):  # the sampler takes its rows from the first on
            table.add_sample(sequence, 0, position, self._unread + index, sequence.job.top_logprobs)
        self._launcher.launch(key)
        return self._backend.fetch(self._buffers.results.take(rows))().reshape(-1).view(RESULT)[-1:]

    def sample_again(self, pieces: list[Piece], result: StepResult) -> StepResult:
        """The step that just ran, with its first logit rows sampled as if they were these pieces'."""
        rows = sum(piece.logit_rows for piece in pieces)
        key = PlanKey.for_sampling(rows)
        table = self._launcher.new_table(key)
        for piece in pieces:
            table.add_samples(piece, 0, self._unread)
        failures = self._edit_and_launch(pieces, key, table)
        records = self._backend.fetch(self._buffers.results.take(rows))().reshape(-1).view(RESULT)
        return replace(result, records=records, failures=failures)

    def fill(self, pieces: list[Piece]) -> tuple[PlanKey, TableWriter]:
        rows, logit_rows = sum(piece.rows for piece in pieces), sum(piece.logit_rows for piece in pieces)
        key = self._buffers.step_key(rows, logit_rows)
        table = self._launcher.new_table(key)
        for piece in pieces:
            sequence = piece.sequence
            table.add_samples(piece, table.rows, self._unread)
            tokens = sequence.tokens[piece.start : piece.end] + piece.drafts
            if piece.drafts_are_on_device:
                tokens += map(reference_to, range(piece.first_entry, piece.first_entry + piece.drafted))
            table.add_rows(sequence, piece.start, tokens, sequence.replay, piece.logged)
            if piece.wants_hidden:
                table.want_hidden()
        if self._ngrams:
            self._ngrams.send(pieces)
        return key, table

    def _sample_edited(self, pieces: list[Piece], step_table: TableWriter) -> dict[Sequence, str]:
        key = PlanKey.for_sampling(step_table.samples)
        table = self._launcher.new_table(key)
        table.copy_samples(step_table)
        return self._edit_and_launch(pieces, key, table)

    def _edit_and_launch(self, pieces: list[Piece], key: PlanKey, table: TableWriter) -> dict[Sequence, str]:
        """Gives the sequences whose grammars failed, with the reasons."""
        edits, failures, end = LogitEdits(table), {}, 0
        for piece in pieces:
            end += piece.logit_rows
            if needs_edits(piece):
                try:
                    edits.add(piece, end - 1 - piece.drafted)
                except SamebitError as error:
                    failures[piece.sequence] = str(error)
        edits.send(self._launcher)
        self._launcher.launch(key)
        return failures


def _read_drafts(pieces: list[Piece], fetched: Callable[[], NDArray[Any]] | None) -> None:
    if fetched:
        sampled = fetched()[0].tolist()
        for piece in pieces:
            piece.drafts = sampled[piece.first_entry : piece.first_entry + piece.drafted]
