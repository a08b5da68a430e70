"""Owns every request: queues it, admits it to the engine, cancels it and resubmits it after a restart.

A job's tokens do not depend on how it was batched or interrupted. So a job can be withdrawn from the
engine at any moment and submitted again with its reply so far, and its client sees no seam. That one
move serves restarts, slow readers and the search for a job that crashes the engine.
"""

from __future__ import annotations

import asyncio
import itertools
import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from ...engine.protocol import Cancel, Command, DropCache, Job, JobError, Load, Output, Ready, Step, Submit
from ..settings import Settings
from .call_scope import call_scope
from .errors import NotReady, QueueFull
from .metrics import Metrics
from .request import Request, ScheduledJob
from .turns import Turns, has_room

log = logging.getLogger(__name__)

SHUTTING_DOWN = "The server is shutting down."
CRASHES_TO_SUSPECT = 2  # a job that was in this many crashes in a row runs alone
CRASHES_TO_FAIL = 3  # and fails if the engine then dies again
STEPS_TO_RESET_CRASHES = 4  # decoding this long shows that a job is not stuck on a crash
MOST_CRASH_RESETS = 4  # or a job that crashes every few tokens would restart the engine for hours
SECONDS_TO_CLEAR = (
    30.0  # a job that has decoded for this long starts afresh, however often it was interrupted
)


@dataclass
class Attempt:
    """One submission of a job to an engine."""

    scheduled: ScheduledJob
    at: float
    repeated_logprobs: int  # prompt logprobs that an earlier attempt already gave
    steps: int = 0
    first_token_at: float | None = None


class Scheduler:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self.draining = False
        self.on_close: list[Callable[[Request], None]] = []
        self._settings = settings
        self._metrics = metrics
        self._ready: Ready | None = None
        self._engine: Callable[[Command], None] | None = None
        self._unanswered = False  # a command has gone to the engine since its last step
        self._drop_is_due = False
        self._load = Load()
        self._stepped_at = 0.0
        self._job_ids = itertools.count()
        self._open: set[Request] = set()
        # An unfinished job is in exactly one of these. The dicts of None are ordered sets.
        self._admitted: dict[int, Attempt] = {}
        self._waiting = Turns()
        self._suspects: dict[ScheduledJob, None] = {}
        self._paused: dict[ScheduledJob, None] = {}

    @property
    def ready(self) -> Ready:
        if self._ready is None:
            raise NotReady("The model is still loading.")
        return self._ready

    @property
    def busy(self) -> bool:
        """Whether the engine owes a step. Cancelled jobs count, or clients that give up would hide a hang."""
        return bool(self._admitted or self._unanswered or self._load.running or self._load.waiting)

    @property
    def admitted(self) -> list[ScheduledJob]:
        """Those that have a slot, the most urgent first. The engine has pre-empted any others."""
        return sorted(self._in_engine, key=lambda scheduled: scheduled.request.priority)[
            : self.ready.parallel
        ]

    @property
    def open_requests(self) -> int:
        return len(self._open)

    def submit(self, response_id: str, jobs: Sequence[Job]) -> Request:
        """Accepts all of the jobs or none, raising NotReady or QueueFull."""
        room = self.ready.parallel + self._settings.limits.queue
        if self.draining:
            raise NotReady(SHUTTING_DOWN)
        if self._settings.precise:
            jobs = [replace(job, record=True) for job in jobs]
        request = Request(response_id, jobs, self.ready.fingerprint, self)
        request.mmproj = self.ready.sight.identity if self.ready.sight else None
        unfinished = len(self._admitted) + self._held
        if unfinished + len(jobs) > room and not has_room(request, self._open, room):
            raise QueueFull(f"The queue is full: {unfinished} sequences are open, and it has {room} places.")
        self._open.add(request)
        if scope := call_scope.get():
            scope.enter_context(request)
        for scheduled in request.jobs:
            self._waiting.add(scheduled)
        self._admit()
        return request

    def drop_cache(self) -> None:
        """With no engine, the next one is told: the cache on disk has outlived the last."""
        self._drop_is_due = not self._engine
        self._send(DropCache())

    def shut_down(self, fault: BaseException | None = None) -> None:
        """Fails every job that is still open. `fault` is what stopped the server, if not a signal."""
        message = f"The server is shutting down: {fault}" if fault else SHUTTING_DOWN
        self.fail_all(JobError("shutting_down", message))

    def fail_all(self, error: JobError) -> None:
        for request in self._open:
            for scheduled in request.jobs:
                if not scheduled.finish:
                    self._fail(scheduled, error)

    # As the RequestOwner.

    def withdraw(self, scheduled: ScheduledJob) -> None:
        self._waiting.discard(scheduled)
        for place in (self._suspects, self._paused):
            place.pop(scheduled, None)
        if self._admitted.pop(scheduled.job_id, None):
            self._send(Cancel(scheduled.job_id))
            self._waiting.end_turn(scheduled.request)
        # Not at once, or a request that is closing would have its next job admitted only to cancel it.
        asyncio.get_running_loop().call_soon(self._admit)

    def resume(self, request: Request) -> None:
        """The reader has caught up."""
        paused = [scheduled for scheduled in request.jobs if scheduled in self._paused]
        for scheduled in paused:
            del self._paused[scheduled]
        self._requeue(paused)
        self._admit()

    def closed(self, request: Request) -> None:
        self._open.discard(request)
        self._metrics.count_request(request.finish)
        for observe in self.on_close:
            observe(request)

    # What the supervisor reports.

    def engine_started(self, ready: Ready, send: Callable[[Command], None]) -> None:
        self._ready, self._engine = ready, send
        self._metrics.engine_started(ready)
        if self._drop_is_due:
            self.drop_cache()
        self._admit()

    def engine_stopped(self) -> None:
        """On purpose. Jobs wait from now on."""
        self._engine, self._load, self._unanswered = None, Load(), False
        self._metrics.engine_stopped()

    def engine_lost(self, cause: str) -> None:
        self._engine, self._load, self._unanswered = None, Load(), False
        self._metrics.restarts.inc()
        present = self._in_engine
        self._admitted.clear()
        for scheduled in present:
            scheduled.crashes += 1
        if len(present) == 1 and present[0].crashes >= CRASHES_TO_FAIL:
            culprit = present.pop()
            log.warning("giving up on %s, which keeps stopping the engine", culprit.request.id)
            self._fail(culprit, JobError("crashes", f"This request keeps stopping the engine: {cause}"))
        self._requeue(present)
        self._admit()

    def on_step(self, step: Step) -> None:
        now = time.monotonic()
        # The engine steps without a pause while it has work, so a step began when the last one ended.
        first_admitted = next(iter(self._admitted.values()), None)
        began = max(self._stepped_at, first_admitted.at if first_admitted else now)
        self._metrics.count_step(step, now - began, step.load.preemptions - self._load.preemptions)
        self._stepped_at, self._load, self._unanswered = now, step.load, False
        for output in step.outputs:
            if attempt := self._admitted.get(output.id):
                self._pass_on(attempt, output, max(began, attempt.at), now)
        self._admit()

    def _pass_on(self, attempt: Attempt, output: Output, began: float, now: float) -> None:
        scheduled, request = attempt.scheduled, attempt.scheduled.request
        if repeated := min(attempt.repeated_logprobs, len(output.prompt_logprobs)):
            attempt.repeated_logprobs -= repeated
            del output.prompt_logprobs[:repeated]
        resumed = scheduled.started_at is not None
        if not resumed:
            scheduled.started_at = began
            self._metrics.count_start(began - request.arrived_at, output.cached or 0, output.from_disk)
        if output.tokens:
            self._metrics.count_wait(request.arrived_at, scheduled.last_token_at, now, len(output.tokens))
            attempt.steps += 1
            attempt.first_token_at = attempt.first_token_at or now
            if now - attempt.first_token_at >= SECONDS_TO_CLEAR:
                scheduled.crash_resets = 0
        scheduled.advance(output, now)
        if resumed:
            output.cached = None
        request.deliver(scheduled.index, output)
        if output.finish:
            del self._admitted[output.id]
            self._waiting.end_turn(request)
        elif request.unread_tokens > self._settings.limits.unread_tokens:
            self.withdraw(scheduled)
            self._paused[scheduled] = None
            request.paused = True
        elif (
            scheduled.crashes
            and attempt.steps >= STEPS_TO_RESET_CRASHES
            and scheduled.crash_resets < MOST_CRASH_RESETS
        ):
            scheduled.crashes = 0
            scheduled.crash_resets += 1
            if self._suspects:
                self.withdraw(scheduled)
                self._requeue([scheduled])

    def _admit(self) -> None:
        if self._engine and (self._suspects or self._waiting):
            if self._suspects:
                if not self._admitted:
                    suspect = next(iter(self._suspects))
                    del self._suspects[suspect]
                    self._start(suspect)
            elif not self._suspect_is_running():
                running = Counter(scheduled.request for scheduled in self._in_engine)
                while self._waiting and self._has_place(self._waiting.priority, running):
                    scheduled = self._waiting.take(running)
                    running[scheduled.request] += 1
                    self._start(scheduled)
        in_engine_queue = min(self._load.waiting, len(self._admitted))
        self._metrics.show_load(
            self._load, len(self._admitted) - in_engine_queue, self._held + in_engine_queue
        )

    def _has_place(self, priority: int, running: Counter[Request]) -> bool:
        """Less urgent jobs do not count, since the engine pre-empts them."""
        taken = sum(count for request, count in running.items() if request.priority <= priority)
        return taken < self.ready.parallel

    def _suspect_is_running(self) -> bool:
        return len(self._admitted) == 1 and self._in_engine[0].crashes >= CRASHES_TO_SUSPECT

    def _start(self, scheduled: ScheduledJob) -> None:
        scheduled.job_id = next(self._job_ids)
        self._admitted[scheduled.job_id] = Attempt(scheduled, time.monotonic(), scheduled.prompt_logprobs)
        # Once the reply has begun, the prompt's logprobs have all been passed on.
        job = replace(scheduled.job, prompt_logprobs=False) if scheduled.reply else scheduled.job
        self._send(Submit(scheduled.job_id, job, scheduled.reply))

    def _send(self, command: Command) -> None:
        if self._engine:
            self._engine(command)
            self._unanswered = True

    def _requeue(self, jobs: list[ScheduledJob]) -> None:
        """Interrupted jobs go ahead of those that have not begun."""
        self._suspects.update({each: None for each in jobs if each.crashes >= CRASHES_TO_SUSPECT})
        for scheduled in reversed(jobs):
            if scheduled not in self._suspects:
                self._waiting.add(scheduled, first=True)

    def _fail(self, scheduled: ScheduledJob, error: JobError) -> None:
        self.withdraw(scheduled)
        scheduled.finish = "error"
        scheduled.request.deliver(scheduled.index, Output(scheduled.job_id).fail(error))

    @property
    def _in_engine(self) -> list[ScheduledJob]:
        return [attempt.scheduled for attempt in self._admitted.values()]

    @property
    def _held(self) -> int:
        return len(self._waiting) + len(self._suspects) + len(self._paused)
