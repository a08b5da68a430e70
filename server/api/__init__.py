"""The HTTP dialects. Each is only a translation to and from the chat layer's request and events."""

from __future__ import annotations

from typing import TYPE_CHECKING

from . import llama, rerank
from .anthropic import routes as anthropic
from .errors import error_response, handle_errors
from .openai import chat, completions, embeddings, models
from .responses import routes as responses
from .router import Router

if TYPE_CHECKING:
    from fastapi import FastAPI

    from ..serving.registry import Registry

__all__ = ["error_response", "install"]


def install(app: FastAPI, registry: Registry, llama_mode: bool) -> None:
    """Adds every dialect's routes."""
    router = Router(app, registry)
    for dialect in (chat, completions, responses, anthropic, embeddings, rerank, models, llama):
        dialect.add_routes(router)
    handle_errors(app, llama_mode)
