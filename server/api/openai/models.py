"""/v1/models."""

from __future__ import annotations

import time
from typing import Literal

from fastapi import Response
from msgspec import Struct

from ....engine.protocol import Progress
from ...serving.many_models import ManyModelsRegistry
from ...serving.registry import ListedModel, ModelState
from ..router import Router
from ..wire import json_response


class ModelMeta(Struct):
    n_vocab: int | None
    n_ctx: int | None
    n_ctx_train: int | None
    n_embd: int | None
    n_params: int | None
    size: int


class LoadProgress(Struct):
    stage: str
    done: int
    total: int


class ModelStatus(Struct, omit_defaults=True):
    value: ModelState
    failed: bool = False
    error: str | None = None
    progress: LoadProgress | None = None
    unloading: bool = False


class ModelCard(Struct):
    id: str
    object: Literal["model"]
    created: int
    owned_by: str
    max_model_len: int | None
    capabilities: tuple[str, ...]
    aliases: tuple[str, ...]  # this and the rest are llama-server's
    status: ModelStatus
    meta: ModelMeta
    architecture: dict[str, list[str]]


class ModelList(Struct):
    object: Literal["list"]
    data: list[ModelCard]
    router: bool  # whether models are loaded on demand


def _card(model: ListedModel, created: int) -> ModelCard:
    facts, ready = model.facts, model.ready
    context = ready.context if ready else None
    vocabulary = ready.vocab_size if ready else facts.vocabulary
    inputs = ["text", "image"] if "vision" in facts.capabilities else ["text"]
    return ModelCard(
        id=model.name,
        object="model",
        created=created,
        owned_by="samebit",
        max_model_len=context,
        capabilities=facts.capabilities,
        aliases=model.aliases,
        status=ModelStatus(
            model.state, bool(model.error), model.error, _shown(model.progress), model.unloading
        ),
        meta=ModelMeta(vocabulary, context, facts.trained_context, facts.width, facts.parameters, model.size),
        architecture={"input_modalities": inputs, "output_modalities": ["text"]},
    )


def _shown(progress: Progress | None) -> LoadProgress | None:
    return LoadProgress(progress.stage, progress.done, progress.total) if progress else None


def add_routes(router: Router) -> None:
    started, registry = int(time.time()), router.registry

    @router.route("GET", "/v1/models", ModelList, aliases=("/models",))
    async def list_models() -> Response:
        """The models that this server offers, with their states and abilities."""
        cards = [_card(model, started) for model in await registry.listing()]
        return json_response(ModelList("list", cards, isinstance(registry, ManyModelsRegistry)))

    @router.route("GET", "/v1/models/{name:path}", ModelCard)
    async def get_model(name: str) -> Response:
        """The model that answers to this name."""
        return json_response(_card(await registry.listed(name), started))
