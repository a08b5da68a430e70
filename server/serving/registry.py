"""A request names a model, and gets its engine. Routes know of no model but through a registry."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ...engine.protocol import Progress, Ready
from .abilities import Facts
from .call_scope import call_scope
from .records.store import RecordStore
from .served_model import ServedModel
from .supervisor import Status

ModelState = Literal["unloaded", "loading", "loaded", "sleeping"]  # llama-server's words


@dataclass(frozen=True, kw_only=True)
class ListedModel:
    name: str
    state: ModelState
    facts: Facts
    size: int
    ready: Ready | None
    aliases: tuple[str, ...] = ()
    progress: Progress | None = None
    error: str | None = None
    unloading: bool = False


class Registry(ABC):
    def __init__(self, record_bytes: int) -> None:
        self.records = RecordStore(record_bytes)  # of all its models, since a response's id names none

    async def hold(self, name: str | None) -> ServedModel:
        """The model, held until the present HTTP call has ended and its requests have been closed."""
        scope = call_scope.get()
        assert scope is not None
        served = await self.acquire(name)
        scope.callback(self.release, served)
        return served

    async def consult(self, name: str | None) -> ServedModel:
        """For a call that needs the model's tokenizer or limits, and not its engine. It wakes no sleeper."""
        if not (served := await self.peek(name)):
            served = await self.acquire(name)
            self.release(served)
        return served

    @abstractmethod
    async def acquire(self, name: str | None) -> ServedModel:
        """Finds or loads a model, and keeps it loaded until its release. None is a request that names none.

        Raises RequestError or Refused, to answer the request with. It is cancelled if the client leaves.
        """

    @abstractmethod
    def release(self, served: ServedModel) -> None:
        """Follows each `acquire` that returned, once."""

    # Probes and listings use these, so they load nothing, hold nothing and count as no use.

    @abstractmethod
    async def peek(self, name: str | None) -> ServedModel | None:
        """The model, if it is loaded or asleep."""

    @abstractmethod
    def loaded(self) -> Sequence[ServedModel]:
        """With those that are loading or asleep."""

    @abstractmethod
    async def listing(self) -> list[ListedModel]: ...

    @abstractmethod
    async def listed(self, name: str) -> ListedModel: ...

    @abstractmethod
    def health(self) -> tuple[Status, Progress | None]: ...

    # The server's life.

    @abstractmethod
    async def run(self, address: str) -> None:
        """Runs the engines until it is cancelled, and stops them. Raises SamebitError if it cannot go on."""

    @property
    def open_requests(self) -> int:
        return sum(served.service.scheduler.open_requests for served in self.loaded())

    def drain(self) -> None:
        """Refuses new requests from now on."""
        for served in self.loaded():
            served.service.scheduler.draining = True

    def shut_down(self, fault: BaseException | None) -> None:
        """Fails the requests that are still open."""
        for served in self.loaded():
            served.service.scheduler.shut_down(fault)
