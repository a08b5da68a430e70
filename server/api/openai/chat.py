"""/v1/chat/completions."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

from fastapi import Response
from msgspec import UNSET, Struct, UnsetType

from ...chat.events import Arguments, CallStart, Event, Finished, Logprobs, Reasoning, Text
from ...chat.generation import Generation
from ...chat.grammar.trial import run_with_trials
from ...chat.jobs import Work
from ...chat.request import ChatRequest
from ...serving.served_model import ServedModel
from ...serving.service import Service
from ...settings import Settings
from ..router import Router
from ..wire import data_event, json_response, new_id, stream_response
from .chat_request import ChatBody, chat_request
from .common import CompletionWriter, Envelope, finish_reason
from .logprobs import TokenLogprob, token_logprob
from .tools import OpenAIToolbox, Origin, custom_input


class ChatCall(Struct, omit_defaults=True):
    id: str
    type: Literal["function", "custom"]
    function: dict[str, str] | None = None
    custom: dict[str, str] | None = None


class AssistantMessage(Struct):
    role: Literal["assistant"]
    content: str | None
    refusal: None = None
    reasoning_content: str | UnsetType = UNSET
    tool_calls: list[ChatCall] | UnsetType = UNSET


class ChatLogprobs(Struct):
    content: list[TokenLogprob]
    refusal: None = None


class ChatChoice(Struct):
    index: int
    message: AssistantMessage
    logprobs: ChatLogprobs | None
    finish_reason: str


class ChatCompletion(Envelope[ChatChoice]):
    pass


class ChunkChoice(Struct):
    index: int
    delta: dict[str, Any]
    logprobs: ChatLogprobs | None = None
    finish_reason: str | None = None


class ChatTokenCount(Struct):
    object: Literal["response.input_tokens"]
    input_tokens: int


def translate(body: ChatBody, service: Service) -> tuple[ChatRequest, OpenAIToolbox]:
    """llama-server continues a final assistant message without being asked to.

    It refuses two in a row. They are answered here, as finished turns, which released clients rely on.
    """
    settings = service.settings
    request, toolbox = chat_request(body, service.sees)
    *earlier, last = request.messages
    prefills = settings.llama_mode and settings.prefill_assistant and body.continue_final_message is None
    follows_assistant = earlier and earlier[-1].role == "assistant"
    if prefills and last.role == "assistant" and not last.tool_calls and not follows_assistant:
        request = replace(request, ending="continue")
    return request, toolbox


def _call(origin: Origin, arguments: str) -> ChatCall:
    named = {"name": origin.name} | ({"namespace": origin.namespace} if origin.namespace else {})
    if origin.custom:
        return ChatCall(new_id("call_"), "custom", custom=named | {"input": custom_input(arguments)})
    return ChatCall(new_id("call_"), "function", function=named | {"arguments": arguments})


def _choice(index: int, events: list[Event], toolbox: OpenAIToolbox, scored: bool) -> ChatChoice:
    content, reasoning, reason = [], [], ""
    calls: list[tuple[str, list[str]]] = []
    logprobs = ChatLogprobs([])
    for event in events:
        match event:
            case Text(text):
                content.append(text)
            case Reasoning(text):
                reasoning.append(text)
            case CallStart(name):
                calls.append((name, []))
            case Arguments(text):
                calls[-1][1].append(text)
            case Logprobs(tokens):
                logprobs.content += map(token_logprob, tokens)
            case Finished():
                reason = finish_reason(event)
    message = AssistantMessage(
        role="assistant",
        content="".join(content) or (None if calls else ""),
        reasoning_content="".join(reasoning) or UNSET,
        tool_calls=[_call(toolbox.origin(name), "".join(pieces)) for name, pieces in calls] or UNSET,
    )
    return ChatChoice(index, message, logprobs if scored else None, reason)


@dataclass
class CallsSoFar:
    count: int = 0
    custom_arguments: list[str] | None = None  # a custom tool's input is sent once it is whole


class ChatWriter(CompletionWriter[ChunkChoice]):
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def __init__(
        self, generation: Generation, body: ChatBody, settings: Settings, toolbox: OpenAIToolbox
    ) -> None:
        super().__init__(generation, body, settings)
        self._toolbox = toolbox
        self._opening = {"role": "assistant", "content": None if settings.llama_mode else ""}
        self._calls = [CallsSoFar() for _ in range(body.n or 1)]

    def start(self) -> Iterable[bytes]:
        for index in range(len(self._calls)):
            yield data_event(self.chunk([ChunkChoice(index, self._opening)]))

    def empty_delta(self, index: int) -> ChunkChoice:
        return ChunkChoice(index, {})

    def deltas(self, index: int, events: list[Event]) -> list[ChunkChoice]:
        calls = self._calls[index]
        choices: list[ChunkChoice] = []

        def add_to_call(fields: dict[str, Any]) -> None:
            choices.append(ChunkChoice(index, {"tool_calls": [{"index": calls.count - 1, **fields}]}))

        for event in events:
            if calls.custom_arguments is not None and isinstance(event, CallStart | Finished):
                add_to_call({"custom": {"input": custom_input("".join(calls.custom_arguments))}})
                calls.custom_arguments = None
            match event:
                case Text(text):
                    choices.append(ChunkChoice(index, {"content": text}))
                case Reasoning(text):
                    choices.append(ChunkChoice(index, {"reasoning_content": text}))
                case CallStart(name):
                    call = _call(self._toolbox.origin(name), "")
                    calls.count += 1
                    calls.custom_arguments = [] if call.custom else None
                    add_to_call({"id": call.id, "type": call.type, call.type: call.custom or call.function})
                case Arguments(text) if calls.custom_arguments is not None:
                    calls.custom_arguments.append(text)
                case Arguments(text):
                    add_to_call({"function": {"arguments": text}})
                case Logprobs(tokens):
                    choices = choices or [ChunkChoice(index, {})]
                    choices[-1].logprobs = ChatLogprobs(list(map(token_logprob, tokens)))
                case Finished():
                    choices.append(ChunkChoice(index, {}, finish_reason=finish_reason(event)))
        return choices


def add_routes(router: Router) -> None:
    @router.post(
        "/v1/chat/completions", ChatBody, ChatCompletion, streams=True, aliases=("/chat/completions",)
    )
    async def create_chat_completion(served: ServedModel, body: ChatBody) -> Response:
        """The assistant's next turn in a conversation."""

        def prepare() -> tuple[Work, OpenAIToolbox]:
            request, toolbox = translate(body, served.service)
            return served.model.chat(request), toolbox

        work, toolbox = await run_with_trials(prepare)
        generation = Generation(served.service, new_id("chatcmpl-"), work, body.wants_progress)
        reply = ChatWriter(generation, body, served.service.settings, toolbox)
        if body.stream:
            return stream_response(generation, reply)
        scored = bool(body.logprobs or body.top_logprobs)
        choices = await generation.collect()
        return json_response(
            reply.whole([_choice(n, events, toolbox, scored) for n, events in enumerate(choices)])
        )

    @router.post(
        "/v1/chat/completions/input_tokens",
        ChatBody,
        ChatTokenCount,
        aliases=("/chat/completions/input_tokens",),
    )
    async def count_chat_tokens(served: ServedModel, body: ChatBody) -> Response:
        """How many tokens the same request's prompt would have."""
        count = await asyncio.to_thread(lambda: served.model.count_chat(translate(body, served.service)[0]))
        return json_response(ChatTokenCount("response.input_tokens", count))
