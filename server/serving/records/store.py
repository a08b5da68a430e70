"""Keeps the newest records, up to a number of bytes."""

from __future__ import annotations

import logging
from collections import OrderedDict

import msgspec
import numpy as np

from ..request import Request, ScheduledJob
from .record import Record, RecordedImage

log = logging.getLogger(__name__)

ENTRY_OVERHEAD = 256  # bytes for an entry's key and its place in the table


class RecordStore:
    def __init__(self, capacity: int) -> None:
        self.size = 0
        self._capacity = capacity
        self._packed: OrderedDict[str, tuple[str, bytes]] = OrderedDict()

    def keep(self, model: str, request: Request) -> None:
        records = [_record(each) for each in request.jobs if each.job.record and not each.job.claimed]
        if not records:
            return
        records[0].model, records[0].other_choices = model, records[1:]
        packed = msgspec.msgpack.encode(records[0])
        if len(packed) + ENTRY_OVERHEAD > self._capacity:
            log.warning("%s is not recorded: its %d bytes exceed --record-memory", request.id, len(packed))
            return
        self._forget(request.id)
        self._packed[request.id] = model, packed
        self.size += len(packed) + ENTRY_OVERHEAD
        while self.size > self._capacity:
            self._forget(next(iter(self._packed)))

    def get(self, response_id: str) -> tuple[str, Record] | None:
        """With the name of the model that made it."""
        entry = self._packed.get(response_id)
        return (entry[0], msgspec.msgpack.decode(entry[1], type=Record)) if entry else None

    def _forget(self, response_id: str) -> None:
        if entry := self._packed.pop(response_id, None):
            self.size -= len(entry[1]) + ENTRY_OVERHEAD


def _record(scheduled: ScheduledJob) -> Record:
    job = scheduled.job
    logprobs = np.array([token.logprob for token in scheduled.scored], np.float32)
    return Record(
        id=scheduled.request.id,
        fingerprint=scheduled.request.fingerprint,
        prompt_ids=job.prompt,
        sampling=job.sampling,
        constraint=job.constraint,
        thought=job.thought,
        max_tokens=job.max_tokens,
        stop_tokens=sorted(job.stop_tokens),
        output_ids=scheduled.reply,
        logprob_bits=logprobs.view(np.uint32).tolist(),
        gaps=[token.gap for token in scheduled.scored],
        finish=scheduled.finish or "cancelled",
        spans=scheduled.spans,
        reply_tokens=job.reply_tokens,
        stop_strings=list(scheduled.request.stop_strings),
        stop_indent=scheduled.request.stop_indent,
        images=[
            RecordedImage(image.start, image.end - image.start, image.width, image.height, image.digest.hex())
            for image in job.images
        ],
        mmproj=scheduled.request.mmproj if job.images else None,
    )
