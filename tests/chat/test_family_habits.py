"""What is particular to one family: its templates' faults, its switches, and its models' spellings."""

import pytest

from samebit.engine.sampling.closing import unclosed_thought
from samebit.server.serving.abilities import facts_of
from tests.chat.conversations import HELLO, INTEGER, STRING, WEATHER, call, msg, obj, own_template, tool
from tests.chat.families import NEXT, OWN, QUOTE, front_end
from tests.chat.test_families import ON, ROME, THINKING, TOOLS, answered

ASKED = [msg("user", "Q")]
ROUND = [msg("assistant", None, tool_calls=[call("f", "{}")]), msg("tool", "R", tool_call_id="call_1")]


@pytest.fixture
def front(request):
    return lambda name, template=None: front_end(name, request, chat_template=template or own_template(name))


def test_an_unknown_call_format_gets_one_warning(front, caplog):
    def warnings():
        return caplog.text.count("no known format for tool calls")

    front("gemma4").job(messages=HELLO, tools=TOOLS)
    toolless = front("gemma3")
    toolless.job(messages=HELLO)
    assert warnings() == 0
    for _ in range(2):
        toolless.job(messages=HELLO, tools=TOOLS)
    assert warnings() == 1
    front("gemma3", "{% for m in messages %}{{ m.content }}CALL {{ m.tool_calls }}{% endfor %}").job(
        messages=HELLO
    )
    assert warnings() == 2


@pytest.mark.parametrize("start", ["", "{{ bos_token }}"])
def test_gemma_4_always_has_one_bos(front, start):
    gemma = front("gemma4", start + "{{ messages[0].content }}")
    assert gemma.job(messages=ASKED).prompt == [gemma.tokenizer.bos, ord("Q")]


def test_gemma_4_thinks_only_when_asked(front):
    gemma = front("gemma4")
    assert "<|think|>" not in gemma.prompt(messages=ASKED)
    assert gemma.permits(gemma.job(messages=ASKED, regex="a"), "a")
    assert "<|think|>" in gemma.prompt(messages=ASKED, reasoning_effort="high")


# Takes results from a field, ends a turn that has content, and hides a parameter that is called `type`.
FIRST_GEMMA = """\
{% if tools %}{{ tools[0].function.parameters.properties | reject('eq', 'type') | join(',') }};{% endif %}
{% for m in messages %}{{ '<|turn>' ~ m.role | replace('assistant', 'model') ~ '\n' }}\
{% for c in m.tool_calls %}<|tool_call>call:{{ c.function.name }}{}<tool_call|>{% endfor %}
{% for r in m.tool_responses %}<|tool_response>{{ r.name }}={{ r.response }}<tool_response|>{% endfor %}
{{ m.content ~ ('<turn|>\n' if m.content or not m.tool_responses else '') }}{% endfor %}
{{ '<|turn>model\n' if add_generation_prompt and not messages[-1].tool_responses else '' }}"""


def test_the_faults_of_gemma_4s_first_templates_are_mended(front):
    gemma, start = front("gemma4", FIRST_GEMMA), "<|turn>user\nQ<turn|>\n<|turn>model\n"
    one_round = "<|tool_call>call:f{}<tool_call|><|tool_response>f=R<tool_response|>"
    prompt = gemma.prompt(messages=ASKED + ROUND * 2, tools=[tool("f", obj(type=STRING, b=STRING))])
    assert prompt == f"<bos>type,b;{start}{one_round * 2}"
    spoken = [*ASKED, ROUND[0] | {"content": "So."}, ROUND[1]]
    ended = f"<bos>{start}{one_round}So.<turn|>\n"
    assert gemma.prompt(messages=spoken) == ended + "<|turn>model\n"
    assert gemma.prompt(messages=spoken, add_generation_prompt=False) == ended


@pytest.mark.parametrize("name", ["gemma4", "harmony"])
def test_required_reaches_the_template_only_as_a_list(front, name):
    inner = "tools[0].function.parameters.properties.a"
    model = front(name, f"{{{{ {inner}.required | join if tools and {inner} }}}}" + own_template(name))
    for required, shown in ((True, ""), (["b"], "b")):
        tools = [tool("f", obj(a=obj(b=STRING) | {"required": required}))]
        assert model.prompt(messages=ASKED, tools=tools).removeprefix("<bos>").startswith(f"{shown}<")


def test_a_system_prompt_that_only_a_users_turn_would_show_is_kept(front):
    source = ">{% for m in messages if m.role == 'user' %}{{ messages[0].content }}|{% endfor %}"
    assert front("gemma3", source).prompt(messages=[msg("system", "Rules.")]) == ">Rules.|"


@pytest.mark.parametrize("name, variable", [("harmony", "reasoning_effort"), ("muse", "reasoning_strength")])
@pytest.mark.parametrize(
    "asked, given", [("none", "low"), ("minimal", "low"), ("medium", "medium"), ("xhigh", "high")]
)
def test_an_effort_reaches_the_template_and_sets_no_budget(front, name, variable, asked, given):
    model = front(name, f"[{{{{ {variable} }}}}]" + own_template(name))
    job = model.job(messages=ASKED, reasoning_effort=asked)
    prompt = model.text(job.prompt)
    assert prompt.startswith(f"[{given}]") and job.constraint is None
    assert prompt.endswith(NEXT + "".join(OWN[name].thought)) == (asked == "none")


def test_an_effort_can_be_mistrals_switch(front):
    settings = """{% if false %}[THINK]{% endif %}"reasoning_effort": {{ reasoning_effort or 'none' }}."""
    mistral = front("mistral", settings + own_template("mistral").replace("Start with [THINK].", ""))
    for fields, effort in (({}, "none"), ({"reasoning_effort": "none"}, "none"), (THINKING, "high")):
        job = mistral.job(messages=ASKED, regex="a", **fields)
        assert f": {effort}." in mistral.text(job.prompt) and mistral.text(job.prompt).endswith("[/INST]")
        assert mistral.permits(job, "[THINK]Hm.[/THINK]a") == (effort == "high") != mistral.permits(job, "a")


def test_mistral_sees_an_answer_after_a_call_that_was_cancelled(front):
    """As its own templates count turns, one with calls is no answer."""
    counting = (
        "{% for turn in messages if turn.role in ('user', 'assistant') and not turn.tool_calls %}"
        "{{ raise_exception('take turns') if turn.role != loop.cycle('user', 'assistant') else '' }}"
        "{% endfor %}"
    )
    called = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    turns = [{"role": "assistant", "tool_calls": [called]}, {"role": "assistant", "content": "Cancelled."}]
    prompt = front("mistral", counting + own_template("mistral")).prompt(messages=[*HELLO, *turns, *HELLO])
    assert prompt.index("[TOOL_CALLS]f") < prompt.index("Cancelled.")


def test_thinking_that_was_turned_off_is_still_no_content(front):
    assert answered(front("lfm"), "<think>Hm.</think>Yes.", reasoning_effort="none") == ("Hm.", "Yes.", [])


@pytest.mark.parametrize("name", ["gemma4", "mistral", "lfm", "glm"])
def test_the_engine_lets_a_call_end_an_open_thought(front, name):
    family, spec = OWN[name], front(name).job(messages=HELLO, tools=TOOLS, **THINKING).thought
    assert unclosed_thought(spec, f"{family.thought[0]}{{Hm}}".encode())
    assert not unclosed_thought(spec, f"{family.thought[0]}Hm.{family.write_calls([ON])}".encode())


@pytest.mark.parametrize("name", ["nemotron", "minimax"])
@pytest.mark.parametrize("fields", [{"tool_choice": "required"}, {"regex": "a"}])
def test_a_line_break_may_come_before_a_forced_call(front, name, fields):
    model, family = front(name), OWN[name]
    text = f"Hm.{family.thought[1]}\n{family.write_calls([ON]).lstrip()}"
    assert model.permits(model.job(messages=HELLO, tools=TOOLS, **fields), text)
    assert answered(model, text, tools=TOOLS, **fields) == ("Hm.", "", [ON])


STRINGS = {"type": "array", "items": STRING}
SPELT = {
    "lfm": "<|tool_call_start|>[f(a={})]<|tool_call_end|>",
    "minicpm": '<function name="f"><param name="a">{}</param></function>',
    "nemotron": "<tool_call>\n<function=f>\n<parameter=a>\n{}\n</parameter>\n</function>\n</tool_call>",
}


@pytest.mark.parametrize("name", SPELT)
def test_a_grammar_takes_pythons_spelling_of_a_value_that_fits(front, name):
    model = front(name)
    for schema, text, fits, value in [
        ({"type": "boolean"}, "True", True, True),
        ({"type": "boolean"}, "None", False, None),
        ({"type": "boolean", "const": False}, "True", False, None),
        ({"anyOf": [INTEGER, {"type": "null"}]}, "None", True, None),
        ({"type": ["string", "null"], "enum": ["a", None]}, "null" if name == "lfm" else "None", True, None),
        (STRINGS, r"""['a]', 'it\'s "b"']""", True, ["a]", 'it\'s "b"']),
        (STRINGS, '["a"]', True, ["a"]),
        (STRINGS, "[]", True, []),
        (STRINGS | {"minItems": 2}, "['a']", False, None),
    ]:
        fields = {"tools": [tool("f", obj(a=schema), strict=True)], "reasoning_effort": "none"}
        assert model.permits(model.job(messages=HELLO, **fields), SPELT[name].format(text)) == fits, text
        if fits:
            assert answered(model, SPELT[name].format(text), **fields) == ("", "", [("f", {"a": value})])


@pytest.mark.parametrize("key", ["a-b", '"a-b"', f"{QUOTE}a-b{QUOTE}"])
def test_gemma_4_may_quote_a_key_that_is_no_identifier(front, key):
    gemma, tools = front("gemma4"), [tool("f", obj(**{"a-b": obj(**{"a-b": INTEGER})}), strict=True)]
    text = f"<|tool_call>call:f{{{key}:{{{key}:1}}}}<tool_call|>"
    assert gemma.permits(gemma.job(messages=HELLO, tools=tools), text)
    assert answered(gemma, text, tools=tools) == ("", "", [("f", {"a-b": {"a-b": 1}})])


def test_an_open_backtick_hides_no_call_that_a_grammar_held(front):
    text = OWN["muse"].reply("Hm.", "Use `x", [ROME])
    found = answered(front("muse"), text, tools=[WEATHER], parallel_tool_calls=False)
    assert found == ("Hm.", "Use `x", [ROME])


@pytest.mark.parametrize("template, thinks", [(own_template("harmony"), True), ("<|user|>Q<|end|>", False)])
def test_the_end_of_every_message_is_no_sign_of_thinking(front, template, thinks):
    service = front("harmony", template).service
    assert ("thinking" in facts_of(service.file, service.tokenizer, service.settings).capabilities) == thinks
