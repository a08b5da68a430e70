"""Replays a record on a running server, beside its other requests."""

from __future__ import annotations

import asyncio
from typing import Any

import msgspec
from fastapi import Response

from ...engine.protocol import Job, Output
from ...kernels.errors import SamebitError
from ..api.bulk import longest_list
from ..api.wire import convert, decode_object, json_response, new_id
from ..chat.errors import RequestError
from ..chat.grammar.trial import run_with_trials
from ..serving.records.record import Record, decode_record
from ..serving.registry import Registry
from .errors import CannotJudge
from .jobs import MOST_STOPS, replay_jobs
from .verdict import judge

ALWAYS_READ = 2**20  # bytes; a larger record's lists are counted before they are built


class ReplayImages(msgspec.Struct):
    """What a body may have beside the record's own fields."""

    image_files: Any = None  # a list, in base64


async def answer_replay(registry: Registry, body: bytes, any_fingerprint: bool) -> Response:
    if len(body) > ALWAYS_READ:
        await _refuse_oversized(registry, body)
    try:
        record = await asyncio.to_thread(decode_record, body, "the body")
    except SamebitError as error:
        raise RequestError(str(error), code="cannot_judge") from None
    service = (await registry.hold(record.model)).service
    ready, tokenizer = service.ready, service.tokenizer

    def prepare() -> dict[int, Job]:
        given = decode_object(body, ReplayImages).image_files if record.images else None
        files = convert(given or [], list[str], "image_files")
        return replay_jobs(record, ready, tokenizer, any_fingerprint, service.projector, files)

    try:
        jobs = await run_with_trials(prepare)
        totals = [Output(index) for index in jobs]
        with service.scheduler.submit(new_id("replay-"), list(jobs.values())) as request:
            async for index, output in request:
                tokens = totals[index].tokens
                tokens += output.tokens
                totals[index] = msgspec.structs.replace(output, tokens=tokens)
        outputs = dict(zip(jobs, totals, strict=True))
        return json_response(await asyncio.to_thread(judge, record, outputs, ready.fingerprint, tokenizer))
    except CannotJudge as error:
        raise RequestError(str(error), code="cannot_judge") from None


async def _refuse_oversized(registry: Registry, body: bytes) -> None:
    try:
        length, model = await asyncio.to_thread(longest_list, body, Record)
    except RequestError as error:
        raise RequestError(str(error), code="cannot_judge") from None
    context = (await registry.hold(model)).service.ready.context
    if length > max(context, MOST_STOPS):
        reason = f"the record has a list of {length} tokens, and the context is {context} (see -c)"
        raise RequestError(reason, code="cannot_judge")
