"""Bad requests are refused before any event, by the name of the field; odd ones are answered."""

import json
import re

import pytest

from samebit.server.chat import limits
from tests.api.hosting import CHAT, COMPLETIONS, MESSAGES, RESPONSES
from tests.chat.conversations import HELLO, LAMP, call, msg, obj, tool

GOOD = {
    CHAT: {"messages": HELLO},
    COMPLETIONS: {"prompt": "a"},
    RESPONSES: {"input": "a"},
    MESSAGES: {"messages": HELLO, "max_tokens": 9},
    "/v1/embeddings": {"input": "a"},
    "/v1/rerank": {"query": "a", "documents": ["b"]},
    "/tokenize": {},
    "/detokenize": {},
}
HUGE = {"const": "x" * limits.SCHEMA_BYTES}
BAD = [
    (CHAT, {"messages": []}, "messages"),
    (CHAT, {"messages": None}, "messages"),
    (CHAT, {"messages": "hi"}, "messages"),
    (CHAT, {"messages": [msg("wizard", "hi")]}, "messages[0].role"),
    (CHAT, {"messages": [{"content": "hi"}]}, "messages[0].role"),
    (CHAT, {"messages": [msg("user", 5)]}, "messages[0].content"),
    (CHAT, {"messages": [msg("user", [{"type": "text"}])]}, "messages[0].content[0].text"),
    (CHAT, {"messages": [msg("assistant", "", tool_calls=[{}])]}, "messages[0].tool_calls[0].function"),
    (CHAT, {"messages": [msg("user", "")] * (limits.MESSAGES + 1)}, "messages"),
    (CHAT, {"temperature": "hot"}, "temperature"),
    (CHAT, {"temperature": -1}, "temperature"),
    (CHAT, {"temperature": 10**400}, "temperature"),
    (CHAT, {"top_p": 7}, "top_p"),
    (CHAT, {"top_k": 1.5}, "top_k"),
    (CHAT, {"repeat_penalty": 0}, "repeat_penalty"),
    (CHAT, {"max_tokens": 0}, "max_tokens"),
    (CHAT, {"n": 0}, "n"),
    (CHAT, {"n": limits.CHOICES + 1}, "n"),
    (CHAT, {"stop": 5}, "stop"),
    (CHAT, {"stop": ["a"] * (limits.STOP_STRINGS + 1)}, "stop"),
    (CHAT, {"stop": ["a" * (limits.STOP_LENGTH + 1)]}, "stop[0]"),
    (CHAT, {"logprobs": True, "top_logprobs": 21}, "top_logprobs"),
    (CHAT, {"logprobs": False, "top_logprobs": 2}, "top_logprobs"),
    (CHAT, {"logit_bias": {"word": 1}}, "logit_bias"),
    (CHAT, {"logit_bias": {"1024": 1}}, "logit_bias"),
    (CHAT, {"logit_bias": {"1": 101}}, "logit_bias"),
    (CHAT, {"reasoning_effort": "some"}, "reasoning_effort"),
    (CHAT, {"chat_template_kwargs": {"enable_thinking": "false"}}, "chat_template_kwargs.enable_thinking"),
    (CHAT, {"continue_final_message": True}, "continue_final_message"),
    (CHAT, {"functions": [{"name": "f"}]}, "functions"),
    (CHAT, {"tools": [{"type": "function", "function": {}}]}, "tools[0].function.name"),
    (CHAT, {"tools": [tool("f", "none")]}, "tools[0].function.parameters"),
    (
        CHAT,
        {"tools": [LAMP], "tool_choice": {"type": "function", "function": {"name": "absent"}}},
        "tool_choice",
    ),
    (CHAT, {"tool_choice": {"type": "function", "function": {"name": "absent"}}}, "tool_choice"),
    (CHAT, {"tool_choice": "required"}, "tool_choice"),
    (CHAT, {"tool_choice": "lamp"}, "tool_choice"),
    (CHAT, {"tools": [LAMP] * (limits.TOOLS + 1)}, "tools"),
    (CHAT, {"response_format": {"type": "yaml"}}, "response_format.type"),
    (CHAT, {"response_format": {"type": "json_schema"}}, "response_format.json_schema.schema"),
    (CHAT, {"response_format": {"type": "json_object"}, "regex": "a"}, "regex"),
    (CHAT, {"json_schema": HUGE}, "json_schema"),
    (CHAT, {"structured_outputs": {"structural_tag": "a"}}, "structured_outputs"),
    (COMPLETIONS, {"prompt": ""}, "prompt"),
    (COMPLETIONS, {"prompt": []}, "prompt"),
    (COMPLETIONS, {"prompt": [[]]}, "prompt"),
    (COMPLETIONS, {"prompt": [1, "a"]}, "prompt"),
    (COMPLETIONS, {"prompt": [1024]}, "prompt"),
    (COMPLETIONS, {"prompt": [-1]}, "prompt"),
    (COMPLETIONS, {"prompt": ["a"] * 9, "n": 128}, "prompt"),
    (COMPLETIONS, {"logprobs": 21}, "logprobs"),
    (COMPLETIONS, {"suffix": "b"}, "suffix"),
    (COMPLETIONS, {"best_of": 2}, "best_of"),
    (RESPONSES, {"input": []}, "input"),
    (RESPONSES, {"input": [{"type": "wizard"}]}, "input[0].type"),
    (RESPONSES, {"input": [{"type": "function_call"}]}, "input[0].name"),
    (RESPONSES, {"input": [msg("user", 5)]}, "input[0].content"),
    (RESPONSES, {"background": True}, "background"),
    (RESPONSES, {"text": {"format": {"type": "json_schema", "schema": {"not": {}}}}}, "text.format"),
    (RESPONSES, {"tools": [{"type": "web_search"}], "tool_choice": {"type": "web_search"}}, "tool_choice"),
    (RESPONSES, {"text": {"format": {"type": "json_object"}}, "regex": "a"}, "regex"),
    (MESSAGES, {"max_tokens": None}, "max_tokens"),
    (MESSAGES, {"thinking": {"type": "loud"}}, "thinking.type"),
    (MESSAGES, {"tools": [{"input_schema": {}}]}, "tools[0].name"),
    (
        MESSAGES,
        {"tools": [{"name": "f", "input_schema": {"not": {}}, "strict": True}]},
        "tools[0].input_schema",
    ),
    (MESSAGES, {"tool_choice": {"type": "tool"}}, "tool_choice.name"),
    ("/v1/embeddings", {}, "model"),
    ("/v1/embeddings", {"dimensions": 257}, "dimensions"),
    ("/v1/embeddings", {"encoding_format": "hex"}, "encoding_format"),
    ("/v1/rerank", {}, "model"),
    ("/v1/rerank", {"documents": []}, "documents"),
    ("/tokenize", {"content": "a" * (limits.TEXT_LENGTH + 1)}, "content"),
    ("/detokenize", {"tokens": [2**70]}, "tokens"),
]


@pytest.mark.parametrize("path, fields, param", BAD, ids=[f"{path} {param}" for path, _, param in BAD])
def test_a_bad_field_is_named(host, path, fields, param):
    error = host.refusal(path, **GOOD[path] | fields, stream=True)
    assert (error["type"], error["param"]) == ("invalid_request_error", param)
    assert error["message"].startswith(f"{param}: ") and len(error["message"]) < 500
    assert not host.script.jobs


@pytest.mark.parametrize("path", GOOD)
@pytest.mark.parametrize("body", [b"", b'{"messages": [{"role": ', b"[]", b'{"seed": NaN}', b'{"a": "\xe9"}'])
def test_a_body_that_is_no_json_object(host, path, body):
    response = host.http.post(path, content=body)
    assert response.status_code == 400 and "JSON" in response.json()["error"]["message"]


def test_unknown_routes_and_methods(host):
    assert host.refusal("/v1/absent", 404)["type"] == "not_found_error"
    response = host.http.get(CHAT)
    assert (response.status_code, response.headers["allow"]) == (405, "POST") and response.json()["error"]
    assert host.http.get("/v1/explain?a=1").json()["error"]["param"] == "b"


@pytest.mark.parametrize(
    "path, fields",
    [
        (CHAT, {"messages": [msg("user", [{"type": "image_url", "image_url": {"url": "data:,"}}])]}),
        (RESPONSES, {"input": [msg("user", [{"type": "input_image", "image_url": "data:,"}])]}),
        (MESSAGES, {"messages": [msg("user", [{"type": "image"}])]}),
    ],
)
def test_an_image_is_refused_for_want_of_vision(host, path, fields):
    assert "without vision" in host.refusal(path, **GOOD[path] | fields)["message"]


def test_the_context_is_filled_to_the_last_token(host):
    host.post(COMPLETIONS, prompt="a" * 8191, max_tokens=10**30)
    assert host.job.max_tokens == 1
    error = host.refusal(COMPLETIONS, prompt="a" * 8192)
    assert error["code"] == "context_length_exceeded"
    assert re.search(
        "prompt is too long: 8192 tokens > 8191.* context length is 8192 tokens", error["message"]
    )


@pytest.mark.parametrize(
    "path, place",
    [
        (COMPLETIONS, lambda text: {"prompt": text}),
        (CHAT, lambda text: {"messages": [msg("user", text)]}),
        (CHAT, lambda text: {"messages": HELLO, "tools": [tool("f", obj(), description=text)]}),
        (RESPONSES, lambda text: {"input": text}),
    ],
)
def test_a_vast_prompt_is_refused_with_little_of_it_read(host, monkeypatch, path, place):
    tokenizer, read = host.script.tokenizer, []
    encode = tokenizer.encode
    monkeypatch.setattr(
        tokenizer, "encode", lambda text, special: read.append(len(text)) or encode(text, special)
    )
    error = host.refusal(path, **place("a" * 7_000_000), stream=True)
    size, _, context = map(int, re.findall(r"\d+", error["message"]))
    assert (error["code"], context) == ("context_length_exceeded", 8192)
    assert size == pytest.approx(7_000_000, rel=0.01) and sum(read) < 100_000


def test_half_a_surrogate_pair_becomes_a_replacement_character(host):
    past = msg("assistant", None, tool_calls=[call("f", json.dumps({"text": "c\ud800<|im_end|>"}))])
    host.post(CHAT, messages=[msg("user", "a\ud83d 🦊 \\ud83d b\udc00"), past])
    assert "a\ufffd 🦊 \\ud83d b\ufffd" in host.prompt and "c\ufffd<|im_end|>" in host.prompt


@pytest.mark.parametrize("path", [CHAT, COMPLETIONS, RESPONSES, MESSAGES])
def test_nulls_unknown_fields_and_layout_change_nothing(host, path):
    document = host.http.get("/openapi.json").json()
    reference = document["paths"][path]["post"]["requestBody"]["content"]["application/json"]["schema"][
        "$ref"
    ]
    fields = document["components"]["schemas"][reference.split("/")[-1]]["properties"]
    clean = GOOD[path] | {"seed": 1}
    odd = json.dumps(dict.fromkeys(fields) | clean | {"unheard_of": [1]}, indent=2).replace("\n", "\r\n")
    host.post(path, **clean)
    assert host.http.post(path, content=odd.encode("utf-8-sig")).status_code == 200
    assert host.script.jobs == [host.job] * 2


@pytest.mark.parametrize("path", [CHAT, COMPLETIONS, RESPONSES, MESSAGES])
@pytest.mark.parametrize("fields", [{"regex": r"\{\}"}, {"response_format": {"type": "json_object"}}])
def test_no_route_ignores_a_format(host, path, fields):
    host.say("{}")
    host.post(path, **GOOD[path], **fields, chat_template_kwargs={"enable_thinking": False})
    assert not host.script.permits(host.job, "Hello.")
