"""How models share memory: the size of each one's pool, and who leaves to make room. It holds no state."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from ...engine.protocol import Demand
from ...engine.startup.memory_plan import RESERVE, size_text
from ...kernels.errors import SamebitError

T = TypeVar("T")

NEWCOMERS = 5 * 2**28  # of a GPU's own memory stays free, for engines to open the device and ask for room
SLACK = 0.1  # of an equal share is left, since other models' needs are only guessed from their files
RUNTIME_STEP = 2**26  # a process's size differs a little at each start, and the pool must not follow it


@dataclass(frozen=True)
class Share:
    """One engine's part of some memory."""

    memory: str  # the CPU and an APU have the same
    nbytes: int
    pool: int  # the part of it that is for the caches
    limit: int  # what all the engines in that memory may take


def memory_of(demand: Demand) -> str:
    return "host" if demand.shared_with_host else demand.device


def plan_share(
    demand: Demand, budget: int, reachable: int, measured: bool, others: Iterable[int], most: int | None
) -> Share:
    """Raises SamebitError if the model would not fit even alone.

    `budget` is for all the models, and `others` are the sizes of the other models' files. The pool follows
    from those, and not from what is loaded now, so that a model's context is the same at every load. Only
    when other programs have left less than that, in `reachable`, is it cut.
    """
    # A stated budget is for the plans alone, as it is with one model.
    runtime = -(-demand.runtime // RUNTIME_STEP) * RUNTIME_STEP if measured else 0
    overhead = demand.working + runtime
    fixed, limit = demand.weights + overhead, int(reachable * (1 - RESERVE))
    if fixed + demand.least > limit:
        needed = (fixed + demand.least) / (1 - RESERVE)
        raise SamebitError(
            f"the model does not fit, even alone: it needs {size_text(needed)}, of which"
            f" {size_text(demand.least)} is cache, and {size_text(reachable)} is available; choose a smaller"
            " quant, or lower -c or --cache-memory (--device-memory corrects a misreported size)"
        )
    others = sorted(others, reverse=True)
    doorway = NEWCOMERS if measured and others and not demand.shared_with_host else 0
    limit = max(limit - doorway, fixed + demand.least)
    spare = int(budget * (1 - RESERVE)) - doorway - fixed
    host = int(measured and demand.shared_with_host)  # other programs get a part too
    alone = demand.least + (spare - demand.least) // (1 + host)
    pool = _equal_share(spare, [size + overhead for size in others], host, demand.decent, most)
    pool = min(max(pool, min(demand.decent, alone)), demand.ample, limit - fixed)
    pool = max(pool, demand.least)
    return Share(memory_of(demand), fixed + pool, pool, limit)


def _equal_share(spare: int, others: Sequence[int], host: int, decent: int, most: int | None) -> int:
    """Of what is left beside the largest others that can be there too, each with a decent pool."""
    company = 0
    for size in others:
        has_place = most is None or company + 1 < most
        if has_place and (spare - size) // (company + 2 + host) >= decent:
            spare, company = spare - size, company + 1
    return int(spare // (company + 1 + host) * (1 - SLACK if company else 1))


def fits(share: Share, present: Iterable[Share], most: int | None) -> bool:
    present = list(present)
    taken = sum(each.nbytes for each in present if each.memory == share.memory)
    return taken + share.nbytes <= share.limit and (most is None or len(present) < most)


def choose_leavers(
    share: Share, movable: Sequence[tuple[T, Share]], fixed: Sequence[Share], most: int | None
) -> list[T] | None:
    """Who of `movable` must go, the first for choice, or None if all of them would not be enough."""
    staying = list(fixed)
    if not fits(share, staying, most):
        return None
    leavers = []
    for who, held in reversed(movable):  # so nobody leaves whose going would not be needed
        if fits(share, [*staying, held], most):
            staying.append(held)
        else:
            leavers.append(who)
    return leavers
