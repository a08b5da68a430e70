"""Calls with the slips that models make, and strings that only look like slips."""

import json
import re
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from samebit.server.chat.events import Arguments, CallStart, Text
from samebit.server.chat.parsing.loose_json import mended
from samebit.server.chat.request import Tool
from tests.chat.conversations import FORMS, INTEGER, STRING, obj, written
from tests.chat.test_parsing import FRAGMENTS, TOOLS, events_of, parsed

READ = {"read": Tool({"name": "read", "parameters": obj(path=STRING, limit=INTEGER)})}
ONE, TWO = ("read", {"path": "a.txt"}), ("read", {"path": "a.txt", "limit": 5})
XML, JSON = written("xml", TWO), written("tagged-json", TWO)


def read(text, form="xml", **options):
    return parsed(text, form, tools=READ, **options)[1:]


def slipped(text, old, new, which=0):
    at = [found.start() for found in re.finditer(re.escape(old), text)][which]
    return text[:at] + new + text[at + len(old) :]


XML_SLIPS = [
    ("</parameter>\n", "", -1),
    ("</parameter>\n", "", 0),
    ("</parameter>", "</parameter>\n</parameter>", 0),
    ("\n</parameter>", "</parameter>", 0),
    *(
        ("</parameter>", tag, 0)
        for tag in ("</param>", "</parameter", "</path>", "<parameter>", "/parameter>")
    ),
    ("</parameter>", "</parameter>\nand also", 0),
    *(
        (f"<{kind}=", f"<{kind}>", which)
        for kind, which in (("function", 0), ("parameter", 0), ("parameter", 1))
    ),
    ("</parameter>", "</parameter>\n<parameter=path>\na.txt\n</parameter>", 0),
    *(
        ("</function>", tag, 0)
        for tag in ("", "</function>\n</function>", "</function_invocation>", "</read>")
    ),
    *(
        ("<tool_call>\n", tag, 0)
        for tag in ("", "<tool_call>\n<tool_call>\n", "<toolcall>", "</tool_call>\n")
    ),
    *(("</tool_call>", tag, 0) for tag in ("", "</tool_call></tool_call>", "</tool_ca", "<tool_call>")),
    ("\n</parameter>\n</function>\n</tool_call>", "", 0),
    *(("<function=read>", tag, 0) for tag in ('<function name="read">', "<function=read", "function=read>")),
    *(
        ("<parameter=limit>", tag, 0)
        for tag in ('<parameter name="limit">', "<parameter=limit", "<Param=limit>")
    ),
]
JSON_SLIPS = [
    *(("}}", brackets, 0) for brackets in ("}", "", "}}}", ",}}", "]}", "},}")),
    *(("<tool_call>", tag, 0) for tag in ("", "<tool_call><tool_call>", "<tools>", "<function_call>")),
    *(("</tool_call>", tag, 0) for tag in ("", "</tool_call>\n</tool_call>", "</tool>", "</function>")),
    ('{"name"', '{{"name"', 0),
    ('"a.txt"', "'a.txt'", 0),
    ('"limit"', "limit", 0),
    *(('"arguments"', key, 0) for key in ('"args"', '"input"', '"params"')),
    ('", "limit', '" "limit', 0),
]


@pytest.mark.parametrize(
    "form, text",
    [("xml", slipped(XML, *slip)) for slip in XML_SLIPS]
    + [("tagged-json", slipped(JSON, *slip)) for slip in JSON_SLIPS]
    + [("xml", XML.replace("\n", "\r\n")), ("tagged-json", JSON.replace("\n", "\r\n"))]
    + [("xml", re.sub(r"(?s)<parameter=(\w+)>(.*?)</parameter>", r"<\1>\2</\1>", XML))]
    + [("xml", re.sub(r"(?s)<parameter=(\w+)>\n(.*?)\n</parameter>", r"<\1>\2</\1>", XML))]
    + [("tagged-json", JSON.replace("\n{", "\n```json\n{").replace("}\n", "}\n```\n"))]
    + [("xml", JSON), ("tagged-json", XML), ("xml", f"{XML}\n</think>")]
    + [("xml", f"<tool_call>\n<function=read>\n{json.dumps(TWO[1])}\n</function>\n</tool_call>")]
    + [("tagged-json", f"<tool_call>\n{json.dumps({'name': 'read'} | TWO[1])}\n</tool_call>")],
)
def test_a_call_survives_a_slip(form, text):
    assert read(text, form) == ("", [TWO], "tool_calls")
    assert read(f"Looking.\n\n{text}\n", form) == ("Looking.", [TWO], "tool_calls")
    if "</parameter>\n</f" in text or form != "xml":
        assert read(f"{text}\n{written(form, ONE)}", form) == ("", [TWO, ONE], "tool_calls")


@pytest.mark.parametrize("before, between, after", [("[", ", ", "]"), ("[\n", ",\n", "\n]"), ("", "\n", "")])
@pytest.mark.parametrize("calls", [[ONE], [ONE, TWO], [TWO, ONE, TWO]])
def test_several_calls_between_one_pair_of_tags_all_count(calls, before, between, after):
    objects = between.join(json.dumps({"name": name, "arguments": arguments}) for name, arguments in calls)
    text = f"<tool_call>\n{before}{objects}{after}\n</tool_call>"
    assert read(text, "tagged-json") == read(text, thought="open") == ("", calls, "tool_calls")


def test_a_call_with_no_arguments_may_close_its_own_tag():
    assert read("<tool_call>\n<function=read/>\n</tool_call>") == ("", [("read", {})], "tool_calls")


def test_a_repeated_parameter_is_written_once_unless_its_value_changes():
    def arguments(again):
        text = slipped(XML, "</function>", f"<parameter=path>\n{again}\n</parameter>\n</function>")
        return events_of(text, tools=READ)[1].text

    assert arguments("a.txt") == json.dumps(TWO[1])
    assert json.loads(arguments("b.txt")) == {"path": "b.txt", "limit": 5}


def test_a_parameter_called_input_is_not_taken_for_the_arguments():
    tools = {"run": Tool({"name": "run", "parameters": obj(input={"type": "object"})})}
    text = '<tool_call>\n{"name": "run", "input": {"a": 1}}\n</tool_call>'
    assert parsed(text, "tagged-json", tools=tools)[2] == [("run", {"input": {"a": 1}})]


@pytest.mark.parametrize("form", FORMS[1:])
@pytest.mark.parametrize(
    "wrote, meant",
    [
        ('"a\nb\t"', "a\nb\t"),
        (r'"C:\Users\x"', r"C:\Users\x"),
        ('"say "hi" now"', 'say "hi" now'),
        ('"a.txt', "a.txt"),
    ],
)
def test_a_json_string_is_mended(form, wrote, meant):
    text = written(form, ONE).replace('"a.txt"', wrote)
    assert read(text, form) == ("", [("read", {"path": meant})], "tool_calls")


@pytest.mark.parametrize(
    "text",
    [
        written("tagged-json", ONE).replace('txt"', "txt"),
        '<tool_call>\n<function=read>\n{"path": "a.txt}\n</function>\n</tool_call>',
    ],
)
def test_a_string_that_lost_its_quote_ends_with_the_call(text):
    assert read(text) == ("", [ONE], "tool_calls")
    assert read(f"{text}\nIt's done.") == ("It's done.", [ONE], "tool_calls")


@pytest.mark.parametrize("form", ["xml", "tagged-json"])
def test_a_call_cut_before_its_name_is_not_formatted_content(form):
    text = written(form, ONE)
    for length in range(len("<tool_call>"), text.index("read") + 4):
        assert read(text[:length], form, formatted=True, cut_short=True) == ("", [], "length")


@pytest.mark.parametrize("form", FORMS)
def test_a_call_to_a_tool_that_was_not_offered_is_text(form):
    example = written(form, ("delete", {"path": "a.txt"}))
    for text in (example, f"Like this:\n```xml\n{example}\n```\nSee?"):
        assert read(text, form) == (text, [], "stop")
    if form != "bare-json":
        fenced = f"```\n{example}\n```"
        assert read(f"{fenced}\n{written(form, ONE)}", form) == (fenced, [ONE], "tool_calls")
        assert read(f"{example}\n{written(form, ONE)}", form) == ("", [ONE], "tool_calls")


@pytest.mark.parametrize(
    "text",
    [
        "Write <function=read> to read.",
        f"```\n{XML.removeprefix('<tool_call>')}\n```",
        '{"name": "read", "arguments": {}}',
        "<parameters>\n<function>f</function>\n</parameters> a < b {",
    ],
)
def test_talk_about_calls_is_text(text):
    assert read(text) == (text, [], "stop")


def test_text_after_a_call_is_content():
    for text in (XML, slipped(XML, "</parameter>\n", "", -1), JSON):
        assert read(f"{text}\nNext:\n{text}\nDone.") == ("Next:Done.", [TWO, TWO], "tool_calls")


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "value",
    [
        "a\n</function>\n</tool_call>\nb",
        "a\n</function>\n</tool_call>",
        "a\n</parameter>\nb",
        "it ends with </parameter>",
        "a\n</parameter>\n</function>\n</tool_call>\nb",
        "write <parameter=limit> and then 5",
        "a\n<parameter=limit>\n5\n</parameter>",
        "<function=read> opens it, then\n<parameter=path>\ndoes",
        XML,
        f"Two:\n{XML}\n{XML}\nand one more:\n{JSON}\n",
        '/// <param name="limit">The most.</param>\n/// <param name="path">Where.</param>',
        '<parameter name="limit">\n5\n</parameter>\n<parameter name="b">6</parameter>',
        "<parameter>\na\n</parameter>\n<parameter>\nb\n</parameter>",
        "<path>\na\n</path>",
        'x = {"a": [1]}}\n',
    ],
)
def test_a_string_that_holds_tags_comes_through_whole(form, value):
    for arguments in ({"path": value}, {"path": value, "limit": 5}):
        calls = [("read", arguments), ONE]
        assert read(written(form, *calls), form) == ("", calls, "tool_calls")
        assert read(written(form, calls[0]), form) == ("", calls[:1], "tool_calls")


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("enforced", [False, True])
def test_a_call_that_is_cut_off_gives_a_prefix_of_its_arguments(form, enforced):
    arguments = {"path": 'a "b"\n\\é.py', "limit": 52}
    text, whole = written(form, ("read", arguments)), json.dumps(arguments, ensure_ascii=False)
    for length in range(text.index('"read"') + 6 if form == "bare-json" else len("<tool_call>"), len(text)):
        events = events_of(text[:length], form, tools=READ, cut_short=True, enforced=enforced)
        assert events == events_of([text[:length]], form, tools=READ, cut_short=True, enforced=enforced)
        assert not any(isinstance(event, Text) for event in events), text[:length]
        so_far = "".join(event.text for event in events if isinstance(event, Arguments))
        assert whole.startswith(so_far) and events[-1].reason == "length", text[:length]
    assert so_far == whole


def test_under_a_grammar_a_call_without_its_opener_must_still_keep_the_rules():
    def bare(*call):
        return written("xml", call).removeprefix("<tool_call>\n")

    on = ("lamp", {"state": "on"})
    assert parsed(bare(*on), enforced=True)[1:] == ("", [on], "tool_calls")
    assert parsed(bare("lamp", {"state": "dim"}), enforced=True)[2] == []
    assert parsed(f"{bare(*on)}\n{written('xml', on)}", enforced=True, parallel=False)[1:3] == ("", [on])


TAG = re.compile(r"(</?(?:tool_call|function|parameter)[^>]*>)")


def garbled(tag):
    name = re.search(r"\w+", tag)[0]
    names = [name.upper(), f"{name}s", name[:-1], name[:3] + name[4:], f"{name}_invocation"]
    return st.sampled_from([tag[:-1], *(tag.replace(name, other) for other in names)])


@settings(max_examples=120)
@given(data=st.data(), form=st.sampled_from(["xml", "tagged-json"]), loses=st.booleans())
def test_calls_survive_dropped_repeated_and_garbled_tags(data, form, loses):
    """Left out are slips that spell another well-formed call, whose string holds the tags."""
    calls = data.draw(st.lists(st.sampled_from([ONE, TWO, ("read", {})]), min_size=1, max_size=3))
    texts = []
    for call in calls:
        parts = TAG.split(written(form, call))
        # One tag must be left to show that this is a call, and that it has ended.
        kept = data.draw(st.sampled_from([-2, -4 if form == "xml" else 1]))
        for at in range(1, len(parts), 2):
            tag = parts[at]
            options = [st.just(tag)] * 2 + [garbled(tag)] * (loses or tag != "</parameter>")
            if loses and "=" not in tag and at != kept % len(parts):
                options.append(st.just(""))
            if not loses:
                options.append(st.just(f"{tag}\n{tag}"))
            parts[at] = data.draw(st.one_of(options))
        texts.append("".join(parts))
    content, found, reason = read("\n".join(["Looking.", *texts]), form)
    for _, arguments in found:  # a dropped tag leaves an empty line, which is the string's own
        arguments.update({"path": arguments["path"].rstrip()} if "path" in arguments else {})
    assert (content, found, reason) == ("Looking.", calls, "tool_calls")


@settings(max_examples=150)
@given(
    fragments=st.lists(
        st.sampled_from([*FRAGMENTS, *"[]',:", "</param>", "<parameter>", "\\u12", "\x01"]), max_size=16
    ),
    form=st.sampled_from(FORMS),
    start=st.integers(0, 70),
)
def test_whatever_follows_the_start_of_a_call_its_arguments_are_an_object(fragments, form, start):
    text = written(form, ("weather", {"city": "Paris", "days": 2}))[: start + 25] + "".join(fragments)
    _, _, calls, reason = parsed(text, form)
    assert all(name in TOOLS and isinstance(arguments, dict) for name, arguments in calls)
    assert (reason == "tool_calls") == bool(calls)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(st.text("a\"'}: "), values, max_size=3),
    max_leaves=8,
)


@given(value=st.lists(VALUES, max_size=3), indent=st.sampled_from([None, 1]), ascii_only=st.booleans())
def test_valid_json_is_not_mended(value, indent, ascii_only):
    text = json.dumps(value, indent=indent, ensure_ascii=ascii_only)
    assert mended(text) == text


def steps_to_parse(text, **options):
    steps = 0

    def count(*_):
        nonlocal steps
        steps += 1

    sys.setprofile(count)
    try:
        events_of([text], tools=READ, **options)
    finally:
        sys.setprofile(None)
    return steps


@pytest.mark.parametrize("thought", ["none", "open"])
@pytest.mark.parametrize(
    "unit",
    [
        "<tool_call>",
        "</function>",
        "<tool_call><function=read><parameter=path>a",
        "<tool_call><function=read><parameter=path>\n<function=f><parameter=b></parameter></function>x",
        '<tool_call>{"arguments": ["',
        '<tool_call>{"name": "read", "arguments": {"path": "a</tool_call>b',
        '\n{"arguments": {"a": ',
        '<tool_call>[{"name": "read"}, {"arguments": {"a": ',
        "<function=read></function>text",
    ],
)
def test_the_work_of_parsing_is_linear(unit, thought):
    short, long = (steps_to_parse(unit * count, thought=thought) for count in (20, 60))
    assert long < 5 * short  # a square would be 9 times


def test_a_long_string_flows_even_with_tags_in_it():
    events = events_of([XML[: XML.index("a.txt")], "<p>a</p> <function=f> b"], tools=READ, cut_short=True)
    assert events[:2] == [CallStart("read"), Arguments('{"path": "<p>a</p> <function=f> b')]
