"""Keeps an engine running: watches it, and starts another when it dies, hangs or loses its device."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from msgspec.structs import replace

from ...engine.options import EngineOptions
from ...engine.protocol import Failed, Progress, Ready, Step
from ...kernels.errors import SamebitError
from .engine_process import EngineProcess
from .scheduler import Scheduler

log = logging.getLogger(__name__)

Status = Literal["loading", "ok", "stalled", "restarting", "draining"]

RESTART_DELAYS = (0.0, 0.5, 1.0, 2.0, 4.0)  # a GPU that has been reset takes seconds to come back
LOADING_SILENCE = 900.0  # compiling a model's kernels is the longest silence of a healthy start
LEAST_DEVICE_SILENCE = 10.0  # a runtime's start and its first steps may be slower than any later step
REMINDER_INTERVAL = 30.0
WATCH_INTERVAL = 0.1
PROGRESS_INTERVAL = 1.0


def keeping_limits(options: EngineOptions, context: int, parallel: int) -> EngineOptions:
    """Open requests were checked against these, so the next engine may not choose them afresh."""
    # The pool was rounded up to whole pages, and the context may be all of it.
    cache_tokens = options.cache_tokens and max(options.cache_tokens, context)
    return replace(options, context=context, parallel=parallel, cache_tokens=cache_tokens)


class Supervisor:
    def __init__(
        self,
        process: EngineProcess,
        scheduler: Scheduler,
        watchdog: float,
        restore_model: Callable[[], object],
        start_timeout: float | None = None,
    ) -> None:
        """`restore_model` imports the model again, if its cached copy is damaged or gone."""
        self.process = process
        self.progress: Progress | None = None
        self.first_ready = asyncio.Event()
        self._scheduler = scheduler
        self._watchdog = watchdog
        self._start_timeout = start_timeout or max(watchdog, LOADING_SILENCE)
        self._restore_model = restore_model
        self._serving = False
        self._silence = 0.0
        self._cause: str | None = None
        self._progress_logged_at = 0.0

    @property
    def status(self) -> Status:
        if self._scheduler.draining:
            return "draining"
        if not self._serving:
            return "restarting" if self.first_ready.is_set() else "loading"
        return "stalled" if self._silence > self._watchdog / 2 else "ok"

    async def run(self) -> None:
        """Runs until it is cancelled, or raises SamebitError when no engine will start."""
        served, cause = await self._run_engine()
        if not served:
            raise SamebitError(cause)
        ready = self._scheduler.ready
        options = replace(
            keeping_limits(self.process.options, ready.context, ready.parallel), device=ready.device
        )
        while True:
            self._scheduler.engine_lost(cause)
            for delay in RESTART_DELAYS:
                log.warning("starting another engine: %s", cause)
                await asyncio.sleep(delay)
                if not served:
                    with suppress(SamebitError):  # the engine's own complaint will be the cause
                        await asyncio.to_thread(self._restore_model)
                try:
                    self.process = EngineProcess()
                except OSError as error:
                    served, cause = False, f"no process could be made: {error.strerror}"
                else:
                    self.process.load(options)
                    served, cause = await self._run_engine()
                if served:
                    break
            else:
                raise SamebitError(f"the engine failed to start {len(RESTART_DELAYS)} times: {cause}")

    async def _run_engine(self) -> tuple[bool, str]:
        """Passes on one engine's reports until it ends. Gives whether it ever served, and why it ended."""
        self._cause, self._silence, self.progress = None, 0.0, None
        reading = asyncio.create_task(self._read())
        try:
            await self._watch(reading)
        finally:
            reading.cancel()
            served, self._serving = self._serving, False
            ending = await self.process.end()
        return served, self._cause or f"the engine died{self._stage}: {ending}"

    async def _read(self) -> None:
        async for report in self.process.reports():
            if not isinstance(report, Step) or report.outputs:  # an empty step is no progress
                self._silence = 0.0
            match report:
                case Step():
                    self._scheduler.on_step(report)
                case Progress():
                    self._show(report)
                case Ready():
                    self._begin(report)
                case Failed():
                    self._cause = report.message
                    return  # with its device lost, it may never manage to exit

    async def _watch(self, reading: asyncio.Task[None]) -> None:
        # Silence is counted in ticks, not read off the clock, so that a front end which was itself held
        # up does not blame the engine for reports that it has yet to read.
        while not reading.done():
            await asyncio.wait([reading], timeout=WATCH_INTERVAL)
            idle = self._serving and not self._scheduler.busy
            self._silence = 0.0 if idle else self._silence + WATCH_INTERVAL
            limit, advice = self._limit()
            if self._silence > limit:
                self._cause = f"the engine made no progress for {limit:g} s{self._stage} ({advice})"
                self.process.kill()
                return
            ticks = round(self._silence / WATCH_INTERVAL)
            if not self._serving and ticks % round(REMINDER_INTERVAL / WATCH_INTERVAL) == 0:
                waited = f"{self._silence:.0f} s{self._stage}"
                log.info("no word from the engine for %s; it has %g s (%s)", waited, limit, advice)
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
        if self.first_ready.is_set() and ready.fingerprint != self._scheduler.ready.fingerprint:
            raise SamebitError(
                "the model file or the installed build changed while the server ran, so open replies "
                "cannot be resumed; start the server again"
            )
        self._serving, self.progress = True, None
        self._scheduler.engine_started(ready, self.process.send)
        if self.first_ready.is_set():
            log.info("the engine is running again")
        self.first_ready.set()

    def _show(self, progress: Progress) -> None:
        now = time.monotonic()
        new_stage = self.progress is None or self.progress.stage != progress.stage
        if not progress.total:
            log.info("%s", progress.stage)
        elif (
            new_stage or progress.done == progress.total or now - self._progress_logged_at > PROGRESS_INTERVAL
        ):
            log.info("%s: %d%%", progress.stage, 100 * progress.done // progress.total)
            self._progress_logged_at = now
        self.progress = progress
