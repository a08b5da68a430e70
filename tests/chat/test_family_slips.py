"""The slips that each family's models make, and strings that only look like slips."""

import json
import re
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from samebit.server.chat.events import Arguments, Text
from samebit.server.chat.request import Tool
from tests.chat.conversations import INTEGER, STRING, obj
from tests.chat.families import NEXT, OWN, QUOTE, lfm_calls
from tests.chat.test_parsing import events_of, parsed
from tests.chat.test_slips import ONE, READ, TWO, VALUES, slipped

FORMS = [form for form in OWN if form == OWN[form].form]  # Qwen's forms have tests of their own
Q, NONE = QUOTE, ("read", {})


def options(form):
    return {"tools": READ, "content_header": OWN[form].header, "thought": "possible"}


def read(form, text, **changes):
    return parsed(text, form, **options(form) | changes)


def written(form, *calls):
    return OWN[form].reply(calls=calls)


def slips(form, *changes):
    return [(form, slipped(written(form, TWO), *change)) for change in changes]


def each(old, *news, which=0):
    return [(old, new, which) for new in news]


HEADER = " to=functions.read<|channel|>commentary json<|message|>"
SLIPS = [
    *slips(
        "gemma4",
        *each(
            "<|tool_call>", "", "<|tool_call><|tool_call>", "<tool_call>", "<|tool_call|>", "<|tool_call>\n"
        ),
        *each(
            "<tool_call|>", "", "<tool_call|><tool_call|>", "</tool_call>", "\n<tool_call|>", "<|tool_call>"
        ),
        *each("call:", "", ":", "call: ", "call:mcp:files:", "call:functions."),
        *each("}", "", "}}", ",}"),
        *each("{", "{{", " {", "{\n  "),
        *each(Q, "", Q * 2, '<|"|'),
        *each(Q, "", Q * 2, '<|"|', '"', which=1),
        *each(f"{Q}a.txt{Q}", '"a.txt"', "'a.txt'", "a.txt"),
        *each("path:", '"path": ', f"{Q}path{Q}:", "path="),
        *each(",limit", ", limit", " limit", "},limit", f",path:{Q}a.txt{Q},limit"),
        *each("5", f"{Q}5{Q}", '"5"'),
    ),
    ("gemma4", "<|tool_call>call:read(path='a.txt', limit=5)<tool_call|>"),
    ("gemma4", f"<|tool_call>{json.dumps({'name': 'read', 'arguments': TWO[1]})}<tool_call|>"),
    *slips(
        "harmony",
        *each(
            HEADER,
            "<|channel|>commentary to=functions.read <|constrain|>json<|message|>",
            "<|channel|>commentary to=functions.read<|constrain|>json<|message|>",
            "<|channel|>analysis to=functions.read code<|message|>",
            "<|channel|>commentary to=functions.read<|channel|>commentary<|message|>",
            "<|channel|>commentary to=assistant<|channel|>commentary to=functions.read<|message|>",
            "<|channel|>commentary to=functions.readjson<|message|>",
            "<|channel|>commentary to=functions.read?<|message|>",
            "<|channel|>commentary to=read<|message|>",
            "<|channel|>commentary functions.read<|message|>",
            "<|channel|>commentary to=functions.read <|constrain|>json",
            f"<|channel|>??<|end|>{NEXT}{HEADER}",
            f"{NEXT}{HEADER}<|message|>",
            f"{HEADER}```json\n",
        ),
        *each("}", "", "}}", "}<|end|>", "}\n"),
    ),
    *slips(
        "muse",
        *each("<atem:function_calls>", "", "<function_calls>"),
        *each('<atem:invoke name="read">', "", '<atem:invoke name="files.read">', '<invoke name="read">'),
        *each("to=read", "to=read.read"),
        *each("<|message|>", ""),
        *each("</atem:parameter>", "", "</parameter>", "</atem:param>"),
        *each("</atem:parameter>", "", which=1),
        *each("</atem:invoke>", ""),
        *each("</atem:function_calls>", ""),
    ),
    *slips(
        "glm",
        *each("<tool_call>", "<tool_call><tool_call>", "<tool_call>\n", "<toolcall>"),
        *each("</tool_call>", "", "</tool_call></tool_call>", "</arg_value></tool_call>"),
        *each("</arg_key>", "", "</arg_key></arg_key>", "</arg_key>\n"),
        *each("<arg_value>", "", "<arg_value><arg_value>"),
        *each("</arg_value>", "", "</arg_value>\n", "</arg_value></arg_value>", "</arg_key>"),
        *each("</arg_value>", "", which=1),
    ),
    ("glm", f"<tool_call>read{json.dumps(TWO[1])}</tool_call>"),
    *slips(
        "minimax",
        *each("<minimax:tool_call>", "", "<tool_call>"),
        *each("</minimax:tool_call>", "", "</tool_call>"),
        *each('name="read"', "name=read", "name='read'"),
        *each("</parameter>", "", "</parameter></parameter>", "</path>"),
        *each("</invoke>", "", "</invoke>\n</invoke>"),
    ),
    *slips(
        "minicpm",
        *each("</param>", "", "</parameter>", "</param>\n"),
        *each("</function>", "", "</function></function>"),
        *each("a.txt", "<![CDATA[a.txt]]>"),
    ),
    *slips(
        "mistral",
        *each("[TOOL_CALLS]", "", "[TOOL_CALLS][TOOL_CALLS]", "[TOOL_CALL]", "[TOOL_CALLS] "),
        *each("[ARGS]", "", "[ARGS][ARGS]", "[ARG]", "[CALL_ID]a1b2c3d4e[ARGS]"),
        *each("}", "", "}}"),
    ),
    ("mistral", f"[TOOL_CALLS]{json.dumps([{'name': 'read', 'arguments': TWO[1], 'id': 'a'}])}"),
    *slips(
        "lfm",
        *each("<|tool_call_start|>", "", "<|tool_call_start|><|tool_call_start|>"),
        *each("<|tool_call_end|>", "", "<|tool_call_end|><|tool_call_end|>"),
        *each("[", ""),
        *each("]", "", "]]"),
        *each(")", "", "))", ",)"),
        *each("path=", "", "path: ", '"path"='),
        *each("'a.txt'", '"a.txt"', "a.txt"),
    ),
    ("lfm", f"<|tool_call_start|>{json.dumps([{'name': 'read', 'arguments': TWO[1]}])}<|tool_call_end|>"),
]


@pytest.mark.parametrize("form, text", SLIPS)
def test_a_call_survives_a_slip(form, text):
    family = OWN[form]
    assert read(form, text) == ("", "", [TWO], "tool_calls")
    before = f"{family.header}Looking.{family.pause or chr(10)}"
    assert read(form, before + text) == ("", "Looking.", [TWO], "tool_calls")
    if "```" not in text:
        assert read(form, text + (family.pause or "\n") + written(form, ONE))[1:3] == ("", [TWO, ONE])


@pytest.mark.parametrize("form", FORMS)
def test_a_string_that_holds_markup_comes_through_whole(form):
    call = written(form, TWO)
    values = [
        call,
        f"Two:\n{written(form, TWO, ONE)}\nand so on",
        "\na\n",
        "",
        " a, limit: 5} ",
        'it\'s "a", b)]',
    ]
    values += [f"Write {mark} there" for mark in re.findall(r"<[^<>]+>|\[[A-Z_]+\]", call)]
    values += ["a,limit:5", "x = {'a': [1]}}\n", f"a<|end|>{NEXT}<|channel|>final<|message|>b", "a]]>b", "<"]
    for value in values:
        for arguments in ({"path": value}, {"path": value, "limit": 5}):
            calls = [("read", arguments), ONE]
            assert read(form, written(form, *calls))[1:3] == ("", calls)
            assert read(form, written(form, calls[0]))[1:3] == ("", calls[:1])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("enforced", [False, True])
def test_a_call_that_is_cut_off_gives_a_prefix_of_its_arguments(form, enforced):
    arguments = {"path": 'a "b"\n\\é.py', "limit": 52}
    text, whole = written(form, ("read", arguments)), json.dumps(arguments, ensure_ascii=False)
    for length in range(text.index("read") - 1, len(text) + 1):
        config = options(form) | {"cut_short": True, "enforced": enforced}
        events = events_of(text[:length], form, **config)
        assert events == events_of([text[:length]], form, **config)
        assert not any(isinstance(event, Text) for event in events), text[:length]
        so_far = "".join(event.text for event in events if isinstance(event, Arguments))
        assert whole.startswith(so_far) and events[-1].reason == "length", text[:length]
    assert so_far == whole


@pytest.mark.parametrize("form", [form for form in FORMS if not OWN[form].header])
def test_talk_about_calls_is_text(form):
    example = written(form, ("delete", {"path": "a.txt"}))
    opener = re.match(r"<[^>]+>|\[\w+\]", example)[0]
    for text in (
        example,
        f"So:\n```\n{example}\n```",
        f"Write {opener} to call.",
        "read it\n[read](a) < b\ncall: me",
    ):
        assert read(form, text) == ("", text, [], "stop")
    assert read(form, f"{example}\n{written(form, ONE)}")[1:3] == ("", [ONE])


MARK = re.compile(r"""(</?[\w|:"]+(?: name="\w+")?>|\[[A-Z_]+\])""")


def garbled(mark):
    found = re.search(r"\w{4,}(?=[|>\] ])", mark)
    if not found or (mark.startswith("<|") and "tool" not in mark):  # one token has no misspelling of its own
        return st.just(mark)
    name = found[0]
    return st.sampled_from([mark.replace(name, other) for other in (name.swapcase(), f"{name}s", name[:-1])])


# What must be left to show that this is a call, and where its values start.
NEEDED = re.compile(r'name=|<tool_call>|<arg_key>|<\|"\|>|ARGS|<\|(message|start)\|>|</arg_key>')


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=40)
@given(data=st.data(), loses=st.booleans())
def test_calls_survive_dropped_repeated_and_garbled_marks(form, data, loses):
    """Left out are slips that spell another well-formed call, whose string holds the marks."""
    family, texts = OWN[form], []
    calls = data.draw(st.lists(st.sampled_from([ONE, TWO, NONE]), min_size=1, max_size=3))
    for call in calls:
        parts = MARK.split(written(form, call))
        for at in range(1, len(parts), 2):
            mark, closes_value = parts[at], re.match(r"</(\w+:)?(param|arg_value)", parts[at])
            choices = [st.just(mark)] * 2 + [garbled(mark)] * bool(loses or not closes_value)
            if loses and not NEEDED.search(mark) and at < len(parts) - 2:
                choices.append(st.just(""))
            if not loses:
                choices.append(st.just(mark * 2))
            parts[at] = data.draw(st.one_of(choices))
        texts.append("".join(parts))
    text = (family.pause or "\n").join([f"{family.header}Looking.", *texts])
    thinking, content, found, reason = read(form, text)
    for _, arguments in found:  # a dropped tag leaves an empty line, which is the string's own
        arguments.update({"path": arguments["path"].rstrip()} if "path" in arguments else {})
    assert (thinking, content, found, reason) == ("", "Looking.", calls, "tool_calls")


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=60)
@given(data=st.data(), cut_short=st.booleans(), enforced=st.booleans())
def test_any_jumble_of_markup_parses_the_same_however_it_is_split(form, data, cut_short, enforced):
    family = OWN[form]
    reply = family.reply("a", "b", [TWO])
    fragments = st.sampled_from([*MARK.split(reply), *family.marks.split(), *"{}[]()'\",:=`\n <\\", "read"])
    text = written(form, TWO)[: data.draw(st.integers(0, 150))] + "".join(
        data.draw(st.lists(fragments, max_size=12))
    )
    config = options(form) | {"cut_short": cut_short, "enforced": enforced}
    assert events_of([text], form, **config) == events_of(text, form, **config)
    if not (cut_short or enforced):
        _, _, calls, reason = read(form, text)
        assert all(isinstance(arguments, dict) for _, arguments in calls)
        assert (reason == "tool_calls") == bool(calls)


@pytest.mark.parametrize("form", ["gemma4", "lfm"])
@settings(max_examples=50)
@given(value=VALUES)
def test_any_value_is_read_back(form, value):
    keys = json.dumps(value)
    if form == "gemma4" and re.search(r'[{,] ?"(?!a+":)[^:]*.*":', keys):
        return  # the template writes keys bare, whatever they hold
    call = ("any", {"a": value, "b": 1})
    text = lfm_calls([call], spelt=json.dumps) if form == "lfm" else written(form, call)
    assert read(form, text, tools={"any": Tool({"name": "any"})})[2] == [call]


@pytest.mark.parametrize(
    "form, arguments, meant",
    [
        ("gemma4", "{version:1.10,count:None}", {"version": "1.10", "count": None}),
        ("gemma4", "{version:a b, c,count:-2}", {"version": "a b, c", "count": -2}),
        ("gemma4", f"{{more:[{{a:{Q}x, y{Q}}},True]}}", {"more": [{"a": "x, y"}, True]}),
        ("gemma4", f"{{version:{Q}C:\\new\n{Q}}}", {"version": "C:\\new\n"}),
        (
            "lfm",
            "(version='it's (a)', more={'a': [None, False]})",
            {"version": "it's (a)", "more": {"a": [None, False]}},
        ),
        ("lfm", "(version='print('a')\nb\\n', count='2')", {"version": "print('a')\nb\n", "count": 2}),
    ],
)
def test_keyword_arguments_take_their_types_from_the_schema(form, arguments, meant):
    text = written(form, ("f", {})).replace("{}", arguments).replace("f()", f"f{arguments}")
    tools = {"f": Tool({"name": "f", "parameters": obj(version=STRING, count=INTEGER)})}
    assert read(form, text, tools=tools)[2] == [("f", meant)]


THINK, FINAL = "<|channel|>analysis<|message|>", "<|channel|>final<|message|>"


@pytest.mark.parametrize(
    "form, text, thinking, content",
    [
        ("gemma4", "<|channel>thought\n<channel|>Yes.", "", "Yes."),
        ("gemma4", "Yes.<|channel>thought\nHm.<channel|>", "Hm.", "Yes."),
        ("gemma4", "<channel|>Yes.<channel|>", "", "Yes."),
        ("gemma4", "<|turn>model\n<|channel><|channel>thought\nHm.<channel|>Yes.", "Hm.", "Yes."),
        ("gemma4", "It ends at `<channel|>`.", "", "It ends at `<channel|>`."),
        ("harmony", "to be sure", "", "to be sure"),
        ("harmony", f"{THINK}a<|end|>{NEXT}{THINK}b<|end|>{NEXT}{FINAL}Yes.<|end|>", "a\n\nb", "Yes."),
        ("harmony", f"{THINK}a{NEXT}{FINAL}Yes.", "a", "Yes."),
        ("harmony", f"{THINK}a<|end|>{FINAL}Yes.", "a", "Yes."),
        ("harmony", f"{THINK}a<|end|>{NEXT}<|channel|>final Yes.", "a", "Yes."),
        ("harmony", f"{THINK}a<|end|>Yes.", "a", "Yes."),
        ("harmony", f"<|channel|>commentary to=assistant{THINK}a<|end|>{NEXT}{FINAL}Yes.", "a", "Yes."),
        ("harmony", "<|channel|>final <|constrain|>json<|message|>{}", "", "{}"),
        ("harmony", f"<|channel|>commentary<|message|>So.<|end|>{NEXT}{FINAL}Yes.", "", "So.\n\nYes."),
        (
            "harmony",
            f"{FINAL}So:\n```\na<|end|>{NEXT}{THINK}\n```",
            "",
            f"So:\n```\na<|end|>{NEXT}{THINK}\n```",
        ),
        ("harmony", "<|channel|>analysis to=browser.open<|message|>{}", "", "browser.open {}"),
        ("muse", "<|message|>Yes.", "", "Yes."),
        ("muse", f" to=self<|message|>a{NEXT} to=user<|message|>Yes.", "a", "Yes."),
    ],
)
@pytest.mark.parametrize("tools", [{}, READ])
def test_thinking_and_content_survive_a_slip(form, text, thinking, content, tools):
    assert read(form, text, tools=tools, thought="none") == (thinking, content, [], "stop")


@pytest.mark.parametrize("form", ["gemma4", "glm", "minimax", "minicpm", "mistral", "lfm"])
def test_a_call_may_end_a_thought_that_was_not_closed(form):
    assert read(form, f"Hm.\n{written(form, TWO)}", thought="open") == ("Hm.", "", [TWO], "tool_calls")


def test_a_patch_that_is_no_json_is_the_one_argument_of_its_tool():
    tools = {"read": Tool({"name": "read", "parameters": obj(input=STRING)})}
    assert read("harmony", f"{HEADER}*** Begin", tools=tools)[2] == [("read", {"input": "*** Begin"})]


@pytest.mark.parametrize("form", FORMS)
def test_the_work_of_parsing_is_linear(form):
    def steps(text):
        count = [0]
        sys.setprofile(lambda *_: count.append(count.pop() + 1))
        try:
            events_of([text], form, **options(form))
        finally:
            sys.setprofile(None)
        return count[0]

    call = written(form, TWO)
    begun = call[: call.index("a.txt") + 1]
    units = [begun, call[: call.index("read")], call.replace(Q + ",", ",").replace("</", "<"), call[-14:]]
    for text, unit in [*(("", unit) for unit in units), *((begun, unit) for unit in (" ", "}", ",", "\n'"))]:
        assert steps(text + unit * 60) < 5 * steps(text + unit * 20), unit  # a square would be 9 times
