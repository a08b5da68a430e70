"""Runs ops over whole sequences, cut into steps in different ways, as the engine might cut them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..backend import Backend, Plan, Program
from ..memory import I32, Buffer
from ..reference.backend import ReferenceBackend
from ..storage import digest
from ..table import MAX_DRAFTS, PAGE_TOKENS, HostTable, StepTable, bucket_for
from .check import CheckResult, relative_error, same_bits
from .rig import Rig

Array = NDArray[Any]

LENGTHS = (141, 70, 9)
LARGE_LENGTHS = (1850, 130, 9)  # together they need the largest bucket
DRAFTS = 3
SLOTS = 5


class SequenceRows(NamedTuple):
    """A sequence's share of a step: certain rows, then drafts that prove right, then wrong ones."""

    sequence: int
    certain: int
    accepted: int = 0
    rejected: int = 0

    @property
    def rows(self) -> int:
        return self.certain + self.accepted + self.rejected


Schedule = list[list[SequenceRows]]


@dataclass(frozen=True)
class Subject:
    """Ops under test. `program` cuts its buffers to the rows of the table that it is given."""

    program: Callable[[StepTable], Program]
    inputs: dict[Buffer, list[Array]]  # for each sequence, a row for each position
    outputs: Sequence[Buffer]
    lengths: Sequence[int] = LENGTHS
    tokens: list[Array] = field(default_factory=list)
    constants: dict[Buffer, Array] = field(default_factory=dict)
    first_position: int = 0


def pages_needed(lengths: Sequence[int]) -> int:
    return sum(length // PAGE_TOKENS + 2 for length in lengths)


def at_once(lengths: Sequence[int]) -> Schedule:
    return [[SequenceRows(sequence, length) for sequence, length in enumerate(lengths)]]


def in_steps(lengths: Sequence[int], sizes: Sequence[int], drafts: int, seed: int) -> Schedule:
    """Steps of about these sizes in turn, each shared at random between decoders and a chunk."""
    rng, left, schedule = np.random.default_rng(seed), list(lengths), Schedule()
    while any(left):
        room, step = sizes[len(schedule) % len(sizes)], []
        order = sorted(np.flatnonzero(left).tolist(), key=lambda sequence: left[sequence] * rng.random())
        for sequence in order:
            if room and sequence == order[-1] and (room > drafts + 1 or rng.random() < 0.3):
                step.append(SequenceRows(sequence, min(room, left[sequence])))
            elif room:
                drafted = int(rng.integers(min(drafts, room - 1) + 1))
                accepted = min(int(rng.integers(drafted + 1)), left[sequence] - 1)
                step.append(SequenceRows(sequence, 1, accepted, drafted - accepted))
            else:
                break
            room -= step[-1].rows
            left[sequence] -= step[-1].certain + step[-1].accepted
        schedule.append(step)
    return schedule


def in_blocks(lengths: Sequence[int], size: int, together: bool) -> Schedule:
    """For ops whose rows see their sequence's share of the step: `size` rows at a time."""
    steps = [
        [
            SequenceRows(sequence, min(size, length - done))
            for sequence, length in enumerate(lengths)
            if length > done
        ]
        for done in range(0, max(lengths), size)
    ]
    return steps if together else [[piece] for step in steps for piece in step]


def usual_schedules(lengths: Sequence[int] = LENGTHS, drafts: int = DRAFTS) -> dict[str, Schedule]:
    if lengths == LARGE_LENGTHS:
        return {
            "at once": at_once(lengths),
            "steps of up to 256 rows": in_steps(lengths, (1, 256, 4, 120, 16), drafts, 1),
            "steps of 300 and 1,000 rows": in_steps(lengths, (1000, 300), drafts, 2),
        }
    return {
        "at once": at_once(lengths),
        "small steps": in_steps(lengths, (1, 4, 2, 7, 1, 13, 4, 22, 8, 30, 45), drafts, 1),
        "large steps": in_steps(lengths, (1, 110, 16, 3, 60, 90), drafts, 2),
    }


def with_long_drafts(schedule: Schedule, logged: int) -> Schedule:
    """Some decoders that kept no draft now try more than the log holds."""
    counts = cycle((0, MAX_DRAFTS, 0, logged + 1, 0, 0, 17))
    return [
        [
            piece._replace(rejected=next(counts)) if piece.rows == 1 + piece.rejected else piece
            for piece in step
        ]
        for step in schedule
    ]


class Player:
    def __init__(self, backend: Backend, subject: Subject, largest: int) -> None:
        self._rig, self._subject = Rig(backend), subject
        self._page_count = pages_needed(subject.lengths)
        size = StepTable.size(largest, len(subject.lengths), 1, self._page_count)
        self._whole = Buffer.new("table", 1, size, I32)
        self._plans: dict[int, tuple[HostTable, Plan]] = {}

    def prepare(self, schedules: Sequence[Schedule]) -> None:
        buckets = sorted({_bucket(step) for schedule in schedules for step in schedule})
        count = len(self._subject.lengths)
        tables = [StepTable.within(self._whole, rows, min(rows, count), 1) for rows in buckets]
        plans = self._rig.compile([self._subject.program(table) for table in tables])
        for bucket, table, plan in zip(buckets, tables, plans, strict=True):
            self._plans[bucket] = HostTable(table), plan
        for buffer, values in self._subject.constants.items():
            self._rig.write(buffer, values)

    def play(self, schedule: Schedule, seed: int) -> list[Array]:
        """Each output's rows, sequence after sequence. The seed picks the slots and pages."""
        subject, rng = self._subject, np.random.default_rng(seed)
        slots = rng.permutation(max(SLOTS, len(subject.lengths)))
        ends = np.cumsum([pages_needed([length]) for length in subject.lengths])
        pages = np.split(rng.permutation(self._page_count), ends[:-1])
        done, replay = [0] * len(subject.lengths), [0] * len(subject.lengths)
        kept: list[list[list[Array]]] = [[[] for _ in subject.lengths] for _ in subject.outputs]
        for number, step in enumerate(schedule):
            host, plan = self._plans[_bucket(step)]
            host.pages[: self._page_count] = np.concatenate(pages)
            row = 0
            for index, piece in enumerate(step):
                s, rows = piece.sequence, host.rows[row : row + piece.rows]
                start, first_page = subject.first_position + done[s], ends[s] - len(pages[s])
                drafted = piece.accepted + piece.rejected
                host.sequences[index] = row, piece.rows, start, first_page, slots[s], replay[s], drafted, 0
                offsets = done[s] + np.arange(piece.rows)
                rows["position"], rows["sequence"] = subject.first_position + offsets, index
                rows["page"] = pages[s][offsets // PAGE_TOKENS]
                rows["token"] = _rows(subject.tokens[s], done[s], piece, rng) if subject.tokens else 0
                row += piece.rows
            host.counts[0] = row, len(step), 0, 0
            self._rig.backend.write(self._whole, host.used(self._page_count))
            for buffer, values in subject.inputs.items():
                parts = [_rows(values[piece.sequence], done[piece.sequence], piece, rng) for piece in step]
                self._rig.write(buffer.take(_bucket(step)), np.concatenate(parts))
            (plan.run_direct if number % 3 == 2 else plan.run)()
            outputs = [self._rig.read(buffer.take(row)) for buffer in subject.outputs]
            row = 0
            for piece in step:
                good = piece.certain + piece.accepted
                for by_sequence, output in zip(kept, outputs, strict=True):
                    by_sequence[piece.sequence].append(output[row : row + good])
                done[piece.sequence] += good
                replay[piece.sequence] = piece.accepted
                row += piece.rows
        return [np.concatenate([part for parts in output for part in parts]) for output in kept]


def _bucket(step: Sequence[SequenceRows]) -> int:
    return bucket_for(sum(piece.rows for piece in step))


def _rows(values: Array, done: int, piece: SequenceRows, rng: np.random.Generator) -> Array:
    wrong = values[rng.integers(len(values), size=piece.rejected)]
    return np.concatenate([values[done : done + piece.certain + piece.accepted], wrong])


def judge(
    backend: Backend, subject: Subject, schedules: dict[str, Schedule], tolerance: float
) -> CheckResult:
    """The first schedule must match float64, and the others must match the first bit for bit."""
    first = next(iter(schedules.values()))
    largest = max(_bucket(step) for schedule in schedules.values() for step in schedule)
    player = Player(backend, subject, largest)
    reference = Player(ReferenceBackend(backend.int8_products), subject, largest)
    player.prepare(list(schedules.values()))
    reference.prepare([first])
    runs = {name: player.play(schedule, seed) for seed, (name, schedule) in enumerate(schedules.items())}
    values = next(iter(runs.values()))
    error = float(np.max(list(map(relative_error, values, reference.play(first, 0)))))
    differences = tuple(name for name, run in runs.items() if not all(map(same_bits, run, values)))
    return CheckResult(error, tolerance, differences, digest(*(part.tobytes() for part in values)))


def normal_rows(rng: np.random.Generator, width: int, lengths: Sequence[int] = LENGTHS) -> list[Array]:
    return [rng.standard_normal((length, width), np.float32) for length in lengths]
