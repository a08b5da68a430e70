"""/v1/rerank, in the form that Jina, Cohere and llama-server share, and in Text Embeddings Inference's."""

from __future__ import annotations

from typing import Annotated, Literal

from fastapi import Response
from msgspec import Meta, Struct

from ..chat.cancellation import run_cancellable
from ..chat.errors import RequestError
from ..chat.pooling import Asked
from ..serving.served_model import ServedModel
from .fields import Positive, Priority, Truncation, first_given
from .openai.embeddings import PromptUsage
from .router import Router
from .wire import json_response, new_id


class Document(Struct):
    text: str


class RerankBody(Struct, kw_only=True):
    query: str
    documents: Annotated[list[str | Document], Meta(min_length=1)] | None = None
    texts: Annotated[list[str], Meta(min_length=1)] | None = None  # TEI's name, which asks for its reply
    model: str | None = None
    top_n: Positive | None = None
    return_documents: bool | None = None
    return_text: bool | None = None
    truncate_prompt_tokens: Truncation | None = None
    truncate: bool | None = None  # TEI's name for -1 in the above
    record_plan: bool | None = None
    priority: Priority | None = None


class Ranked(Struct, omit_defaults=True):
    index: int
    relevance_score: float
    document: Document | None = None


class RankedText(Struct, omit_defaults=True):
    index: int
    score: float
    text: str | None = None


class Ranking(Struct):
    id: str
    object: Literal["list"]
    model: str
    results: list[Ranked]
    usage: PromptUsage


def add_routes(router: Router) -> None:
    @router.post(
        "/v1/rerank",
        RerankBody,
        Ranking | list[RankedText],
        aliases=("/rerank", "/v1/reranking", "/reranking"),
        generates=False,
    )
    async def rerank(served: ServedModel, body: RerankBody) -> Response:
        """Orders documents by how well they answer a query, the best first."""
        if not (documents := body.documents or body.texts):
            raise RequestError("this field is required", "documents")
        texts = [each if isinstance(each, str) else each.text for each in documents]
        truncation = first_given(body.truncate_prompt_tokens, -1 if body.truncate else None)
        asked = Asked(bool(body.record_plan), body.priority or 0, truncation)
        jobs = await run_cancellable(lambda: served.pooler.ranking_jobs(body.query, texts, asked))
        response_id = new_id("rerank-")
        results = [
            Ranked(
                index,
                served.pooler.relevance(state),
                Document(texts[index]) if body.return_documents else None,
            )
            for index, state in enumerate(await served.pooler.run(response_id, jobs))
        ]
        results.sort(key=lambda result: -result.relevance_score)
        del results[body.top_n or len(results) :]
        if not body.documents:
            shown = texts if body.return_text else [None] * len(texts)
            return json_response([RankedText(r.index, r.relevance_score, shown[r.index]) for r in results])
        tokens = sum(len(job.prompt) for job in jobs)
        name = first_given(body.model, served.service.settings.alias)
        return json_response(Ranking(response_id, "list", name, results, PromptUsage(tokens, tokens)))
