"""/v1/plans, /v1/explain and /v1/replay."""

from __future__ import annotations

import asyncio

import msgspec
from fastapi import APIRouter, Request, Response

from ..api import error_response
from ..replay.route import answer_replay
from ..serving.records.explain import explain
from ..serving.records.record import Record
from ..serving.registry import Registry
from ..serving.service import Service


def record_routes(registry: Registry) -> APIRouter:
    router = APIRouter(tags=["plans"])

    async def find(response_id: str) -> Record | None:
        if not (found := await asyncio.to_thread(registry.records.get, response_id)):
            return None
        model, record = found
        return await asyncio.to_thread(_completed, record, (await registry.consult(model)).service)

    @router.get("/v1/plans")
    async def plans(model: str | None = None) -> Response:
        """The plan that serves each token count: its bucket, kernels, launch shapes and arithmetic id."""
        service = (await registry.consult(model)).service
        ready = service.ready
        precise = service.settings.precise
        return _json({"fingerprint": ready.fingerprint, "precise": precise, "plans": ready.plans})

    @router.get("/v1/plans/{response_id}")
    async def plan_record(response_id: str) -> Response:
        """One response's record, kept under --precise or when the request set record_plan."""
        record = await find(response_id)
        return _json(record) if record else _missing(response_id)

    @router.get("/v1/explain")
    async def explain_difference(a: str, b: str) -> Response:
        """Whether two recorded responses have the same bits and, if not, where they part and why."""
        first, second = await find(a), await find(b)
        if first is None or second is None:
            return _missing(b if first else a)
        return _json(await asyncio.to_thread(explain, first, second))

    @router.post("/v1/replay")
    async def replay(request: Request, any_fingerprint: bool = False) -> Response:
        """Reads a saved record's tokens in one pass, and says whether its bits and choices are true."""
        return await answer_replay(registry, await request.body(), any_fingerprint)

    return router


def _completed(record: Record, service: Service) -> Record:
    """Adds what lets a saved record be read with no model."""
    tokens = {token for choice in record.choices for token in choice.prompt_ids + choice.output_ids}
    record.pieces = {token: service.tokenizer.token_bytes(token) for token in sorted(tokens)}
    record.self_check = service.ready.self_check.status
    return record


def _json(content: object) -> Response:
    return Response(msgspec.json.encode(content), media_type="application/json")


def _missing(response_id: str) -> Response:
    message = (
        f"There is no record of {response_id[:80]!r}: the id is unknown or has expired. --precise keeps a "
        'record of every response, "record_plan": true keeps one, and --record-memory sets how much is kept.'
    )
    return error_response("/v1/plans", 404, message, "record_not_found")
