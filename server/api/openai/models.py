"""/v1/models."""

from __future__ import annotations

import math
import time
from typing import Literal

from fastapi import Response
from msgspec import Struct

from ...serving.service import Service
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


def _card(service: Service, name: str, created: int) -> ModelCard:
    file, ready = service.file, service.ready
    parameters = sum(math.prod(tensor.shape) for tensor in file.tensors.values())
    trained, width = (
        file.metadata.get(f"{file.architecture}.{key}_length") for key in ("context", "embedding")
    )
    meta = ModelMeta(ready.vocab_size, ready.context, trained, width, parameters)
    modalities = {"input_modalities": ["text"], "output_modalities": ["text"]}
    return ModelCard(name, "model", created, "samebit", ready.context, meta, modalities)


def add_routes(router: Router) -> None:
    started = int(time.time())

    @router.route("GET", "/v1/models", ModelList, aliases=("/models",))
    async def list_models() -> Response:
        """The models that this server runs."""
        cards = [_card(served.service, served.name, started) for served in router.registry.loaded()]
        return json_response(ModelList("list", cards))

    @router.route("GET", "/v1/models/{name:path}", ModelCard)
    async def get_model(name: str) -> Response:
        """The model that answers to this name."""
        served = await router.registry.hold(name)
        return json_response(_card(served.service, name, started))
