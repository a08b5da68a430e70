"""/v1/completions."""

from __future__ import annotations

from fastapi import Response
from msgspec import Struct

from ...chat.errors import RequestError
from ...chat.events import Event, Finished, Logprobs, ScoredToken, Text
from ...chat.generation import Generation
from ...chat.grammar.trial import run_with_trials
from ...chat.infill import between
from ...chat.model import ChatModel
from ...chat.request import CompletionRequest
from ...serving.served_model import ServedModel
from ...settings import Settings
from ..fields import Positive, TopLogprobs, first_given
from ..prompts import Prompts, read_prompts
from ..router import Router
from ..wire import json_response, new_id, stream_response
from .common import CompletionFields, CompletionWriter, Envelope, TokenLimit, finish_reason, until_the_end
from .logprobs import finite


class CompletionBody(CompletionFields, kw_only=True):
    prompt: Prompts
    max_tokens: TokenLimit | None = None
    max_completion_tokens: TokenLimit | None = None
    logprobs: TopLogprobs | None = None
    echo: bool | None = None
    suffix: str | None = None
    best_of: Positive | None = None


class TextLogprobs(Struct):
    tokens: list[str]
    token_logprobs: list[float | None]
    top_logprobs: list[dict[str, float] | None]
    text_offset: list[int]


class TextChoice(Struct):
    index: int
    text: str
    logprobs: TextLogprobs | None
    finish_reason: str | None


class Completion(Envelope[TextChoice]):
    pass


def _label(text: bytes) -> str:
    """Part of a character is spelt out, so that different tokens have different labels."""
    try:
        return text.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in text)


def _top(token: ScoredToken) -> dict[str, float] | None:
    if token.logprob is None:
        return None
    top: dict[str, float] = {}
    for other in token.top:
        top.setdefault(_label(other.text), finite(other.logprob))
    if token.text:
        top.setdefault(_label(token.text), finite(token.logprob))
    return top


def _choice(index: int, events: list[Event], scored: bool) -> TextChoice:
    choice = TextChoice(index, "".join(event.text for event in events if type(event) is Text), None, None)
    if scored:
        tokens = [token for event in events if isinstance(event, Logprobs) for token in event.tokens]
        choice.logprobs = TextLogprobs(
            [_label(token.text) for token in tokens],
            [None if token.logprob is None else finite(token.logprob) for token in tokens],
            list(map(_top, tokens)),
            [token.offset for token in tokens],
        )
    if isinstance(events[-1], Finished):
        choice.finish_reason = finish_reason(events[-1])
    return choice


class TextWriter(CompletionWriter[TextChoice]):
    whole_object = chunk_object = "text_completion"

    def __init__(self, generation: Generation, body: CompletionBody, settings: Settings) -> None:
        super().__init__(generation, body, settings)
        self._scored = body.logprobs is not None

    def deltas(self, index: int, events: list[Event]) -> list[TextChoice]:
        return [_choice(index, events, self._scored)]

    def empty_delta(self, index: int) -> TextChoice:
        return TextChoice(index, "", None, None)


def _request(model: ChatModel, body: CompletionBody) -> CompletionRequest:
    if (body.best_of or 1) > (body.n or 1):
        raise RequestError("more than n is not supported; ask for n choices with logprobs", "best_of")
    if body.suffix and body.echo:
        raise RequestError("this cannot be combined with echo", "suffix")
    llama_mode = model.service.settings.llama_mode
    max_tokens = first_given(body.max_completion_tokens, body.max_tokens)
    options = body.completion_options(max_tokens, body.logprobs)
    if llama_mode or first_given(body.n_predict, max_tokens) is not None:
        options = until_the_end(options, model.service)
    prompts = read_prompts(model, body.prompt, "prompt", special=not body.suffix, mixed=llama_mode)
    if body.suffix:
        prompts = list(between(model, prompts, body.suffix))
    return CompletionRequest(prompts=prompts, options=options, echo=bool(body.echo))


def add_routes(router: Router) -> None:
    @router.post("/v1/completions", CompletionBody, Completion, streams=True)
    async def create_completion(served: ServedModel, body: CompletionBody) -> Response:
        """Continues prompts as they stand, with no template."""
        work = await run_with_trials(lambda: served.model.complete(_request(served.model, body)))
        generation = Generation(served.service, new_id("cmpl-"), work, body.wants_progress)
        reply = TextWriter(generation, body, served.service.settings)
        if body.stream:
            return stream_response(generation, reply)
        scored = body.logprobs is not None
        choices = await generation.collect()
        return json_response(reply.whole([_choice(n, events, scored) for n, events in enumerate(choices)]))
