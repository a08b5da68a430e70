"""One of many models: who holds it, who waits for it, and the life of its engine from load to exit."""

from __future__ import annotations

import asyncio
import gc
import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Literal

from msgspec.structs import replace

from ...engine.files.model_file import ModelFile
from ...engine.protocol import Demand, JobError, Progress
from ...engine.startup.collector import settle_collector
from ...engine.text.tokenizer import Tokenizer
from ...kernels.errors import SamebitError
from ..chat.errors import RequestError
from .arbiter import Arbiter
from .catalogue import Offer
from .engine_process import EngineProcess
from .idle_timer import IdleTimer
from .metrics import Metrics
from .model_metrics import ResidenceMetrics
from .records.store import RecordStore
from .scheduler import Scheduler
from .served_model import ServedModel
from .service import Service
from .supervisor import Supervisor

log = logging.getLogger(__name__)

Phase = Literal["unloaded", "loading", "loaded", "stopping", "sleeping"]
StopReason = Literal["evicted", "idle", "asked"]
STOP_NOTES: dict[StopReason, str] = {
    "evicted": "unloading, to make room",
    "idle": "sleeping, since it is idle",
    "asked": "unloading",
}


class ManagedModel:
    def __init__(self, offer: Offer, arbiter: Arbiter, records: RecordStore) -> None:
        self.offer = offer
        self.phase: Phase = "unloaded"
        self.served: ServedModel | None = None  # kept through a sleep, so that probes need not wake it
        self.failure: str | None = None  # of its last load
        self.holds = 0
        self.last_used = 0.0
        self.closed = False  # to new requests, since another model waits for its memory
        self.unload_when_idle = False
        self.life: asyncio.Task[None] | None = None
        self.metrics = Metrics()
        self.residence = ResidenceMetrics(self.metrics.registry, self._state, lambda: len(self._waiters))
        self._arbiter = arbiter
        self._records = records
        self._waiters: dict[asyncio.Future[ServedModel], None] = {}
        self._asked_for = False  # by /models/load, for which nobody waits
        self._supervisor: Supervisor | None = None
        self._stop_reason: StopReason | None = None
        self._idle = IdleTimer(lambda: self.stop("idle"))
        self.metrics.watch_engine(lambda: self._supervisor.pid if self._supervisor else None)

    @property
    def name(self) -> str:
        return self.offer.name

    @property
    def waiting(self) -> int:
        return len(self._waiters)

    @property
    def wanted(self) -> bool:
        return bool(self._waiters) or self._asked_for

    @property
    def busy(self) -> bool:
        return bool(self.holds) or self.phase == "loading"

    @property
    def leaving(self) -> bool:
        return self._stop_reason is not None

    @property
    def progress(self) -> Progress | None:
        if self.phase != "loading":
            return None
        return (self._supervisor and self._supervisor.progress) or Progress("starting", 0, 0)

    async def acquire(self, on_wait: Callable[[], None]) -> ServedModel:
        turn: asyncio.Future[ServedModel] = asyncio.get_running_loop().create_future()
        self._waiters[turn] = None
        self.advance()
        if not turn.done():
            on_wait()
        try:
            return await turn
        except asyncio.CancelledError:
            self._waiters.pop(turn, None)
            if not turn.cancelled() and not turn.exception():
                self.release()
            self._arbiter.settle()
            raise

    def release(self) -> None:
        self.holds -= 1
        if not self.holds:
            self._became_idle()

    def load(self) -> None:
        self._asked_for, self.unload_when_idle = True, False
        self.advance()

    def unload(self) -> None:
        """As soon as no request needs it."""
        self._asked_for = False
        if self.phase == "sleeping":
            self.phase, self.served = "unloaded", None
            _collect_garbage()
        elif self.phase == "stopping":
            self._stop_reason = "asked"
        elif self.holds or self._waiters:
            self.unload_when_idle = True
        else:
            self.stop("asked")

    def advance(self) -> None:
        """Lets its waiting requests in, or starts to load it for them."""
        if self.phase == "loaded" and not self.closed:
            self._admit()
        elif self.wanted and self.life is None:
            self.phase, self.failure = "loading", None
            self.life = asyncio.create_task(self._live())

    def stop(self, reason: StopReason) -> None:
        """In the orderly way. The memory is free once `life` has ended."""
        if self.phase not in ("loading", "loaded"):
            return
        log.info("%s: %s", self.name, STOP_NOTES[reason])
        if self.phase == "loaded":
            self.residence.unloads.labels(reason).inc()
        self.phase, self._stop_reason = "stopping", reason
        self._idle.cancel()
        if self._supervisor:
            self._supervisor.stop()

    def refuse_waiters(self, refusal: Callable[[], Exception]) -> None:
        waiters, self._waiters, self._asked_for = self._waiters, {}, False
        for turn in waiters:
            if not turn.done():
                turn.set_exception(refusal())

    def _admit(self) -> None:
        assert self.served
        waiters, self._waiters, self._asked_for = self._waiters, {}, False
        for turn in waiters:
            if not turn.done():
                turn.set_result(self.served)
                self.holds += 1
                self._idle.cancel()

    def _became_idle(self) -> None:
        self.last_used = time.monotonic()
        if self.phase == "loaded":
            self._idle.start(self.offer.settings.sleep_idle)
            if self.unload_when_idle:
                self.stop("asked")
        self._arbiter.settle()

    def _state(self) -> str:
        if (
            self.phase == "loaded"
            and self._supervisor
            and self._supervisor.status in ("stalled", "restarting")
        ):
            return self._supervisor.status
        return "failed" if self.failure else "loaded" if self.phase == "stopping" else self.phase

    async def _live(self) -> None:
        try:
            await self._run_engine()
        except (SamebitError, OSError) as error:
            self._fail(str(error))
        except Exception:  # even a fault of ours must cost only this model's requests
            log.exception("%s: failed", self.name)
            self._fail("the server failed; its log has the cause")
        finally:
            asleep = self._stop_reason == "idle" and not self.failure
            if self.served:
                asyncio.get_running_loop().call_soon(_collect_garbage)
            self.phase, self.served = ("sleeping", self.served) if asleep else ("unloaded", None)
            self.life = self._supervisor = self._stop_reason = None
            self.unload_when_idle = False
            self._idle.cancel()
            self.metrics.engine_stopped()
            self._arbiter.vacate(self)
        self.advance()

    async def _run_engine(self) -> None:
        log.info("%s: loading", self.name)
        began = time.monotonic()
        settings, options, file, projector = await asyncio.to_thread(self.offer.open)
        scheduler = Scheduler(settings, self.metrics)

        async def pool_for(demand: Demand) -> int:
            """Whatever the header, the tokenizer or the template has wrong shows before anyone is evicted."""
            self.served = await front_end
            pool = await self._arbiter.claim(self, demand)
            starting.close()
            return pool

        def started() -> None:
            assert self.served
            log.info("%s: loaded on %s", self.name, self.served.summary)
            self.residence.loads.observe(time.monotonic() - began)
            self.phase = "loaded"
            self._admit()  # even if it is closed, or it could be evicted again and again, having served none
            if not self.holds:
                self._became_idle()
            settle_collector()

        def build(file: ModelFile) -> ServedModel:
            service = Service(settings, file, Tokenizer(file), scheduler, projector)
            return ServedModel(service, supervisor, self._records)

        with ExitStack() as starting:
            await self._arbiter.starts.acquire()
            starting.callback(self._arbiter.starts.release)
            if self.leaving:
                return
            process = EngineProcess()
            process.load(replace(options, shares_device=True))
            supervisor = self._supervisor = Supervisor(
                process, scheduler, settings, self.offer.open, pool_for
            )
            front_end = asyncio.ensure_future(asyncio.to_thread(build, file))
            front_end.add_done_callback(lambda done: done.cancelled() or done.exception())  # may go unawaited
            await supervisor.run(started)

    def _fail(self, cause: str) -> None:
        log.warning("%s: failed to load: %s", self.name, cause)
        self.failure = cause
        self.residence.failures.inc()
        message = f"The model {self.name!r} failed to load: {cause}"
        if self.served:
            self.served.service.scheduler.fail_all(JobError("internal", message))
        self.refuse_waiters(lambda: RequestError(message, code="model_load_failed", status=500))


def _collect_garbage() -> None:
    """Frees an unloaded model's vocabulary, which the collector has been kept off."""
    gc.unfreeze()
    gc.collect()
    settle_collector()
