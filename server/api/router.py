"""Routes whose bodies are msgspec types, and the OpenAPI document that describes them.

FastAPI would validate with pydantic on the event loop, where one large body stalls every stream.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import msgspec
from fastapi import FastAPI, Request, Response

from ..chat.errors import RequestError
from ..serving.registry import Registry
from ..serving.served_model import ServedModel
from .bulk import survey
from .errors import error_shape
from .wire import parse_body

T = TypeVar("T")
Endpoint = TypeVar("Endpoint", bound=Callable[..., Awaitable[Response]])
Handler = Callable[[ServedModel, T], Awaitable[Response]]

COMPONENT = "#/components/schemas/{name}"
PARSE_IN_PLACE = 2**16  # bytes; less is parsed sooner than a thread wakes


class Router:
    def __init__(self, app: FastAPI, registry: Registry) -> None:
        self.registry = registry
        self._app = app
        self._types: list[Any] = []
        self._plain_document = app.openapi
        app.openapi = self._document  # type: ignore[method-assign]

    def post(
        self,
        path: str,
        body: type[T],
        reply: Any,
        streams: bool = False,
        aliases: tuple[str, ...] = (),
        generates: bool = True,
    ) -> Callable[[Handler[T]], Handler[T]]:
        """The handler gets the model that the body names, held until the reply has been sent.

        A route that `generates` text, or a prompt for it, is closed to encoders.
        """

        def add(handler: Handler[T]) -> Handler[T]:
            async def endpoint(request: Request) -> Response:
                return await handler(*await self._read(await request.body(), body, generates))

            endpoint.__name__, endpoint.__doc__ = handler.__name__, handler.__doc__
            content = self._content(reply)
            if streams:
                content["text/event-stream"] = {"schema": {"type": "string"}}
            described = {
                "requestBody": {"required": True, "content": self._content(body)},
                "responses": {"200": {"content": content}},
            }
            self._app.post(path, openapi_extra=described)(endpoint)
            for alias in aliases:
                self._app.post(alias, include_in_schema=False)(endpoint)
            return handler

        return add

    async def _read(self, raw: bytes, kind: type[T], generates: bool) -> tuple[ServedModel, T]:
        """A large body is measured before it is built, and against its model's context."""
        if len(raw) < PARSE_IN_PLACE:
            parsed, model = parse_body(raw, kind)
            return await self._hold(model, generates), parsed
        found = await asyncio.to_thread(survey, raw, kind)
        served = await self._hold(found.model, generates)
        if found.longest_prompt:
            found.check_length(served.pooler)
        parsed, _ = await asyncio.to_thread(parse_body, found.body, kind)
        return served, parsed

    async def _hold(self, model: str | None, generates: bool) -> ServedModel:
        served = await self.registry.hold(model)
        if generates and served.service.file.is_encoder:
            reason = (
                f"{served.name} is an encoder, and generates no text: it serves /v1/embeddings or /v1/rerank"
            )
            raise RequestError(reason, "model", code="unsupported_model")
        return served

    def route(
        self, method: str, path: str, reply: type, aliases: tuple[str, ...] = (), body: type | None = None
    ) -> Callable[[Endpoint], Endpoint]:
        """For routes that hold no model. One that takes a `body` reads it itself."""

        def add(endpoint: Endpoint) -> Endpoint:
            described: dict[str, Any] = {"responses": {"200": {"content": self._content(reply)}}}
            if body:
                described["requestBody"] = {"required": True, "content": self._content(body)}
            self._app.add_api_route(path, endpoint, methods=[method], openapi_extra=described)
            for alias in aliases:
                self._app.add_api_route(alias, endpoint, methods=[method], include_in_schema=False)
            return endpoint

        return add

    def _content(self, kind: Any) -> dict[str, Any]:
        self._types.append(kind)
        if not isinstance(kind, type):  # a list or a union, which has no name of its own
            (schema,), _ = msgspec.json.schema_components([kind], ref_template=COMPONENT)
            return {"application/json": {"schema": schema}}
        return {"application/json": {"schema": {"$ref": COMPONENT.format(name=kind.__name__)}}}

    def _document(self) -> dict[str, Any]:
        document = self._plain_document()
        for path, operations in document["paths"].items():
            content = self._content(error_shape(path))
            for operation in operations.values():
                operation["responses"].pop("422", None)  # FastAPI's own refusals are sent as 400
                operation["responses"].setdefault("default", {"description": "An error", "content": content})
        self._types = list(dict.fromkeys(self._types))
        schemas = document.setdefault("components", {}).setdefault("schemas", {})
        schemas |= msgspec.json.schema_components(self._types, ref_template=COMPONENT)[1]
        for unused in ("HTTPValidationError", "ValidationError"):
            schemas.pop(unused, None)
        return document
