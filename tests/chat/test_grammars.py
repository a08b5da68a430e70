"""What the engine's masks let a model write, for each kind of request."""

import json
import random

import jsonschema
import pytest

from samebit.engine.protocol import Output, Token
from samebit.engine.sampling.token_table import allows
from samebit.server.chat import limits
from samebit.server.chat.errors import RequestError
from samebit.server.chat.events import Arguments, CallStart, Reasoning, Text, merged
from tests.chat.conversations import (
    FORMS,
    HELLO,
    INTEGER,
    LAMP,
    RICH,
    STRING,
    WEATHER,
    obj,
    schema_format,
    tool,
    written,
)
from tests.chat.scripted import tokens_of

ON, DIM = ("lamp", {"state": "on"}), ("lamp", {"state": "dim"})
PARIS = ("weather", {"city": "Paris", "days": 2})


def ramble(front, rng, **body):
    """The events of a reply from a model that takes any token that it is allowed."""
    work = front.work(messages=HELLO, **body)
    (job,), size = work.jobs, front.tokenizer.vocab_size
    constraint, tokens = front.constraints.start(job.constraint, job.stop_tokens, job.reply_tokens), []
    while not tokens or tokens[-1] not in job.stop_tokens:
        assert len(tokens) < 3000, front.text(tokens)
        (mask,) = constraint.masks(())
        choices = range(size) if mask is None else tokens_of(mask, size)
        tokens.append(rng.choice([token for token in choices if token < 257] or choices))
        if rng.random() < 0.5 and allows(mask, front.tokenizer.eos):
            tokens[-1] = front.tokenizer.eos
        constraint.accept(tokens[-1])
    return merged(
        work.decoders[0].read(Output(0, [Token(token, 0.0, 0.0) for token in tokens], finish="stop"))
    )


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("budget", [0, 3])
def test_whatever_a_model_writes_for_a_strict_tool_fits_its_schema(script, form, budget):
    front, rng = script(form), random.Random(budget)
    for _ in range(12):
        tools = [tool("rich", RICH, strict=True), LAMP]
        events = ramble(front, rng, tools=tools, tool_choice="required", thinking_budget=budget)
        assert events[-1].reason == "tool_calls" and not any(isinstance(event, Text) for event in events)
        calls = [event for event in events if isinstance(event, CallStart | Arguments)]
        for start, arguments in zip(calls[::2], calls[1::2], strict=True):
            schema = RICH if start.name == "rich" else LAMP["function"]["parameters"]
            jsonschema.validate(json.loads(arguments.text), schema, format_checker=jsonschema.FormatChecker())


@pytest.mark.parametrize("form", ["xml", "tagged-json"])
def test_a_format_starts_when_the_budget_ends_the_thought(script, form):
    front, rng = script(form), random.Random(1)
    for _ in range(10):
        thought, content, _ = ramble(front, rng, response_format=schema_format(RICH), thinking_budget=4)
        assert isinstance(thought, Reasoning) and len(thought.text) <= 8
        jsonschema.validate(json.loads(content.text), RICH)


@pytest.mark.parametrize("form", FORMS)
class TestToolChoice:
    def check(self, front, fields, allowed, forbidden):
        job = front.job(messages=HELLO, enable_thinking=False, **{"tools": [LAMP, WEATHER], **fields})
        assert [text for text in allowed if not front.permits(job, text)] == []
        assert [text for text in forbidden if front.permits(job, text)] == []

    def test_auto_holds_a_strict_tool_to_its_schema(self, script, form):
        allowed = ["", "Just text, <b> and {braces}.", written(form, ON), written(form, PARIS)]
        if form != "bare-json":
            allowed.append(f"First.\n{written(form, ON, PARIS)}")
        self.check(script(form), {}, allowed, [written(form, DIM), written(form, ("absent", {}))])

    def test_required(self, script, form):
        self.check(script(form), {"tool_choice": "required"}, [written(form, PARIS)], ["", "Text."])

    def test_a_forced_call_that_is_cut_short_leaves_no_markup_as_text(self, script, form):
        front = script(form)
        tokens = [Token(token, 0.0, 0.0) for token in front.tokenizer.encode(written(form, ON), special=True)]
        for limit in range(1, len(tokens), 3):
            work = front.work(messages=HELLO, enable_thinking=False, tools=[LAMP], tool_choice="required")
            events = work.decoders[0].read(Output(0, tokens[:limit], finish="length"))
            assert events[-1].reason == "length" and not any(isinstance(event, Text) for event in events)

    def test_named(self, script, form):
        named = {"tool_choice": {"type": "function", "function": {"name": "lamp"}}}
        self.check(
            script(form), named, [written(form, ON)], ["", written(form, PARIS), written(form, ON, ON)]
        )

    def test_allowed_tools(self, script, form):
        allowed = {"mode": "auto", "tools": [{"type": "function", "function": {"name": "weather"}}]}
        fields = {"tool_choice": {"type": "allowed_tools", "allowed_tools": allowed}}
        self.check(script(form), fields, ["Text.", written(form, PARIS)], [written(form, ON)])

    def test_none(self, script, form):
        self.check(script(form), {"tool_choice": "none"}, ["", "Text."], [written(form, ON)])

    def test_one_call_only(self, script, form):
        fields = {"tools": [WEATHER], "parallel_tool_calls": False}
        self.check(script(form), fields, ["Text.", written(form, PARIS)], [written(form, PARIS, PARIS)])

    def test_a_format_or_a_call(self, script, form):
        fields = {"response_format": schema_format(obj(n=INTEGER))}
        self.check(script(form), fields, ['{"n": 1}', written(form, ON)], ["Text.", '{"n": "1"}'])

    def test_a_tool_with_no_parameters(self, script, form):
        fields = {"tools": [{"type": "function", "function": {"name": "ping"}}], "tool_choice": "required"}
        self.check(script(form), fields, [written(form, ("ping", {}))], [written(form, ("ping", {"a": 1}))])

    def test_a_lax_tool_loses_only_what_cannot_be_enforced(self, script, form):
        exotic = obj(
            to={"type": "string", "pattern": r"^(?!\.)\w+$", "format": "mailbox"},
            tags={"type": "array", "uniqueItems": True, "items": {"oneOf": [INTEGER, {"type": "number"}]}},
            body={"type": "string", "maxLength": 65536},
            state={"enum": ["on", "off"]},
            link={"$ref": "elsewhere.json"},
        )
        good = {"to": ".x", "tags": [1, 1], "body": "b", "state": "on", "link": 1}
        fields = {"tools": [tool("mail", exotic)], "tool_choice": "required"}
        bad = written(form, ("mail", good | {"state": "dim"}))
        self.check(script(form), fields, [written(form, ("mail", good))], [bad])

    @pytest.mark.parametrize(
        "part, top",
        [
            ({"type": "integer", "minimum": 5, "maximum": 1}, {}),
            (obj(inner={"allOf": [STRING, INTEGER]}), {}),
            ("string", {}),
            ({"description": "x" * 2000}, {}),
            (INTEGER, {"required": ["state", "ghost"]}),
            (INTEGER, {"type": ["object", "null"]}),
            (INTEGER, {"anyOf": [{"required": ["state"]}, {"required": ["other"]}]}),
        ],
    )
    def test_a_lax_tool_keeps_its_enums_beside_a_hopeless_part(self, script, form, part, top, monkeypatch):
        monkeypatch.setattr(limits, "SCHEMA_BYTES", 2000)
        schema = obj(state={"type": "string", "enum": ["on", "off"]}, other=part) | top
        good, bad = ({"state": state, "other": {} if "properties" in part else 1} for state in ("on", "dim"))
        fields = {"tools": [tool("t", schema)], "tool_choice": "required"}
        self.check(script(form), fields, [written(form, ("t", good))], [written(form, ("t", bad))])

    @pytest.mark.parametrize("schema", [obj(a={"const": "x" * 2000}), obj(a={"enum": []}), {"type": "text"}])
    def test_a_hopeless_lax_tool_takes_any_arguments(self, script, form, schema, monkeypatch):
        monkeypatch.setattr(limits, "SCHEMA_BYTES", 2000)
        fields = {"tools": [tool("big", schema)], "tool_choice": "required"}
        self.check(script(form), fields, [written(form, ("big", {"a": 1}))], ["Text."])

    def test_lax_tools_in_free_choice_need_no_grammar(self, script, form):
        assert script(form).job(messages=HELLO, tools=[WEATHER]).constraint is None


@pytest.mark.parametrize(
    "part, keyword",
    [
        ({"type": "array", "uniqueItems": True}, "uniqueItems"),
        ({"type": "string", "pattern": "(?=a)a"}, "pattern"),
        ({"type": "string", "format": "mailbox"}, "format"),
        ({"not": STRING}, "not"),
        ({"oneOf": [INTEGER, {"type": "number"}]}, "oneOf"),
        ({"$ref": "#/$defs/absent"}, "$ref"),
        ({"$ref": "other.json"}, "$ref"),
        ({"type": "text"}, "type"),
        ({"type": "string", "minLength": "2"}, "minLength"),
        ({"type": "integer", "minimum": 5, "maximum": 2}, "minimum"),
        ({"enum": []}, "enum"),
        ({"type": "integer", "format": "int64", "not": {}}, '"not"'),
        ({"type": "object", "propertyNames": {"maxLength": 2}}, "propertyNames"),
    ],
)
def test_a_strict_schema_that_cannot_be_enforced_is_refused_by_keyword(script, part, keyword):
    schema = obj(value=part) | {"x-guidance": {"lenient": True}}
    for fields in ({"response_format": schema_format(schema)}, {"tools": [tool("t", schema, strict=True)]}):
        with pytest.raises(RequestError) as refusal:
            script().job(messages=HELLO, **fields)
        assert keyword in str(refusal.value) and refusal.value.param.startswith(next(iter(fields)))


@pytest.mark.parametrize(
    "schema, good, bad",
    [
        ({"minLength": 1}, ["<a>", "\n", "a\nb\n"], [""]),
        ({"maxLength": 3}, ["", "a\n語"], ["abcd"]),
        ({}, ["", ' "a" </function>\n'], ["a</parameter>b"]),
    ],
)
def test_xml_strings_are_bare_and_keep_their_limits(script, schema, good, bad):
    front = script("xml")
    job = front.job(
        messages=HELLO, enable_thinking=False, tools=[tool("t", obj(a=STRING | schema), strict=True)]
    )
    assert [text for text in good + bad if front.permits(job, written("xml", ("t", {"a": text})))] == good


@pytest.mark.parametrize(
    "part, good, bad",
    [
        ({"type": "string", "format": None, "items": None, "enum": None}, "a", 1),
        ({"const": None}, None, 1),
        ({"type": "string", "maxLength": 2.0}, "ab", "abc"),
        ({"type": "array", "items": INTEGER, "uniqueItems": False}, [1, 1], ["a"]),
        ({"type": "object", "propertyNames": STRING, "additionalProperties": INTEGER}, {"a": 1}, {"a": "b"}),
        ({"type": "integer", "format": "int64", "minimum": -(2**63), "maximum": 2**63 - 1}, -(2**62), 0.5),
        ({"type": "number", "minimum": 0, "maximum": 1.7976931348623157e308}, 2.5, -1),
    ],
)
def test_what_schema_generators_write_is_enforced(script, part, good, bad):
    front = script()
    job = front.job(messages=HELLO, enable_thinking=False, response_format=schema_format(obj(a=part)))
    assert [front.permits(job, json.dumps({"a": value})) for value in (good, bad)] == [True, False]


@pytest.mark.parametrize("required", ["", "b", "ab", "abc"])
def test_xml_parameters_come_in_any_order_and_once_each(script, required):
    front, schema = script("xml"), obj(a=STRING, b=INTEGER, c=STRING) | {"required": [*required]}
    job = front.job(messages=HELLO, enable_thinking=False, tools=[tool("t", schema, strict=True)])
    for keys in ("", "b", "ab", "ba", "cb", "cba", "bca", "abb", "abca"):
        values = "".join(f"<parameter={key}>\n1\n</parameter>\n" for key in keys)
        sound = len(set(keys)) == len(keys) and set(required) <= set(keys)
        assert front.permits(job, f"<tool_call>\n<function=t>\n{values}</function>\n</tool_call>") == sound


def test_chains_that_would_overflow_the_compilers_stack(script):
    links = {f"d{n}": {"$ref": f"#/$defs/d{n + 1}"} for n in range(15_000)} | {"d15000": STRING}
    schema = obj(a={"$ref": "#/$defs/d0"}) | {"$defs": links}
    rules = "".join(f'a{n}: "a" a{n + 1}\n' for n in range(30_000))
    for fields in ({"json_schema": schema}, {"grammar": f'start: a0\n{rules}a30000: "b"'}):
        with pytest.raises(RequestError, match="too long to compile"):
            script().job(messages=HELLO, **fields)


def test_a_tool_with_very_many_optional_parameters(script):
    front, tools = (
        script("tagged-json", context=2**16),
        [tool("t", {"properties": {f"p{n}": STRING for n in range(600)}})],
    )
    job = front.job(messages=HELLO, enable_thinking=False, tools=tools, tool_choice="required")
    assert front.permits(job, written("tagged-json", ("t", {"p599": "a"})))
    assert not front.permits(job, written("tagged-json", ("t", {"p599": 1})))


def test_xml_cannot_tie_parameters_together(script):
    tools = [tool("t", {"anyOf": [obj(a=STRING), obj(b=STRING)]}, strict=True)]
    with pytest.raises(RequestError, match="anyOf"):
        script("xml").job(messages=HELLO, tools=tools)
    assert script("tagged-json").job(messages=HELLO, tools=tools).constraint


@pytest.mark.parametrize(
    "fields, good, bad",
    [
        ({"response_format": {"type": "json_object"}}, '{"a":[1, {}]}', "[1]"),
        (
            {"response_format": schema_format({"type": "array", "uniqueItems": True}, strict=False)},
            "[1,1]",
            "1",
        ),
        ({"json_schema": INTEGER}, "12", "1.5"),
        ({"json_schema": {"type": "string", "format": "date"}}, '"2000-02-29"', '"2100-02-29"'),
        ({"json_schema": {"format": "date-time"}}, '"2031-12-30T10:00:00Z"', '"2031-02-29T10:00:00Z"'),
        ({"regex": r"\s\d{2}/[a-z]+"}, " 12/ab", " 12/"),
        ({"grammar": 'root ::= ("yes" | "no") [!]+'}, "no!!", "no"),
        ({"grammar": 'start: "(" start? ")"'}, "(())", "(()"),
        ({"structured_outputs": {"choice": ["a b", 'c"']}}, 'c"', "a"),
    ],
)
def test_formats(script, fields, good, bad):
    front = script()
    job = front.job(messages=HELLO, enable_thinking=False, **fields)
    assert front.permits(job, good) and not front.permits(job, bad)
    job = front.job(messages=HELLO, **fields)
    assert front.permits(job, f"Hm.\n</think>\n\n{good}")
    assert not front.permits(job, f"Hm.\n</think>\n\n{bad}") and not front.permits(job, "Hm.")


@pytest.mark.parametrize(
    "fields",
    [
        {"regex": "(a"},
        {"regex": r"(a)\1"},
        {"grammar": "root ::= absent"},
        {"grammar": "start: <|absent|>"},
        {"grammar": "?"},
    ],
)
def test_a_bad_regex_or_grammar_is_refused(script, fields):
    with pytest.raises(RequestError) as refusal:
        script().job(messages=HELLO, **fields)
    assert refusal.value.param in fields
