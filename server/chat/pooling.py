"""Embeddings and relevance scores, from the hidden state that the engine pools."""

from __future__ import annotations

import asyncio
import math
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ...engine.models.families import FAMILIES
from ...engine.protocol import Job
from ...kernels.arithmetic import exp
from . import limits
from .cancellation import stop_if_abandoned
from .errors import RequestError, job_failure
from .model import ChatModel
from .prompt.encoder import check_length
from .prompt.template import mark

Vectors = NDArray[np.float64]

# The values of a file's `pooling_type`. A reranker's head reads the last position.
POOLINGS: dict[int, Literal["last", "mean", "first"]] = {1: "mean", 2: "first", 3: "last", 4: "last"}
RANK_HEAD = "cls.output"
EMBEDDING_HEAD = "dense_2"
RANK_TEMPLATE = "tokenizer.chat_template.rerank"


class Pooler:
    def __init__(self, model: ChatModel) -> None:
        self._model = model
        self._service = model.service
        self._metadata = model.service.file.metadata
        self._architecture = model.service.file.architecture
        self._state_width = int(self._metadata[f"{self._architecture}.embedding_length"])
        self._tensors = model.service.file.tensors
        family = FAMILIES.get(self._architecture)
        head = (family.embedding_heads if family else {}).get(self._architecture, EMBEDDING_HEAD)
        projects = f"{head}.weight" in self._tensors and RANK_TEMPLATE not in self._metadata
        self._projection = head if projects else None

    @property
    def width(self) -> int:
        return self._tensors[f"{self._projection}.weight"].rows if self._projection else self._state_width

    def embedding_jobs(self, inputs: Sequence[str | list[int]], record: bool, priority: int) -> list[Job]:
        named = self._metadata.get(f"{self._architecture}.pooling_type", 0)
        if not (pooling := self._service.settings.pooling or POOLINGS.get(named)):
            reason = "this model's file names no pooling; serve an embedding model, or choose with --pooling"
            raise RequestError(reason, "model", code="unsupported_model")
        _check_count(inputs, "input")
        return [
            Job(
                prompt=self._input_tokens(each),
                max_tokens=0,
                pooling=pooling,
                record=record,
                priority=priority,
            )
            for each in inputs
        ]

    def _input_tokens(self, given: str | list[int]) -> list[int]:
        if not given:
            raise RequestError("there is no text to read", "input")
        tokens, tokenizer = self._model.raw_tokens(given, "input", special=False), self._service.tokenizer
        if isinstance(given, str) and tokenizer.add_eos and tokenizer.eos is not None:
            tokens.append(tokenizer.eos)
            check_length(tokens, self._service.ready.context, "input")
        return tokens

    def ranking_jobs(self, query: str, documents: Sequence[str], record: bool, priority: int) -> list[Job]:
        template = self._metadata.get(RANK_TEMPLATE)
        if f"{RANK_HEAD}.weight" not in self._tensors or not isinstance(template, str):
            reason = "this model is not a reranker: its file lacks a ranking head or a rerank template"
            raise RequestError(reason, "model", code="unsupported_model")
        _check_count(documents, "documents")
        encoder, context = self._model.encoder, self._service.ready.context
        pieces = re.split(r"(\{query\}|\{document\})", mark(template, encoder.control_tokens))
        jobs = []
        for number, document in enumerate(documents):
            stop_if_abandoned()
            values = {"{query}": query, "{document}": document}
            text = "".join(values.get(piece, piece) for piece in pieces)
            encoder.refuse_oversized(text, context, f"documents[{number}]")
            tokens = encoder.marked(text).tokens
            check_length(tokens, context, f"documents[{number}]")
            jobs.append(Job(prompt=tokens, max_tokens=0, pooling="last", record=record, priority=priority))
        return jobs

    async def run(self, response_id: str, jobs: Sequence[Job]) -> Vectors:
        vectors = np.zeros((len(jobs), self._state_width))
        with self._service.scheduler.submit(response_id, jobs) as request:
            async for index, output in request:
                if output.finish in ("error", "cancelled"):
                    raise job_failure(output)
                if output.pooled is not None:
                    vectors[index] = output.pooled
        if self._projection:
            return await asyncio.to_thread(lambda: np.array([self._apply_head(state) for state in vectors]))
        return vectors

    @cached_property
    def _head(self) -> tuple[Vectors, Vectors]:
        """The weights and biases that a pooled state goes through: a projection's, or a ranking head's."""
        name = self._projection or RANK_HEAD
        weights = self._tensors[f"{name}.weight"].values().astype(np.float64).reshape(-1, self._state_width)
        bias = self._tensors.get(f"{name}.bias")
        return weights, bias.values().astype(np.float64).reshape(-1) if bias else np.zeros(len(weights))

    def _apply_head(self, state: Vectors) -> Vectors:
        """One state at a time, and not through BLAS, so that a result does not depend on its neighbours."""
        weights, biases = self._head
        return np.asarray((weights * state).sum(axis=1) + biases)

    def relevance(self, state: Vectors) -> float:
        """The probability of the head's first label, "yes". A head with one output gives its sigmoid."""
        logits = self._apply_head(state)
        logits = logits if len(logits) > 1 else np.append(logits, 0.0)
        return 1 / math.fsum(map(exp, (logits - logits[0]).tolist()))


def unit_length(vector: Vectors) -> NDArray[np.float32]:
    length = np.sqrt(np.square(vector).sum())
    return (vector / (length or 1.0)).astype(np.float32)


def _check_count(items: Sequence[object], param: str) -> None:
    if len(items) > limits.SEQUENCES:
        raise RequestError(f"there may be at most {limits.SEQUENCES} in a request", param)
