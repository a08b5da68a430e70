"""Keeps an engine running: watches it, and starts another when it dies, hangs or loses its device."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Literal

from msgspec.structs import replace

from ...engine.options import EngineOptions
from ...engine.protocol import Demand, Failed, Grant, Progress, Ready, Sight, Step
from ...kernels.errors import SamebitError
from ..settings import Settings
from .engine_process import EngineProcess
from .scheduler import Scheduler

log = logging.getLogger(__name__)

Status = Literal["loading", "ok", "stalled", "restarting", "draining", "sleeping"]

RESTART_DELAYS = (0.0, 0.5, 1.0, 2.0, 4.0)  # a GPU that has been reset takes seconds to come back
LOADING_SILENCE = 900.0  # compiling a model's kernels is the longest silence of a healthy start
LEAST_DEVICE_SILENCE = 10.0  # a runtime's start and its first steps may be slower than any later step
ORDERLY_EXIT = 30.0  # seconds for an engine that is told to stop, which may have its cache to write
REMINDER_INTERVAL = 30.0
WATCH_INTERVAL = 0.1
PROGRESS_INTERVAL = 1.0


class ModelChanged(SamebitError):
    """A later engine has other bits than the first."""


def keeping_limits(options: EngineOptions, context: int, parallel: int) -> EngineOptions:
    """Open requests were checked against these, so the next engine may not choose them afresh."""
    # The pool was rounded up to whole pages, and the context may be all of it.
    cache_tokens = options.cache_tokens and max(options.cache_tokens, context)
    return replace(options, context=context, parallel=parallel, cache_tokens=cache_tokens)


def keeping_sight(options: EngineOptions, sight: Sight | None) -> EngineOptions:
    """Nor may it do without the tower that open requests need, or find room for one that they lacked."""
    if sight is None:
        return replace(options, mmproj=None)
    return replace(options, mmproj_required=True, image_tokens=sight.most_tokens)


class Supervisor:
    def __init__(
        self,
        process: EngineProcess,
        scheduler: Scheduler,
        settings: Settings,
        restore_model: Callable[[], object],
        pool_for: Callable[[Demand], Awaitable[int]] | None = None,
    ) -> None:
        """`restore_model` imports the model again, if its cached copy is damaged or gone.

        `pool_for` answers an engine that shares its device, once there is room for it.
        """
        self.progress: Progress | None = None
        self.has_served = False  # in the latest `run`
        self._process = process
        self._prefix = f"{settings.alias}: " if settings.one_of_many else ""
        self._scheduler = scheduler
        self._watchdog = settings.watchdog
        self._start_timeout = settings.start_timeout or max(settings.watchdog, LOADING_SILENCE)
        self._restore_model = restore_model
        self._pool_for = pool_for
        self._on_ready: Callable[[], None] = lambda: None
        self._first: Ready | None = None
        self._reading: asyncio.Task[None] | None = None
        self._serving = self._waiting_for_room = self._stopping = self._stopped = False
        self._silence = 0.0
        self._cause: str | None = None
        self._progress_logged_at = 0.0

    @property
    def pid(self) -> int | None:
        return None if self._stopped else self._process.pid

    @property
    def status(self) -> Status:
        if self._scheduler.draining:
            return "draining"
        if self._stopped:
            return "sleeping"
        if not self.has_served:
            return "loading"
        if not (self._serving or self._stopping):
            return "restarting"
        return "stalled" if self._silence > self._watchdog / 2 else "ok"

    async def run(self, on_ready: Callable[[], None]) -> None:
        """Runs until `stop` and the engine's exit, or raises SamebitError when no engine will start.

        It may then be run again, with the same limits. `on_ready` hears of each run's first engine.
        """
        again = self._stopped
        self._on_ready = on_ready
        self.has_served = self._stopping = self._stopped = False
        try:
            served, cause = await (self._run_another(restore=True) if again else self._run_engine())
            while served and not self._stopping:
                self._scheduler.engine_lost(cause)
                served, cause = await self._restart(cause)
            if not self._stopping:
                raise SamebitError(cause)
        finally:
            self._stopped, self.progress = True, None

    def stop(self) -> None:
        """For a model with no open request. Its engine gets the time to exit in order."""
        self._stopping = True
        self._scheduler.engine_stopped()
        if self._reading:
            self._reading.cancel()

    async def _restart(self, cause: str) -> tuple[bool, str]:
        for attempt, delay in enumerate(RESTART_DELAYS):
            log.warning("%sstarting another engine: %s", self._prefix, cause)
            await asyncio.sleep(delay)
            served, cause = await self._run_another(restore=attempt > 0)
            if served or self._stopping:
                return served, cause
        return False, f"the engine failed to start {len(RESTART_DELAYS)} times: {cause}"

    async def _run_another(self, restore: bool) -> tuple[bool, str]:
        if restore:
            with suppress(SamebitError):  # the engine's own complaint will be the cause
                await asyncio.to_thread(self._restore_model)
        if self._stopping:
            return False, "it was stopped"
        assert self._first
        options = keeping_limits(self._process.options, self._first.context, self._first.parallel)
        options = keeping_sight(options, self._first.sight)
        try:
            self._process = EngineProcess()
        except OSError as error:
            return False, f"no process could be made: {error.strerror}"
        self._process.load(replace(options, device=self._first.device))
        return await self._run_engine()

    async def _run_engine(self) -> tuple[bool, str]:
        """Passes on one engine's reports until it ends. Gives whether it ever served, and why it ended."""
        self._cause, self._silence, self.progress = None, 0.0, None
        reading = self._reading = asyncio.create_task(self._read())
        try:
            await self._watch(reading)
            if self._stopping and self._serving:
                await self._process.hang_up(ORDERLY_EXIT)
        finally:
            reading.cancel()
            served, self._serving = self._serving, False
            ending = await self._process.end()
        return served, self._cause or f"the engine died{self._stage}: {ending}"

    async def _read(self) -> None:
        async for report in self._process.reports():
            # An empty step is no progress, unless it has read from the disk.
            if not isinstance(report, Step) or report.outputs or (report.disk and report.disk.read):
                self._silence = 0.0
            match report:
                case Step():
                    self._scheduler.on_step(report)
                case Progress():
                    self._show(report)
                case Demand():
                    await self._grant(report)
                case Ready():
                    self._begin(report)
                case Failed():
                    self._cause = report.message
                    return  # with its device lost, it may never manage to exit

    async def _grant(self, demand: Demand) -> None:
        assert self._pool_for
        self._waiting_for_room, self.progress = True, Progress("waiting for room", 0, 0)
        try:
            self._process.send(Grant(await self._pool_for(demand)))
        finally:
            self._waiting_for_room, self.progress = False, Progress("loading", 0, 0)

    async def _watch(self, reading: asyncio.Task[None]) -> None:
        # Silence is counted in ticks, not read off the clock, so that a front end which was itself held
        # up does not blame the engine for reports that it has yet to read.
        while not reading.done():
            await asyncio.wait([reading], timeout=WATCH_INTERVAL)
            idle = self._waiting_for_room or (self._serving and not self._scheduler.busy)
            self._silence = 0.0 if idle else self._silence + WATCH_INTERVAL
            limit, advice = self._limit()
            if self._silence > limit:
                self._cause = f"the engine made no progress for {limit:g} s{self._stage} ({advice})"
                self._process.kill()
                return
            ticks = round(self._silence / WATCH_INTERVAL)
            if not self._serving and ticks and ticks % round(REMINDER_INTERVAL / WATCH_INTERVAL) == 0:
                waited = f"{self._silence:.0f} s{self._stage}"
                log.info(
                    "%sno word from the engine for %s; it has %g s (%s)", self._prefix, waited, limit, advice
                )
        if not reading.cancelled():
            reading.result()

    @property
    def _stage(self) -> str:
        return f" while {self.progress.stage}" if self.progress else ""

    def _limit(self) -> tuple[float, str]:
        """How long the engine may now be silent, and which flag shortens that."""
        if self._serving:
            return self._watchdog, "--watchdog sets the limit"
        limit = max(self._watchdog, LEAST_DEVICE_SILENCE)
        if self.progress and self.progress.on_device and limit < self._start_timeout:
            return limit, f"--watchdog sets the limit, down to {LEAST_DEVICE_SILENCE:g} s"
        return self._start_timeout, "--start-timeout sets the limit"

    def _begin(self, ready: Ready) -> None:
        self._first = self._first or ready
        if (ready.fingerprint, ready.sight) != (self._first.fingerprint, self._first.sight):
            raise ModelChanged(
                "the model file or the installed build changed while the server ran, so open replies "
                "cannot be resumed; start the server again"
            )
        self._serving, self.progress = True, None
        self._scheduler.engine_started(ready, self._process.send)
        if self.has_served:
            log.info("%sthe engine is running again", self._prefix)
        else:
            self.has_served = True
            self._on_ready()

    def _show(self, progress: Progress) -> None:
        now = time.monotonic()
        new_stage = self.progress is None or self.progress.stage != progress.stage
        if not progress.total:
            log.info("%s%s", self._prefix, progress.stage)
        elif (
            new_stage or progress.done == progress.total or now - self._progress_logged_at > PROGRESS_INTERVAL
        ):
            log.info("%s%s: %d%%", self._prefix, progress.stage, 100 * progress.done // progress.total)
            self._progress_logged_at = now
        self.progress = progress
