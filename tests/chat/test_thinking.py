"""The edges of thinking, and templates whose variables change what a reply may hold."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samebit.engine.text.thought import Thought
from samebit.server.chat.events import CallStart
from tests.chat.conversations import HELLO, INTEGER, WEATHER, msg, obj, own_template, schema_format, written
from tests.chat.scripted import Script
from tests.chat.test_parsing import PARIS, parsed

QUOTATIONS = [
    "It ends at `</think>`, and I go on.",
    "Tags such as ``<think>`a`</think>`` are markup.",
    "The format:\n```\n<think>\nHm.\n</think>\n```\nRight.",
    "A stray ` tick.",
    "```python\nnever closed",
]


@pytest.mark.parametrize("thinking", QUOTATIONS)
def test_a_quoted_tag_does_not_end_the_thought(script, thinking):
    for text in (f"{thinking}\n</think>\n\n", f"{thinking}</think>\n\n"):
        assert parsed(f"{text}Yes.", thought="open") == (thinking, "Yes.", [], "stop")
        front = script()
        job = front.job(messages=HELLO, response_format=schema_format(obj(n=INTEGER)))
        assert front.permits(job, text + '{"n": 1}') and not front.permits(job, f"{text}Yes.")


def test_the_tag_ends_the_thought_after_code_that_is_closed():
    assert parsed("Use `ls`</think>`ls` it is.", thought="open")[:2] == ("Use `ls`", "`ls` it is.")


@given(st.lists(st.sampled_from(["`", "```", "\n", " ", "a", "</think>", "</th", "ink>", "<"]), max_size=12))
def test_the_engine_and_the_parser_agree_on_where_thinking_ends(pieces):
    pieces, thought, answer = [*pieces, "!"], Thought(b"</think>", b"\n\n"), b""
    for at, piece in enumerate(pieces):
        thought = thought.after(piece.encode())
        if not isinstance(thought, Thought):
            answer = thought + "".join(pieces[at + 1 :]).encode()
            break
    content = parsed("".join(pieces), None, thought="open", formatted=True)[1]
    assert content.lstrip("\n") == answer.decode().lstrip("\n")


def test_a_block_that_is_closed_twice_leaves_no_tag_in_the_answer():
    assert parsed("Hm.\n</think>\n\n</think>\n\nYes.", thought="open")[:2] == ("Hm.", "Yes.")
    assert parsed("Hm.\n</think>\n\n</think> ends it.", thought="open")[:2] == ("Hm.", "</think> ends it.")


def test_a_call_that_was_only_begun_in_thought_does_not_swallow_the_real_one():
    begun = "<tool_call>\n<function=weather>\n<parameter=city>\nno, wait"
    text = f"{begun}\n</think>\n\n{written('xml', PARIS)}"
    assert parsed(text, thought="open") == (begun, "", [PARIS], "tool_calls")


@pytest.mark.parametrize("form", ["xml", "tagged-json"])
@pytest.mark.parametrize(
    "turn", [msg("assistant", "", reasoning_content="First, "), msg("assistant", "<think>\nFirst, ")]
)
def test_continued_thinking_goes_on(script, form, turn):
    front = script(form)
    work = front.work(messages=[*HELLO, turn], continue_final_message=True)
    assert front.text(work.jobs[0].prompt).endswith(
        "hello.<|im_end|>\n<|im_start|>assistant\n<think>\nFirst, "
    )
    events = front.events(work, "this.\n</think>\n\nHi.")
    assert [(type(event).__name__, event.text) for event in events[:-1]] == [
        ("Reasoning", "this."),
        ("Text", "Hi."),
    ]


def test_a_continued_answer_keeps_its_thinking_closed(script):
    turn = msg("assistant", "Hel", reasoning_content="Hm.")
    assert script().prompt(messages=[*HELLO, turn], continue_final_message=True).endswith("</think>\n\nHel")


def test_published_templates_continue_thinking(generated, shared):
    turn = msg("assistant", None, reasoning_content="First")
    for name in ("Qwen3.5-4B", "Qwen-Qwen3-0.6B", "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16"):
        front = Script(
            generated("tiny"), chat_template=(shared / f"models/templates/{name}.jinja").read_text()
        )
        prompt = front.prompt(messages=[*HELLO, turn], continue_final_message=True)
        assert prompt.endswith("<|im_start|>assistant\n<think>\nFirst")


ALWAYS_THINKS = "{% if enable_thinking is false %}{{ raise_exception('it always thinks') }}{% endif %}"


def test_a_template_that_refuses_to_stop_thinking_has_its_block_closed(script):
    front, usual = script(template=ALWAYS_THINKS + own_template("xml")), script()
    for fields in ({"enable_thinking": False}, {"enable_thinking": False, "tools": [WEATHER]}, {}):
        assert front.prompt(messages=HELLO, **fields) == usual.prompt(messages=HELLO, **fields)


def test_a_default_turns_on_a_template_that_thinks_only_when_asked(script):
    source = own_template("xml").replace("enable_thinking is false", "enable_thinking is not true")
    asked = script(template=source, template_kwargs={"enable_thinking": True})
    assert script(template=source).prompt(messages=HELLO).endswith("</think>\n\n")
    assert asked.prompt(messages=HELLO).endswith("<think>\n")
    assert asked.prompt(messages=HELLO, reasoning_effort="none").endswith("</think>\n\n")


@pytest.mark.parametrize("by_server", [False, True])
def test_a_variable_may_choose_the_form_of_calls(script, by_server):
    source = (
        "{% if calls == 'json' %}"
        + own_template("bare-json")
        + "{% else %}"
        + own_template("xml")
        + "{% endif %}"
    )
    chosen = {"calls": "json"}
    front = script(template=source, template_kwargs=chosen if by_server else {})
    fields = {"messages": HELLO, "tools": [WEATHER], "enable_thinking": False}
    for kwargs, form in (({} if by_server else chosen, "bare-json"), ({"calls": "xml"}, "xml")):
        for choice in ("auto", "required"):
            work = front.work(**fields, chat_template_kwargs=kwargs, tool_choice=choice)
            assert front.permits(work.jobs[0], written(form, PARIS))
            assert front.events(work, written(form, PARIS))[0] == CallStart("weather")
