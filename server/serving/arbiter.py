"""Gives engines their memory, first come first served, and has other models leave to make room."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Iterable
from typing import Literal, Protocol

from ...engine.protocol import Demand
from .room import Share, choose_leavers, fits, memory_of, plan_share

log = logging.getLogger(__name__)

MOST_STARTING = 2  # engines that have been started and have no memory yet


class Tenant(Protocol):
    last_used: float
    closed: bool  # new requests wait

    @property
    def name(self) -> str: ...

    @property
    def busy(self) -> bool: ...

    @property
    def wanted(self) -> bool: ...

    @property
    def leaving(self) -> bool: ...

    def stop(self, reason: Literal["evicted", "asked"]) -> None: ...

    def advance(self) -> None: ...


class Arbiter:
    def __init__(
        self, most: int | None, budget: int | None, other_sizes: Callable[[str], Iterable[int]]
    ) -> None:
        """`budget` takes the place of what devices report. `other_sizes` gives all but one model's files'."""
        self.starts = asyncio.Semaphore(MOST_STARTING)
        self._most = most
        self._stated_budget = budget
        self._other_sizes = other_sizes
        self._budgets: dict[str, int] = {}  # by device
        self._shares: dict[Tenant, Share] = {}
        self._claims: dict[Tenant, tuple[Share, asyncio.Future[None]]] = {}

    async def claim(self, tenant: Tenant, demand: Demand) -> int:
        """The size of its pool, once there is room. Raises SamebitError if there never would be."""
        if tenant not in self._shares:  # an engine that replaces another gets the same
            granted = asyncio.get_running_loop().create_future()
            self._claims[tenant] = self._share_for(tenant, demand), granted
            try:
                self.settle()
                await granted
            finally:
                self._claims.pop(tenant, None)
        return max(self._shares[tenant].pool, demand.least)

    def vacate(self, tenant: Tenant) -> None:
        """Its engine has exited."""
        self._shares.pop(tenant, None)
        self._claims.pop(tenant, None)
        tenant.closed = False
        self.settle()

    def settle(self) -> None:
        """Follows every change. A later claim may go first, but only with what earlier ones do not need.

        A busy model that must leave is closed to new requests, so that its open ones are all that a claim
        waits for. Should another model fall idle sooner, that one leaves instead.
        """
        staying = {tenant: share for tenant, share in self._shares.items() if not tenant.leaving}
        promised: list[Share] = []
        closing: set[Tenant] = set()
        for tenant, (share, granted) in list(self._claims.items()):
            if granted.done() or tenant.leaving:
                continue
            movable = sorted(staying.items(), key=lambda entry: _readiness_to_leave(entry[0]))
            leavers = choose_leavers(share, movable, promised, self._most)
            if leavers is None:
                promised.append(share)
                continue
            must_wait = any(leaver.busy for leaver in leavers)
            if must_wait and not tenant.wanted:  # its clients have given up
                tenant.stop("asked")
                continue
            if not leavers and fits(share, self._shares.values(), self._most):
                self._shares[tenant] = share
                granted.set_result(None)
            for leaver in leavers:
                del staying[leaver]
                if must_wait:
                    closing.add(leaver)
                else:
                    leaver.stop("evicted")
            promised.append(share)
        for tenant in list(self._shares):
            if tenant in closing and not tenant.closed:
                log.info("%s: another model needs its room, so its new requests wait", tenant.name)
            tenant.closed = tenant in closing
            tenant.advance()

    def _share_for(self, tenant: Tenant, demand: Demand) -> Share:
        others = self._other_sizes(tenant.name)
        if self._stated_budget:
            return plan_share(demand, self._stated_budget, self._stated_budget, False, others, self._most)
        taken = sum(share.nbytes for share in self._shares.values() if share.memory == memory_of(demand))
        # The host counts a pool only as it is touched, so the free figure is true only with no engine in it.
        if not taken or demand.device not in self._budgets:
            self._budgets[demand.device] = max(self._budgets.get(demand.device, 0), demand.free + taken)
        budget = self._budgets[demand.device]
        return plan_share(demand, budget, min(budget, demand.free + taken), True, others, self._most)


def _readiness_to_leave(tenant: Tenant) -> tuple[bool, bool, float]:
    return tenant.busy, tenant.busy and not tenant.closed, tenant.last_used
