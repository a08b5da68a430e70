"""Launches for weights that are not quantised (hip/matmul/floats.hip and halves.hip)."""

from __future__ import annotations

from ...memory import Matrix, TensorType
from ..launch import Kernel, Launch, Lowering
from .layout import ceil_div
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

THREADS = 128
FLOAT_WAVES = 4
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
    tokens, wave_rows = (1, 1) if batch.tokens == 1 else (4, 2) if batch.tokens <= 128 else (8, 8)
    grouped = int(bool(batch.groups))
    kernel = Kernel.of(
        "matmul/floats.hip",
        "float_product",
        TYPE=kind.name,
        TOKENS=tokens,
        WAVE_ROWS=wave_rows,
        GROUPED=grouped,
    ).with_options(EXPERT_BIASES=has_expert_biases(batch, parts))
    targets, slabs = targets_argument(batch, parts, [kind], wave_rows, False, add)
    grid = (ceil_div(slabs, FLOAT_WAVES), ceil_div(batch.tokens, tokens), max(1, batch.group_count))
    arguments = (targets, batch_argument(batch, source), _input_argument(source))
    lowering.emit(Launch(kernel, grid, THREADS, arguments, 0, *cost_of(batch, parts)))


def _half_tiling(vendor: str, tokens: int) -> dict[str, int]:
    if tokens <= 16:
        return {"ROW_TILES": 1, "TOKEN_TILES": 1, "IN_FLIGHT": 4 if vendor == "amd" else 8}
    if vendor == "amd":
        return {"ROW_TILES": 4, "TOKEN_TILES": 2, "IN_FLIGHT": 1}
    tiles = 2 if tokens <= 128 else 4
    return {"ROW_TILES": tiles, "TOKEN_TILES": tiles, "IN_FLIGHT": 4 if tiles == 2 else 1}


def _emit_half_product(
    lowering: Lowering, batch: RowSet, source: Activations, kind: TensorType, parts: Parts, add: bool
) -> None:
    assert source.x
    tiling = _half_tiling(lowering.gpu.vendor, batch.tokens)
    large = kind == TensorType.F16 and any(part.matrix.large_inputs for part in parts.values())

    def kernel(entry: str) -> Kernel:
        brain_float, grouped = int(kind == TensorType.BF16), int(bool(batch.groups))
        plain = Kernel.of("matmul/halves.hip", entry, BRAIN_FLOAT=brain_float, GROUPED=grouped, **tiling)
        return plain.with_options(LARGE_INPUTS=large, EXPERT_BIASES=has_expert_biases(batch, parts))

    rounded = lowering.scratch.take("rounded activations", 2 * source.x.rows * source.x.width)
    factors = lowering.scratch.take("row factors", 4 * source.x.rows) if large else None
    rounding = (batch.live, source.x.rows // batch.rows, _input_argument(source), rounded, factors)
    lowering.emit(Launch(kernel("round_rows"), (source.x.rows, 1, 1), ROUND_THREADS, rounding))

    targets, slabs = targets_argument(batch, parts, [kind], 16 * tiling["ROW_TILES"], False, add)
    grid = (ceil_div(batch.tokens, 16 * tiling["TOKEN_TILES"]), slabs, max(1, batch.group_count))
    arguments = (targets, batch_argument(batch, source), rounded, factors)
    lowering.emit(Launch(kernel("half_product"), grid, THREADS, arguments, 0, *cost_of(batch, parts)))
