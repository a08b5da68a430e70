"""/v1/responses, with a scripted token source."""

import json

import openai
import pydantic
import pytest

from samebit.server.api.responses.store import ENTRY_OVERHEAD, ResponseStore
from tests.api.hosting import CHAT, RESPONSES
from tests.chat.conversations import HELLO, STRING, WEATHER, call, msg, obj, written

PARIS = ("weather", {"city": "Paris", "days": 2})
TOOLS = [{"type": "function", **WEATHER["function"], "strict": False}]
CALLING = f"Plan.\n</think>\n\nLooking.\n\n{written('xml', PARIS)}"
NO_THOUGHT = {"reasoning": {"effort": "none"}}


def without_ids(response):
    return [item.model_dump(exclude={"id", "call_id"}) for item in response.output]


def test_items_and_their_events(host):
    host.say(CALLING, CALLING)
    whole = host.openai.responses.create(model="m", input="Weather?", tools=TOOLS)
    thought, message, function = whole.output
    assert (thought.content[0].text, whole.output_text, whole.status) == ("Plan.", "Looking.", "completed")
    assert (function.name, json.loads(function.arguments), message.status) == (*PARIS, "completed")
    assert (whole.usage.input_tokens, whole.usage.input_tokens_details.cached_tokens) == (
        len(host.job.prompt),
        3,
    )

    seen = list(host.openai.responses.create(model="m", input="Weather?", tools=TOOLS, stream=True))
    assert [event.sequence_number for event in seen] == list(range(len(seen)))
    names = [event.type.removeprefix("response.") for event in seen]
    assert [name for at, name in enumerate(names) if name != names[at - 1]] == [
        *("created", "in_progress"),
        *("output_item.added", "content_part.added", "reasoning_text.delta", "reasoning_text.done"),
        *("content_part.done", "output_item.done"),
        *("output_item.added", "content_part.added", "output_text.delta", "output_text.done"),
        *("content_part.done", "output_item.done"),
        *("output_item.added", "function_call_arguments.delta", "function_call_arguments.done"),
        *("output_item.done", "completed"),
    ]
    final = seen[-1].response
    assert without_ids(final) == without_ids(whole)
    for index, text in enumerate(["Plan.", "Looking.", function.arguments]):
        deltas = [event for event in seen if event.type.endswith(".delta") and event.output_index == index]
        assert "".join(event.delta for event in deltas) == text
        assert {event.item_id for event in deltas} == {final.output[index].id}


def test_a_history_of_items_is_the_same_prompt_as_a_chat(host):
    host.say(CALLING)
    first = host.openai.responses.create(model="m", instructions="Old rules.", input="Weather?", tools=TOOLS)
    result = {"type": "function_call_output", "call_id": first.output[-1].call_id, "output": "Sunny."}
    question = {"role": "user", "content": [{"type": "input_text", "text": "Weather?"}]}
    shared = {"instructions": "Rules.", "tools": TOOLS}
    host.post(RESPONSES, input=[question, *(item.model_dump() for item in first.output), result], **shared)
    host.post(RESPONSES, input=[result], previous_response_id=first.id, **shared)
    references = [{"type": "item_reference", "id": item.id} for item in first.output]
    host.post(RESPONSES, input=[question, *references, result], **shared)
    turn = msg("assistant", "Looking.", reasoning_content="Plan.", tool_calls=[call(*PARIS)])
    function = {key: WEATHER["function"][key] for key in ("name", "description", "parameters")}
    messages = [msg("system", "Rules."), msg("user", "Weather?"), turn, msg("tool", "Sunny.")]
    host.post(CHAT, messages=messages, tools=[{"type": "function", "function": function}])
    assert [job.prompt for job in host.script.jobs[1:]] == [host.job.prompt] * 4


def test_stored_responses(host):
    first = host.openai.responses.create(model="m", input="One.", **NO_THOUGHT)
    second = host.stream(RESPONSES, input="Two.", previous_response_id=first.id, **NO_THOUGHT)[-1]["response"]
    assert host.openai.responses.retrieve(first.id) == first and second["error"] is None
    host.openai.responses.delete(first.id)
    with pytest.raises(openai.NotFoundError):
        host.openai.responses.retrieve(first.id)
    unstored = host.post(RESPONSES, input="Three.", previous_response_id=second["id"], store=False)
    assert host.prompt.index("One.") < host.prompt.index("Two.") and host.prompt.count("Hello.") == 2
    error = host.refusal(RESPONSES, input="Four.", previous_response_id=unstored["id"])
    assert (error["param"], error["code"]) == ("previous_response_id", "previous_response_not_found")


def test_the_store_is_bounded_and_holds_a_chain_once():
    piece = 10 * ENTRY_OVERHEAD
    store = ResponseStore(capacity=10 * piece)

    def put(name, earlier):
        store.put(
            name, b"{}", earlier, json.dumps([{"content": name * piece}]).encode(), [{"id": f"item {name}"}]
        )

    for name, earlier in zip("abcdefgh", " abcdefg", strict=True):
        put(name, store.get(earlier))
    assert store.get("a") and store.item("item a") and len(store.get("h").items()) == 16
    for name in "ijklmnopqrstuvwxyz":
        put(name, None)
        assert store.size <= 10 * piece
    assert store.get("z") and not store.get("h") and not store.item("item h")


def test_text_format(host):
    class Answer(pydantic.BaseModel):
        city: str

    host.say('Hm.</think>\n\n{"city": "Paris"}')
    assert (
        host.openai.responses.parse(model="m", input="Where?", text_format=Answer).output_parsed.city
        == "Paris"
    )
    assert not host.script.permits(host.job, 'Hm.</think>\n\n{"city": 1}')


def test_a_limit_leaves_the_response_incomplete(host):
    with host.openai.responses.stream(
        model="m", input=HELLO, max_output_tokens=3, top_logprobs=1, **NO_THOUGHT
    ) as stream:
        last = list(stream)[-1]
    assert (last.type, last.response.incomplete_details.reason) == (
        "response.incomplete",
        "max_output_tokens",
    )
    (message,) = last.response.output
    assert message.status == "incomplete" and [entry.token for entry in message.content[0].logprobs] == [
        *"Hel"
    ]


def test_the_tools_of_a_coding_agent(host):
    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: PATCH"}
    read = {"type": "function", "name": "read", "parameters": obj(path=STRING)}
    tools = [
        {"type": "web_search"},
        {"type": "custom", "name": "patch", "description": "Edits.", "format": grammar},
        {"type": "namespace", "name": "files", "description": "Files.", "tools": [read]},
    ]
    calls = written("xml", ("patch", {"input": "+ a\n"}), ("files.read", {"path": "7"}))
    host.say(calls)
    events = list(
        host.openai.responses.create(model="m", input="Go.", tools=tools, stream=True, **NO_THOUGHT)
    )
    custom, function = events[-1].response.output
    assert (custom.type, custom.name, custom.input) == ("custom_tool_call", "patch", "+ a\n")
    assert (function.namespace, function.name, function.arguments) == ("files", "read", '{"path": "7"}')
    assert [event.delta for event in events if event.type == "response.custom_tool_call_input.delta"] == [
        "+ a\n"
    ]
    assert "start: PATCH" in host.prompt and "web_search" not in host.prompt

    history = [
        msg("user", "Go."),
        {"type": "web_search_call", "id": "ws_1", "status": "completed"},
        {"type": "reasoning", "summary": [], "encrypted_content": "opaque"},
        *(item.model_dump() for item in (custom, function)),
        {"type": "custom_tool_call_output", "call_id": custom.call_id, "output": "Patched."},
        {"type": "function_call_output", "output": [{"type": "input_text", "text": "Read."}]},
    ]
    host.say(written("xml", ("files.read", {"path": "a"})))
    host.post(
        RESPONSES, input=history, tools=tools, tool_choice={"type": "function", "name": "read"}, **NO_THOUGHT
    )
    assert calls.replace("</tool_call>\n", "</tool_call>") in host.prompt
    assert "Patched." in host.prompt and "Read." in host.prompt


@pytest.mark.parametrize("regex", ["ls|pwd", "^(ls|pwd)$"])
def test_a_custom_tools_regex_is_enforced(host, regex):
    shell = {
        "type": "custom",
        "name": "sh",
        "format": {"type": "grammar", "syntax": "regex", "definition": regex},
    }
    host.say(written("xml", ("sh", {"input": '"ls"'})))
    assert host.post(RESPONSES, input="Go.", tools=[shell], **NO_THOUGHT)["output"][0]["input"] == "ls"
    assert not host.script.permits(host.job, written("xml", ("sh", {"input": '"ls -l"'})))
