"""A draft's Project and Sample together, by way of a 2-bit copy of the matrix (hip/shortlist/copy.h)."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Annotated
from weakref import WeakKeyDictionary

from .. import ops
from ..memory import ALIGNMENT, U8, Buffer, Matrix, Region, Vector, ceil_div, round_up
from ..structs import Pointer
from ..table import StepTable
from .launch import WAVE, Derivation, Kernel, Launch, Lowering
from .matmul.layout import codebooks_for, reading_macros
from .matmul.operand import BLOCK
from .matmul.products import ROW_THREADS

STACK_ROWS, WIDE_COLUMNS = 256, 32
CLASSES, CLASS_PLACES, CANDIDATE_BYTES = 32, 8, 16
MOST_CLASS_ROWS = 16384
ESTIMATE_WAVES = 4
FEW_TOKENS, MOST_TOKENS = 8, 32  # of one wave
# Below either, the copy saves too little to pay for rescoring.
LEAST_ROWS, LEAST_BITS = 32768, 3

_copies: WeakKeyDictionary[Matrix, Region] = WeakKeyDictionary()  # so that all programs share one


@dataclass(frozen=True)
class DraftHead:
    matrix: Matrix
    codebooks: Annotated[Vector | None, Pointer("const u32")]
    codes: Annotated[Buffer, Pointer("u8")]
    scales: Annotated[Buffer, Pointer("float")]  # [the copy's row]
    means: Annotated[Buffer, Pointer("float")]  # [column]
    spreads: Annotated[Buffer, Pointer("float")]  # [column]
    loudness: Annotated[Buffer, Pointer("float")]  # [column]
    wide_indices: Annotated[Buffer, Pointer("u8")]  # [column]
    wide_columns: Annotated[Buffer, Pointer("int")]


@dataclass(frozen=True)
class DraftArguments:
    head: DraftHead
    table: StepTable
    live: ops.LiveCount
    rows: int
    x: Buffer
    norm: ops.RmsNorm | None
    matrix_scale: Vector | None
    normed: Buffer
    remember: ops.Remember | None  # of `normed`
    rounded: Annotated[Buffer, Pointer("u8")]  # as int8
    roundings: Annotated[Buffer, Pointer("struct Rounding")]  # [row]
    estimates: Annotated[Buffer, Pointer("u16")]  # [row][the copy's row], as f16
    candidates: Annotated[Buffer, Pointer("struct Candidate")]  # [row][place][class]
    sampled: ops.SampledTokens
    results: Buffer


def _pays(op: ops.Project, sample: ops.Sample) -> bool:
    target, *others = op.targets
    matrix, plain = (
        target.weight,
        not (others or op.accumulate or target.bias) and target.out == sample.logits,
    )
    large = LEAST_ROWS <= matrix.rows <= CLASSES * MOST_CLASS_ROWS
    return plain and large and 8 * matrix.nbytes >= LEAST_BITS * matrix.rows * matrix.columns


def _head_of(matrix: Matrix) -> DraftHead:
    rows, columns = round_up(matrix.rows, STACK_ROWS), round_up(matrix.columns, BLOCK)
    needed = rows * (columns // 4 + WIDE_COLUMNS), 4 * rows, *[4 * columns] * 3, columns, 4 * WIDE_COLUMNS
    sizes = [round_up(size, ALIGNMENT) for size in needed]
    region = _copies.setdefault(matrix, Region(f"2-bit copy of {matrix.name}", sum(sizes)))
    parts = (Buffer(region, sum(sizes[:i]), 1, size, size, U8) for i, size in enumerate(sizes))
    return DraftHead(matrix, codebooks_for([matrix.type]), *parts)


def _kernel(matrix: Matrix, source: str, entry: str, **defines: int | str) -> Kernel:
    sizes = {"VOCABULARY": matrix.rows, "COLUMNS": matrix.columns}
    return Kernel.of(f"shortlist/{source}.hip", entry, **sizes, **defines)


def _reader(matrix: Matrix, source: str, entry: str) -> Kernel:
    """One that reads the matrix itself."""
    return _kernel(matrix, source, entry, **reading_macros(matrix.type))


def _derivation(head: DraftHead) -> Derivation:
    def launch(entry: str, threads: int, workgroups: int, layers: int = 1) -> Launch:
        return Launch(_reader(head.matrix, "make", entry), (workgroups, layers, 1), threads, (head,))

    blocks, stacks = ceil_div(head.matrix.columns, BLOCK), ceil_div(head.matrix.rows, STACK_ROWS)
    narrow = launch("measure_columns", WAVE, 4 * blocks), launch("make_copy", STACK_ROWS, 4 * stacks)
    wide = launch("choose_wide", BLOCK, blocks), launch("copy_wide", STACK_ROWS, stacks, WIDE_COLUMNS // 4)
    return Derivation(making=(*narrow, *wide), refining=wide)


def _estimate(lowering: Lowering, given: DraftArguments) -> Launch:
    matrix, rows = given.head.matrix, given.rows
    tile = 8 if lowering.gpu.vendor == "nvidia" else 1 if rows <= FEW_TOKENS else 16
    tokens = round_up(ceil_div(rows, ceil_div(rows, MOST_TOKENS)), tile)
    choice = f"estimate {matrix.rows}x{matrix.columns} {tokens}"
    wave_rows = lowering.choose(choice, (64, 32))
    threads, copy_rows = ESTIMATE_WAVES * WAVE, round_up(matrix.rows, STACK_ROWS)
    return Launch(
        _kernel(matrix, "estimate", "estimate_logits", TOKENS=tokens, WAVE_ROWS=wave_rows),
        (ceil_div(rows, tokens), copy_rows // (ESTIMATE_WAVES * wave_rows), 1),
        threads,
        (given,),
        nbytes=given.head.codes.nbytes,
        operations=2 * rows * matrix.rows * matrix.columns,
        choice=choice,
    )


def lower_draft_ending(lowering: Lowering) -> bool:
    """If a draft's ending starts at the op in hand, lowers all of it and moves to its last op."""
    ending = lowering.program[lowering.index : lowering.index + 4]
    match ending:
        case [ops.Project(shortlist=True) as op, ops.Sample() as sample] if _pays(op, sample):
            _emit(lowering, op, sample, None)
        case [
            ops.Normalize() as normalize,
            ops.Remember() as remember,
            ops.Project(shortlist=True, norm=None) as op,
            ops.Sample() as sample,
        ] if normalize.out == remember.x == op.x and normalize.live == op.live and _pays(op, sample):
            _emit(lowering, replace(op, x=normalize.x, norm=normalize.norm), sample, remember)
        case _:
            return False
    lowering.begin(lowering.index + len(ending) - 1)
    return True


def _emit(lowering: Lowering, op: ops.Project, sample: ops.Sample, remember: ops.Remember | None) -> None:
    matrix, rows, take = op.targets[0].weight, sample.logits.rows, lowering.scratch.take
    head, places = _head_of(matrix), CLASSES * CLASS_PLACES
    lowering.derived[head.codes.region] = _derivation(head)
    normed = take("normed", rows * matrix.columns * 4)
    given = DraftArguments(
        head,
        sample.table,
        op.live,
        rows,
        op.x,
        op.norm,
        matrix.scales,
        remember.x
        if remember
        else Buffer(normed.region, normed.offset, rows, matrix.columns, 4 * matrix.columns),
        remember,
        take("rounded", rows * (round_up(matrix.columns, BLOCK) + WIDE_COLUMNS)),
        take("roundings", rows * 8),
        take("estimates", rows * round_up(matrix.rows, STACK_ROWS) * 2),
        take("candidates", rows * places * CANDIDATE_BYTES),
        sample.sampled,
        sample.results,
    )
    rescore, rescored = (
        _reader(matrix, "rescore", "rescore_best"),
        rows * places * matrix.nbytes // matrix.rows,
    )
    lowering.emit(Launch(_kernel(matrix, "round", "round_hidden"), (rows, 1, 1), ROW_THREADS, (given,)))
    lowering.emit(_estimate(lowering, given))
    lowering.emit(Launch(rescore, (CLASSES, rows, 1), CLASS_PLACES * WAVE, (given,), nbytes=rescored))
    lowering.emit(Launch(_kernel(matrix, "choose", "choose_draft"), (rows, 1, 1), places, (given,)))
