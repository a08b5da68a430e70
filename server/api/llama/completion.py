"""/completion."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from fastapi import Response

from ...chat.generation import Generation
from ...chat.grammar.trial import run_with_trials
from ...chat.jobs import Work
from ...chat.model import ChatModel
from ...chat.request import CompletionRequest
from ...serving.served_model import ServedModel
from ..prompts import Prompts, read_prompts
from ..router import Router
from ..wire import json_response, new_id, stream_response
from .decoder import TokenDecoder
from .reply import NativeChoice, NativeResult, NativeWriter
from .request import NativeFields, native_options

NativeResults = NativeResult | list[NativeResult]


class NativeCompletionBody(NativeFields, kw_only=True):
    prompt: Prompts


async def answer(model: ChatModel, body: NativeFields, make_work: Callable[[], Work]) -> Response:
    """One result is sent as it is, and several as a list."""
    service = model.service

    def prepare() -> tuple[Work, list[NativeChoice]]:
        work, spell = make_work(), service.tokenizer.token_bytes
        prompts = [
            b"".join(map(spell, job.prompt)).decode(errors="replace") for job in work.jobs[:: work.choices]
        ]
        return work, [
            NativeChoice(job, prompts[index // work.choices]) for index, job in enumerate(work.jobs)
        ]

    work, choices = await run_with_trials(prepare)
    work = replace(work, stop_indent=body.n_indent or 0)
    decoders = [TokenDecoder(decoder, work.stop_indent) for decoder in work.decoders]
    generation = Generation(service, new_id("cmpl-"), work, body.wants_progress, decoders)
    reply = NativeWriter(service, generation, body, choices)
    if body.stream:
        return stream_response(generation, reply)
    results = [reply.whole(index, events) for index, events in enumerate(await generation.collect())]
    return json_response(results if len(results) > 1 else results[0])


def add_routes(router: Router) -> None:
    @router.post("/completion", NativeCompletionBody, NativeResults, streams=True, aliases=("/completions",))
    async def complete(served: ServedModel, body: NativeCompletionBody) -> Response:
        """Continues prompts as they stand, in llama-server's dialect."""

        def work() -> Work:
            options = native_options(served.model, body)
            prompts = read_prompts(served.model, body.prompt, "prompt", special=True, mixed=True)
            return served.model.complete(CompletionRequest(prompts=prompts, options=options))

        return await answer(served.model, body, work)
