"""The registry of `serve -m`."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Sequence

from prometheus_client import CollectorRegistry

from ...engine.protocol import JobError, Progress
from ...kernels.errors import SamebitError
from .abilities import facts_of
from .idle_timer import IdleTimer
from .model_metrics import ResidenceMetrics
from .registry import ListedModel, ModelState, Registry
from .served_model import ServedModel
from .service import Service
from .supervisor import ModelChanged, Status, Supervisor

log = logging.getLogger(__name__)

PAUSE_AFTER_FAILURE = 0.5


class SingleModelRegistry(Registry):
    """One model for the life of the server, which answers to any name.

    It keeps no request waiting: while a sleeping engine starts again, jobs queue as they do in a restart.
    """

    def __init__(
        self, service: Service, supervisor: Supervisor, metrics: CollectorRegistry | None = None
    ) -> None:
        super().__init__(service.settings.limits.record_bytes)
        self._served = ServedModel(service, supervisor, self.records)
        self._facts = facts_of(service.file, service.tokenizer, service.settings)
        self._holds = 0
        self._wanted = asyncio.Event()
        self._waking = False
        self._idle = IdleTimer(self._sleep)
        self._began = time.monotonic()
        self._residence = ResidenceMetrics(metrics or CollectorRegistry(), self._state, self._waiting)

    async def acquire(self, name: str | None) -> ServedModel:
        self._holds += 1
        self._idle.cancel()
        self._wanted.set()
        return self._served

    def release(self, served: ServedModel) -> None:
        self._holds -= 1
        self._count_down()

    async def peek(self, name: str | None) -> ServedModel:
        return self._served

    def loaded(self) -> Sequence[ServedModel]:
        return [self._served]

    async def listing(self) -> list[ListedModel]:
        return [await self.listed(self._served.name)]

    async def listed(self, name: str) -> ListedModel:
        service, supervisor = self._served.service, self._served.supervisor
        states: dict[Status, ModelState] = {"sleeping": "sleeping", "loading": "loading"}
        return ListedModel(
            name=name,
            state=states.get(supervisor.status, "loaded"),
            facts=self._facts.seeing(service.sees),
            size=sum(shard.status().st_size for shard in service.file.shards),
            ready=service.ready,
            progress=supervisor.progress,
        )

    def health(self) -> tuple[Status, Progress | None]:
        """Neither sleeping nor waking is a fault: a probe that said so would get the server replaced."""
        status, progress = self._served.supervisor.status, self._served.supervisor.progress
        if status == "sleeping" or (status == "loading" and self._waking):
            return "ok", None
        return status, progress

    async def run(self, address: str) -> None:
        supervisor = self._served.supervisor

        def started() -> None:
            log.info("serving %s at %s on %s", self._served.name, address, self._served.summary)
            self._on_ready()

        await supervisor.run(started)
        self._waking = True
        while True:
            await self._wanted.wait()
            log.info("waking")
            self._began = time.monotonic()
            try:
                await supervisor.run(self._on_ready)
            except SamebitError as error:
                if isinstance(error, ModelChanged) or supervisor.has_served:
                    raise
                await self._stay_asleep(error)

    async def _stay_asleep(self, error: SamebitError) -> None:
        """Another program may have taken the memory, and may give it back."""
        log.warning("the model failed to wake: %s", error)
        self._residence.failures.inc()
        self._served.service.scheduler.fail_all(
            JobError("shutting_down", f"The model failed to wake: {error}")
        )
        self._wanted.clear()
        await asyncio.sleep(PAUSE_AFTER_FAILURE)
        if self._holds:
            self._wanted.set()

    def _on_ready(self) -> None:
        self._residence.loads.observe(time.monotonic() - self._began)
        self._count_down()

    def _state(self) -> str:
        status = self._served.supervisor.status
        return "loaded" if status in ("ok", "draining") else status

    def _waiting(self) -> int:
        return self.open_requests if self._served.supervisor.status == "loading" else 0

    def _count_down(self) -> None:
        if not self._holds:
            self._idle.start(self._served.service.settings.sleep_idle)

    def _sleep(self) -> None:
        supervisor = self._served.supervisor
        if supervisor.has_served and supervisor.status != "sleeping":  # or the count starts when it is ready
            log.info("sleeping, after %g idle seconds", self._served.service.settings.sleep_idle)
            self._wanted.clear()
            self._residence.unloads.labels("idle").inc()
            supervisor.stop()
