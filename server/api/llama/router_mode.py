"""/models/load and /models/unload, which only a server with many models has."""

from __future__ import annotations

import asyncio

from fastapi import Request, Response
from msgspec import Struct

from ...serving.many_models import ManyModelsRegistry
from ..router import Router
from ..wire import json_response, parse_body


class ModelChoice(Struct):
    model: str | None = None


class Success(Struct):
    success: bool = True


def add_routes(router: Router) -> None:
    registry = router.registry
    if not isinstance(registry, ManyModelsRegistry):
        return

    async def named(request: Request) -> str | None:
        return (await asyncio.to_thread(parse_body, await request.body(), ModelChoice))[0].model

    @router.route("POST", "/models/load", Success, aliases=("/v1/models/load",), body=ModelChoice)
    async def load_model(request: Request) -> Response:
        """Begins to load a model. /v1/models shows how far it is."""
        await registry.load(await named(request))
        return json_response(Success())

    @router.route("POST", "/models/unload", Success, aliases=("/v1/models/unload",), body=ModelChoice)
    async def unload_model(request: Request) -> Response:
        """Unloads a model, as soon as its open requests have ended."""
        await registry.unload(await named(request))
        return json_response(Success())
