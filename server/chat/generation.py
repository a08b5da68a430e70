"""Runs a request's jobs, and gives their events."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Sequence
from typing import TYPE_CHECKING, Protocol

from .errors import job_failure
from .events import Event, Usage, merged
from .progress import ProgressMeter

if TYPE_CHECKING:
    from ...engine.protocol import Output
    from ..serving.service import Service
    from .jobs import Work

HEARTBEAT_SECONDS = 1.0

Batch = list[tuple[int, list[Event]]]  # each choice's index, with some of its events


class Decoding(Protocol):
    """Turns one job's outputs into events, and may end the job before the engine does."""

    def read(self, output: Output) -> list[Event]: ...

    @property
    def finished(self) -> bool: ...

    @property
    def met_stop_string(self) -> bool: ...

    @property
    def length(self) -> int: ...

    @property
    def reasoning_length(self) -> int: ...


class Generation:
    """Submits the work at once, so that a refusal comes before any event.

    `progress` adds PromptProgress events, and `decoders` take the place of the work's own.
    """

    def __init__(
        self,
        service: Service,
        response_id: str,
        work: Work,
        progress: bool = False,
        decoders: Sequence[Decoding] = (),
    ) -> None:
        self.id = response_id
        self.created = int(time.time())
        self.fingerprint = service.ready.fingerprint
        self._work = work
        self._decoders: Sequence[Decoding] = decoders or work.decoders
        self._meters = [ProgressMeter(len(job.prompt)) for job in work.jobs] if progress else []
        self._request = service.scheduler.submit(response_id, work.jobs)
        self._request.stop_strings, self._request.stop_indent = work.stop_strings, work.stop_indent
        self.done = False  # the batch that was last given is the final one

    async def batches(self) -> AsyncIterator[Batch]:
        """Events as they come, and an empty batch after each second with none.

        The request is closed before its last batch, so its record is there when the client has the reply.
        """
        with self._request as request:
            quiet_since = time.monotonic()
            while not request.done:
                batch: Batch = []
                for index, output in await request.read(HEARTBEAT_SECONDS):
                    decoder = self._decoders[index]
                    if decoder.finished:
                        continue
                    if output.finish in ("error", "cancelled"):
                        if batch:
                            yield batch
                        raise job_failure(output)
                    if self._meters:
                        reports = self._meters[index].read(output, request.jobs[index].started_at)
                        batch += [(index, [report]) for report in reports]
                    if events := decoder.read(output):
                        batch.append((index, events))
                    if decoder.met_stop_string:
                        request.stop(index, decoder.length)
                if request.done:
                    self.done = True
                    request.close()
                now = time.monotonic()
                if batch or now - quiet_since >= HEARTBEAT_SECONDS * 0.9:
                    quiet_since = now
                    yield batch

    async def collect(self) -> list[list[Event]]:
        """All the events of each choice."""
        choices: list[list[Event]] = [[] for _ in self._work.jobs]
        async for batch in self.batches():
            for index, events in batch:
                choices[index] += events
        return list(map(merged, choices))

    def usage(self) -> Usage:
        """So far. The choices for one prompt count it once."""
        prompts = self._request.jobs[:: self._work.choices]
        return Usage(
            prompt=sum(len(scheduled.job.prompt) for scheduled in prompts),
            cached=sum(scheduled.cached or 0 for scheduled in prompts),
            completion=sum(decoder.length for decoder in self._decoders),
            reasoning=sum(decoder.reasoning_length for decoder in self._decoders),
            from_disk=sum(scheduled.from_disk for scheduled in prompts),
        )

    def timings(self, index: int | None = None) -> dict[str, int | float]:
        return self._request.timings(index)
