"""A bare value takes its type from wherever the schema gives it."""

import pytest

from samebit.server.chat.events import Arguments
from samebit.server.chat.request import Tool
from tests.chat.conversations import HELLO, INTEGER, STRING, obj, tool, written
from tests.chat.test_parsing import parsed

NUMBER = {"type": "number"}
TEXT = {"properties": {"v": STRING}}
KINDS = {"oneOf": [obj(kind={"const": "tag"}, v=STRING), obj(kind={"enum": ["id", 3]}, v=INTEGER)]}


def typed(schema, **texts):
    tools = {"t": Tool({"name": "t", "parameters": schema})}
    return parsed(written("xml", ("t", texts)), tools=tools)[2][0][1]


@pytest.mark.parametrize("text", ["1.10", "8080", "true", "[1]"])
@pytest.mark.parametrize(
    "schema",
    [
        {"oneOf": [obj(other=INTEGER), obj(v=STRING)]},
        {"anyOf": [{"required": ["v"]}, {"allOf": [TEXT]}]},
        {"properties": {"v": {"type": ["string", "integer"]}}, "allOf": [TEXT]},
        {"$ref": "#/$defs/a", "properties": {"w": {}}, "$defs": {"a": {"anyOf": [{"$ref": "#"}, TEXT]}}},
        {"if": {"required": ["w"]}, "then": TEXT},
        {"dependentSchemas": {"w": TEXT}},
        {"additionalProperties": STRING},
        {"unevaluatedProperties": STRING},
        {
            "patternProperties": {"^v$": STRING, "^w": INTEGER, "(?=": INTEGER},
            "additionalProperties": INTEGER,
        },
        {
            "properties": {"v": {"$ref": "#/definitions/s", "type": ["string", "array"]}},
            "definitions": {"s": STRING},
        },
        {"properties": {"v": {"enum": ["1.10", "8080", "true", "[1]", 5, False]}}},
        {"properties": {"v": {"maxLength": 9}}},
        {
            "properties": {"v": {"type": "STR"}},
            "oneOf": 3,
            "patternProperties": [],
            "allOf": [None, {"$ref": 1}],
        },
    ],
)
def test_a_string_stays_a_string(schema, text):
    assert typed(schema, v=text) == {"v": text}


@pytest.mark.parametrize(
    "schema, text, value",
    [
        ({"properties": {"v": INTEGER}, "additionalProperties": STRING}, "7", 7),
        ({"patternProperties": {"v": NUMBER}, "additionalProperties": STRING}, "1.10", 1.1),
        ({"anyOf": [obj(v=STRING), obj(v=NUMBER)]}, "1.5", 1.5),
        ({"anyOf": [obj(v=STRING), obj(v=NUMBER)]}, "1.10", "1.10"),
        (obj(v={"const": 7}), "7", 7),
        (obj(v=STRING | {"nullable": True}), "null", None),
        (obj(v={"enum": ["None", None]}), "None", "None"),
        (obj(v={"type": "array"}), "['a', True,]", ["a", True]),
    ],
)
def test_other_values(schema, text, value):
    assert typed(schema, v=text) == {"v": value}


@pytest.mark.parametrize("kind, value", [("tag", "7"), ("id", 7), ("3", 7), ("neither", 7)])
def test_an_earlier_argument_chooses_the_branch(kind, value):
    assert typed(KINDS, kind=kind, v="7")["v"] == value


def test_a_pattern_cannot_stall_the_server():
    key = "a" * 200 + "b"
    assert typed({"patternProperties": {"^(a+)+$": STRING}}, **{key: "1"}) == {key: 1}


@pytest.mark.parametrize(
    "schema",
    [
        {"oneOf": [obj(PORT=STRING, n=INTEGER), obj(other=STRING)]},
        {"properties": {"n": INTEGER}, "additionalProperties": STRING},
        obj(PORT=STRING | {"encrypted": True}, n=INTEGER),
        {"properties": {"PORT": STRING}, "additionalProperties": INTEGER},
    ],
)
def test_types_hold_under_a_grammar(script, schema):
    front, text = script(), written("xml", ("t", {"PORT": "8080", "n": 1}))
    work = front.work(
        messages=HELLO, enable_thinking=False, tools=[tool("t", schema)], tool_choice="required"
    )
    assert front.permits(work.jobs[0], text)
    assert Arguments('{"PORT": "8080", "n": 1}') in front.events(work, text)
