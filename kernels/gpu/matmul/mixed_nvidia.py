"""Launches of hip/matmul/mixed_nvidia.hip, which ends one token's experts."""

from __future__ import annotations

from dataclasses import dataclass

from ...memory import round_up
from ..launch import WAVE, Gpu, Kernel, Launch
from .layout import BAND_ROWS, CODEBOOK_TYPES, tile_row_bytes
from .mix import MixArguments
from .operand import Operand, block_count
from .parts import (
    Activations,
    Parts,
    RowSet,
    Targets,
    TokenBatch,
    batch_argument,
    cost_of,
    quantised,
    targets_argument,
)
from .shapes import SLAB_ROWS, exclusive_bytes, segment_blocks

MOST_PICKS = 12  # their waves leave each thread 80 registers
PICK_BYTES = 4 * SLAB_ROWS + 24  # sums, barriers and factors


@dataclass(frozen=True)
class MixedProduct:
    targets: Targets
    batch: TokenBatch
    input: Operand
    mixing: MixArguments


def can_mix(gpu: Gpu, batch: RowSet, downs: Parts) -> bool:
    if gpu.vendor != "nvidia" or batch.rows > 1 or batch.picks_per_token > MOST_PICKS:
        return False
    for part in downs.values():
        matrix, blocks = part.matrix, block_count(part.matrix.columns)
        plain = quantised(matrix) and matrix.type not in CODEBOOK_TYPES and not (part.bias or matrix.scales)
        if not plain or blocks > segment_blocks(blocks) or matrix.rows % SLAB_ROWS:
            return False
    return True


def mixed_product(gpu: Gpu, batch: RowSet, hidden: Activations, downs: Parts, mixing: MixArguments) -> Launch:
    assert hidden.operand
    kinds = tuple(sorted({part.matrix.type for part in downs.values()}))
    targets, slabs = targets_argument(batch, downs, kinds, SLAB_ROWS, False, False)
    picks, blocks = batch.picks_per_token, hidden.operand.block_count
    nbytes = round_up(picks * (SLAB_ROWS * blocks * max(map(tile_row_bytes, kinds)) + PICK_BYTES), 16)
    kernel = Kernel.of(
        "matmul/mixed_nvidia.hip",
        "mixed_product",
        TYPES=",".join(kind.name for kind in kinds),
        GROUPED=1,
        TOKENS=4,
        WAVE_ROWS=BAND_ROWS,
        PICKS=picks,
        BLOCKS=blocks,
        MIX_APART=int(bool(mixing.op.out)),
        SHARED_BYTES=nbytes,
    )
    arguments = (MixedProduct(targets, batch_argument(batch, hidden), hidden.operand, mixing),)
    threads, claim = picks * SLAB_ROWS // BAND_ROWS * WAVE, max(nbytes, exclusive_bytes(gpu, 1))
    return Launch(kernel, (slabs, 1, 1), threads, arguments, claim, *cost_of(batch, downs))
