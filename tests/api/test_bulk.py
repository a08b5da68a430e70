"""Vast lists are refused while they are still text, and large bodies are read as small ones are."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samebit.server.api import bulk, router
from samebit.server.api.openai.completions import CompletionBody
from samebit.server.chat import limits
from tests.api.hosting import CHAT, COMPLETIONS, MESSAGES, RESPONSES
from tests.chat.conversations import HELLO

CONTEXT = 8192


@pytest.fixture
def built(monkeypatch):
    """The size of each body that is turned into objects."""
    sizes, parse = [], router.parse_body
    monkeypatch.setattr(router, "parse_body", lambda body, kind: sizes.append(len(body)) or parse(body, kind))
    return sizes


def send(host, path, template, item, count):
    return host.http.post(path, content=template.replace("...", ",".join([item] * count)))


def test_fifteen_million_ids_are_refused_unbuilt_with_their_count(host, built):
    error = send(host, COMPLETIONS, '{"prompt": [...]}', "1,2,3,4,5,6,7,8,9,0", 1_500_000).json()["error"]
    assert (error["code"], error["n_prompt_tokens"], built) == ("context_length_exceeded", 15_000_000, [])


@pytest.mark.parametrize(
    ("path", "param"),
    [
        (COMPLETIONS, "prompt"),
        ("/completion", "prompt"),
        ("/v1/embeddings", "input"),
        ("/embeddings", "input"),
        ("/embeddings", "content"),
    ],
)
@pytest.mark.parametrize("shape", ["[...]", '[[1], "a", [...]]', '["a,[\\"", ...]'])
def test_a_prompt_of_too_many_ids_is_refused_unbuilt(host, built, path, param, shape):
    error = send(host, path, f'{{"{param}": {shape}}}', " 100\r\n", 40_000).json()["error"]
    assert (error["param"], error["n_prompt_tokens"], error["n_ctx"]) == (param, 40_000, CONTEXT)
    assert not built


@pytest.mark.parametrize(
    ("path", "template", "item", "param"),
    [
        ("/detokenize", '{"tokens": [...]}', "1", "tokens"),
        ("/infill", '{"input_prefix": [...], "input_suffix": ""}', "1", "input_prefix"),
        ("/infill", '{"input_prefix": "", "input_suffix": [...]}', "1", "input_suffix"),
        (COMPLETIONS, '{"prompt": [...]}', "[1]", "prompt"),
        (COMPLETIONS, '{"prompt": [...]}', '"a"', "prompt"),
        (COMPLETIONS, '{"prompt": "a", "logit_bias": [...]}', "[1,1]", "logit_bias"),
        (CHAT, '{"messages": [{"role": "user", "content": [...]}]}', "1", "messages"),
        (RESPONSES, '{"input": [...]}', "1", "input"),
        (MESSAGES, '{"messages": [...]}', "{}", "messages"),
        ("/tokenize", '{"content": [...]}', "1", "content"),
        ("/v1/rerank", '{"query": "a", "documents": [...]}', "[]", "documents"),
    ],
)
def test_other_vast_lists_are_refused_unbuilt(host, monkeypatch, built, path, template, item, param):
    monkeypatch.setattr(limits, "TEXT_LENGTH", 39_999)
    monkeypatch.setattr(limits, "JSON_VALUES", 39_999)
    response = send(host, path, template, item, 40_000)
    assert (response.status_code, response.json()["error"]["param"], built) == (400, param, [])


def test_an_unknown_field_is_never_built(host, built):
    assert send(host, COMPLETIONS, '{"prompt": "a", "unheard_of": [...]}', "1", 100_000).status_code == 200
    assert built == [len('{"prompt":"a"}')]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (COMPLETIONS, {"prompt": [[7] * (CONTEXT - 1)] * 2, "max_tokens": 1.0}),
        (COMPLETIONS, {"prompt": [[7]] * limits.SEQUENCES, "max_tokens": 1}),
        (COMPLETIONS, {"prompt": ["[1,2],[3," * 500] * 3, "model": "named\ud83d"}),
        (COMPLETIONS, {"prompt": [7] * CONTEXT}),
        (COMPLETIONS, {"prompt": [[7]] * (limits.SEQUENCES + 1)}),
        (COMPLETIONS, {"prompt": "a", "model": 5}),
        (COMPLETIONS, [1]),
        (CHAT, {"messages": HELLO, "tools": None, "stop": ["\\"]}),
    ],
)
def test_a_large_body_is_answered_as_a_small_one_is(host, monkeypatch, path, body):
    answers = []
    for threshold in (2**30, 0):
        monkeypatch.setattr(router, "PARSE_IN_PLACE", threshold)
        reply = host.http.post(path, content=json.dumps(body).encode("utf-8-sig")).json()
        answers.append([reply.get(name) for name in ("error", "choices", "usage", "model")])
    assert answers[0] == answers[1]


pieces = st.lists(st.integers(-5, 500) | st.text('a,[]{}"\\', max_size=4), max_size=8)


@given(pieces | st.lists(pieces, max_size=4), st.sampled_from([None, 1]))
def test_ids_are_counted_whatever_text_lies_between_them(prompt, indent):
    prompts = prompt if prompt and isinstance(prompt[0], list) else [prompt]
    most = max(sum(isinstance(piece, int) for piece in each) for each in prompts)
    found = bulk.survey(json.dumps({"prompt": prompt}, indent=indent).encode(), CompletionBody)
    assert found.longest_prompt == (most if most > 2 else 0)
