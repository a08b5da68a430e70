"""What chat and text completions share."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Any, Generic, TypeVar

from msgspec import UNSET, Meta, Struct, UnsetType

from ...chat import limits
from ...chat.errors import RequestError
from ...chat.events import Event, Finished, PromptProgress
from ...chat.generation import Generation
from ...chat.request import Options
from ...serving.service import Service
from ...settings import Settings
from ..errors import openai_error
from ..fields import GenerationFields, StopList, StopString, first_given
from ..wire import data_event

ChoiceT = TypeVar("ChoiceT")
Timings = dict[str, int | float]
TokenLimit = Annotated[int, Meta(ge=-1)]  # -1 sets none

DONE = b"data: [DONE]\n\n"


class StreamOptions(Struct):
    include_usage: bool | None = None


class CompletionFields(GenerationFields, kw_only=True):
    n: Annotated[int, Meta(ge=1, le=limits.CHOICES)] | None = None
    stop: StopString | StopList | None = None
    stream_options: StreamOptions | None = None
    # llama-server's own. Its -1 and -2 both run to the end of the context.
    n_predict: Annotated[int, Meta(ge=-2)] | None = None
    return_progress: bool | None = None
    timings_per_token: bool | None = None

    @property
    def wants_progress(self) -> bool:
        return bool(self.stream and self.return_progress)

    def completion_options(self, max_tokens: int | None, top_logprobs: int | None) -> Options:
        limit = first_given(self.n_predict, max_tokens, -1)
        return self.options(
            max_tokens=None if limit < 0 else limit,
            top_logprobs=top_logprobs,
            choices=self.n or 1,
            stop=[self.stop] if isinstance(self.stop, str) else self.stop or (),
        )


def until_the_end(options: Options, service: Service) -> Options:
    """A completion with no limit of its own or of the server's runs on, instead of stopping at 16 tokens."""
    limit = first_given(options.max_tokens, service.settings.max_tokens, service.ready.context)
    return replace(options, max_tokens=limit)


class PromptDetails(Struct, omit_defaults=True):
    cached_tokens: int
    disk_tokens: int = 0


class CompletionDetails(Struct):
    reasoning_tokens: int


class CompletionUsage(Struct):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: PromptDetails
    completion_tokens_details: CompletionDetails


class Envelope(Struct, Generic[ChoiceT]):
    id: str
    object: str
    created: int
    model: str
    system_fingerprint: str
    choices: list[ChoiceT]
    usage: CompletionUsage | UnsetType | None = UNSET
    timings: Timings | UnsetType = UNSET
    prompt_progress: PromptProgress | UnsetType = UNSET


def finish_reason(finished: Finished) -> str:
    return "stop" if finished.reason == "stop_string" else finished.reason


class CompletionWriter(Generic[ChoiceT]):
    """Wraps choices in their envelope, whole or as a stream. A dialect says what a chunk's choices are."""

    whole_object: str
    chunk_object: str

    def __init__(self, generation: Generation, body: CompletionFields, settings: Settings) -> None:
        self._generation = generation
        self._model = settings.alias if body.model is None else body.model
        self._usage_apart = bool(body.stream_options and body.stream_options.include_usage)
        self._send_usage = self._usage_apart or settings.llama_mode
        self._always_timed = bool(body.timings_per_token)

    def deltas(self, index: int, events: list[Event]) -> list[ChoiceT]:
        raise NotImplementedError

    def empty_delta(self, index: int) -> ChoiceT:
        raise NotImplementedError

    def whole(self, choices: list[Any]) -> Envelope[Any]:
        envelope = self._envelope(self.whole_object, choices)
        envelope.usage, envelope.timings = self._usage(), self._generation.timings()
        return envelope

    def start(self) -> Iterable[bytes]:
        return ()

    def write(self, index: int, events: list[Event], last: bool) -> Iterable[bytes]:
        if isinstance(events[0], PromptProgress):
            report = self.chunk([self.empty_delta(index)])
            report.prompt_progress = events[0]
            return [data_event(report)]
        chunks = [self.chunk([choice]) for choice in self.deltas(index, events)]
        if self._always_timed and chunks:
            chunks[-1].timings = self._generation.timings()
        if not last:
            return map(data_event, chunks)
        if self._usage_apart:  # only a client that asked is ready for a chunk with no choices
            chunks.append(self.chunk([]))
        if self._send_usage:
            chunks[-1].usage = self._usage()
        chunks[-1].timings = self._generation.timings()
        return [*map(data_event, chunks), DONE]

    def fail(self, error: RequestError) -> Iterable[bytes]:
        return data_event(openai_error(error)), DONE

    def chunk(self, choices: list[ChoiceT]) -> Envelope[ChoiceT]:
        chunk = self._envelope(self.chunk_object, choices)
        if self._send_usage:
            chunk.usage = None
        return chunk

    def _envelope(self, kind: str, choices: list[ChoiceT]) -> Envelope[ChoiceT]:
        generation = self._generation
        return Envelope(generation.id, kind, generation.created, self._model, generation.fingerprint, choices)

    def _usage(self) -> CompletionUsage:
        usage = self._generation.usage()
        return CompletionUsage(
            usage.prompt,
            usage.completion,
            usage.prompt + usage.completion,
            PromptDetails(usage.cached, usage.from_disk),
            CompletionDetails(usage.reasoning),
        )
