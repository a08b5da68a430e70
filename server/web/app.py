"""Puts the routes and the guards together."""

from __future__ import annotations

from fastapi import FastAPI, Request, Response
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Route

from ... import __version__
from ..api import error_response, install
from ..serving.errors import Refused
from ..serving.metrics import ServerMetrics
from ..serving.registry import Registry
from ..settings import Settings
from .access import KeyGuard, SiteGuard
from .calls import CallGuard, Linger
from .keep_alive import KeepAlive
from .operations import operation_routes
from .page.routes import page_routes
from .records import record_routes
from .refusals import RefusalReport


def build_app(registry: Registry, settings: Settings, metrics: ServerMetrics) -> FastAPI:
    """Of `settings`, only what concerns the whole server is read here. Each model has its own."""
    app = FastAPI(
        title="samebit",
        version=__version__,
        docs_url=None,  # both pages would load their scripts from another site
        redoc_url=None,
        middleware=_middleware(settings, metrics),
        exception_handlers={Refused: _answer_refusal},
    )
    routers = [operation_routes(registry, metrics), record_routes(registry)]
    if settings.access.page:
        routers.append(page_routes(registry))
    for router in routers:
        app.include_router(router)
    install(app, registry, settings.llama_mode)
    paths = [
        route.path for each in (app.router, *routers) for route in each.routes if isinstance(route, Route)
    ]
    app.state.route_words = {word for path in paths for word in path.split("/")}
    return app


def _middleware(settings: Settings, metrics: ServerMetrics) -> list[Middleware]:
    """Outermost first. A browser's preflight carries no key, and no body is read before the key is."""
    access = settings.access
    layers = [
        Middleware(Linger),
        Middleware(RefusalReport, metrics, settings.log_prompts),
        Middleware(SiteGuard, access),
    ]
    if access.origins:
        layers.append(
            Middleware(
                CORSMiddleware,
                allow_origins=access.origins,
                allow_methods=["*"],
                allow_headers=["*"],
                allow_private_network=True,
                expose_headers=["Retry-After"],
            )
        )
    if access.api_keys:
        layers.append(Middleware(KeyGuard, access))
    return [*layers, Middleware(CallGuard, settings.limits), Middleware(KeepAlive, metrics)]


async def _answer_refusal(request: Request, refused: Refused) -> Response:
    response = error_response(request.scope["path"], refused.status, str(refused), refused.code)
    response.headers["Retry-After"] = str(refused.retry_after)
    return response
