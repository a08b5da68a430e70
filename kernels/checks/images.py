"""Checks of what images change about a step's rows."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from .. import ops
from ..arithmetic import rope_frequencies
from ..backend import Backend, Program
from ..memory import I32, Buffer
from ..table import IMAGE_ROW, StepTable, words
from .check import Check, CheckResult
from .dense import ROWS
from .playback import LENGTHS, Array, Subject, judge, normal_rows, usual_schedules
from .rig import Operands

VECTORS = 50


def image_rows(rows: int) -> Buffer:
    return Buffer.new("image rows", rows, words(IMAGE_ROW), I32)


def as_words(records: Array) -> Array:
    return records.view(np.int32).reshape(len(records), -1)


def _random_records(rng: np.random.Generator) -> list[Array]:
    """Half of the rows have a vector. No shift takes a position below zero."""
    sequences = [np.zeros(length, IMAGE_ROW) for length in LENGTHS]
    for records in sequences:
        records["shifts"] = rng.integers(-np.arange(len(records))[:, None], 40, (len(records), 3))
        records["vector"] = np.maximum(rng.integers(1 - VECTORS, VECTORS + 1, len(records)), 0)
    return list(map(as_words, sequences))


def _shifted_angles(backend: Backend) -> CheckResult:
    make, images = Operands(), image_rows(ROWS)
    out, frequencies = make.activations(ROWS, 64), tuple(rope_frequencies(1e7, 32))
    axes = tuple(pair % 3 for pair in range(32))

    def program(table: StepTable) -> Program:
        return [ops.Angles(table, frequencies, out.take(table.rows.rows), images=images, axes=axes)]

    subject = Subject(program, {images: _random_records(make.rng)}, [out])
    return judge(backend, subject, usual_schedules(), 1e-6)


def _inject(width: int, backend: Backend) -> CheckResult:
    make, images = Operands(), image_rows(ROWS)
    x, vectors = make.activations(ROWS, width), make.activations(VECTORS, 2 * width)

    def program(table: StepTable) -> Program:
        levels = vectors.columns(width), vectors.columns(width, width)
        return [
            ops.Inject(table.live_rows, images, level, x.take(table.rows.rows), accumulate=bool(index))
            for index, level in enumerate(levels)
        ]

    inputs = {images: _random_records(make.rng), x: normal_rows(make.rng, width)}
    values = make.rng.standard_normal((VECTORS, 2 * width), np.float32)
    return judge(backend, Subject(program, inputs, [x], constants={vectors: values}), usual_schedules(), 1e-7)


def checks() -> Iterator[Check]:
    yield Check("angles-3-axes", _shifted_angles)
    for width in (192, 2560):
        yield Check(f"inject-{width}", partial(_inject, width))
