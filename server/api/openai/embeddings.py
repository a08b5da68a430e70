"""/v1/embeddings."""

from __future__ import annotations

import asyncio
import base64
from typing import Literal

from fastapi import Response
from msgspec import Struct

from ...chat.cancellation import run_cancellable
from ...chat.errors import RequestError
from ...chat.pooling import Asked, Vectors, unit_length
from ...serving.served_model import ServedModel
from ..fields import Positive, Priority, Truncation, first_given, one_of
from ..prompts import Prompts, read_prompts
from ..router import Router
from ..wire import json_response, new_id


class EmbeddingBody(Struct, kw_only=True):
    input: Prompts
    model: str | None = None
    encoding_format: str | None = None
    dimensions: Positive | None = None
    truncate_prompt_tokens: Truncation | None = None
    record_plan: bool | None = None
    priority: Priority | None = None


class Embedding(Struct):
    object: Literal["embedding"]
    index: int
    embedding: list[float] | str


class PromptUsage(Struct):
    prompt_tokens: int
    total_tokens: int


class EmbeddingList(Struct):
    id: str
    object: Literal["list"]
    model: str
    data: list[Embedding]
    usage: PromptUsage


def _embedding(index: int, state: Vectors, encoding: str) -> Embedding:
    vector = unit_length(state)
    if encoding == "base64":
        return Embedding("embedding", index, base64.b64encode(vector.astype("<f4").tobytes()).decode())
    return Embedding("embedding", index, vector.tolist())


def add_routes(router: Router) -> None:
    @router.post("/v1/embeddings", EmbeddingBody, EmbeddingList, generates=False)
    async def create_embeddings(served: ServedModel, body: EmbeddingBody) -> Response:
        """A vector of unit length for each input, pooled as the model's file says."""
        encoding = one_of(body.encoding_format or "float", ("float", "base64"), "encoding_format")
        if (body.dimensions or 0) > served.pooler.width:
            raise RequestError(f"this model has only {served.pooler.width}", "dimensions")
        mixed = served.service.settings.llama_mode
        inputs = await asyncio.to_thread(read_prompts, served.model, body.input, "input", False, mixed)
        asked = Asked(bool(body.record_plan), body.priority or 0, body.truncate_prompt_tokens)
        jobs = await run_cancellable(lambda: served.pooler.embedding_jobs(inputs, asked))
        response_id = new_id("embd-")
        states = await served.pooler.run(response_id, jobs)

        def reply() -> Response:
            data = [_embedding(n, state[: body.dimensions], encoding) for n, state in enumerate(states)]
            tokens = sum(len(job.prompt) for job in jobs)
            name = first_given(body.model, served.service.settings.alias)
            return json_response(EmbeddingList(response_id, "list", name, data, PromptUsage(tokens, tokens)))

        return await asyncio.to_thread(reply)
