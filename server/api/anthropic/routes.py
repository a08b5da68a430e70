"""/v1/messages and /v1/messages/count_tokens."""

from __future__ import annotations

import asyncio
import math

from fastapi import Response
from msgspec import Struct

from ...chat.generation import Generation
from ...chat.grammar.trial import run_with_trials
from ...serving.served_model import ServedModel
from ..fields import first_given
from ..router import Router
from ..wire import json_response, new_id, stream_response, write_unstreamed
from .reply import AnthropicMessage, MessageWriter
from .request import CountBody, MessagesBody, chat_request


class TokenCount(Struct):
    input_tokens: int


def add_routes(router: Router) -> None:
    @router.post("/v1/messages", MessagesBody, AnthropicMessage, streams=True)
    async def create_message(served: ServedModel, body: MessagesBody) -> Response:
        """The assistant's next turn, in Anthropic's dialect."""
        settings, limit = served.service.settings, None if body.max_tokens < 0 else body.max_tokens
        prefill, sees = settings.prefill_assistant, served.service.sees
        work = await run_with_trials(lambda: served.model.chat(chat_request(body, limit, prefill, sees)))
        generation = Generation(served.service, new_id("msg_"), work)
        context_bound = work.jobs[0].max_tokens < first_given(limit, settings.max_tokens, math.inf)
        writer = MessageWriter(generation, first_given(body.model, settings.alias), context_bound)
        if body.stream:
            return stream_response(generation, writer, writer.heartbeat)
        await write_unstreamed(generation, writer)
        return json_response(writer.message)

    @router.post("/v1/messages/count_tokens", CountBody, TokenCount)
    async def count_tokens(served: ServedModel, body: CountBody) -> Response:
        """How many tokens the same request's prompt would have."""
        prefill, sees = served.service.settings.prefill_assistant, served.service.sees
        count = await asyncio.to_thread(
            lambda: served.model.count_chat(chat_request(body, None, prefill, sees))
        )
        return json_response(TokenCount(count))
