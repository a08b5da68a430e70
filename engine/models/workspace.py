"""The buffers that a model's ops work in, handed out by name as the model asks for them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from ...kernels.memory import F32, I32, U8, Buffer, round_up
from ...kernels.ops import Angles, CacheType, KvCache, Op, RecurrentState
from ...kernels.table import StepTable
from ..cache.pool import Pools


@dataclass(frozen=True)
class Capacity:
    rows: int
    context: int
    logged_rows: int  # how many trailing rows of a step a slot can undo by itself
    key_type: CacheType
    value_type: CacheType
    longest_draft: int = 0
    long_draft_rows: int = 0  # the largest bucket in which a draft may outgrow `logged_rows`
    window: int = 0  # layers whose window is no longer than this have pages that are freed behind it

    def slides(self, window: int) -> bool:
        return 0 < window <= self.window


class Workspace:
    def __init__(self, capacity: Capacity, pools: Pools) -> None:
        self.capacity, self.pools = capacity, pools
        self._buffers: dict[tuple[str, int], Buffer] = {}

    def buffer(self, name: str, width: int, rows: int | None = None) -> Buffer:
        if (name, width) not in self._buffers:
            padded = Buffer.new(name, rows or self.capacity.rows, round_up(width, 4))
            self._buffers[name, width] = padded.columns(width)
        return self._buffers[name, width]

    def kv_cache(self, layer: int | str, heads: int, head_dim: int, window: int = 0) -> KvCache:
        types = self.capacity.key_type, self.capacity.value_type
        pool = self.pools.windows if self.capacity.slides(window) else self.pools.pages
        keys = pool.claim(f"keys {layer}", KvCache.page_bytes(types[0], heads, head_dim), U8)
        values = pool.claim(f"values {layer}", KvCache.page_bytes(types[1], heads, head_dim), U8)
        return KvCache(keys, values, *types, heads, head_dim, self.capacity.context)

    def latent_cache(self, layer: int, key_dim: int, value_dim: int) -> KvCache:
        kind = self.capacity.key_type
        keys = self.pools.pages.claim(f"keys {layer}", KvCache.page_bytes(kind, 1, key_dim), U8)
        return KvCache(keys, keys, kind, kind, 1, key_dim, self.capacity.context, value_dim)

    def recurrent_state(self, layer: int, matrices: int, channels: int, record: int) -> RecurrentState:
        """The sizes are in floats: of all the layer's matrices, and of a position in the ring and the log."""
        drafts, slots = self.capacity.logged_rows, self.pools.slots
        return RecurrentState(
            slots.claim(f"state {layer}", matrices, F32),
            slots.claim(f"ring {layer}", RecurrentState.ring_length(drafts) * channels, F32),
            slots.claim(f"log {layer}", RecurrentState.log_length(drafts) * record, F32),
            drafts,
        )

    def ring(self, name: str, history: int, width: int) -> Buffer:
        """Long enough that a step's drafts leave the `history` entries before them intact."""
        undone = max(self.capacity.logged_rows, self.capacity.longest_draft)
        return self.pools.slots.claim(name, (history + undone + 1) * width, F32)

    def hidden_ring(self, width: int) -> Buffer:
        return self.ring("hidden", 1, width)


class Pass:
    """One program's view of the workspace: its table, and buffers cut to its bucket."""

    def __init__(self, workspace: Workspace, table: StepTable, window_table: StepTable | None = None) -> None:
        self.workspace, self.table, self.live = workspace, table, table.live_rows
        self._window_table = window_table or table
        self._views: dict[tuple[str, int], Buffer] = {}
        self._angles: dict[tuple[object, ...], Buffer] = {}
        self._uncomputed: list[Op] = []

    @staticmethod
    def measuring() -> Pass:
        """A pass of one row that is never run."""
        workspace = Workspace(Capacity(1, 1, 0, "f16", "f16"), Pools.measuring())
        table = Buffer.new("table", 1, StepTable.size(1, 1, 1, 1), I32)
        return Pass(workspace, StepTable.within(table, 1, 1, 1))

    def buffer(self, name: str, width: int) -> Buffer:
        if (name, width) not in self._views:
            self._views[name, width] = self.workspace.buffer(name, width).take(self.table.rows.rows)
        return self._views[name, width]

    def table_of(self, window: int) -> StepTable:
        """The one that names the pages of layers with this window."""
        return self._window_table if self.workspace.capacity.slides(window) else self.table

    def recurrent_input(self, name: str, width: int, layer: int) -> Buffer:
        """In a step small enough for long drafts each layer has its own, so that it outlasts the step."""
        rows, capacity = self.table.rows.rows, self.workspace.capacity
        if rows <= capacity.long_draft_rows:
            return self.workspace.buffer(f"{name} {layer}", width, capacity.long_draft_rows).take(rows)
        return self.buffer(name, width)

    def angles(
        self,
        frequencies: tuple[float, ...],
        magnitude: float = 1.0,
        lead: int = 0,
        temperature: float = 0.0,
        span: int = 1,
    ) -> Buffer:
        """The rows' cosines and sines, for ops that go through `with_angles`. Equal ropes share them."""
        if (rope := (frequencies, magnitude, lead, temperature, span)) not in self._angles:
            out = self._angles[rope] = self.buffer(f"angles {len(self._angles)}", 2 * len(frequencies))
            plain = Angles(self.table, frequencies, out, magnitude=magnitude, lead=lead)
            self._uncomputed.append(replace(plain, temperature=temperature, span=span))
        return self._angles[rope]

    def with_angles(self, ops: Iterable[Op]) -> list[Op]:
        """The ops, after one for each rope that they are the first in this program to use."""
        users = list(ops)
        first, self._uncomputed = self._uncomputed, []
        return first + users
