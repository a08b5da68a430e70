"""Requests drawn from the OpenAPI document get no 500, and replies that match the document."""

import pytest
import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import content_type_conformance, response_schema_conformance

from tests.api.hosting import CHAT, COMPLETIONS, MESSAGES, RESPONSES
from tests.chat.conversations import HELLO, tool

POSTS = [CHAT, COMPLETIONS, RESPONSES, MESSAGES, f"{MESSAGES}/count_tokens", "/v1/embeddings", "/v1/rerank"]
POSTS += ["/tokenize", "/detokenize", "/apply-template", "/completion", f"{CHAT}/input_tokens"]
GETS = ["/v1/models", "/v1/models/{name}", "/props", "/v1/responses/{response_id}"]
CHECKS = [not_a_server_error, content_type_conformance, response_schema_conformance]
BRIEF = settings(max_examples=12, phases=[Phase.generate])


@pytest.fixture(scope="module")
def document(hosted):
    return schemathesis.openapi.from_url(f"{hosted.url}/openapi.json")


@pytest.mark.parametrize("path", POSTS + GETS)
def test_drawn_requests(host, document, path):
    operation = document[path]["POST" if path in POSTS else "GET"]
    host.script.obedient = False

    @BRIEF
    @given(st.one_of(operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode))
    def check(case):
        case.call_and_validate(checks=CHECKS)

    check()


@pytest.mark.parametrize(
    "path, body",
    [
        (CHAT, {"messages": HELLO, "logprobs": True, "top_logprobs": 1, "tools": [tool("f", {})]}),
        (COMPLETIONS, {"prompt": "ab", "echo": True, "logprobs": 1}),
        (RESPONSES, {"input": "a", "tools": [{"type": "function", "name": "f"}]}),
        (
            MESSAGES,
            {"messages": HELLO, "max_tokens": 99, "tools": [{"name": "f"}], "thinking": {"type": "adaptive"}},
        ),
    ],
)
def test_full_replies_match_the_document(host, document, path, body):
    host.say("Hm.</think>Text.<tool_call><function=f></function></tool_call>")
    response = document[path]["POST"].Case(body=body).call_and_validate(checks=CHECKS)
    assert response.status_code == 200


KEYWORDS = (
    "type properties required items enum const anyOf oneOf allOf $ref $defs additionalProperties minLength"
)
WORDS = st.sampled_from(
    [*KEYWORDS.split(), "maxLength", "pattern", "a", "string", "object", "null", "#", "#/$defs/a"]
)
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 3) | st.just(1.5) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=6,
)
SCHEMAS = st.dictionaries(WORDS, JUNK, max_size=3)


def test_no_schema_gets_a_500_or_fails_a_lax_tool(host):
    """The document cannot describe a schema's insides, so these are drawn here."""
    host.script.obedient = False

    @settings(max_examples=150)
    @given(schema=SCHEMAS | SCHEMAS.map(lambda part: {"properties": {"a": part}}), strict=st.booleans())
    def check(schema, strict):
        host.say("<tool_call>\n<function=f>\n<parameter=a>\n1\n</parameter>\n</function>")
        fields = {"tools": [tool("f", schema, strict=strict)], "parallel_tool_calls": False}
        response = host.send(CHAT, messages=HELLO, enable_thinking=False, **fields)
        assert response.status_code in ((200, 400) if strict else (200,)), response.text

    check()
