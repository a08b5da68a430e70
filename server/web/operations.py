"""The routes that probes, scrapers and Lemonade call."""

from __future__ import annotations

from typing import Literal

from fastapi import APIRouter, Response
from prometheus_client import generate_latest
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel

from ..serving.metrics import ServerMetrics
from ..serving.registry import Registry
from ..serving.served_model import ServedModel
from ..serving.supervisor import Status


class Health(BaseModel):
    status: Status
    stage: str | None = None
    done: int | None = None
    total: int | None = None


class Slot(BaseModel):
    id: int
    model: str
    n_ctx: int
    is_processing: bool
    n_prompt_tokens: int = 0
    n_prompt_tokens_cache: int = 0
    n_prompt_tokens_processed: int = 0
    n_decoded: int = 0


class Erased(BaseModel):
    id_slot: int


def operation_routes(registry: Registry, metrics: ServerMetrics) -> APIRouter:
    router = APIRouter(tags=["operations"])

    @router.api_route(
        "/v1/health", methods=["GET", "HEAD"], include_in_schema=False, response_model_exclude_none=True
    )
    @router.head("/health", include_in_schema=False)
    @router.get("/health", responses={503: {"model": Health}}, response_model_exclude_none=True)
    async def health(response: Response) -> Health:
        """200 while the engine is ready and making progress, and 503 otherwise."""
        status, progress = registry.health()
        if status != "ok":
            response.status_code = 503
        if progress:
            return Health(status=status, stage=progress.stage, done=progress.done, total=progress.total)
        return Health(status=status)

    @router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    async def scrape() -> Response:
        """Prometheus' text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @router.get("/slots")
    async def slots(model: str | None = None) -> list[Slot]:
        """A slot for each sequence in the model's engine, or one idle slot. With no name, every model's."""
        names = [model] if model else [served.name for served in registry.loaded()]
        chosen = [await registry.peek(name) for name in names]
        return [slot for served in chosen if served for slot in _slots(served)]

    @router.post("/slots/{slot}")
    async def erase(slot: int, action: Literal["erase"], model: str | None = None) -> Erased:
        """Drops every cached prefix that no running request uses. All slots share one cache."""
        if served := await registry.peek(model):
            served.service.scheduler.drop_cache()
        return Erased(id_slot=slot)

    return router


def _slots(served: ServedModel) -> list[Slot]:
    scheduler = served.service.scheduler
    context = scheduler.ready.context
    busy = [
        Slot(
            id=index,
            model=served.name,
            n_ctx=context,
            is_processing=True,
            n_prompt_tokens=len(scheduled.job.prompt),
            n_prompt_tokens_cache=scheduled.cached or 0,
            n_prompt_tokens_processed=scheduled.computed,
            n_decoded=len(scheduled.reply),
        )
        for index, scheduled in enumerate(scheduler.admitted)
    ]
    return busy or [Slot(id=0, model=served.name, n_ctx=context, is_processing=False)]
