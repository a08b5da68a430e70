"""Runs a packed step: one pass that prefills, decodes and verifies, and then the sampler."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...kernels.table import RESULT
from ..sampling.walks import Walker
from .buffers import PlanKey
from .launcher import Launcher, Packet
from .logit_edits import Choosers, LogitEdits, can_mask_later, edited_choosers, find_strays, needs_edits
from .ngram_rows import NgramRows
from .sequence import Piece, Sequence
from .tables import TableWriter, reference_to

Fetch = Callable[[], NDArray[Any]]


class PlanRun(NamedTuple):
    rows: int
    bucket: int
    arithmetic: str


@dataclass(slots=True)
class RunningStep:
    pieces: list[Piece]
    packet: Packet
    plan: PlanRun
    logit_rows: int
    edited: bool  # a plan of its own samples, after the host has made masks and penalties
    drafts: Fetch | None = None
    hidden: Fetch | None = None
    results: Fetch | None = None
    failures: dict[Sequence, str] = field(default_factory=dict)
    unmasked: Choosers = field(default_factory=dict)  # their grammars check their choices afterwards


@dataclass(slots=True)
class StepResult:
    plan: PlanRun
    records: NDArray[np.void]  # a RESULT for each logit row, piece after piece
    hidden: NDArray[np.float32] | None  # for each token row, if any job pools
    failures: dict[Sequence, str]


class Runner:
    """A step goes through `prepare`, `start`, `sample` and `wait`."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher, self._backend, self._buffers = launcher, launcher.backend, launcher.buffers
        self._unread = launcher.buffers.first_unread_entry
        self._walker = Walker(launcher.buffers.masks.width)
        table = launcher.buffers.ngram_table
        self._ngrams = table and NgramRows(table, launcher.buffers.workspace, launcher.backend)

    def run(self, pieces: list[Piece]) -> StepResult:
        step = self.prepare(pieces)
        self.start(step)
        self.sample(step)
        return self.wait(step)

    def prepare(self, pieces: list[Piece]) -> RunningStep:
        """It leaves the device alone, unless the model has an n-gram table."""
        if self._ngrams:  # the drafts choose their own rows of the table
            _read_drafts(pieces, self._fetch_drafts(pieces))
        edited = any(map(needs_edits, pieces))
        key, table = self.fill(pieces)
        plan = PlanRun(table.rows, key.rows, self._launcher.plans[key].arithmetic)
        return RunningStep(pieces, self._launcher.packet(key, not edited), plan, table.samples, edited)

    def start(self, step: RunningStep) -> None:
        """Follows the drafter's passes."""
        step.drafts = self._fetch_drafts(step.pieces)
        self._launcher.run(step.packet)
        if any(piece.sequence.job.pooling for piece in step.pieces):
            step.hidden = self._backend.fetch(self._buffers.hidden.take(step.plan.rows))
        if not step.edited:
            step.results = self._fetch_results(max(step.logit_rows, 1))

    def sample(self, step: RunningStep) -> None:
        """Masks and penalties are made while the trunk runs. The step before must have been committed."""
        if step.edited:
            _read_drafts(step.pieces, step.drafts)
            choosers = edited_choosers(step.pieces)
            step.unmasked = {piece: row for piece, row in choosers.items() if can_mask_later(piece)}
            with self._sample_edited(step.pieces, step.failures) as edits:
                edits.add(choosers, step.unmasked)
            step.results = self._fetch_results(step.logit_rows)

    def wait(self, step: RunningStep) -> StepResult:
        """Fills in the device's drafts."""
        assert step.results
        if self._ngrams:
            self._ngrams.read_ahead(step.pieces)
        _read_drafts(step.pieces, step.drafts)
        hidden = step.hidden() if step.hidden else None
        records = _records(step.results)
        if step.unmasked:
            records = self._corrected(step, records.copy())
        return StepResult(step.plan, records, hidden, step.failures)

    def rescore(self, sequence: Sequence, first_row: int, row: int) -> NDArray[np.void]:
        """The RESULT of a sequence's last token, by logit row `first_row + row` of the step that just ran."""
        rows, position = first_row + row + 1, len(sequence.tokens) - 1
        key = PlanKey.for_sampling(rows)
        table = self._launcher.new_table(key)
        for index in range(rows):  # the sampler takes its rows from the first on
            table.add_sample(sequence, 0, position, self._unread + index, sequence.job.top_logprobs)
        self._launcher.launch(key)
        return _records(self._fetch_results(rows))[-1:]

    def sample_again(self, pieces: list[Piece], result: StepResult) -> StepResult:
        """The step that just ran, with its first logit rows sampled as if they were these pieces'."""
        failures: dict[Sequence, str] = {}
        with self._sample_edited(pieces, failures) as edits:
            edits.add(edited_choosers(pieces), {})
        records = _records(self._fetch_results(sum(piece.logit_rows for piece in pieces)))
        return replace(result, records=records, failures=failures)

    def fill(self, pieces: list[Piece]) -> tuple[PlanKey, TableWriter]:
        rows, logit_rows = sum(piece.rows for piece in pieces), sum(piece.logit_rows for piece in pieces)
        key = self._buffers.step_key(rows, logit_rows)
        table = self._launcher.new_table(key)
        for piece in pieces:
            sequence = piece.sequence
            table.add_samples(piece, table.rows, self._unread)
            tokens = piece.tokens + piece.drafts
            if piece.drafts_are_on_device:
                tokens += map(reference_to, range(piece.first_entry, piece.first_entry + piece.drafted))
            replay = sequence.awaited - 1 if sequence.awaited else sequence.replay
            table.add_rows(sequence, piece.start, tokens, replay, piece.logged)
            if piece.wants_hidden:
                table.want_hidden()
        if self._ngrams:
            self._ngrams.send(pieces)
        return key, table

    def _fetch_drafts(self, pieces: list[Piece]) -> Fetch | None:
        waiting = any(piece.drafts_are_on_device for piece in pieces)
        return self._backend.fetch(self._buffers.sampled) if waiting else None

    def _fetch_results(self, rows: int) -> Fetch:
        return self._backend.fetch(self._buffers.results.take(rows))

    def _corrected(self, step: RunningStep, records: NDArray[np.void]) -> NDArray[np.void]:
        """A corrected choice may agree with its draft, and then the next one counts too."""
        strays = find_strays(step.unmasked, records["token"].tolist(), {})
        while strays:
            with self._sample_edited(step.pieces, step.failures) as edits:
                edits.correct(strays, step.unmasked)
            rows = [step.unmasked[piece] + stray for piece, stray in strays.items()]
            records[rows] = _records(self._fetch_results(step.logit_rows))[rows]
            doubtful = {piece: step.unmasked[piece] for piece in strays}
            strays = find_strays(doubtful, records["token"].tolist(), strays)
        return records

    @contextmanager
    def _sample_edited(self, pieces: list[Piece], failures: dict[Sequence, str]) -> Iterator[LogitEdits]:
        """Launches the sampler, with the edits that are made meanwhile."""
        key = PlanKey.for_sampling(sum(piece.logit_rows for piece in pieces))
        table = self._launcher.new_table(key)
        for piece in pieces:
            table.add_samples(piece, 0, self._unread)
        yield (edits := LogitEdits(table, self._walker))
        failures |= edits.failures
        edits.send(self._launcher)
        self._launcher.launch(key)


def _records(results: Fetch) -> NDArray[np.void]:
    return results().reshape(-1).view(RESULT)


def _read_drafts(pieces: list[Piece], fetched: Fetch | None) -> None:
    if fetched:
        sampled = fetched()[0].tolist()
        for piece in pieces:
            if piece.drafts_are_on_device:
                piece.drafts = sampled[piece.first_entry : piece.first_entry + piece.drafted]
