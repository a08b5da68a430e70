"""Sparse attention and its indexer. These belong to the op set of ops.py, and keep its rule."""

from __future__ import annotations

from dataclasses import dataclass

from .memory import Buffer
from .op_parts import KvCache, RmsNorm, Rope
from .table import PAGE_TOKENS, StepTable

KEY_BLOCK = 4  # positions that sparse attention chooses together
MAX_SPARSE_GROUP = 16
SPARSE_CONSTANTS = {"KEY_BLOCK": KEY_BLOCK, "MAX_SPARSE_GROUP": MAX_SPARSE_GROUP}


@dataclass(frozen=True)
class BlockKeys:
    """A key in f16 for each block of KEY_BLOCK positions: a uint8 buffer with a row for each page.

    A row is `page_bytes` long, in the backend's layout. A key belongs to its block's last position.
    """

    pages: Buffer
    dim: int
    context: int  # no position reaches this

    @staticmethod
    def page_bytes(dim: int) -> int:
        return PAGE_TOKENS // KEY_BLOCK * dim * 2

    @property
    def most_blocks(self) -> int:
        """Of one sequence, in whole pages."""
        return -(-self.context // PAGE_TOKENS) * PAGE_TOKENS // KEY_BLOCK


@dataclass(frozen=True)
class StoreBlockKeys:
    """For each block that a row completes, writes rope(norm(the mean of its k)), at its first row's angles.

    `ring` has a row for each slot, in which k and the angles are kept by position: at least
    KEY_BLOCK - 1 entries, and one for each draft.
    """

    table: StepTable
    k: Buffer
    norm: RmsNorm | None
    rope: Rope
    keys: BlockKeys
    ring: Buffer

    DERIVED = ("entry_width", "ring_length")

    @property
    def entry_width(self) -> int:
        return self.k.width + self.rope.angles.width

    @property
    def ring_length(self) -> int:
        return self.ring.width // self.entry_width


@dataclass(frozen=True)
class ChooseBlocks:
    """Lists in `chosen`, in ascending order, the best blocks that are complete at each row's position.

    A block's score is the sum over q's heads of relu(rope(norm(q)) . its key), with the queries rounded
    to f16. Ties go to the lower block. With too few blocks, a row of `chosen` ends in zeros.
    """

    table: StepTable
    q: Buffer
    norm: RmsNorm | None
    rope: Rope
    keys: BlockKeys
    chosen: Buffer  # int32


@dataclass(frozen=True)
class StoreSparseKv:
    """As StoreKv, but in the layout that SparseAttend reads, where a block's positions lie together."""

    table: StepTable
    k: Buffer
    v: Buffer
    norm: RmsNorm | None
    rope: Rope
    cache: KvCache


@dataclass(frozen=True)
class SparseAttend:
    """As a gated Attend, over a row's `chosen` blocks and its unfinished one, up to its own position.

    A KV head has at most MAX_SPARSE_GROUP query heads, and `first_key` lies in the first block.
    """

    table: StepTable
    q: Buffer
    norm: RmsNorm | None
    rope: Rope
    cache: KvCache
    heads: int
    chosen: Buffer  # as ChooseBlocks leaves it
    out: Buffer
    first_key: int = 0


SparseOp = StoreBlockKeys | ChooseBlocks | StoreSparseKv | SparseAttend
