"""Checks of the encoder ops. Runs of rows are packed together, in another order, and alone."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import encoder_ops as ops
from ..backend import Backend, Program
from ..memory import I32, U8, Buffer
from ..ops import regions_of
from ..reference.backend import ReferenceBackend
from ..storage import digest
from .check import Check, CheckResult, relative_error, same_bits
from .rig import Operands, Rig

Array = NDArray[Any]

LENGTHS = (141, 1, 64, 23)
ROWS, BLOCKS = sum(LENGTHS) + 8, 12
LIVE, LIVE_BLOCKS = (Buffer.new(name, 1, 1, I32) for name in ("rows", "blocks"))
TABLE = Buffer.new("runs", BLOCKS, ops.RUN_BLOCK.itemsize // 4, I32)
PACKINGS: dict[str, Sequence[Sequence[int]]] = {
    "together": [(0, 1, 2, 3)],
    "reordered": [(3, 2, 1, 0)],
    "alone": [(0,), (1,), (2,), (3,)],
}


def _judge(
    backend: Backend,
    program: Program,
    inputs: dict[Buffer, Array],
    outputs: Sequence[Buffer],
    tolerance: float,
    constants: dict[Buffer, Array] | None = None,
) -> CheckResult:
    """Each input has a row for each row of the runs. The error is that of the worst run and output."""
    rows_of = np.split(np.arange(sum(LENGTHS)), np.cumsum(LENGTHS)[:-1])

    def player(backend: Backend) -> Callable[[Sequence[Sequence[int]]], list[Array]]:
        rig = Rig(backend)
        rig.backend.allocate(
            [buffer.region for buffer in (LIVE, LIVE_BLOCKS, TABLE) if buffer.region not in used]
        )
        (plan,) = rig.compile([program])
        for buffer, values in (constants or {}).items():
            rig.write(buffer, values)

        def play(steps: Sequence[Sequence[int]]) -> list[Array]:
            found: dict[tuple[int, int], Array] = {}
            for step in steps:
                lengths = [LENGTHS[run] for run in step]
                blocks, rows = ops.run_blocks(lengths), np.concatenate([rows_of[run] for run in step])
                rig.write(LIVE, np.array([[len(rows)]]))
                rig.write(LIVE_BLOCKS, np.array([[len(blocks)]]))
                rig.write(TABLE, blocks.view(I32).reshape(len(blocks), -1))
                for buffer, values in inputs.items():
                    rig.write(buffer, values[rows])
                plan.run()
                for place, output in enumerate(outputs):
                    parts = np.split(rig.read(output), np.cumsum(lengths))
                    found |= {(place, run): part for run, part in zip(step, parts, strict=False)}
            return [found[key] for key in sorted(found)]

        return play

    used = regions_of(program)
    play = player(backend)
    results = {name: play(steps) for name, steps in PACKINGS.items()}
    values, expected = (
        results["together"],
        player(ReferenceBackend(backend.int8_products))(PACKINGS["together"]),
    )
    error = float(np.max(list(map(relative_error, values, expected))))
    differences = tuple(name for name, run in results.items() if not all(map(same_bits, run, values)))
    return CheckResult(error, tolerance, differences, digest(*(part.tobytes() for part in values)))


def _normal(make: Operands, width: int, scale: float = 1) -> Array:
    return make.rng.standard_normal((sum(LENGTHS), width), np.float32) * np.float32(scale)


def _patches(backend: Backend) -> CheckResult:
    """Patches of 14 pixels leave part of a row to be cleared."""
    make, side, width, height, entries = Operands(), 14, 50, 30, 9
    pixels, image_width = Buffer.new("pixels", 1, 3 * width * height, U8), Buffer.new("width", 1, 1, I32)
    corners, x = Buffer.new("corners", ROWS, 1, I32), make.activations(ROWS, 608)
    taps, records = Buffer.new("taps", ROWS, 2 * ops.TAPS, I32), np.zeros(sum(LENGTHS), ops.TABLE_TAPS)
    records["entries"] = make.rng.integers(entries, size=records["entries"].shape)
    records["weights"] = _normal(make, ops.TAPS)
    top, left = (make.rng.integers(size - side + 1, size=(sum(LENGTHS), 1)) for size in (height, width))
    program: Program = [
        ops.ReadPatches(LIVE, pixels, corners, image_width, side, make.vector(3 * 256), x),
        ops.AddFromTable(LIVE, taps, make.vector(entries * x.width), x),
    ]
    inputs = {corners: top * width + left, taps: records.view(I32).reshape(len(records), -1)}
    constants = {pixels: make.rng.integers(256, size=(1, pixels.width)), image_width: np.array([[width]])}
    return _judge(backend, program, inputs, [x], 1e-6, constants)


def _rows(backend: Backend) -> CheckResult:
    make, width, group = Operands(), 288, 3
    x, normed, tanh, exact, clamped, pooled, plain = (make.activations(ROWS, width) for _ in range(7))
    groups = Buffer.new("groups", ROWS, group * width)
    members = Buffer(groups.region, 0, ROWS * group, width, 4 * width)
    program: Program = [
        ops.Clamp(LIVE, x, 0.5e5, 2.5e5, clamped),
        ops.LayerNorm(LIVE, x, make.vector(width), make.vector(width), 1e-6, normed),
        ops.LayerNorm(LIVE, x, make.vector(width), None, 1e10, x),
        ops.Gelu(LIVE, tanh, exact=False),
        ops.Gelu(LIVE, exact, exact=True),
        ops.PoolRows(LIVE, members, group, 1.7, make.vector(width), make.vector(width), pooled),
        ops.PoolRows(LIVE, members, group, 1 / group, None, None, plain),
    ]
    inputs = {x: _normal(make, width, 1e5) + np.float32(2e5), groups: _normal(make, groups.width)}
    inputs |= {tanh: _normal(make, width, 2), exact: _normal(make, width, 2)}
    inputs[tanh][-1, :2] = inputs[exact][-1, :2] = -1e15, 1e15
    return _judge(backend, program, inputs, [x, normed, tanh, exact, clamped, pooled, plain], 2e-6)


def _averages(backend: Backend) -> CheckResult:
    make, width, entries = Operands(), 288, 200
    x, out, spans = (
        make.activations(entries, width),
        make.activations(ROWS, width),
        Buffer.new("spans", ROWS, 2, I32),
    )
    chosen = make.rng.integers(1, entries // 2, size=(sum(LENGTHS), 2))
    chosen[:2] = (0, entries), (entries - 1, 1)
    constants = {x: _normal(make, width)[:entries] + np.float32(1)}
    return _judge(backend, [ops.AverageRows(LIVE, spans, x, out)], {spans: chosen}, [out], 2e-6, constants)


def _attention(heads: int, head_dim: int, spans: int, backend: Backend, huge: bool = False) -> CheckResult:
    """A head turns in this many `spans`. If `huge`, all three inputs pass f16's range, some rows by more."""
    make, width = Operands(), heads * head_dim
    qkv, out, angles = (make.activations(ROWS, size) for size in (3 * width, width, head_dim))
    q, k, v = (qkv.columns(width, part * width) for part in range(3))
    values, scale = _normal(make, 3 * width), 2 / math.sqrt(head_dim)
    if huge:
        values *= np.float32(1e5)
        values[40:50, width:] *= np.float32(1.7)
        values[64:96, 2 * width :] *= np.float32(30)
        scale /= 1e10
    inputs = {qkv: values}
    op = ops.AttendWithin(LIVE_BLOCKS, TABLE, q, k, v, heads, scale, out)
    if spans:
        op = replace(op, angles=angles, pair_distance=head_dim // 2 // spans)
        inputs[angles] = make.rng.uniform(-1, 1, (sum(LENGTHS), head_dim))
    return _judge(backend, [op], inputs, [out], 2e-3)


def checks() -> Iterator[Check]:
    yield Check("encoder-patches", _patches)
    yield Check("encoder-rows", _rows)
    yield Check("encoder-averages", _averages)
    yield Check("encoder-attention-12x32", partial(_attention, 12, 32, 0))
    yield Check("encoder-attention-4x72", partial(_attention, 4, 72, 1))
    yield Check("encoder-attention-4x72-huge", partial(_attention, 4, 72, 2, huge=True))
    yield Check("encoder-attention-3x64", partial(_attention, 3, 64, 0))
    yield Check("encoder-attention-1x128", partial(_attention, 1, 128, 1))
