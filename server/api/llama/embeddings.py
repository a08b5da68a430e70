"""/embedding and /embeddings."""

from __future__ import annotations

import asyncio
from typing import Annotated

import numpy as np
from fastapi import Response
from msgspec import Meta, Struct
from numpy.typing import NDArray

from ...chat.cancellation import run_cancellable
from ...chat.errors import RequestError
from ...chat.pooling import Asked, Vectors, unit_length
from ...serving.served_model import ServedModel
from ..fields import Priority, Truncation, first_given
from ..prompts import Prompts, read_prompts
from ..router import Router
from ..wire import json_response, new_id

INT16_PEAK = 32760  # where llama-server puts the largest value when `embd_normalize` is 0


class NativeEmbeddingBody(Struct, kw_only=True):
    input: Prompts | None = None
    content: Prompts | None = None
    embd_normalize: Annotated[int, Meta(ge=-1, le=64)] | None = None
    truncate_prompt_tokens: Truncation | None = None
    priority: Priority | None = None


class NativeEmbedding(Struct):
    index: int
    embedding: list[list[float]]  # one row, since every input is pooled


def normalised(state: Vectors, norm: int) -> NDArray[np.float32]:
    """-1 is none, 0 scales the largest value, and any other is that p-norm."""
    if norm == 2:
        return unit_length(state)
    peak = np.abs(state).max()
    if norm < 0 or not peak:
        return state.astype(np.float32)
    scaled: Vectors = state / peak  # first, so that a high power cannot overflow
    scaled *= 1 / np.linalg.norm(scaled, norm) if norm else INT16_PEAK
    return scaled.astype(np.float32)


def add_routes(router: Router) -> None:
    @router.post(
        "/embeddings", NativeEmbeddingBody, list[NativeEmbedding], aliases=("/embedding",), generates=False
    )
    async def embed(served: ServedModel, body: NativeEmbeddingBody) -> Response:
        """A vector for each input, in llama-server's dialect."""
        param, given = ("content", body.content) if body.input is None else ("input", body.input)
        if given is None:
            raise RequestError("this field, or input, is required", "content")
        inputs = await asyncio.to_thread(read_prompts, served.model, given, param, False, True)
        asked = Asked(False, body.priority or 0, body.truncate_prompt_tokens)
        jobs = await run_cancellable(lambda: served.pooler.embedding_jobs(inputs, asked))
        states = await served.pooler.run(new_id("embd-"), jobs)

        def reply() -> Response:
            vectors = (normalised(state, first_given(body.embd_normalize, 2)) for state in states)
            return json_response([NativeEmbedding(n, [vector.tolist()]) for n, vector in enumerate(vectors)])

        return await asyncio.to_thread(reply)
