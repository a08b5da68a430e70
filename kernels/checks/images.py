"""Checks of what images change about a step's rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import zip_longest

import numpy as np

from .. import ops
from ..arithmetic import rope_frequencies
from ..backend import Backend, Program
from ..memory import I32, Buffer
from ..table import IMAGE_ROW, StepTable, bucket_for, words
from .check import Check, CheckResult
from .dense import ROWS
from .mixers import ATTENTION_TOLERANCE, AttentionLayer, Heads
from .playback import (
    LENGTHS,
    Array,
    Schedule,
    SequenceRows,
    Subject,
    at_once,
    judge,
    normal_rows,
    usual_schedules,
)
from .rig import Operands

VECTORS = 50
# Images that touch, cross pages and segments, outgrow a window, and end at odd and even positions.
SEEING_LENGTHS = 290, 70
IMAGES = (range(5, 22), range(22, 31), range(40, 201), range(203, 279)), (range(3), range(57, 68))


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


def _schedule(most: int, together: bool) -> Schedule:
    """Pieces of up to `most` rows, and as many more as it takes to end an image."""
    pieces: list[list[SequenceRows]] = [[] for _ in SEEING_LENGTHS]
    for sequence, (length, images) in enumerate(zip(SEEING_LENGTHS, IMAGES, strict=True)):
        done = 0
        while done < length:
            end = min(done + most, length)
            end = next((image.stop for image in images if image.start < end < image.stop), end)
            pieces[sequence].append(SequenceRows(sequence, end - done))
            done = end
    steps = [[piece for piece in step if piece] for step in zip_longest(*pieces)]
    return steps if together else [[piece] for step in steps for piece in step]


def _seeing_ahead(shape: Heads, backend: Backend) -> CheckResult:
    lengths, rows = SEEING_LENGTHS, bucket_for(sum(SEEING_LENGTHS))
    layer, images = AttentionLayer(shape, lengths, rows), image_rows(rows)
    records = [np.zeros(length, IMAGE_ROW) for length in lengths]
    for own, runs in zip(records, IMAGES, strict=True):
        for run in runs:
            own["ahead"][run] = np.arange(len(run))[::-1]

    def program(table: StepTable) -> Program:
        return [
            replace(op, images=images) if isinstance(op, ops.Attend) else op for op in layer.program(table)
        ]

    inputs = {buffer: normal_rows(layer.rng, buffer.width, lengths) for buffer in (layer.k, layer.v)}
    inputs |= {layer.q: layer.queries(lengths), images: list(map(as_words, records))}
    schedules = {
        "at once": at_once(lengths),
        "a row or an image at a time": _schedule(1, together=False),
        "text beside images": _schedule(10, together=True),
    }
    return judge(backend, Subject(program, inputs, [layer.out], lengths), schedules, ATTENTION_TOLERANCE)


def checks() -> Iterator[Check]:
    yield Check("angles-3-axes", _shifted_angles)
    for width in (192, 2560):
        yield Check(f"inject-{width}", partial(_inject, width))
    for shape in (Heads(4, 2, 256, False, window=100), Heads(2, 1, 64, False, "q8_0", "q8_0")):
        yield Check(f"attention-{shape}-images", partial(_seeing_ahead, shape))
