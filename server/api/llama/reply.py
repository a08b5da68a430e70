"""The replies of /completion and /infill, whole or as a stream."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Literal

import msgspec
from msgspec import UNSET, Struct, UnsetType

from ....engine.protocol import Job, Token
from ....engine.text.reply import reply_bytes
from ...chat.errors import RequestError
from ...chat.events import Event, Finished, PromptProgress, Sampled, Text
from ...chat.generation import Generation
from ...serving.service import Service
from ..errors import llama_error
from ..fields import MAX_BIAS, first_given
from ..openai.common import Timings
from ..openai.logprobs import finite
from ..wire import data_event
from .request import NativeFields

StopType = Literal["eos", "word", "limit"]
STOP_TYPES: dict[str, StopType] = {"stop": "eos", "stop_string": "word", "length": "limit"}


class TokenCandidate(Struct):
    id: int
    token: str
    bytes: list[int]
    logprob: float


class ChosenToken(TokenCandidate):
    top_logprobs: list[TokenCandidate]


class NativeResult(Struct, kw_only=True):
    """A stream's chunks leave out what is known only at the end, and `response_fields` may leave out any."""

    index: int = 0
    content: str = ""
    tokens: list[int] = []
    stop: bool = False
    id_slot: int = 0
    tokens_predicted: int = 0
    tokens_evaluated: int = 0
    completion_probabilities: list[ChosenToken] | UnsetType = UNSET
    prompt_progress: PromptProgress | UnsetType = UNSET
    timings: Timings | UnsetType = UNSET
    id: str | UnsetType = UNSET
    model: str | UnsetType = UNSET
    system_fingerprint: str | UnsetType = UNSET
    prompt: str | UnsetType = UNSET
    generation_settings: dict[str, Any] | UnsetType = UNSET
    has_new_line: bool | UnsetType = UNSET
    truncated: bool | UnsetType = UNSET
    stop_type: StopType | UnsetType = UNSET
    stopping_word: str | UnsetType = UNSET
    tokens_cached: int | UnsetType = UNSET


@dataclass
class NativeChoice:
    job: Job
    prompt: str  # as the model read it
    predicted: int = 0
    has_new_line: bool = False


def _as_of(progress: PromptProgress, timings: Timings) -> Timings:
    """The engine is already ahead of a report, whose timings must agree with it."""
    count, time = progress.processed - progress.cache, progress.time_ms
    return dict.fromkeys(timings, 0) | {
        "cache_n": progress.cache,
        "prompt_n": count,
        "prompt_ms": time,
        "prompt_per_token_ms": count and time / count,
        "prompt_per_second": time and count * 1000 / time,
    }


class NativeWriter:
    def __init__(
        self, service: Service, generation: Generation, body: NativeFields, choices: Sequence[NativeChoice]
    ) -> None:
        self._service = service
        self._generation = generation
        self._body = body
        self._choices = choices

    def whole(self, index: int, events: list[Event]) -> object:
        finished = events[-1]
        assert isinstance(finished, Finished)
        text, tokens = self._take(index, events)
        result = self._final(index, text, finished)
        if self._body.return_tokens:
            result.tokens = [token.id for token in tokens]
        if finished.reason == "stop_string":  # its tokens have no entries
            size = len(text.encode())
            starts = accumulate((len(self._reply_bytes(token)) for token in tokens), initial=0)
            tokens = [token for token, start in zip(tokens, starts, strict=False) if start < size]
        if self._body.alternatives:
            result.completion_probabilities = list(map(self._chosen, tokens))
        return self._selected(result)

    def start(self) -> Iterable[bytes]:
        return ()

    def write(self, index: int, events: list[Event], last: bool) -> Iterable[bytes]:
        for event in events:
            if isinstance(event, Finished):
                yield data_event(self._selected(self._final(index, "", event)))
                continue
            text, tokens = self._take(index, [event])
            chunk = self._partial(index, text)
            chunk.tokens = [token.id for token in tokens]
            if self._body.alternatives and tokens:
                chunk.completion_probabilities = list(map(self._chosen, tokens))
            if self._body.timings_per_token:
                chunk.timings = self._generation.timings(index)
            if isinstance(event, PromptProgress):
                chunk.prompt_progress = event
                chunk.timings = _as_of(event, chunk.timings) if chunk.timings else UNSET
            yield data_event(chunk)

    def fail(self, error: RequestError) -> Iterable[bytes]:
        return [data_event(llama_error(error))]

    def _take(self, index: int, events: list[Event]) -> tuple[str, list[Token]]:
        text = "".join(event.text for event in events if isinstance(event, Sampled | Text))
        tokens = [event.token for event in events if isinstance(event, Sampled)]
        choice = self._choices[index]
        choice.predicted += len(tokens)
        choice.has_new_line |= "\n" in text
        return text, tokens

    def _partial(self, index: int, text: str) -> NativeResult:
        choice = self._choices[index]
        return NativeResult(
            index=index,
            content=text,
            tokens_predicted=choice.predicted,
            tokens_evaluated=len(choice.job.prompt),
        )

    def _final(self, index: int, text: str, finished: Finished) -> NativeResult:
        choice, generation = self._choices[index], self._generation
        prompt = len(choice.job.prompt)
        return msgspec.structs.replace(
            self._partial(index, text),
            stop=True,
            timings=generation.timings(index),
            id=generation.id,
            model=self._service.settings.alias,
            system_fingerprint=generation.fingerprint,
            prompt=choice.prompt,
            generation_settings=self._settings(choice.job),
            has_new_line=choice.has_new_line,
            truncated=finished.reason == "length"
            and prompt + choice.predicted >= self._service.ready.context,
            stop_type=STOP_TYPES[finished.reason],
            stopping_word=finished.stop_string or "",
            tokens_cached=prompt + max(choice.predicted - 1, 0),  # the last token is chosen, never read
        )

    def _settings(self, job: Job) -> dict[str, Any]:
        """What was applied, the seed that was drawn included."""
        body = self._body
        limit = body.limit if body.limit >= 0 else first_given(self._service.settings.max_tokens, -1)
        biases = job.sampling.logit_bias
        return msgspec.structs.asdict(job.sampling) | {
            "logit_bias": [
                {"token": token, "bias": bias if bias > -MAX_BIAS else None} for token, bias in biases
            ],
            "n_predict": limit,
            "max_tokens": limit,
            "n_ctx": self._service.ready.context,
            "n_probs": body.alternatives,
            "stop": [body.stop] if isinstance(body.stop, str) else body.stop or [],
            "ignore_eos": bool(body.ignore_eos),
            "stream": bool(body.stream),
            "grammar": body.grammar or "",
        }

    def _reply_bytes(self, token: Token) -> bytes:
        return reply_bytes(self._service.tokenizer, self._choices[0].job.reply_tokens, token.id)

    def _chosen(self, token: Token) -> ChosenToken:
        tokenizer = self._service.tokenizer

        def described(id: int, text: bytes, logprob: float) -> tuple[int, str, list[int], float]:
            return id, text.decode(errors="ignore"), list(text), finite(logprob)

        top = [
            TokenCandidate(*described(id, tokenizer.token_bytes(id), logprob)) for id, logprob in token.top
        ]
        return ChosenToken(*described(token.id, self._reply_bytes(token), token.logprob), top)

    def _selected(self, result: NativeResult) -> object:
        """`response_fields` are paths such as timings/prompt_n. One that leads nowhere is left out."""
        if not self._body.response_fields:
            return result
        fields, selected = msgspec.structs.asdict(result), {}
        for path in self._body.response_fields:
            value: Any = fields
            for name in path.split("/"):
                value = value.get(name, UNSET) if isinstance(value, dict) else UNSET
            if value is not UNSET:
                selected[path] = value
        return selected
