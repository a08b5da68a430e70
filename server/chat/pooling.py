"""Embeddings and relevance scores, from the hidden state that the engine pools."""

from __future__ import annotations

import asyncio
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ...engine.models.families import FAMILIES
from ...engine.protocol import Job
from ...engine.text.prefixes import common_prefix
from ...kernels.arithmetic import exp
from . import limits
from .cancellation import stop_if_abandoned
from .errors import PromptTooLong, RequestError, job_failure
from .model import ChatModel
from .prompt.encoder import check_length, check_size, too_long
from .prompt.template import mark

Vectors = NDArray[np.float64]

# The values of a file's `pooling_type`. A reranker's head reads the last position.
POOLINGS: dict[int, Literal["last", "mean", "first"]] = {1: "mean", 2: "first", 3: "last", 4: "last"}
RANK_HEAD = "cls.output"
EMBEDDING_HEAD = "dense_2"
RANK_TEMPLATE = "tokenizer.chat_template.rerank"


@dataclass(frozen=True)
class Asked:
    """What a request says of all its inputs."""

    record: bool
    priority: int
    truncation: int | None  # its truncate_prompt_tokens


class Pooler:
    """For a model that could also generate."""

    _poolings = POOLINGS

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

    @property
    def longest(self) -> int:
        """The most tokens of an input. As for any prompt, the context keeps room for one more."""
        return self._service.ready.context - 1

    def too_long(self, tokens: int, param: str, exact: bool = True) -> PromptTooLong:
        return too_long(tokens, self._service.ready.context, param, exact)

    def embedding_jobs(self, inputs: Sequence[str | list[int]], asked: Asked) -> list[Job]:
        named = self._metadata.get(f"{self._architecture}.pooling_type", 0)
        if not (pooling := self._service.settings.pooling or self._poolings.get(named)):
            reason = "this model's file names no pooling; serve an embedding model, or choose with --pooling"
            raise RequestError(reason, "model", code="unsupported_model")
        check_count(inputs, "input")
        return [
            Job(prompt=tokens, max_tokens=0, pooling=pooling, record=asked.record, priority=asked.priority)
            for tokens in self._inputs(inputs, self._cut_to(asked))
        ]

    def _cut_to(self, asked: Asked) -> int | None:
        """A request written for a model with a longer context is cut to this one's."""
        if asked.truncation == 0:
            raise RequestError("must be positive, or -1 for the model's limit", "truncate_prompt_tokens")
        return (
            self.longest
            if asked.truncation == -1
            else asked.truncation and min(asked.truncation, self.longest)
        )

    def _cut(self, tokens: list[int], cut_to: int | None) -> list[int]:
        """Keeps the start, and the end token if there is one: that is where some models pool."""
        if cut_to is None or len(tokens) <= cut_to:
            return tokens
        closing = tokens[-1:] if tokens[-1] == self._service.tokenizer.eos else []
        return tokens[: cut_to - len(closing)] + closing

    def _inputs(self, inputs: Sequence[str | list[int]], cut_to: int | None) -> Iterator[list[int]]:
        tokenizer, encoder = self._service.tokenizer, self._model.encoder
        for given in inputs:
            stop_if_abandoned()
            if not given:
                raise RequestError("there is no text to read", "input")
            if isinstance(given, str):
                self._refuse_oversized(given, "input", cut_to)
                closing = [tokenizer.eos] if tokenizer.add_eos and tokenizer.eos is not None else []
                given = encoder.plain(given, special=False) + closing
            yield self._model.raw_tokens(self._cut(given, cut_to), "input", special=False)

    def _refuse_oversized(self, text: str, param: str, cut_to: int | None) -> None:
        if cut_to:
            check_size(text, param)
        else:
            self._model.encoder.refuse_oversized(text, self._service.ready.context, param)

    def ranking_jobs(self, query: str, documents: Sequence[str], asked: Asked) -> list[Job]:
        template = self._metadata.get(RANK_TEMPLATE)
        if f"{RANK_HEAD}.weight" not in self._tensors or not isinstance(template, str):
            reason = "this model is not a reranker: its file lacks a ranking head or a rerank template"
            raise RequestError(reason, "model", code="unsupported_model")
        check_count(documents, "documents")
        encoder, cut_to = self._model.encoder, self._cut_to(asked)
        pieces = re.split(r"(\{query\}|\{document\})", mark(template, encoder.control_tokens))

        def filled(document: str, param: str) -> list[int]:
            stop_if_abandoned()
            values = {"{query}": query, "{document}": document}
            text = "".join(values.get(piece, piece) for piece in pieces)
            self._refuse_oversized(text, param, cut_to)
            return encoder.marked(text).tokens

        bare = filled("", "query") if cut_to else []
        if cut_to and len(bare) >= cut_to:
            reason = f"the query and its template take {len(bare)} tokens, and only documents are cut"
            raise RequestError(reason, "truncate_prompt_tokens", code="context_length_exceeded")
        jobs = []
        for number, document in enumerate(documents):
            tokens = filled(document, f"documents[{number}]")
            if cut_to and len(tokens) > cut_to:
                after = common_prefix(tokens[::-1], bare[::-1])  # what the template puts after the document
                tokens = tokens[: cut_to - after] + tokens[len(tokens) - after :]
            check_length(tokens, self._service.ready.context, f"documents[{number}]")
            jobs.append(
                Job(prompt=tokens, max_tokens=0, pooling="last", record=asked.record, priority=asked.priority)
            )
        return jobs

    async def run(self, response_id: str, jobs: Sequence[Job]) -> Vectors:
        vectors = np.zeros((len(jobs), self._reported_width(jobs[0])))
        with self._service.scheduler.submit(response_id, jobs) as request:
            async for index, output in request:
                if output.finish in ("error", "cancelled"):
                    raise job_failure(output)
                if output.pooled is not None:
                    vectors[index] = output.pooled
        if self._projection:
            return await asyncio.to_thread(lambda: np.array([self._apply_head(state) for state in vectors]))
        return vectors

    def _reported_width(self, job: Job) -> int:
        return self._state_width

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


def check_count(items: Sequence[object], param: str) -> None:
    if len(items) > limits.SEQUENCES:
        raise RequestError(f"there may be at most {limits.SEQUENCES} in a request", param)
