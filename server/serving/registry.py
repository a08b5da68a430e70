"""A request names a model, and gets its engine. Routes know of no model but through a registry."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from ...engine.protocol import Progress
from .call_scope import call_scope
from .records.store import RecordStore
from .served_model import ServedModel
from .service import Service
from .supervisor import Status, Supervisor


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

    @abstractmethod
    async def acquire(self, name: str | None) -> ServedModel:
        """Finds or loads a model, and keeps it loaded until its release. None is a request that names none.

        Raises RequestError or Refused, to answer the request with. It is cancelled if the client leaves.
        """

    @abstractmethod
    def release(self, served: ServedModel) -> None:
        """Follows each `acquire` that returned, once."""

    # Probes and listings use the rest, so these load nothing and hold nothing.

    @abstractmethod
    def loaded(self) -> Sequence[ServedModel]: ...

    @abstractmethod
    def health(self) -> tuple[Status, Progress | None]: ...


class SingleModelRegistry(Registry):
    """One model for the life of the server, which answers to any name. It keeps no request waiting."""

    def __init__(self, service: Service, supervisor: Supervisor) -> None:
        super().__init__(service.settings.limits.record_bytes)
        self._served = ServedModel(service, supervisor, self.records)

    async def acquire(self, name: str | None) -> ServedModel:
        return self._served

    def release(self, served: ServedModel) -> None:
        pass

    def loaded(self) -> Sequence[ServedModel]:
        return [self._served]

    def health(self) -> tuple[Status, Progress | None]:
        return self._served.supervisor.status, self._served.supervisor.progress
