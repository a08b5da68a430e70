"""What ops of several files are made of. Other code takes these from ops.py."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Literal

from .memory import Buffer, Vector
from .structs import Pointer
from .table import PAGE_TOKENS

CONV_TAPS = 4

CacheType = Literal["f16", "q8_0"]
LiveCount = Annotated[Buffer, Pointer("const int")]  # how many rows are live


@dataclass(frozen=True)
class RmsNorm:
    weight: Vector
    eps: float


@dataclass(frozen=True)
class Rope:
    """Rotates a head's first `angles.width` values, in pairs (2i, 2i+1) or (i, i + width/2)."""

    angles: Buffer
    adjacent_pairs: bool


@dataclass(frozen=True)
class KvCache:
    """One layer's keys and values: uint8 buffers with a row for each page.

    A row is `page_bytes` long, and its inner layout is the backend's. Writing one position leaves
    the page's others as they were. Unwritten positions hold anything, and never reach a result.
    """

    keys: Buffer
    values: Buffer
    key_type: CacheType
    value_type: CacheType
    heads: int
    head_dim: int
    context: int  # no position reaches this
    latent: int = 0  # a key's last so many dimensions are its value, and `values` is `keys`; or 0

    DERIVED = ("value_dim",)

    @property
    def value_dim(self) -> int:
        return self.latent or self.head_dim

    @staticmethod
    def page_bytes(cache_type: CacheType, heads: int, head_dim: int) -> int:
        head_bytes = 2 * head_dim if cache_type == "f16" else head_dim // 32 * 34
        return PAGE_TOKENS * heads * head_bytes


@dataclass(frozen=True)
class RecurrentState:
    """One layer's recurrent state: float32 buffers with a row for each slot, in the backend's layout.

    `matrices` never takes in a draft. `log` holds a record for each drafted position, and `ring` the
    convolution's inputs. Both are indexed by position, and long enough that a step's writes for drafts miss
    all that it reads, or that the next step may read after rejecting them.

    For each sequence, an op first replays the `replay` logged positions into the matrices, with the
    arithmetic that first applied them. It stores them as they stand before the trailing `drafts` rows, and
    logs those. More than `max_drafts` of them leave no trace at all, so those that prove right must come
    again as certain rows.

    A backend may also leave up to `max_drafts + 1` certain positions in the log, and store the matrices less
    often. So a slot is only ever copied whole, and `start - replay` is where its last certain row ended.
    """

    matrices: Buffer
    ring: Buffer
    log: Buffer
    max_drafts: int

    @staticmethod
    def ring_length(max_drafts: int) -> int:
        return max_drafts + CONV_TAPS

    @staticmethod
    def log_length(max_drafts: int) -> int:
        return 2 * max_drafts + 1
