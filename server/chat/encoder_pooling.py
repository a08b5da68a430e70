"""An encoder's inputs: a text, or a query and a document, between the marks that it was trained with."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gguf import PoolingType

from ...engine.encoders.bert import labels_of, ranks
from ...engine.protocol import Job
from ...engine.text.vocabulary import WORDPIECE
from ...kernels.arithmetic import exp
from .cancellation import stop_if_abandoned
from .errors import PromptTooLong, RequestError
from .jobs import check_tokens
from .model import ChatModel
from .pooling import POOLINGS, Asked, Pooler, Vectors, check_count
from .prompt.encoder import COUNT_EXACTLY, check_size

TEXTS_AT_ONCE, CHARACTERS_AT_ONCE = 64, 2**17
CHARACTERS_TO_CUT_FROM = 64  # for each token that fits; a longer text's tail need not be tokenised


class EncoderPooler(Pooler):
    _poolings = POOLINGS | {PoolingType.RANK.value: "first"}

    def __init__(self, model: ChatModel) -> None:
        super().__init__(model)
        tokenizer = self._service.tokenizer
        self._opening, self._closing = (
            [] if mark is None else [mark] for mark in (tokenizer.bos, tokenizer.eos)
        )
        self._marks = len(self._opening) + len(self._closing)
        self._marks_segments = tokenizer.model == WORDPIECE  # where RoBERTa doubles the separator instead

    @property
    def longest(self) -> int:
        return self._service.ready.context

    def too_long(self, tokens: int, param: str, exact: bool = True) -> PromptTooLong:
        message = (
            f"context length exceeded: {param} is too long: {'' if exact else 'about '}{tokens} tokens >"
            f" {self.longest}, this model's maximum context length; shorten it, or set truncate_prompt_tokens"
        )
        return PromptTooLong(message, param, tokens, self.longest)

    def _inputs(self, inputs: Sequence[str | list[int]], cut_to: int | None) -> Iterator[list[int]]:
        room = self._room(cut_to, self._marks)
        encoded = self._encoded([each for each in inputs if isinstance(each, str)], "input", cut_to)
        for number, given in enumerate(inputs):
            param = f"input[{number}]" if len(inputs) > 1 else "input"
            if isinstance(given, str):
                tokens = [*self._opening, *next(encoded)[:room], *self._closing]
            else:
                tokens = self._cut(given, cut_to)
                check_tokens(self._service, tokens, param)
            if not (given and tokens):
                raise RequestError("there is no text to read", param)
            yield self._fitting(tokens, param)

    def ranking_jobs(self, query: str, documents: Sequence[str], asked: Asked) -> list[Job]:
        if not ranks(self._service.file):
            reason = "this model is not a reranker: its file lacks a classifier with one or two labels"
            raise RequestError(reason, "model", code="unsupported_model")
        check_count(documents, "documents")
        between, cut_to = self._closing * (1 if self._marks_segments else 2), self._cut_to(asked)
        room = self._room(cut_to, self._marks + len(between))
        (whole_query,), jobs = self._encoded([query], "query", cut_to), []
        if not cut_to:
            self._fitting([*self._opening, *whole_query, *between, *self._closing], "query")
        for number, document in enumerate(self._encoded(documents, "documents", cut_to)):
            kept = len(whole_query) if room is None else _query_share(len(whole_query), len(document), room)
            first = [*self._opening, *whole_query[:kept], *between]
            tokens = [*first, *document[: room and room - kept], *self._closing]
            jobs.append(
                Job(
                    prompt=self._fitting(tokens, f"documents[{number}]"),
                    max_tokens=0,
                    pooling="first",
                    classify=True,
                    second_segment=len(first) * self._marks_segments,
                    record=asked.record,
                    priority=asked.priority,
                )
            )
        return jobs

    def relevance(self, state: Vectors) -> float:
        """The engine has applied the head. One label gives its sigmoid; of two, the second is "relevant"."""
        logit = state[0] if len(state) == 1 else state[1] - state[0]
        return 1 / (1 + exp(-float(logit)))

    def _reported_width(self, job: Job) -> int:
        return labels_of(self._service.file) if job.classify else self._state_width

    def _room(self, cut_to: int | None, marks: int) -> int | None:
        """For the text itself, if it is to be cut."""
        if cut_to is not None and cut_to <= marks:
            raise RequestError(f"must be more than {marks}, which the marks take", "truncate_prompt_tokens")
        return cut_to and cut_to - marks

    def _fitting(self, tokens: list[int], param: str) -> list[int]:
        if len(tokens) > self.longest:
            raise self.too_long(len(tokens), param)
        return tokens

    def _encoded(self, texts: Sequence[str], param: str, cut_to: int | None) -> Iterator[list[int]]:
        """Of a very long text, only the start is read if that already holds far more than fits."""
        encode, enough = self._service.tokenizer.encode_each, 2 * self.longest
        most = max(CHARACTERS_TO_CUT_FROM * self.longest, 0 if cut_to else COUNT_EXACTLY)
        for some in _batches(texts):
            stop_if_abandoned()
            for text, tokens in zip(some, encode([text[:most] for text in some]), strict=True):
                if len(text) > most and len(tokens) <= enough:
                    check_size(text, param)
                    (tokens,) = encode([text])
                elif len(text) > most and not cut_to:
                    raise self.too_long(len(tokens) * len(text) // most, param, exact=False)
                yield tokens


def _batches(texts: Sequence[str]) -> Iterator[list[str]]:
    """Small ones, so that the first text that is too long is refused before the others are read."""
    batch: list[str] = []
    characters = 0
    for text in texts:
        batch.append(text)
        characters += len(text)
        if len(batch) == TEXTS_AT_ONCE or characters >= CHARACTERS_AT_ONCE:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch


def _query_share(query: int, document: int, room: int) -> int:
    """As transformers cuts a pair: the longer text first, and an odd token stays with the longer."""
    return min(query, max(room - document, (room + (query > document)) // 2))
