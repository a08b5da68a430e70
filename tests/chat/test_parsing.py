"""Replies: the same events however the text is split, and the right ones."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from samebit.server.chat.events import Arguments, CallStart, Finished, Reasoning, Text, merged
from samebit.server.chat.formats.qwen import QwenXmlFormat
from samebit.server.chat.formats.registry import FORMATS as REPLY_FORMATS
from samebit.server.chat.parsing.reply import ParserConfig, ReplyParser
from samebit.server.chat.request import Tool
from tests.chat.conversations import FORMS, INTEGER, LAMP, STRING, WEATHER, obj, written

KINDS = obj(
    text=STRING,
    count=INTEGER,
    ratio={"type": "number"},
    flag={"type": "boolean"},
    note={"anyOf": [STRING, {"type": "null"}]},
    either={"type": ["integer", "string"]},
    linked={"$ref": "#/$defs/text"},
    items={"type": "array"},
    loose={},
) | {"$defs": {"text": STRING}}
TOOLS = {
    "weather": Tool(WEATHER["function"]),
    "lamp": Tool(LAMP["function"], strict=True),
    "kinds": Tool({"name": "kinds", "parameters": KINDS}),
}
PARIS, ROME = ("weather", {"city": "Paris", "days": 2}), ("weather", {"city": "Rome", "days": 1})


def events_of(pieces, form="xml", stop=(), cut_short=False, tools=TOOLS, **config):
    qwen = QwenXmlFormat()  # Nemotron's has its name, and comes before it
    found = next(each for each in (qwen, *REPLY_FORMATS) if each.name == (form or "xml"))
    events = []
    parser = ReplyParser(
        ParserConfig(reply_format=found, tools=tools if form else {}, **config), stop, events.append
    )
    for piece in pieces:
        parser.feed(piece)
    finished = parser.finish(cut_short)
    return [*merged(events), finished]


def parsed(text, *args, **options):
    """Reasoning, content, calls and the reason for the end. Whole text and single characters must agree."""
    events = events_of([text], *args, **options)
    assert events == events_of(text, *args, **options)
    reasoning, content = ("".join(e.text for e in events if type(e) is kind) for kind in (Reasoning, Text))
    names = [event.name for event in events if isinstance(event, CallStart)]
    arguments = [json.loads(event.text) for event in events if isinstance(event, Arguments)]
    return reasoning, content, list(zip(names, arguments, strict=True)), events[-1].reason


FRAGMENTS = [
    *(
        "<think>",
        "</think>",
        "<tool_call>",
        "</tool_call>",
        "<function=weather>",
        "<function=",
        "</function>",
    ),
    *("<parameter=city>", "<parameter=days>", "<parameter=note>", "</parameter>", "<function=kinds>"),
    *('{"name": "weather"', ', "arguments": ', ', "parameters": ', '{"city": "}\\""}', "{", "}", '"', "\\"),
    *("\n", "\n\n", " ", "null", "7", "text", "語", "<", "</", "END", "EN", ";"),
    *(written(form, PARIS) for form in FORMS),
]


@settings(max_examples=400)
@given(
    fragments=st.lists(st.sampled_from(FRAGMENTS), max_size=14),
    cuts=st.lists(st.integers(0, 300)),
    form=st.sampled_from([*FORMS, None]),
    thought=st.sampled_from(["open", "possible", "none"]),
    stop=st.lists(st.sampled_from(["END", "N", "\n\n", "text<", "xt"]), max_size=2),
    flags=st.fixed_dictionaries({name: st.booleans() for name in ("cut_short", "enforced", "formatted")}),
)
def test_any_split_parses_the_same(fragments, cuts, form, thought, stop, flags):
    text = "".join(fragments)
    edges = sorted({0, len(text), *(cut for cut in cuts if cut < len(text))})
    pieces = [text[start:end] for start, end in zip(edges, edges[1:], strict=False)]  # noqa: RUF007
    whole = events_of([text], form, stop, thought=thought, **flags)
    assert events_of(pieces, form, stop, thought=thought, **flags) == whole
    assert events_of(text, form, stop, thought=thought, **flags) == whole


TRICKY_TEXT = st.lists(st.sampled_from([*FRAGMENTS[:4], *'\n "\\{}é7', "null", "</parameter>x"])).map("".join)


@given(
    form=st.sampled_from(FORMS),
    text=TRICKY_TEXT,
    count=st.integers(),
    items=st.lists(st.booleans() | st.none()),
)
def test_arguments_come_back_as_they_were_written(form, text, count, items):
    calls = [("kinds", {"text": text, "count": count, "items": items, "linked": text}), PARIS]
    assert parsed(written(form, *calls), form) == ("", "", calls, "tool_calls")


@pytest.mark.parametrize(
    "key, text, value",
    [
        ("text", "  indented\n", "  indented\n"),
        ("text", "\n\n", "\n\n"),
        ("text", "", ""),
        ("text", "42", "42"),
        ("text", '{"a": 1}', '{"a": 1}'),
        ("linked", "true", "true"),
        ("count", " 42 ", 42),
        ("count", "many", "many"),
        ("count", '"5"', 5),
        ("count", '"many"', '"many"'),
        ("text", '"5"', '"5"'),
        ("items", '"[1]"', [1]),
        ("flag", "TRUE", True),
        ("ratio", "2", 2),
        ("ratio", "NaN", "NaN"),
        ("flag", "True", True),
        ("flag", "false", False),
        ("note", "None", None),
        ("note", "null", None),
        ("note", "nullify", "nullify"),
        ("either", "5", 5),
        ("either", "true", "true"),
        ("items", '[1, "\\ud83d"]', [1, "\ufffd"]),
        ("loose", "[1]", [1]),
        ("undeclared", "words", "words"),
    ],
)
def test_an_xml_value_takes_its_type_from_the_schema(key, text, value):
    assert parsed(written("xml", ("kinds", {key: text})))[2] == [("kinds", {key: value})]


@pytest.mark.parametrize("form", ["xml", "tagged-json"])
class TestCallsAndThoughts:
    def test_thought_text_and_calls(self, form):
        text = f"Plan.\n</think>\n\nLooking.\n\n{written(form, PARIS, ROME)}\n"
        assert parsed(text, form, thought="open") == ("Plan.", "Looking.", [PARIS, ROME], "tool_calls")

    @pytest.mark.parametrize("ending", ["", "\n", "\n</think>", "\n</think>\n\n"])
    def test_a_final_call_inside_the_thought_counts(self, form, ending):
        text = f"Plan.\n{written(form, PARIS, ROME)}{ending}"
        assert parsed(text, form, thought="open") == ("Plan.", "", [PARIS, ROME], "tool_calls")

    def test_talk_about_calls_is_thought(self, form):
        for talk in (
            "I could write <tool_call> here.",
            f"Like {written(form, PARIS)} perhaps.",
            written(form, PARIS),
        ):
            assert parsed(f"{talk}\n</think>\n\nNo.", form, thought="open") == (talk, "No.", [], "stop")

    def test_a_call_tried_in_thought_and_then_made_counts_once(self, form):
        text = f"{written(form, PARIS)}\n</think>\n\n{written(form, ROME)}"
        assert parsed(text, form, thought="open") == (written(form, PARIS), "", [ROME], "tool_calls")

    def test_unsound_calls_in_thought_stay_thought(self, form):
        for talk in (
            written(form, ("absent", {})),
            written(form, ("lamp", {"state": "dim"})),
            written(form, PARIS)[:-3],
        ):
            assert parsed(talk, form, thought="open") == (talk, "", [], "stop")
        assert parsed(written(form, PARIS), form, thought="open", cut_short=True)[2:] == ([], "length")
        assert parsed(written(form, PARIS, ROME), form, thought="open", parallel=False)[2] in ([], [ROME])
        assert parsed(written(form, ("lamp", {"state": "on"})), form, thought="open")[3] == "tool_calls"

    def test_a_tag_that_opens_no_call_is_text(self, form):
        text = "Use <tool_call> and </tool_call> tags. <tool_call>{oops \n"
        assert parsed(text, form) == ("", text, [], "stop")

    def test_a_tag_inside_formatted_content_is_text(self, form):
        text = json.dumps({"example": ""})[:-2] + written(form, PARIS)
        assert parsed(text, form, formatted=True) == ("", text, [], "stop")

    def test_arguments_flow_before_the_call_ends(self, form):
        text = written(form, PARIS)
        assert events_of([text[: text.index("Paris") + 3]], form, cut_short=True) == [
            CallStart("weather"),
            Arguments('{"city": "Par'),
            Finished("length"),
        ]


@pytest.mark.parametrize(
    "body, arguments",
    [
        ('{"arguments": {"days": 1}, "name": "weather"}', {"days": 1}),
        ('{"name": "weather", "arguments": "{\\"days\\": 1}"}', {"days": 1}),
        ('{\n "type": "function",\n "name": "weather",\n "parameters": {"days": 1}\n}', {"days": 1}),
        ('{"name": "weather"}', {}),
    ],
)
def test_json_calls_in_other_spellings(body, arguments):
    expected = ("", "", [("weather", arguments)], "tool_calls")
    assert parsed(f"<tool_call>{body}</tool_call>", "tagged-json") == expected
    assert parsed(f"<tool_call>{body}", "tagged-json") == expected
    assert parsed(body, "bare-json") == expected


@pytest.mark.parametrize("text", ['{"name": "Ada", "parameters": {}}', '{"a": 1}', " {", "Plain."])
def test_untagged_json_that_is_no_call_is_text(text):
    assert parsed(text, "bare-json") == ("", text, [], "stop")


def test_a_model_may_open_its_own_thought():
    assert parsed("\n<think>\nHm.\n</think>\n\nYes.", None, thought="possible") == ("Hm.", "Yes.", [], "stop")
    assert parsed(" Yes <think>", None, thought="possible") == ("", " Yes <think>", [], "stop")
    assert parsed("<think>Hm", None, thought="none") == ("", "<think>Hm", [], "stop")


def test_a_model_may_repeat_the_prompts_opening_tag():
    assert parsed("<think>\nHm.\n</think>\n\nYes.", thought="open") == ("Hm.", "Yes.", [], "stop")


def test_stop_strings_end_the_answer_and_not_the_thought():
    text = "END of thought</think>one EN two END three"
    assert parsed(text, None, ["END"], thought="open") == ("END of thought", "one EN two ", [], "stop_string")


def test_held_text_is_sent_when_the_tokens_run_out():
    assert parsed("one EN", None, ["END"], cut_short=True) == ("", "one EN", [], "length")
    assert parsed("one </thi", thought="open", cut_short=True) == ("one </thi", "", [], "length")
    assert parsed("one <tool_ca", cut_short=True) == ("", "one <tool_ca", [], "length")


@given(text=st.text("abc", max_size=12), stops=st.lists(st.text("abc", min_size=1, max_size=4), max_size=3))
def test_the_reply_ends_where_a_stop_string_is_first_complete(text, stops):
    ends = [end for end in range(len(text) + 1) if text[:end].endswith(tuple(stops))]
    kept = text[: ends[0] - max(len(s) for s in stops if text[: ends[0]].endswith(s))] if ends else text
    assert parsed(text, None, stops)[1] == kept
