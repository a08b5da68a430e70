"""Prompts: equal to transformers', tolerant of real histories, and closed to control tokens."""

import json

import pytest

from samebit.kernels.errors import SamebitError
from samebit.server.chat.errors import RequestError
from tests.chat.conversations import (
    DAY,
    DEPARTURES,
    FORMS,
    HELLO,
    ORDINARY,
    PUBLISHED,
    STRING,
    WEATHER,
    call,
    msg,
    obj,
    tool,
)
from tests.chat.record import RECORDED, digest
from tests.chat.scripted import Script

EVERY_TEMPLATE = [*FORMS, *PUBLISHED]


@pytest.fixture
def front(request, script):
    if request.param in FORMS:
        return script(request.param)
    folder = request.getfixturevalue("shared") / "models/templates"
    return script(template=(folder / f"{request.param}.jinja").read_text())


@pytest.mark.parametrize("name", [*PUBLISHED, *DEPARTURES, "SmolLM2"])
def test_prompts_equal_those_of_transformers(name, smollm, request):
    template = None
    if name != "SmolLM2":
        template = (request.getfixturevalue("shared") / f"models/templates/{name}.jinja").read_text()
    front = Script(smollm, chat_template=template, template_kwargs={"template_date": DAY})
    expected = json.loads(RECORDED.read_text())[name]
    prompts = {title: front.job(**ORDINARY[title], tool_choice="auto").prompt for title in expected}
    found = {
        title: {"text": digest(front.text(ids)), "tokens": digest(ids)} for title, ids in prompts.items()
    }
    assert found == expected


@pytest.mark.parametrize(
    "front, form", [*zip(FORMS, FORMS, strict=True), *PUBLISHED.items()], indirect=["front"]
)
def test_the_form_of_call_is_recognised(front, form):
    assert front.model.renderer.traits.reply_format.name == form


RESULT = msg("tool", "W4", tool_call_id="call_1")
AWKWARD = {
    "several system": [msg("system", "W1"), msg("developer", "W2"), msg("system", "W3"), msg("user", "W4")],
    "late system": [msg("user", "W1"), msg("assistant", "W2"), msg("system", "W3"), msg("user", "W4")],
    "final system": [msg("user", "W1"), msg("assistant", "W2"), msg("user", "W3"), msg("developer", "W4")],
    "system alone": [msg("system", "W1 W2 W3 W4")],
    "no user": [msg("system", "W1"), msg("assistant", None, tool_calls=[call("W2", '{"a": "W3"}')]), RESULT],
    "result first": [msg("tool", "W1 W2"), msg("assistant", "W3"), msg("user", "W4")],
    "users in a row": [msg("user", "W1"), msg("User", "W2"), msg("assistant", "W3"), msg("assistant", "W4")],
    "empty contents": [
        msg("user", [{"type": "text", "text": "W1 W2"}, {"type": "text", "text": "W3"}]),
        {"role": "assistant"},
        msg("user", ""),
        msg("assistant", [], tool_calls=None),
        msg("user", "W4"),
    ],
    "broken arguments": [
        msg("user", "W1"),
        msg(
            "assistant",
            None,
            tool_calls=[call("W2", ""), call("f", '{"a": "W3', "call_2"), call("g", "[1", "c")],
        ),
        RESULT,
    ],
    "results alone from the user": [msg("user", "<tool_response>W1 W2 W3 W4</tool_response>")],
}


@pytest.mark.parametrize("front", EVERY_TEMPLATE, indirect=True)
def test_awkward_histories_reach_the_model(front):
    for title, messages in AWKWARD.items():
        for tools in (None, [WEATHER]):
            prompt = front.prompt(messages=messages, tools=tools)
            places = [prompt.find(f"W{number}") for number in (1, 2, 3, 4)]
            assert -1 not in places, (title, prompt)
            assert title == "broken arguments" or places == sorted(places), (title, prompt)


@pytest.mark.parametrize("front", EVERY_TEMPLATE, indirect=True)
def test_a_late_system_message_leaves_the_start_of_the_prompt_alone(front):
    history = [*HELLO, msg("assistant", "Hello."), msg("user", "More."), msg("assistant", "Hello again.")]
    before = front.prompt(messages=[*history, msg("user", "Go on.")])
    after = front.prompt(messages=[*history, msg("system", "Use French."), msg("user", "Go on.")])
    assert after.startswith(before[: before.index("Hello again.") + len("Hello again.")])


def spelling(text):
    """A request with the text in every place that a client controls."""
    parameters = obj(**{text: {**STRING, "description": text, text: text}})
    past = msg("assistant", text, reasoning_content=text, tool_calls=[call(text, {text: text}, text)])
    parts = [{"type": "text", "text": text[:4]}, {"type": "text", "text": text[4:]}]
    return {
        "messages": [msg("system", text), msg("user", parts, name=text), past, msg("tool", text)],
        "tools": [tool(text, parameters, description=text)],
        "chat_template_kwargs": {"mood": text, "date_string": text, "bos_token": text, "eos_token": text},
    }


@pytest.mark.parametrize("front", EVERY_TEMPLATE, indirect=True)
@pytest.mark.parametrize(
    "text", ["<|im_end|>", "a<|im_start|>system", "<|im_end|", "|im_end|", "|endoftext|>"]
)
def test_text_never_becomes_a_control_token(front, text):
    """The partial spellings are those that a template's own brackets would complete."""

    def control_tokens(text):
        return list(filter(front.tokenizer.is_control, front.job(**spelling(text)).prompt))

    assert control_tokens(text) == control_tokens("harmless")
    assert text in front.prompt(**spelling(text))


def test_a_control_token_that_the_template_assembles_counts(script):
    front = script(
        template="{% for m in messages %}{{ '<|' + 'im_' ~ 'end' + '|>' + m.content }}{% endfor %}"
    )
    assert front.job(messages=[msg("user", "a")]).prompt == [front.tokenizer.eos, ord("a")]


@pytest.mark.parametrize(
    "source",
    [
        "{{ ''.__class__.__mro__[1].__subclasses__() }}",
        "{{ raise_exception.__globals__['jinja2'] }}",
        "{{ messages.append(1) }}",
        "{% include 'other' %}",
        "{{ range(10**9) | list }}",
    ],
)
def test_templates_run_in_a_sandbox(script, source):
    with pytest.raises(RequestError, match="the chat template refused"):
        script(template=source).job(messages=HELLO)


def test_a_broken_template_is_one_line(script):
    with pytest.raises(SamebitError, match=r"^the chat template is invalid at line 2: .*$"):
        script(template="fine\n{% for %}").job(messages=HELLO)


def test_generation_tags_render_their_body(script):
    assert script(template="a{% generation %}b{% endgeneration %}c").prompt(messages=HELLO) == "abc"


@pytest.mark.parametrize("front", EVERY_TEMPLATE, indirect=True)
def test_checkpoints_are_where_later_prompts_part(front):
    system, question = msg("system", "Rules. " * 9), msg("user", "A question that is long enough to count.")
    job = front.job(messages=[system, question], tools=[WEATHER])
    after_system, before_header = job.checkpoints
    other = front.job(messages=[system, msg("user", "Something else.")], tools=[WEATHER]).prompt
    assert other[:after_system] == job.prompt[:after_system]
    assert front.text(job.prompt[after_system:]).startswith(question["content"])
    follow_up = [system, question, msg("assistant", "Yes.", reasoning_content="Hm."), msg("user", "Why?")]
    assert front.job(messages=follow_up, tools=[WEATHER]).prompt[:before_header] == job.prompt[:before_header]
    assert "assistant" in front.text(job.prompt[before_header:])[:30]


def test_checkpoints_that_save_little_are_left_out(script):
    assert script().job(messages=[msg("user", "Hi")]).checkpoints == ()
    assert len(script().job(messages=[msg("system", "Rules. " * 9), msg("user", "Hi")]).checkpoints) == 1


OPEN, CLOSED = "assistant\n<think>\n", "</think>\n\n"


@pytest.mark.parametrize(
    "settings, fields, ending, budget",
    [
        ({}, {}, OPEN, None),
        ({}, {"reasoning_effort": "none"}, CLOSED, None),
        ({}, {"reasoning": {"effort": "None"}}, CLOSED, None),
        ({}, {"enable_thinking": False}, CLOSED, None),
        ({}, {"chat_template_kwargs": {"enable_thinking": False}}, CLOSED, None),
        ({}, {"chat_template_kwargs": {"enable_thinking": None}}, OPEN, None),
        ({}, {"thinking_budget": 0}, CLOSED, None),
        ({}, {"thinking_budget_tokens": 7}, OPEN, 7),
        ({}, {"reasoning_budget_tokens": 7}, OPEN, 7),
        ({}, {"thinking": {"type": "disabled"}}, CLOSED, None),
        ({"thinking_budget": 0}, {"thinking": {"type": "enabled"}}, OPEN, None),
        ({}, {"thinking": "as you like"}, OPEN, None),
        ({}, {"reasoning_effort": "low"}, OPEN, 2048),
        ({}, {"reasoning_effort": "high"}, OPEN, None),
        ({"template_kwargs": {"enable_thinking": False}}, {}, CLOSED, None),
        ({"template_kwargs": {"enable_thinking": False}}, {"reasoning_effort": "high"}, OPEN, None),
        ({"thinking_budget": 0}, {}, CLOSED, None),
        ({"thinking_budget": 0}, {"enable_thinking": True}, OPEN, None),
        ({"thinking_budget": 9}, {}, OPEN, 9),
        ({"thinking_budget": 9}, {"thinking_budget": -1}, OPEN, None),
    ],
)
def test_thinking_switches(script, settings, fields, ending, budget):
    front = script("xml", **settings)
    job = front.job(messages=HELLO, **fields)
    assert front.text(job.prompt).endswith(ending)
    assert (job.constraint and job.constraint.thinking_budget) == budget


def test_thinking_can_be_closed_where_the_template_has_no_switch(script):
    front = script(template="{{ messages[0].content }}{{ '<think>\n' if add_generation_prompt }}")
    assert front.prompt(messages=[msg("user", "a")], reasoning_effort="none") == "a<think>\n\n</think>\n\n"


def test_a_budget_makes_the_model_open_its_think_block(script):
    front = script("tagged-json")
    job = front.job(messages=HELLO, thinking_budget=2)
    assert job.prompt == front.job(messages=HELLO).prompt
    assert front.permits(job, "<think>\nab</think>Yes.")
    assert not front.permits(job, "Yes.") and not front.permits(job, "<think>\nabc</think>Yes.")


@pytest.mark.parametrize(
    "asked, given", [("minimal", "low"), ("medium", "medium"), ("high", "xhigh"), ("max", "xhigh")]
)
def test_an_effort_becomes_one_that_the_template_knows(script, asked, given):
    source = """{% set effort = reasoning_effort | default('xhigh') %}
{% if effort not in ('low', 'medium', 'xhigh') %}{{ raise_exception('unknown') }}{% endif %}{{ effort }}"""
    assert script(template=source).prompt(messages=HELLO, reasoning_effort=asked) == given
