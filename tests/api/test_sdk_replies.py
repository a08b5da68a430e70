"""Replies and stream events, checked against the installed SDKs' types, and the events of a quiet stream."""

import pytest
from anthropic.types import Message, RawMessageStreamEvent
from anthropic.types.beta import BetaMessage, BetaRawMessageStreamEvent
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from samebit.engine.protocol import Output
from samebit.server.chat import generation
from tests.api.hosting import CHAT, MESSAGES, RESPONSES
from tests.chat.conversations import HELLO, STRING, obj, tool, written

OWN = [("read", {"path": "a"}), ("note", {"input": "b"})]
BUILT_IN = [
    ("shell", {"commands": ["ls"]}),
    ("local_shell", {"command": ["ls"]}),
    ("apply_patch", {"type": "create_file", "path": "a", "diff": "+b"}),
    ("tool_search", {"query": "c"}),
]
RESPONSE_TOOLS = [
    {"type": "function", "name": "read", "parameters": obj(path=STRING), "strict": False},
    {"type": "custom", "name": "note"},
    *({"type": name} for name, _ in BUILT_IN[:3]),
    {"type": "tool_search", "execution": "client"},
]
DIALECTS = {
    CHAT: (
        {"messages": HELLO, "tools": [tool("read", obj(path=STRING))], "logprobs": True},
        OWN[:1],
        [(ChatCompletion, ChatCompletionChunk)],
    ),
    RESPONSES: (
        {"input": HELLO, "tools": RESPONSE_TOOLS, "top_logprobs": 1, "truncation": "auto"},
        OWN + BUILT_IN,
        [(Response, ResponseStreamEvent)],
    ),
    MESSAGES: (
        {"messages": HELLO, "tools": [{"type": "bash_20250124"}], "thinking": {"type": "adaptive"}},
        [("bash", {"command": "ls"})],
        [(Message, RawMessageStreamEvent), (BetaMessage, BetaRawMessageStreamEvent)],
    ),
}


@pytest.fixture
def slow(host, monkeypatch):
    """The prompt takes several heartbeats."""
    monkeypatch.setattr(generation, "HEARTBEAT_SECONDS", 0.01)
    host.script.delay = 0.3
    return host


@pytest.mark.parametrize("limit", [2, 9, 60, 5000])
@pytest.mark.parametrize("path", DIALECTS)
def test_replies_fit_the_types(host, path, limit):
    body, calls, types = DIALECTS[path]
    host.say(*[f"Hm.</think>Text.{written('xml', *calls)}"] * 2)
    body = body | {"max_tokens": limit, "max_output_tokens": limit}
    whole, events = host.post(path, **body), host.stream(path, **body)
    for reply_type, event_type in types:
        reply_type.model_validate(whole)
        adapter = TypeAdapter(event_type)
        for event in events:
            if event not in ("[DONE]", {"type": "ping"}):  # the SDKs read these before they parse
                adapter.validate_python(event)
    if path == RESPONSES and limit == 5000:
        assert len({item["type"] for item in whole["output"]}) == 8


def test_a_failure_fits_the_type(host):
    host.say([Output(0, finish="error", error="broken")])
    last = TypeAdapter(ResponseStreamEvent).validate_python(host.stream(RESPONSES, input="a")[-1])
    assert (last.type, last.response.error.code) == ("response.failed", "server_error")


def test_a_long_prompt_gets_message_start_and_pings(slow):
    names = [event["type"] for event in slow.stream(MESSAGES, messages=HELLO, max_tokens=9)]
    assert names[:3] == ["message_start", "ping", "ping"] and names.count("message_start") == 1
    with slow.anthropic.messages.stream(model="m", messages=HELLO, max_tokens=9) as stream:
        usage = stream.get_final_message().usage
    assert (usage.input_tokens, usage.cache_read_input_tokens) == (len(slow.job.prompt) - 3, 3)


def test_a_long_prompt_gets_response_in_progress(slow):
    with slow.openai.responses.stream(model="m", input="a", reasoning={"effort": "none"}) as stream:
        events = list(stream)
    assert [event.type for event in events[:4]] == ["response.created", *["response.in_progress"] * 3]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert events[-1].response.output_text == "Hello."


def test_progress_comes_where_it_is_asked_for(host):
    def reports(**body):
        return [event for event in host.stream(RESPONSES, input="a", **body) if "prompt_progress" in event]

    assert not reports()
    last = reports(return_progress=True)[-1]
    progress, total = last["prompt_progress"], len(host.job.prompt)
    assert last["type"] == "response.in_progress"
    assert (progress["total"], progress["cache"], progress["processed"]) == (total, 3, total)


def test_timings_come_with_each_delta_where_they_are_asked_for(host):
    for asked in (False, True):
        events = host.stream(RESPONSES, input="a", timings_per_token=asked)
        assert {"timings" in event for event in events if event["type"].endswith(".delta")} == {asked}
