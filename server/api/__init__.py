"""The HTTP dialects. Each is only a translation to and from the chat layer's request and events."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..chat.model import ChatModel
from . import llama, rerank
from .anthropic import routes as anthropic
from .errors import error_response, handle_errors
from .openai import chat, completions, embeddings, models
from .responses import routes as responses
from .router import Router

if TYPE_CHECKING:
    from fastapi import FastAPI

    from ..serving.service import Service

__all__ = ["error_response", "install"]


def install(app: FastAPI, service: Service) -> None:
    """Adds every dialect's routes. Raises SamebitError for a chat template that does not compile."""
    model = ChatModel(service)
    router = Router(app)
    for dialect in (chat, completions, responses, anthropic, embeddings, rerank, models, llama):
        dialect.add_routes(router, model)
    handle_errors(app, service.settings.stand_in)
