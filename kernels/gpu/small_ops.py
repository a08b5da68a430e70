"""Launches for the ops that read no matrix and no attention state."""

from __future__ import annotations

import math
from functools import cache

from .. import ops
from ..memory import Buffer
from .launch import Argument, Kernel, Launch, Lowering

WAVE = 32
ROW_THREADS = 256
VECTOR_BYTES = 16
# From hip/sampler/.
CHUNK, SUMMARY_BYTES, SUMMARY_THREADS, CHOICE_THREADS = 256, 32, 256, 1024


def _rows(buffer: Buffer) -> Argument:
    return (buffer, buffer.stride // VECTOR_BYTES)


def _norm(norm: ops.RmsNorm) -> Argument:
    return (norm.weight, float(norm.eps))


def _vectors(buffer: Buffer) -> int:
    assert buffer.row_nbytes % VECTOR_BYTES == 0
    return buffer.row_nbytes // VECTOR_BYTES


def _row_launch(entry: str, rows: int, *arguments: Argument, halves: int = 1) -> Launch:
    return Launch(Kernel("rows.hip", entry), (rows, halves, 1), ROW_THREADS, arguments)


def lower_normalize(lowering: Lowering, op: ops.Normalize) -> None:
    arguments = (op.live, _rows(op.x), _norm(op.norm), _rows(op.out), _vectors(op.x))
    lowering.emit(_row_launch("normalize", op.out.rows, *arguments))


def lower_gather(lowering: Lowering, op: ops.Gather) -> None:
    width = -(-op.x.row_nbytes // VECTOR_BYTES)  # a row's padding belongs to no other buffer
    arguments = (op.table.counts, op.table.samples, _rows(op.x), _rows(op.out), width)
    lowering.emit(_row_launch("gather", op.out.rows, *arguments))


def lower_remember(lowering: Lowering, op: ops.Remember) -> None:
    table = (op.table.counts, op.table.rows, op.table.sequences)
    arguments = (*table, _rows(op.x), _rows(op.ring), op.ring.width // op.x.width, _vectors(op.x))
    lowering.emit(_row_launch("remember", op.x.rows, *arguments))


def lower_pair_with_previous(lowering: Lowering, op: ops.PairWithPrevious) -> None:
    assert op.x.width == op.hidden.width
    table = (op.table.counts, op.table.rows, op.table.sequences)
    inputs = (_rows(op.x), _norm(op.x_norm), _rows(op.hidden), _norm(op.hidden_norm), _rows(op.ring))
    arguments = (*table, *inputs, _rows(op.out), op.ring.width // op.x.width, _vectors(op.x))
    lowering.emit(_row_launch("pair_with_previous", op.out.rows, *arguments, halves=2))


@cache
def _angles_kernel(frequencies: tuple[float, ...]) -> Kernel:
    turns = (round(frequency / math.tau * 2**64) % 2**64 for frequency in frequencies)
    return Kernel.of("angles.hip", "angles", TURNS=",".join(f"{turn}ull" for turn in turns))


def lower_angles(lowering: Lowering, op: ops.Angles) -> None:
    arguments = (op.table.counts, op.table.rows, op.out, op.out.stride // 4)
    lowering.emit(Launch(_angles_kernel(op.frequencies), (op.out.rows, 1, 1), WAVE, arguments))


def lower_sample(lowering: Lowering, op: ops.Sample) -> None:
    assert op.results.contiguous and op.adjustments.contiguous
    rows, vocabulary = op.logits.rows, op.logits.width
    chunks = -(-vocabulary // CHUNK)
    slices = -(-chunks * WAVE // SUMMARY_THREADS)
    edited = lowering.scratch.take("edited logits", rows * chunks * CHUNK * 4)
    summaries = lowering.scratch.take("logit summaries", rows * chunks * SUMMARY_BYTES)
    summarize, choose = (
        Kernel.of("sampler/sampler.hip", entry, VOCABULARY=vocabulary)
        for entry in ("summarize_logits", "choose_token")
    )
    logits = (op.table.counts, op.table.samples, op.logits, op.logits.stride // 4)
    edits = (op.adjustments, op.masks, op.masks.stride // 4)
    arguments = (*logits, *edits, edited, summaries)
    lowering.emit(
        Launch(summarize, (slices, rows, 1), SUMMARY_THREADS, arguments, nbytes=rows * vocabulary * 4)
    )
    lowering.emit(
        Launch(choose, (rows, 1, 1), CHOICE_THREADS, (*logits, edited, summaries, op.sampled, op.results))
    )
