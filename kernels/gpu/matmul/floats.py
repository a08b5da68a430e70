"""Launches for weights that are not quantised (hip/matmul/floats.hip and halves.hip)."""

from __future__ import annotations

from ...memory import Matrix, TensorType, ceil_div
from ..launch import WAVE, Kernel, Launch, Lowering
from .float_tilings import float_tiling, half_tiling, macros_of
from .parts import (
    Activations,
    FloatInput,
    Parts,
    RowSet,
    batch_argument,
    cost_of,
    has_expert_biases,
    targets_argument,
)

ROUND_THREADS = 256
FEW_ROWS = 64  # up to here, a launch that rounds the activations would cost more than it saves


def _rounds_input(matrix: Matrix) -> bool:
    """This decides the arithmetic, so it looks at the matrix alone."""
    return matrix.type != TensorType.F32 and matrix.rows > FEW_ROWS


def multiply_floats(lowering: Lowering, batch: RowSet, source: Activations, parts: Parts, add: bool) -> None:
    routes = {place: (part.matrix.type, _rounds_input(part.matrix)) for place, part in parts.items()}
    for route in dict.fromkeys(routes.values()):
        kind, rounds = route
        chosen = {place: part for place, part in parts.items() if routes[place] == route}
        (_emit_half_product if rounds else _emit_float_product)(lowering, batch, source, kind, chosen, add)


def _input_argument(source: Activations) -> FloatInput:
    assert source.x
    return FloatInput(source.x, source.norm)


def _emit_float_product(
    lowering: Lowering, batch: RowSet, source: Activations, kind: TensorType, parts: Parts, add: bool
) -> None:
    assert source.x
    stageable = kind == TensorType.F32 and not batch.groups
    tiling = float_tiling(lowering.gpu, batch.tokens, source.x.width, stageable)
    kernel = Kernel.of(
        "matmul/floats.hip",
        "float_product",
        TYPE=kind.name,
        COLUMNS=source.x.width,
        GROUPED=int(bool(batch.groups)),
        **macros_of(tiling),
    ).with_options(EXPERT_BIASES=has_expert_biases(batch, parts))
    targets, slabs = targets_argument(batch, parts, [kind], tiling.wave_rows, False, add)
    token_tiles = ceil_div(batch.tokens, tiling.tokens * tiling.token_waves)
    grid = (ceil_div(slabs, tiling.slabs), token_tiles, max(1, batch.group_count))
    arguments = (targets, batch_argument(batch, source), _input_argument(source))
    threads = tiling.slabs * tiling.token_waves * WAVE
    lowering.emit(Launch(kernel, grid, threads, arguments, tiling.shared_bytes, *cost_of(batch, parts)))


def _emit_half_product(
    lowering: Lowering, batch: RowSet, source: Activations, kind: TensorType, parts: Parts, add: bool
) -> None:
    assert source.x
    tiling = half_tiling(lowering.gpu, batch.tokens)
    large = kind == TensorType.F16 and any(part.matrix.large_inputs for part in parts.values())

    def kernel(entry: str) -> Kernel:
        brain_float, grouped = int(kind == TensorType.BF16), int(bool(batch.groups))
        plain = Kernel.of(
            "matmul/halves.hip", entry, BRAIN_FLOAT=brain_float, GROUPED=grouped, **macros_of(tiling)
        )
        return plain.with_options(LARGE_INPUTS=large, EXPERT_BIASES=has_expert_biases(batch, parts))

    rounded = lowering.scratch.take("rounded activations", 2 * source.x.rows * source.x.width)
    factors = lowering.scratch.take("row factors", 4 * source.x.rows) if large else None
    rounding = (batch.live, source.x.rows // batch.rows, _input_argument(source), rounded, factors)
    lowering.emit(Launch(kernel("round_rows"), (source.x.rows, 1, 1), ROUND_THREADS, rounding))

    targets, slabs = targets_argument(batch, parts, [kind], tiling.rows, False, add)
    grid = (ceil_div(batch.tokens, tiling.tokens), slabs, max(1, batch.group_count))
    arguments = (targets, batch_argument(batch, source), rounded, factors)
    lowering.emit(
        Launch(
            kernel("half_product"),
            grid,
            tiling.threads,
            arguments,
            tiling.shared_bytes,
            *cost_of(batch, parts),
        )
    )
