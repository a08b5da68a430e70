"""One accepted request: its sequences, their progress, and the outputs that its route has yet to read."""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol, Self

from msgspec.structs import replace

from ...engine.protocol import Finish, Job, Output, Span, Token, extend_spans


class RequestOwner(Protocol):
    """What a request asks of its scheduler."""

    def withdraw(self, scheduled: ScheduledJob) -> None: ...

    def resume(self, request: Request) -> None: ...

    def closed(self, request: Request) -> None: ...


@dataclass(eq=False)
class ScheduledJob:
    """One job, with all that is needed to resume it on another engine."""

    request: Request
    index: int
    job: Job
    reply: list[int] = field(default_factory=list)
    scored: list[Token] = field(default_factory=list)  # this and the next only when the job is recorded
    spans: list[Span] = field(default_factory=list)
    finish: Finish | None = None
    cached: int | None = None  # prompt tokens from the cache, when the job first started
    from_disk: int = 0  # those of them that were read from disk
    prefilled: int = 0  # the furthest that any engine has got in the prompt, cached tokens included
    prefill_position: int = 0  # the same for the present engine
    drafted: Counter[str] = field(default_factory=Counter)  # this and the next by drafter
    accepted: Counter[str] = field(default_factory=Counter)
    prompt_logprobs: int = 0  # how many have been passed on
    started_at: float | None = None
    prefilled_at: float | None = None
    first_token_at: float | None = None
    last_token_at: float | None = None
    job_id: int = -1  # what the engine calls it; new at each attempt
    crashes: int = 0  # engines that died under it since it last got anywhere
    crash_resets: int = 0

    @property
    def computed(self) -> int:
        """Prompt tokens so far that did not come from the cache."""
        return self.prefilled - (self.cached or 0)

    def advance(self, output: Output, now: float) -> None:
        self.finish = output.finish
        if output.drafter:
            self.drafted[output.drafter] += output.drafted
            self.accepted[output.drafter] += output.accepted
        self.prompt_logprobs += len(output.prompt_logprobs)
        if output.cached is not None:
            self.prefill_position = output.cached
            if self.cached is None:
                self.cached, self.from_disk = output.cached, output.from_disk
        total = len(self.job.prompt)
        self.prefill_position = (
            total if output.tokens else min(self.prefill_position + output.computed, total)
        )
        if self.prefill_position > self.prefilled:
            self.prefilled, self.prefilled_at = self.prefill_position, now
        if output.tokens:
            self.reply += [token.id for token in output.tokens]
            self.first_token_at = self.first_token_at or now
            self.last_token_at = now
        if self.job.record:
            self.scored += output.tokens
            extend_spans(self.spans, output.spans)


class Request:
    """Use it as a context manager: leaving the block cancels what still runs, and logs the request.

    with scheduler.submit(response_id, jobs) as request:
        async for index, output in request:
            ...
    """

    def __init__(
        self, response_id: str, jobs: Sequence[Job], fingerprint: str, scheduler: RequestOwner
    ) -> None:
        self.id = response_id
        self.jobs = [ScheduledJob(self, index, job) for index, job in enumerate(jobs)]
        self.priority = min((job.priority for job in jobs), default=0)
        self.fingerprint = fingerprint
        self.stop_strings: Sequence[
            str
        ] = ()  # this and the next say, for its record, why `stop` may be called
        self.stop_indent = 0
        self.mmproj: str | None = None  # the identity of its engine's tower
        self.arrived_at = time.monotonic()
        self.unread_tokens = 0
        self.paused = False  # some of its jobs wait for the reader to catch up
        self._scheduler = scheduler
        self._unread: list[tuple[int, Output]] = []
        self._stopped: set[int] = set()
        self._changed = asyncio.Event()
        self._closed = False

    @property
    def done(self) -> bool:
        """Every job has ended, and all of its outputs have been read."""
        return not self._unread and all(scheduled.finish for scheduled in self.jobs)

    @property
    def unfinished(self) -> int:
        return sum(not scheduled.finish for scheduled in self.jobs)

    @property
    def finish(self) -> Finish:
        """The worst of its jobs' ends."""
        ends = {scheduled.finish or "cancelled" for scheduled in self.jobs}
        worst_first: tuple[Finish, ...] = ("error", "cancelled", "length", "stop")
        return next((end for end in worst_first if end in ends), "stop")

    async def read(self, timeout: float | None = None) -> list[tuple[int, Output]]:
        """All that has arrived, as (the job's index, output). Empty after `timeout` seconds, or when done.

        A job's last output has a `finish`, unless the job was stopped here. Restarts do not show.
        """
        if not self._unread and not self.done:
            self._changed.clear()
            loop = asyncio.get_running_loop()
            timer = None if timeout is None else loop.call_later(timeout, self._changed.set)
            try:
                await self._changed.wait()
            finally:
                if timer:
                    timer.cancel()
        outputs, self._unread, self.unread_tokens = self._unread, [], 0
        if self.paused:
            self.paused = False
            self._scheduler.resume(self)
        return outputs

    async def __aiter__(self) -> AsyncIterator[tuple[int, Output]]:
        while not self.done:
            for index, output in await self.read():
                if index not in self._stopped:
                    yield index, output

    def stop(self, index: int, tokens: int) -> None:
        """Ends a job after its first `tokens` tokens, as at a stop string. No more of it is read.

        The engine may have run ahead. The counts and the record forget the surplus, so that they do not
        depend on drafts or on timing.
        """
        scheduled = self.jobs[index]
        self._scheduler.withdraw(scheduled)
        scheduled.finish = "stop"
        del scheduled.reply[tokens:], scheduled.scored[tokens:]
        computed = len(scheduled.job.prompt) + max(tokens - 1, 0)  # the last token is chosen, never read
        scheduled.spans = [
            replace(span, end=min(span.end, computed)) for span in scheduled.spans if span.start < computed
        ]
        self._stopped.add(index)
        self._unread = [entry for entry in self._unread if entry[0] != index]
        self._changed.set()

    def close(self) -> None:
        """Cancels what still runs, then counts, logs and records the request. Later calls do nothing."""
        if self._closed:
            return
        self._closed = True
        for scheduled in self.jobs:
            self._scheduler.withdraw(scheduled)
            scheduled.finish = scheduled.finish or "cancelled"
        self._changed.set()
        self._scheduler.closed(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def timings(self, index: int | None = None) -> dict[str, int | float]:
        """llama-server's `timings` so far, for one job or for all. Jobs with one prompt count it once."""
        jobs = self.jobs if index is None else [self.jobs[index]]
        prompts = [
            scheduled
            for scheduled, before in zip(jobs, [None, *jobs], strict=False)
            if before is None or scheduled.job.prompt != before.job.prompt
        ]
        cached = sum(scheduled.cached or 0 for scheduled in prompts)
        computed = sum(scheduled.computed for scheduled in prompts)
        predicted = sum(len(scheduled.reply) for scheduled in jobs)
        start = min((g.started_at for g in jobs if g.started_at), default=0.0)
        prefilled = max((g.prefilled_at for g in prompts if g.prefilled_at), default=start)
        first = min((g.first_token_at for g in jobs if g.first_token_at), default=prefilled)
        last = max((g.last_token_at for g in jobs if g.last_token_at), default=first)
        # A reply's first token comes from the prompt's pass, so its time is not part of the decode's.
        decoded = sum(max(len(scheduled.reply) - 1, 0) for scheduled in jobs)
        from_disk = sum(scheduled.from_disk for scheduled in prompts)
        drafted = sum((scheduled.drafted for scheduled in jobs), Counter[str]())
        accepted = sum((scheduled.accepted for scheduled in jobs), Counter[str]())
        return {
            "cache_n": cached,
            **({"disk_n": from_disk} if from_disk else {}),
            "prompt_n": computed,
            "prompt_ms": (first - start) * 1000,
            "prompt_per_token_ms": _ratio((first - start) * 1000, computed),
            "prompt_per_second": _ratio(computed, first - start),
            "predicted_n": predicted,
            "predicted_ms": (last - first) * 1000,
            "predicted_per_token_ms": _ratio((last - first) * 1000, decoded),
            "predicted_per_second": _ratio(decoded, last - first),
            "draft_n": drafted.total(),
            "draft_n_accepted": accepted.total(),
            **{f"draft_n_{drafter}": count for drafter, count in drafted.items()},
            **{f"draft_n_accepted_{drafter}": accepted[drafter] for drafter in drafted},
        }

    def deliver(self, index: int, output: Output) -> None:
        """The scheduler's side: hands an output to the reader."""
        self._unread.append((index, output))
        self.unread_tokens += len(output.tokens)
        self._changed.set()


def _ratio(amount: float, per: float) -> float:
    return amount / per if per > 0 else 0.0
