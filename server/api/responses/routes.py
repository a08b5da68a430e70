"""/v1/responses."""

from __future__ import annotations

import asyncio
from typing import Any

import msgspec
from fastapi import Response
from msgspec import UNSET

from ...chat.errors import RequestError
from ...chat.generation import Generation
from ...chat.grammar.trial import run_with_trials
from ...chat.jobs import Work
from ...chat.model import ChatModel
from ...chat.request import ChatRequest
from ...serving.served_model import ServedModel
from ...settings import Settings
from ..fields import first_given
from ..lobbies import ResponsesLobby, leave_lobby
from ..openai.tools import OpenAIToolbox
from ..router import Router
from ..wire import encode, json_response, new_id, stream_response, write_unstreamed
from .items import Item
from .objects import DeletedResponse, InputTokens, ResponseObject
from .reply import ResponseWriter
from .request import ResponseBody, chat_request, input_items
from .store import ResponseStore, StoredResponse
from .truncation import truncated


def _opening(
    generation: Generation, body: ResponseBody, settings: Settings, effort: str | None
) -> ResponseObject:
    """A response before any output, which repeats much of its request."""
    format: Any = msgspec.to_builtins(body.text and body.text.format) or {"type": "text"}
    return ResponseObject(
        id=generation.id,
        created_at=generation.created,
        # Lemonade takes this key for a failure even when it is null, and llama-server has none.
        error=UNSET if settings.llama_mode else None,
        model=first_given(body.model, settings.alias),
        instructions=body.instructions,
        previous_response_id=body.previous_response_id,
        max_output_tokens=body.max_output_tokens,
        temperature=first_given(body.temperature, settings.sampling.temperature),
        top_p=first_given(body.top_p, settings.sampling.top_p),
        tools=body.tools or [],
        tool_choice=body.tool_choice or "auto",
        parallel_tool_calls=body.parallel_tool_calls is not False,
        text={"format": format},
        reasoning={"effort": effort, "summary": None},
        truncation="auto" if body.truncates else "disabled",
        store=body.store is not False,
        metadata=body.metadata or {},
        system_fingerprint=generation.fingerprint,
    )


def add_routes(router: Router) -> None:
    store = ResponseStore()

    def find(response_id: str, param: str, code: str, status: int = 404) -> StoredResponse:
        if stored := store.get(response_id):
            return stored
        reason = f"response {response_id[:80]!r} was not found: it is unknown, was not stored, or has expired"
        raise RequestError(reason, param, code=code, status=status)

    def followed(body: ResponseBody) -> StoredResponse | None:
        if not body.previous_response_id:
            return None
        return find(body.previous_response_id, "previous_response_id", "previous_response_not_found", 400)

    def translate(
        model: ChatModel, body: ResponseBody, earlier: StoredResponse | None
    ) -> tuple[ChatRequest, OpenAIToolbox, list[Item]]:
        own = input_items(body, store.item)
        request, toolbox = chat_request(body, earlier.items() if earlier else [], own, model.service.sees)
        return truncated(request, model) if body.truncates else request, toolbox, own

    @router.post(
        "/v1/responses/input_tokens", ResponseBody, InputTokens, aliases=("/responses/input_tokens",)
    )
    async def count_input_tokens(served: ServedModel, body: ResponseBody) -> Response:
        """How many tokens the same request's prompt would have."""
        earlier = followed(body)
        count = await asyncio.to_thread(
            lambda: served.model.count_chat(translate(served.model, body, earlier)[0])
        )
        return json_response(InputTokens(count))

    @router.post("/v1/responses", ResponseBody, ResponseObject, streams=True, aliases=("/responses",))
    async def create_response(served: ServedModel, body: ResponseBody) -> Response:
        """The assistant's next items, after the input and any stored response that it follows."""
        earlier = followed(body)

        def prepare() -> tuple[Work, OpenAIToolbox, bytes, str | None]:
            request, toolbox, own = translate(served.model, body, earlier)
            return served.model.chat(request), toolbox, encode(own), request.thinking.effort

        work, toolbox, items, effort = await run_with_trials(prepare)
        progress = bool(body.stream and body.return_progress)
        lobby = left if isinstance(left := leave_lobby.get()(), ResponsesLobby) else None
        generation = Generation(served.service, lobby.id if lobby else new_id("resp_"), work, progress)
        response = _opening(generation, body, served.service.settings, effort)

        def keep() -> None:
            if response.store:
                store.put(response.id, encode(response), earlier, items, response.output)

        writer = ResponseWriter(
            generation, response, toolbox, keep, body.prewarms, bool(body.timings_per_token), lobby
        )
        if body.stream:
            return stream_response(generation, writer, writer.heartbeat)
        await write_unstreamed(generation, writer)
        return json_response(response)

    @router.route("GET", "/v1/responses/{response_id}", ResponseObject)
    async def get_response(response_id: str) -> Response:
        """A stored response."""
        stored = find(response_id, "response_id", "response_not_found")
        return Response(stored.response, media_type="application/json")

    @router.route("DELETE", "/v1/responses/{response_id}", DeletedResponse)
    async def delete_response(response_id: str) -> Response:
        """Forgets a stored response."""
        find(response_id, "response_id", "response_not_found")
        store.delete(response_id)
        return json_response(DeletedResponse(response_id))
