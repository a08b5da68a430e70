"""Builds a response from events, and the stream that describes it."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator

from msgspec import UNSET

from ...chat.errors import RequestError
from ...chat.events import Arguments, CallStart, Event, Finished, Logprobs, PromptProgress, Reasoning, Text
from ...chat.generation import Generation
from ...chat.json_text import parse_arguments, parse_json
from ..errors import openai_error
from ..lobbies import ResponsesLobby
from ..openai.client_tools import CLIENT_TOOLS
from ..openai.logprobs import TokenLogprob, token_logprob
from ..openai.tools import OpenAIToolbox, Origin, custom_input
from ..wire import named_event, new_id
from .objects import (
    CLIENT_CALLS,
    CustomCallItem,
    FunctionCallItem,
    MessageItem,
    OutputItem,
    OutputText,
    ReasoningItem,
    ReasoningText,
    ResponseObject,
    ResponseUsage,
    Status,
)


class ResponseWriter:
    """A plain reply is the response that is left when its stream has been written."""

    def __init__(
        self,
        generation: Generation,
        response: ResponseObject,
        toolbox: OpenAIToolbox,
        on_finish: Callable[[], None],
        prewarm: bool,
        timed: bool,
        lobby: ResponsesLobby | None = None,
    ) -> None:
        """`on_finish` is called before the last event, so that a client can follow on at once."""
        self._generation = generation
        self._response = response
        self._toolbox = toolbox
        self._on_finish = on_finish
        self._prewarm = prewarm  # no output was asked for
        self._timed = timed  # each delta has the timings so far
        self._opened = lobby is not None  # while the model loaded
        self._numbers = lobby.numbers if lobby else itertools.count()
        self._open: OutputItem | None = None
        self._held: str | None = None  # the built-in tool whose call is being written
        self._pieces: list[str] = []
        self._logprobs: list[TokenLogprob] = []

    def start(self) -> Iterator[bytes]:
        if not self._opened:
            yield self._event("created", response=self._response)
        yield self.heartbeat()

    def heartbeat(self) -> bytes:
        return self._event("in_progress", response=self._response)

    def write(self, index: int, events: list[Event], last: bool) -> Iterator[bytes]:
        scores = [token_logprob(t) for event in events if isinstance(event, Logprobs) for t in event.tokens]
        self._logprobs += scores
        for event in events:
            match event:
                case Text(text):
                    if not isinstance(self._open, MessageItem):
                        yield from self._start_item(MessageItem(new_id("msg_")))
                    self._pieces.append(text)
                    yield self._about_item("output_text.delta", content_index=0, delta=text, logprobs=scores)
                    scores = []
                case Reasoning(text):
                    if not isinstance(self._open, ReasoningItem):
                        yield from self._start_item(ReasoningItem(new_id("rs_")))
                    self._pieces.append(text)
                    yield self._about_item("reasoning_text.delta", content_index=0, delta=text)
                case CallStart(name):
                    yield from self._start_call(self._toolbox.origin(name))
                case Arguments(text):
                    self._pieces.append(text)
                    if isinstance(self._open, FunctionCallItem):
                        yield self._about_item("function_call_arguments.delta", delta=text)
                case PromptProgress():
                    yield self._event("in_progress", response=self._response, prompt_progress=event)
                case Finished(reason):
                    yield from self._finish(
                        "incomplete" if reason == "length" and not self._prewarm else "completed"
                    )

    def fail(self, error: RequestError) -> Iterator[bytes]:
        detail = openai_error(error).error
        code = "server_error" if error.status >= 500 else "invalid_prompt"
        self._response.status, self._response.error = "failed", {"code": code, "message": detail.message}
        yield self._event("failed", response=self._response)

    def _start_call(self, origin: Origin) -> Iterator[bytes]:
        named = new_id("call_"), origin.name, origin.namespace or UNSET
        if origin.kind in CLIENT_CALLS:
            yield from self._end_item("completed")
            self._held = origin.kind
        elif origin.custom:
            yield from self._start_item(CustomCallItem(new_id("ctc_"), *named))
        else:
            call = FunctionCallItem(new_id("fc_"), *named)
            call.encrypted_function_args = [] if self._toolbox.wants_encryption(origin) else UNSET
            yield from self._start_item(call)

    def _whole_call(self, kind: str, arguments: str) -> Iterator[bytes]:
        tool, (item_type, prefix) = CLIENT_TOOLS[kind], CLIENT_CALLS[kind]
        item, index = item_type(new_id(prefix), new_id("call_")), len(self._response.output)
        payload = tool.payload(parse_arguments(arguments))
        commands = payload["commands"] if kind == "shell" else []
        setattr(item, tool.field, payload | {"commands": []} if commands else payload)
        yield self._event("output_item.added", output_index=index, item=item)
        for number, command in enumerate(commands):
            place = {"output_index": index, "command_index": number}
            yield self._event("shell_call_command.added", **place, command="")
            yield self._event("shell_call_command.delta", **place, delta=command)
            yield self._event("shell_call_command.done", **place, command=command)
        setattr(item, tool.field, payload)
        item.status = "completed"
        yield self._event("output_item.done", output_index=index, item=item)
        self._response.output.append(item)

    def _start_item(self, item: OutputItem) -> Iterator[bytes]:
        yield from self._end_item("completed")
        self._open = item
        yield self._event("output_item.added", output_index=len(self._response.output), item=item)
        if isinstance(item, MessageItem | ReasoningItem):
            part = OutputText() if isinstance(item, MessageItem) else ReasoningText()
            yield self._about_item("content_part.added", content_index=0, part=part)

    def _end_item(self, status: Status) -> Iterator[bytes]:
        text = "".join(self._pieces)
        # A command or a patch that was cut off is left out, since a client would run what there is of it.
        if self._held and (status == "completed" or _is_json(text)):
            yield from self._whole_call(self._held, text)
        elif self._open:
            yield from self._close(self._open, text, status)
        self._open, self._held, self._pieces = None, None, []

    def _close(self, item: OutputItem, text: str, status: Status) -> Iterator[bytes]:
        item.status = status
        if isinstance(item, MessageItem):
            item.content, self._logprobs = [OutputText(text, logprobs=self._logprobs)], []
            yield self._about_item(
                "output_text.done", content_index=0, text=text, logprobs=item.content[0].logprobs
            )
        elif isinstance(item, ReasoningItem):
            item.content = [ReasoningText(text)]
            yield self._about_item("reasoning_text.done", content_index=0, text=text)
        elif isinstance(item, FunctionCallItem):
            item.arguments = text
            yield self._about_item("function_call_arguments.done", name=item.name, arguments=text)
        elif isinstance(item, CustomCallItem):
            item.input = custom_input(text)
            yield self._about_item("custom_tool_call_input.delta", delta=item.input)
            yield self._about_item("custom_tool_call_input.done", input=item.input)
        if isinstance(item, MessageItem | ReasoningItem):
            yield self._about_item("content_part.done", content_index=0, part=item.content[0])
        yield self._event("output_item.done", output_index=len(self._response.output), item=item)
        self._response.output.append(item)

    def _finish(self, status: Status) -> Iterator[bytes]:
        yield from self._end_item(status)
        if not self._response.output and not self._prewarm:
            yield from self._start_item(MessageItem(new_id("msg_")))
            yield from self._end_item(status)
        response, usage = self._response, self._generation.usage()
        response.status, response.timings = status, self._generation.timings()
        if status == "incomplete":
            response.incomplete_details = {"reason": "max_output_tokens"}
        else:
            response.completed_at = int(time.time())
        from_disk = {"disk_tokens": usage.from_disk} if usage.from_disk else {}
        response.usage = ResponseUsage(
            input_tokens=usage.prompt,
            input_tokens_details={"cached_tokens": usage.cached, "cache_write_tokens": 0, **from_disk},
            output_tokens=usage.completion,
            output_tokens_details={"reasoning_tokens": usage.reasoning},
            total_tokens=usage.prompt + usage.completion,
        )
        self._on_finish()
        yield self._event(status, response=response, timings=response.timings)

    def _about_item(self, name: str, /, **fields: object) -> bytes:
        assert self._open
        return self._event(name, item_id=self._open.id, output_index=len(self._response.output), **fields)

    def _event(self, name: str, /, **fields: object) -> bytes:
        name = f"response.{name}"
        if self._timed and name.endswith(".delta"):
            fields["timings"] = self._generation.timings()
        return named_event(name, {"type": name, "sequence_number": next(self._numbers), **fields})


def _is_json(text: str) -> bool:
    try:
        parse_json(text)
    except ValueError:
        return False
    return True
