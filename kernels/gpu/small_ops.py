"""Launches for the ops that read no matrix and no attention state."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache
from typing import Annotated

from .. import ops
from ..memory import Buffer, Vector
from ..structs import SPLICED, Pointer
from .launch import WAVE, Kernel, Launch, Lowering
from .matmul.layout import codebooks_for, reading_macros
from .matmul.operand import NO_OPERAND, Operand, operand_for_next
from .matmul.products import ROW_THREADS

CHUNK, SUMMARY_BYTES, SUMMARY_THREADS, CHOICE_THREADS = 256, 32, 256, 1024


@dataclass(frozen=True)
class SampleArguments:
    op: Annotated[ops.Sample, SPLICED]
    edited: Annotated[Buffer, Pointer("float")]  # [row][whole chunks of logits]
    summaries: Annotated[Buffer, Pointer("struct Summary")]  # [row][chunk]


@dataclass(frozen=True)
class MtpInputArguments:
    angles: ops.Angles | None
    embed: ops.Embed
    codebooks: Annotated[Vector | None, Pointer("const u32")]
    pair: ops.PairWithPrevious
    operand: Operand


def _emit_rows(
    lowering: Lowering, entry: str, op: ops.Op, rows: int, *others: Operand, halves: int = 1
) -> None:
    lowering.emit(Launch(Kernel("rows.hip", entry), (rows, halves, 1), ROW_THREADS, (op, *others)))


def lower_normalize(lowering: Lowering, op: ops.Normalize) -> None:
    assert op.x.width % 4 == 0
    _emit_rows(lowering, "normalize", op, op.out.rows, operand_for_next(lowering, op.out))


def lower_inject(lowering: Lowering, op: ops.Inject) -> None:
    assert op.x.width == op.vectors.width and op.x.width % 4 == 0
    _emit_rows(lowering, "inject", op, op.x.rows)


def lower_convolve(lowering: Lowering, op: ops.Convolve) -> None:
    assert op.group % 4 == 0
    _emit_rows(lowering, "convolve", op, op.out.rows)


def lower_gather(lowering: Lowering, op: ops.Gather) -> None:
    _emit_rows(lowering, "gather", op, op.out.rows, operand_for_next(lowering, op.out))


def lower_remember(lowering: Lowering, op: ops.Remember) -> None:
    assert op.x.width % 4 == 0
    _emit_rows(lowering, "remember", op, op.x.rows)


def _pair_operand(lowering: Lowering, op: ops.PairWithPrevious) -> Operand:
    assert op.x.width == op.hidden.width and op.x.width % 4 == 0
    whole_groups = op.x.width % ops.ACTIVATION_BLOCK == 0
    return operand_for_next(lowering, op.out) if whole_groups else NO_OPERAND


def lower_pair_with_previous(lowering: Lowering, op: ops.PairWithPrevious) -> None:
    _emit_rows(lowering, "pair_with_previous", op, op.out.rows, _pair_operand(lowering, op), halves=2)


@cache
def _angle_macros(frequencies: tuple[float, ...], axes: tuple[int, ...]) -> dict[str, str]:
    turns = (round(frequency / math.tau * 2**64) % 2**64 for frequency in frequencies)
    shifted = {"AXES": ",".join(map(str, axes))} if axes else {}
    return {"TURNS": ",".join(f"{turn}ull" for turn in turns), **shifted}


def lower_angles(lowering: Lowering, op: ops.Angles) -> None:
    kernel = Kernel.of("angles.hip", "angles", **_angle_macros(op.frequencies, op.axes))
    lowering.emit(Launch(kernel, (op.out.rows, 1, 1), WAVE, (op,)))


def lower_mtp_input(lowering: Lowering) -> bool:
    """If an MTP head starts at the op in hand, lowers its first ops together and moves to their last."""
    first = lowering.program[lowering.index]
    angles = first if isinstance(first, ops.Angles) else None
    start = lowering.index + bool(angles)
    match lowering.program[start : start + 2]:
        case [ops.Embed() as embed, ops.PairWithPrevious() as pair] if embed.out == pair.x:
            if any(op.table.counts != pair.table.counts for op in (embed, angles) if op):
                return False
        case _:
            return False
    lowering.begin(start + 1)
    kind, macros = embed.weight.type, _angle_macros(angles.frequencies, angles.axes) if angles else {}
    kernel = Kernel.of("mtp_input.hip", "mtp_input", **reading_macros(kind), **macros)
    given = MtpInputArguments(angles, embed, codebooks_for([kind]), pair, _pair_operand(lowering, pair))
    lowering.emit(Launch(kernel, (pair.out.rows, 2 + bool(angles), 1), ROW_THREADS, (given,)))
    return True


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
    arguments = (SampleArguments(op, edited, summaries),)
    lowering.emit(
        Launch(summarize, (slices, rows, 1), SUMMARY_THREADS, arguments, nbytes=rows * vocabulary * 4)
    )
    lowering.emit(Launch(choose, (rows, 1, 1), CHOICE_THREADS, arguments))
