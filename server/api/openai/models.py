"""/v1/models."""

from __future__ import annotations

import math
import time
from typing import Literal

from fastapi import Response
from msgspec import Struct

from ...chat.model import ChatModel
from ..router import Router
from ..wire import json_response


class ModelMeta(Struct):
    n_vocab: int
    n_ctx: int
    n_ctx_train: int | None
    n_embd: int | None
    n_params: int


class ModelCard(Struct):
    id: str
    object: Literal["model"]
    created: int
    owned_by: str
    max_model_len: int
    meta: ModelMeta  # this and the next are llama-server's
    architecture: dict[str, list[str]]


class ModelList(Struct):
    object: Literal["list"]
    data: list[ModelCard]


def add_routes(router: Router, model: ChatModel) -> None:
    started = int(time.time())
    file = model.service.file
    parameters = sum(math.prod(tensor.shape) for tensor in file.tensors.values())
    trained, width = (
        file.metadata.get(f"{file.architecture}.{key}_length") for key in ("context", "embedding")
    )
    modalities = {"input_modalities": ["text"], "output_modalities": ["text"]}

    def card(name: str) -> ModelCard:
        ready = model.service.ready
        meta = ModelMeta(ready.vocab_size, ready.context, trained, width, parameters)
        return ModelCard(name, "model", started, "samebit", ready.context, meta, modalities)

    @router.route("GET", "/v1/models", ModelList, aliases=("/models",))
    async def list_models() -> Response:
        """The one model that this server runs."""
        return json_response(ModelList("list", [card(model.service.settings.alias)]))

    @router.route("GET", "/v1/models/{name:path}", ModelCard)
    async def get_model(name: str) -> Response:
        """The same model, under any name."""
        return json_response(card(name))
