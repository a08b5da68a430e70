"""The page's routes."""

from __future__ import annotations

import asyncio

from fastapi import APIRouter, Request, Response

from ...api.wire import json_response, parse_body
from ...serving.registry import Registry
from .files import PREFIX, file_response
from .passages import Passage
from .render_process import RenderProcess
from .status import server_status


def page_routes(registry: Registry) -> APIRouter:
    router = APIRouter(include_in_schema=False)
    renderer = RenderProcess()

    @router.api_route("/", methods=["GET", "HEAD"])
    async def page(request: Request) -> Response:
        return file_response("index.html", request)

    @router.api_route(PREFIX + "{name}", methods=["GET", "HEAD"])
    async def static_file(name: str, request: Request) -> Response:
        return file_response(name, request)

    @router.post("/page/markdown")
    async def markdown(request: Request) -> Response:
        passage, _ = await asyncio.to_thread(parse_body, await request.body(), Passage)
        return Response(await renderer.render(passage), media_type="application/json")

    @router.get("/page/status")
    async def status() -> Response:
        return json_response(server_status(registry))

    return router
