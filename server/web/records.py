"""/v1/plans and /v1/explain."""

from __future__ import annotations

import asyncio

import msgspec
from fastapi import APIRouter, Response

from ..api import error_response
from ..serving.records.explain import explain
from ..serving.records.record import Record
from ..serving.records.store import RecordStore
from ..serving.service import Service


def plan_routes(service: Service, records: RecordStore) -> APIRouter:
    router = APIRouter(tags=["plans"])

    def find(response_id: str) -> Record | None:
        if record := records.get(response_id):
            choices = (record, *record.other_choices)
            tokens = {token for choice in choices for token in choice.prompt_ids + choice.output_ids}
            record.pieces = {token: service.tokenizer.token_bytes(token) for token in sorted(tokens)}
            record.self_check = service.ready.self_check.status
        return record

    @router.get("/v1/plans")
    async def plans() -> Response:
        """The plan that serves each token count: its bucket, kernels, launch shapes and arithmetic id."""
        ready = service.ready
        precise = service.settings.precise
        return _json({"fingerprint": ready.fingerprint, "precise": precise, "plans": ready.plans})

    @router.get("/v1/plans/{response_id}")
    async def plan_record(response_id: str) -> Response:
        """One response's record, kept under --precise or when the request set record_plan."""
        record = await asyncio.to_thread(find, response_id)
        return _json(record) if record else _missing(response_id)

    @router.get("/v1/explain")
    async def explain_difference(a: str, b: str) -> Response:
        """Whether two recorded responses have the same bits and, if not, where they part and why."""
        first, second = await asyncio.to_thread(lambda: (find(a), find(b)))
        if first is None or second is None:
            return _missing(b if first else a)
        return _json(await asyncio.to_thread(explain, first, second))

    return router


def _json(content: object) -> Response:
    return Response(msgspec.json.encode(content), media_type="application/json")


def _missing(response_id: str) -> Response:
    message = (
        f"There is no record of {response_id[:80]!r}: the id is unknown or has expired. --precise keeps a "
        'record of every response, "record_plan": true keeps one, and --record-memory sets how much is kept.'
    )
    return error_response("/v1/plans", 404, message, "record_not_found")
