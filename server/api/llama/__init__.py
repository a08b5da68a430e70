"""llama-server's own routes."""

from __future__ import annotations

from ..router import Router
from . import completion, embeddings, infill, properties, router_mode, tokens


def add_routes(router: Router) -> None:
    for routes in (completion, infill, embeddings, tokens, properties, router_mode):
        routes.add_routes(router)
