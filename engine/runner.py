"""Runs a packed step on the backend: the MTP head's drafts, then the pass that verifies them all."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..kernels.backend import Backend
from ..kernels.errors import SamebitError
from ..kernels.table import RESULT, bucket_for
from .batching.sequence import Piece, Sequence
from .programs import Shape
from .setup import Loaded
from .tables import Steering, TableWriter


@dataclass(slots=True)
class Ran:
    shape: Shape
    rows: int
    results: NDArray[np.void]  # a RESULT for each logit row, piece after piece
    hidden: NDArray[np.float32] | None  # for each token row, if any job pools
    failures: dict[Sequence, str] = field(default_factory=dict)


class Runner:
    def __init__(self, backend: Backend, loaded: Loaded) -> None:
        self._backend, self._programs, self._plans = backend, loaded.programs, loaded.plans
        self._has_head = loaded.limits.draft == "mtp"
        self._writers = {shape: TableWriter(loaded.programs.table_for(shape)) for shape in loaded.plans}
        self._unread = loaded.programs.sampled.width // 2  # from here on go the tokens that no row reads
        self.direct = False  # launch kernel by kernel, in place of replaying

    def copy_page(self, destination: int, source: int) -> None:
        pages = self._programs.workspace.pages
        self._backend.copy(pages.row(destination), pages.row(source))

    def copy_slot(self, destination: int, source: int) -> None:
        slots = self._programs.workspace.slots
        self._backend.copy(slots.row(destination), slots.row(source))

    def run(self, pieces: list[Piece], meanwhile: Callable[[], None]) -> Ran:
        """Fills in the head's drafts. The host waits once, at the end, unless it must steer the sampler."""
        backend, programs = self._backend, self._programs
        drafting = [piece for piece in pieces if piece.drafts] if self._has_head else []
        drafts = self._draft(drafting) if drafting else None
        steered = any(_is_steered(piece) for piece in pieces)
        shape, writer = self.fill(pieces)
        self._launch(shape, writer.words(sample_now=not steered))
        pools = any(piece.sequence.job.pooling for piece in pieces)
        hidden = backend.fetch(programs.hidden.take(writer.rows)) if pools else None
        failures: dict[Sequence, str] = {}
        if steered:
            # Masks and penalties must see the drafts. They are made while the device runs the trunk.
            _resolve(drafting, drafts)
            drafts = None
            self._sample_steered(pieces, writer.samples, failures)
        results = backend.fetch(programs.results.take(max(writer.samples, 1)))
        meanwhile()
        _resolve(drafting, drafts)
        return Ran(
            shape, writer.rows, results().reshape(-1).view(RESULT), hidden() if hidden else None, failures
        )

    def rescore(self, sequence: Sequence, first_row: int, row: int) -> NDArray[np.void]:
        """The RESULT of a sequence's last token, by logit row `first_row + row` of the step that just ran."""
        rows = first_row + row + 1
        shape = Shape("sample", 1, bucket_for(rows))
        writer, position = self._writers[shape], len(sequence.tokens) - 1
        writer.clear()
        for index in range(rows):  # the sampler takes its rows from the first on
            writer.add_sample(sequence, 0, position, self._unread + index, sequence.job.top_logprobs)
        self._launch(shape, writer.words())
        return self._backend.fetch(self._programs.results.take(rows))().reshape(-1).view(RESULT)[-1:]

    def fill(self, pieces: list[Piece]) -> tuple[Shape, TableWriter]:
        rows, logit_rows = sum(piece.rows for piece in pieces), sum(piece.logit_rows for piece in pieces)
        shape = self._programs.step_shape(rows, logit_rows)
        writer = self._writers[shape]
        writer.clear()
        for piece in pieces:
            sequence = piece.sequence
            writer.add_samples(piece, writer.rows, self._unread, [])
            tokens = sequence.tokens[piece.start : piece.end] + piece.drafts
            writer.add_rows(sequence, piece.start, tokens, sequence.replay, piece.logged)
        return shape, writer

    def _launch(self, shape: Shape, table: NDArray[Any]) -> None:
        self._backend.write(self._programs.table, table)
        plan = self._plans[shape]
        plan.run_direct() if self.direct else plan.run()

    def _draft(self, pieces: list[Piece]) -> Callable[[], NDArray[Any]]:
        """Drafts stay on the device: a piece names each by its entry in the `sampled` buffer."""
        entry = 0
        for piece in pieces:
            piece.drafts = [~index for index in range(entry, entry + len(piece.drafts))]
            entry += len(piece.drafts)
        depth = 0
        while pieces := [piece for piece in pieces if len(piece.drafts) > depth]:
            bucket = bucket_for(len(pieces))
            shape = Shape("draft", bucket, bucket)
            writer = self._writers[shape]
            writer.clear()
            for piece in pieces:
                sequence, position = piece.sequence, piece.start + depth
                writer.add_sample(sequence, writer.rows, position + 1, ~piece.drafts[depth])
                token = piece.drafts[depth - 1] if depth else sequence.tokens[position]
                writer.add_rows(sequence, position, [token], 0, 0)
            self._launch(shape, writer.words())
            depth += 1
        return self._backend.fetch(self._programs.sampled)

    def _sample_steered(self, pieces: list[Piece], logit_rows: int, failures: dict[Sequence, str]) -> None:
        shape = Shape("sample", 1, bucket_for(logit_rows))
        writer, programs = self._writers[shape], self._programs
        writer.clear()
        masks: list[NDArray[np.uint32]] = []
        adjustments: list[NDArray[np.void]] = []
        for piece in pieces:
            steerings = []
            if _is_steered(piece):
                try:
                    steerings = _steer(piece, masks, adjustments)
                except SamebitError as error:
                    failures[piece.sequence] = str(error)
            writer.add_samples(piece, 0, self._unread, steerings)
        if masks:
            self._backend.write(programs.masks, np.stack(masks))
        if any(map(len, adjustments)):
            self._backend.write(
                programs.adjustments, np.concatenate([row.view(np.int32) for row in adjustments])
            )
        self._launch(shape, writer.words())


def _is_steered(piece: Piece) -> bool:
    sequence = piece.sequence
    chooses = piece.end == len(sequence.tokens) < sequence.limit
    return chooses and bool(sequence.penalties or sequence.constraint)


def _resolve(pieces: list[Piece], fetched: Callable[[], NDArray[Any]] | None) -> None:
    if fetched:
        sampled = fetched()[0].tolist()
        for piece in pieces:
            piece.drafts = [sampled[~entry] for entry in piece.drafts]


def _steer(
    piece: Piece, masks: list[NDArray[np.uint32]], adjustments: list[NDArray[np.void]]
) -> list[Steering]:
    """Appends the masks and adjustments of the piece's choices, and says which row has which."""
    sequence, choices = piece.sequence, 1 + len(piece.drafts)
    mask_rows, runs = [-1] * choices, [(0, 0)] * choices
    if sequence.constraint:
        # Rows past a draft that the grammar forbids get no mask: they can never be accepted.
        for index, mask in enumerate(sequence.constraint.masks(piece.drafts)):
            if mask is not None:
                mask_rows[index] = len(masks)
                masks.append(mask)
    if sequence.penalties:
        first = sum(map(len, adjustments))
        for index, row in enumerate(sequence.penalties.rows(sequence.tokens, piece.drafts)):
            runs[index] = first, len(row)
            adjustments.append(row)
            first += len(row)
    return [(mask, *run) for mask, run in zip(mask_rows, runs, strict=True)]
