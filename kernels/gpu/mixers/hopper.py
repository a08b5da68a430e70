"""The shapes of hip/mixers/hopper/attend.hip, which attends with wgmma."""

from __future__ import annotations

from dataclasses import dataclass

from ...memory import F32
from ...ops import KvCache
from ..launch import RESERVED_SHARED_BYTES, Gpu

SIDE, TEAM_THREADS = 64, 128  # as in squares.h and hopper.h
UNIT_REGISTERS, MOST_REGISTERS, COPIER_REGISTERS = 65536, 240, 32
WORKING_REGISTERS, SQUARE_REGISTERS = 72, 32  # the first are beside the sums and the totals
QUERY_BYTES, OTHER_BYTES = 20, 256  # the small members of `Shared` in crews.h
HANDED_BYTES = 2 * SIDE + 16  # a query's weights and factors


def fits(gpu: Gpu, cache: KvCache) -> bool:
    """Part of the arithmetic."""
    halves = cache.key_type == cache.value_type == "f16"
    return gpu.vendor == "nvidia" and halves and cache.head_dim % SIDE == 0


@dataclass(frozen=True)
class Crews:
    """A workgroup's crews, of 64 queries each, and the slots of the ring that feeds them."""

    count: int
    slots: int
    resident: int = 1
    keeps_totals: bool = True  # in what registers and shared memory are left, which only a prefill needs

    @property
    def queries(self) -> int:
        return self.count * SIDE

    def macros(self, gpu: Gpu, cache: KvCache) -> dict[str, int]:
        members = 2 if cache.value_dim > 256 else 1
        workers, squares = self.count * members, cache.value_dim // SIDE // members
        near = squares * self.keeps_totals

        launched = UNIT_REGISTERS // ((workers + 1) * TEAM_THREADS * self.resident) // 8 * 8
        most = min((launched * (workers + 1) - COPIER_REGISTERS) // workers // 8 * 8, MOST_REGISTERS)
        held = min((most - WORKING_REGISTERS) // SQUARE_REGISTERS - squares, near)
        trades = WORKING_REGISTERS + (squares + held) * SQUARE_REGISTERS > launched

        nbytes = (self.count + self.slots) * cache.keys.width // cache.heads
        nbytes += self.queries * (QUERY_BYTES + (members - 1) * HANDED_BYTES) + OTHER_BYTES
        room = (gpu.shared_bytes + RESERVED_SHARED_BYTES) // self.resident - RESERVED_SHARED_BYTES - nbytes
        square_bytes = workers * SIDE * SIDE * F32.itemsize
        shared = min(room // square_bytes, near - held)
        return {
            "BLOCK_THREADS": (workers + 1) * TEAM_THREADS,
            "RESIDENT": self.resident,
            "SLOTS": self.slots,
            "SHARED_BYTES": nbytes + shared * square_bytes,
            "WORKER_REGISTERS": most * trades,
            "COPIER_REGISTERS": COPIER_REGISTERS * trades,
            "HELD_SQUARES": held,
            "SHARED_SQUARES": shared,
        }


def shapes(cache: KvCache, prefill: bool) -> list[Crews]:
    """From the fewest queries to the most. Of two with as many, the first is usually better."""
    dim = cache.head_dim
    if dim > 256:
        return [Crews(1, 2, keeps_totals=prefill)]
    if prefill:  # a slot is worth less than the totals that it would push out to memory
        counts, slots = {64: ((1, 2, 4), 8), 128: ((1, 2, 3), 4), 256: ((1, 2), 3)}[dim]
        return [Crews(count, slots) for count in counts]
    # A deeper ring only leaves more pages to multiply after the last has arrived.
    lone, paired = Crews(1, 3, keeps_totals=False), Crews(1, 2 if dim == 256 else 4, 2, keeps_totals=False)
    return [*((lone, paired) if dim == 256 else (paired, lone)), Crews(2, 4, keeps_totals=False)]
