"""Each family's format, from a conversation to the real SDKs and back, with and without a grammar."""

import json
import random

import jsonschema
import pytest

from samebit.engine.protocol import Output, Token
from samebit.engine.text.prefixes import common_prefix
from samebit.server.chat.events import Arguments, CallStart, Reasoning, Text
from tests.api.hosting import hosting
from tests.chat.conversations import (
    HELLO,
    INTEGER,
    LAMP,
    RICH,
    STRING,
    WEATHER,
    call,
    msg,
    obj,
    schema_format,
    tool,
)
from tests.chat.families import FAMILIES, OWN, PUBLISHED, front_end
from tests.chat.test_grammars import ramble
from tests.chat.test_templates import AWKWARD, spelling

ON, DIM = ("lamp", {"state": "on"}), ("lamp", {"state": "dim"})
PARIS = ("weather", {"city": 'Pa"rís, \\n {x}', "days": 2})
ROME = ("weather", {"city": "Rome", "days": 1})
TOOLS, THINKING = [WEATHER, LAMP], {"enable_thinking": True}


@pytest.fixture(scope="module", params=[*OWN, *(pytest.param(n, marks=pytest.mark.slow) for n in PUBLISHED)])
def name(request):
    return request.param


@pytest.fixture(scope="module")
def family(name):
    return FAMILIES[name]


@pytest.fixture(scope="module")
def front(name, request):
    return front_end(name, request)


def summary(events):
    texts = ["".join(event.text for event in events if type(event) is kind) for kind in (Reasoning, Text)]
    names = [event.name for event in events if isinstance(event, CallStart)]
    arguments = [json.loads(event.text) for event in events if isinstance(event, Arguments)]
    return *texts, list(zip(names, arguments, strict=True))


def answered(front, text, **fields):
    return summary(front.events(front.work(messages=HELLO, **fields), text))


def test_the_form_is_recognised(front, family):
    assert front.model.renderer.traits.reply_format.name == family.form


def test_thinking_content_and_calls(front, family):
    thought = "Hm." if family.thought else ""
    for content, calls in (("Yes.", []), (None, [PARIS]), ("Looking.", [ON, PARIS])):
        found = answered(front, family.reply("Hm.", content, calls), tools=[WEATHER, LAMP], **THINKING)
        assert found == (thought, content or "", calls)
    assert answered(front, family.reply(None, "Yes."), reasoning_effort="none") == ("", "Yes.", [])


def test_a_quoted_end_of_thinking_stays_thinking(front, family):
    if family.thought:
        thinking = f"The mark `{front.model.renderer.traits.reply_format.think.end}` ends it."
        text = family.reply(thinking, "a")
        assert answered(front, text, **THINKING) == (thinking, "a", [])
        assert front.permits(front.job(messages=HELLO, regex="a", **THINKING), text)


def test_stop_strings_end_the_content_alone(front, family):
    found = answered(front, family.reply("a user", "b user"), stop=["user", "final", "assistant"], **THINKING)
    assert found == ("a user" if family.thought else "", "b ", [])


def test_a_limit_leaves_no_markup(front, family):
    tokens = family.tokens(front, family.reply("a", calls=[ROME]), called=True)
    opening = len(front.tokenizer.encode(family.reply("a"), special=True))
    whole = json.dumps(ROME[1])
    work = front.work(messages=HELLO, tools=[WEATHER], n=min(len(tokens), 128), **THINKING)
    for limit, decoder in zip(
        range(len(tokens) - 1, opening + 11 * (family.form == "supplied"), -1), work.decoders, strict=False
    ):
        events = decoder.read(
            Output(0, [Token(token, 0.0, 0.0) for token in tokens[:limit]], finish="length")
        )
        assert not any(isinstance(event, Text) for event in events), front.text(tokens[:limit])
        assert whole.startswith("".join(e.text for e in events if isinstance(e, Arguments))), events


@pytest.mark.parametrize("choice", ["auto", "required", "none", "lamp"])
def test_the_grammar_holds_calls_and_content(front, family, choice):
    named = {"type": "function", "function": {"name": "lamp"}}
    job = front.job(
        messages=HELLO, tools=TOOLS, tool_choice=named if choice == "lamp" else choice, **THINKING
    )
    replies = [("Yes.", []), (None, [ON]), (None, [DIM]), (None, [PARIS]), (None, [ON, ROME]), ("So.", [ON])]
    allowed = [front.permits(job, family.reply("Hm.", *reply)) for reply in replies]
    any_tool = choice in ("auto", "required")
    assert allowed[:4] == [choice in ("auto", "none"), choice != "none", False, any_tool]
    assert allowed[4:] == [any_tool and not family.one_call, choice == "auto"]


def test_a_format_follows_the_thinking(front, family):
    fields = {"response_format": schema_format(obj(n=INTEGER)), "tools": TOOLS, **THINKING}
    job, good = front.job(messages=HELLO, **fields), family.reply("Hm.", '{"n": 1}')
    assert front.permits(job, good) and not front.permits(job, family.reply("Hm.", "Yes."))
    assert answered(front, good, **fields)[1:] == ('{"n": 1}', [])
    assert front.permits(job, family.reply("Hm.", calls=[ON]))
    assert answered(front, family.reply("Hm.", calls=[ON]), **fields)[1:] == ("", [ON])
    unthinking = front.job(messages=HELLO, regex="a", reasoning_effort="none")
    assert front.permits(unthinking, family.reply(None, "a"))


def test_whatever_the_grammar_allows_fits_the_schema(front):
    rng, tools = random.Random(0), [tool("rich", RICH, strict=True)]
    for _ in range(3):
        fields = {"tool_choice": "required", "parallel_tool_calls": False, "thinking_budget": 3, **THINKING}
        events = ramble(front, rng, tools=tools, **fields)
        _, content, [(_, arguments)] = summary(events)
        assert not content and events[-1].reason == "tool_calls"
        jsonschema.validate(arguments, RICH, format_checker=jsonschema.FormatChecker())


def test_a_forced_call_may_continue_a_reply(front, family):
    fields = {"continue_final_message": True, "tools": TOOLS, "tool_choice": "required"}
    work = front.work(messages=[*HELLO, msg("assistant", "So.")], **fields)
    text = family.pause + family.reply(calls=[ON])
    assert front.permits(work.jobs[0], text) and summary(front.events(work, text)) == ("", "", [ON])


def test_awkward_histories_reach_the_model(front):
    called = msg(
        "assistant", "W1", reasoning_content="Hm.", tool_calls=[call("W2", "{}"), call("g", "{}", "b")]
    )
    interrupted = [msg("user", "a"), called, msg("tool", "W3", tool_call_id="unknown"), msg("user", "W4")]
    odd = tool("f", obj(type={"enum": [1, 2], "default": 1}, any=True, list={"type": "array"}))
    for title, messages in (AWKWARD | {"interrupted": interrupted}).items():
        for tools in (None, [WEATHER, odd, {"type": "function", "function": {"name": "g"}}]):
            prompt = front.prompt(messages=messages, tools=tools)
            if title == "interrupted":
                prompt += "W1"  # templates may drop what was said beside a call that is long past
            assert all(f"W{number}" in prompt for number in (1, 2, 3, 4)), (title, prompt)


def test_text_never_becomes_a_mark(front, family):
    def marks(text):
        return list(filter(front.tokenizer.is_control, front.job(**spelling(text)).prompt))

    every_mark = family.marks.replace(" ", "").replace("</think>", "")  # templates cut content at that one
    assert marks(f"<{every_mark}") == marks("<harmless")


def test_checkpoints_are_where_later_prompts_part(front):
    system, question = msg("system", "Rules. " * 9), msg("user", "A question that is long enough to count.")
    job = front.job(messages=[system, question], tools=[WEATHER])
    assert front.text(job.prompt[job.checkpoints[0] :]).startswith(question["content"])
    last = job.checkpoints[1] if len(job.checkpoints) > 1 else len(job.prompt)  # some have no header
    assert question["content"] in front.text(job.prompt[:last])
    follow_up = [system, question, msg("assistant", "Yes.", reasoning_content="Hm."), msg("user", "Why?")]
    assert front.job(messages=follow_up, tools=[WEATHER]).prompt[:last] == job.prompt[:last]


def test_a_reply_can_be_continued(front, family):
    fields = {"continue_final_message": True, **THINKING}
    work = front.work(messages=[*HELLO, msg("assistant", "Hel")], **fields)
    assert front.text(work.jobs[0].prompt).endswith("Hel")
    assert summary(front.events(work, "lo.")) == ("", "lo.", [])
    if family.thought:
        work = front.work(messages=[*HELLO, msg("assistant", "", reasoning_content="Let me")], **fields)
        assert front.text(work.jobs[0].prompt).endswith("Let me")
        text = family.reply(" see.", "Yes.").removeprefix(family.thought[0])
        assert summary(front.events(work, text)) == (" see.", "Yes.", [])


def chat_turn(host, history, stream):
    body = {"model": "m", "messages": history, "tools": [WEATHER], "reasoning_effort": "high"}
    if stream:
        with host.openai.chat.completions.stream(**body | {"tools": [WEATHER_STRICT]}) as events:
            message = events.get_final_completion().choices[0].message
    else:
        message = host.openai.chat.completions.create(**body).choices[0].message
    calls = message.tool_calls or []
    sent = [call(c.function.name, c.function.arguments, c.id) for c in calls]
    thinking = getattr(message, "reasoning_content", None)
    history.append(msg("assistant", message.content, reasoning_content=thinking, tool_calls=sent))
    history += [msg("tool", "Sunny.", tool_call_id=c.id) for c in calls]
    return (
        thinking or "",
        message.content or "",
        [(c.function.name, json.loads(c.function.arguments)) for c in calls],
    )


def responses_turn(host, history, stream):
    tools = [{"type": "function", "strict": False, **WEATHER["function"]}]
    body = {"model": "m", "input": history, "tools": tools, "reasoning": {"effort": "high"}}
    if stream:
        with host.openai.responses.stream(**body) as events:
            response = events.get_final_response()
    else:
        response = host.openai.responses.create(**body)
    calls = [item for item in response.output if item.type == "function_call"]
    thinking = "".join(
        part.text for item in response.output if item.type == "reasoning" for part in item.content
    )
    history += [item.model_dump(exclude_none=True) for item in response.output]
    history += [{"type": "function_call_output", "call_id": c.call_id, "output": "Sunny."} for c in calls]
    return thinking, response.output_text, [(c.name, json.loads(c.arguments)) for c in calls]


def messages_turn(host, history, stream):
    function = WEATHER["function"]
    tools = [{"name": "weather", "description": "Forecasts.", "input_schema": function["parameters"]}]
    body = {
        "model": "m",
        "max_tokens": 999,
        "messages": history,
        "tools": tools,
        "thinking": {"type": "adaptive"},
    }
    if stream:
        with host.anthropic.messages.stream(**body) as events:
            blocks = events.get_final_message().content
    else:
        blocks = host.anthropic.messages.create(**body).content
    calls = [block for block in blocks if block.type == "tool_use"]
    history.append(msg("assistant", [block.model_dump(exclude_none=True) for block in blocks]))
    history.append(
        msg("user", [{"type": "tool_result", "tool_use_id": c.id, "content": "Sunny."} for c in calls])
    )
    thinking, text = (
        "".join(getattr(b, kind) for b in blocks if b.type == kind) for kind in ("thinking", "text")
    )
    return thinking, text, [(c.name, c.input) for c in calls]


WEATHER_STRICT = tool(
    "weather", obj(city=STRING, days=INTEGER), strict=True
)  # the SDK's helper takes no other


def test_a_round_trip_in_each_dialect(name, front, family):
    """The result's prompt extends the tokens of the call's prompt and reply, so the cache holds them all."""
    thought = "Hm." if family.thought else ""
    calls = [ROME] if family.one_call else [ROME, ("weather", {"city": "Oslo", "days": 3})]
    calling = family.tokens(front, family.reply("Hm.", calls=calls), called=True)
    with hosting(front) as host:
        for turn in (chat_turn, responses_turn, messages_turn):
            for stream in (False, True):
                history = [msg("user", "Weather?")]
                host.say(calling, family.tokens(front, family.reply("Hm.", "Fine.")))
                assert turn(host, history, stream) == (thought, "", calls)
                cached = host.job.prompt + calling[:-1]
                assert turn(host, history, stream) == (thought, "Fine.", [])
                assert host.prompt.count("Sunny.") == len(calls)
                if name == "MiniMax-M2":  # its template puts a third line break before the calls
                    cached = cached[: cached.index(front.tokenizer.token_id("</think>"))]
                assert common_prefix(host.job.prompt, cached) == len(cached), host.prompt[-400:]
