"""/v1/chat/completions, with a scripted token source."""

import json
from typing import get_args

import openai
import pytest

from samebit.engine.protocol import ErrorKind, JobError, Output, Sampling, Token
from tests.api.hosting import CHAT, COMPLETIONS, MESSAGES, RESPONSES, hosting
from tests.chat.conversations import FORMS, HELLO, LAMP, PUBLISHED, WEATHER, msg, own_template, written
from tests.chat.scripted import Script

PLAIN = {"messages": HELLO, "reasoning_effort": "none"}
PARIS, ROME = ("weather", {"city": "Paris\n", "days": 2}), ("weather", {"city": "7", "days": 1})
TIMINGS = {
    "cache_n",
    "prompt_n",
    "prompt_ms",
    "predicted_n",
    "predicted_ms",
    "predicted_per_second",
    "draft_n",
}


def both_ways(host, reply, **body):
    """A choice as the SDK gives it, which must be the same when it is streamed."""
    host.say(reply, reply)
    whole = host.openai.chat.completions.create(model="m", **body).choices[0]
    with host.openai.chat.completions.stream(model="m", **body) as stream:
        for _ in stream:
            pass
        streamed = stream.current_completion_snapshot.choices[0]

    def essence(choice):
        message = choice.message
        calls = [(call.function.name, call.function.arguments) for call in message.tool_calls or ()]
        scores = choice.logprobs and [entry.model_dump() for entry in choice.logprobs.content]
        return (
            message.content or "",
            getattr(message, "reasoning_content", None),
            calls,
            choice.finish_reason,
            scores,
        )

    assert essence(whole) == essence(streamed)
    return whole


def calls_of(choice):
    return [(call.function.name, json.loads(call.function.arguments)) for call in choice.message.tool_calls]


def test_a_plain_reply(host):
    host.say("Hm.\n</think>\n\nHello.")
    reply = host.post(CHAT, model="any/name", messages=HELLO, router_hint={"a": 1})
    assert (reply["object"], reply["model"]) == ("chat.completion", "any/name")
    assert reply["system_fingerprint"] == "fp_scripted"
    (choice,) = reply["choices"]
    assert (choice["message"]["reasoning_content"], choice["message"]["content"]) == ("Hm.", "Hello.")
    prompt = len(host.job.prompt)
    assert reply["usage"] == {
        "prompt_tokens": prompt,
        "completion_tokens": 14,
        "total_tokens": prompt + 14,
        "prompt_tokens_details": {"cached_tokens": 3},
        "completion_tokens_details": {"reasoning_tokens": 5},
    }
    assert reply["timings"].keys() >= TIMINGS and None not in reply["timings"].values()
    assert (reply["timings"]["cache_n"], reply["timings"]["prompt_n"]) == (3, prompt - 3)


@pytest.mark.parametrize("usage", [False, True])
def test_a_stream_ends_with_timings_and_has_usage_only_when_asked(host, usage):
    *chunks, done = host.stream(CHAT, **PLAIN, n=2, stream_options={"include_usage": usage})
    assert done == "[DONE]" and len({chunk["id"] for chunk in chunks}) == 1
    assert [number for number, chunk in enumerate(chunks) if "timings" in chunk] == [len(chunks) - 1]
    assert [chunk["choices"] for chunk in chunks if chunk.get("usage")] == [[]] * usage
    for index in (0, 1):
        choices = [choice for chunk in chunks for choice in chunk["choices"] if choice["index"] == index]
        assert choices[0]["delta"]["role"] == "assistant"
        assert [choice["finish_reason"] for choice in choices] == [None] * (len(choices) - 1) + ["stop"]
        assert "".join(choice["delta"].get("content", "") for choice in choices) == "Hello."


def test_options_reach_the_job(host):
    sampling = {"temperature": 0.5, "top_k": 4, "top_p": 0.9, "min_p": 0.1, "presence_penalty": -1}
    sampling |= {"frequency_penalty": 1, "repeat_penalty": 1.1, "repeat_last_n": -1}
    extensions = {"ignore_eos": True, "cache_prompt": False, "record_plan": True}
    limits = {"max_tokens": 9, "max_completion_tokens": 3.0}
    reply = host.post(CHAT, **PLAIN, **sampling, **extensions, **limits, logit_bias={"7": -5}, seed=-2, n=3)
    assert [job.sampling.seed for job in host.script.jobs] == [2**64 - 2, 2**64 - 1, 0]
    assert host.job.sampling == Sampling(**sampling, logit_bias=((7, -5.0),))
    assert (host.job.max_tokens, host.job.stop_tokens, host.job.use_cache) == (3, (), False)
    assert (
        reply["usage"]["prompt_tokens"] == len(host.job.prompt) and reply["usage"]["completion_tokens"] == 9
    )
    assert host.http.get(f"/v1/plans/{reply['id']}").status_code == 200


def test_seeds_are_drawn_only_for_sampling(host):
    for temperature in (1, 1, 0, 1e-30):
        host.post(CHAT, **PLAIN, temperature=temperature)
    first, second, *greedy = (job.sampling for job in host.script.jobs)
    assert first.seed != second.seed and greedy == [Sampling()] * 2


def test_the_servers_defaults_fill_what_a_request_leaves_out(generated):
    defaults = {
        "sampling": Sampling(temperature=0.6, top_k=20),
        "seed": 5,
        "max_tokens": 2,
        "llama_mode": True,
    }
    with hosting(Script(generated("tiny"), **defaults)) as host:
        last = host.stream(CHAT, messages=HELLO, top_k=-1, temperature=None)[-2]
        assert (host.job.sampling, host.job.max_tokens) == (Sampling(temperature=0.6, seed=5), 2)
        assert last["usage"]["completion_tokens"] == last["timings"]["predicted_n"] == 2
        assert [choice["finish_reason"] for choice in last["choices"]] == ["length"]
        *_, finishing, last, _ = host.stream(CHAT, messages=HELLO, stream_options={"include_usage": True})
        assert (finishing["usage"], last["choices"], last["usage"]["completion_tokens"]) == (None, [], 2)


@pytest.mark.parametrize("tokens_a_step", [1, 4])
def test_nothing_of_a_stop_string_leaks(host, tokens_a_step):
    host.script.tokens_a_step = tokens_a_step
    choice = both_ways(host, "é 語a 語b and more", **PLAIN, stop=["unrelated", "語b"], logprobs=True)
    assert (choice.message.content, choice.finish_reason) == ("é 語a ", "stop")
    assert b"".join(bytes(entry.bytes) for entry in choice.logprobs.content).decode() == "é 語a "
    host.say("one two three")
    assert host.post(CHAT, **PLAIN, stop="tw")["usage"]["completion_tokens"] == 6
    assert host.script.cancelled


@pytest.mark.parametrize("limit, text", [(3, "a E"), (5, "a E \ufffd")])
def test_held_text_is_sent_at_the_limit(host, limit, text):
    choice = both_ways(host, "a E 語", **PLAIN, stop="END", max_tokens=limit, logprobs=True)
    assert (choice.message.content, choice.finish_reason, len(choice.logprobs.content)) == (
        text,
        "length",
        limit,
    )


def test_every_token_but_the_last_has_logprobs(host):
    choice = both_ways(host, "🦊<|im_start|>!", **PLAIN, logprobs=True, top_logprobs=2)
    entries = choice.logprobs.content
    assert choice.message.content == "🦊!"
    assert [entry.bytes for entry in entries] == [[240], [159], [166], [138], [], [33]]
    assert [(top.token, top.logprob) for top in entries[-1].top_logprobs] == [("!", -0.5), ('"', -1.5)]


@pytest.mark.parametrize("name", [*FORMS, *PUBLISHED])
def test_a_conversation_with_tools(name, generated, request):
    form = PUBLISHED.get(name, name)
    if name in PUBLISHED:
        template = (request.getfixturevalue("shared") / f"models/templates/{name}.jinja").read_text()
    else:
        template = own_template(name)
    opening = {"xml": "", "Qwen3.5-4B": "", "tagged-json": "<think>\n", "Qwen-Qwen3-0.6B": "<think>\n"}.get(
        name
    )

    def after(thought, answer):
        return answer if opening is None else f"{opening}{thought}\n</think>\n\n{answer}"

    with hosting(Script(generated("tiny"), chat_template=template)) as host:
        messages = [msg("system", "Use the tools."), msg("user", "Weather?")]
        first = both_ways(
            host, after("Plan A.", written(form, PARIS, ROME)), messages=messages, tools=[WEATHER]
        )
        assert (calls_of(first), first.finish_reason, first.message.content) == (
            [PARIS, ROME],
            "tool_calls",
            None,
        )
        assert len({call.id for call in first.message.tool_calls}) == 2
        messages.append(first.message.model_dump())
        for call, result in zip(first.message.tool_calls, ["Sunny.", "Rainy."], strict=True):
            messages.append(msg("tool", result, tool_call_id=call.id))

        lamp = ("lamp", {"state": "on"})
        tools = {"tools": [WEATHER, LAMP], "tool_choice": "required"}
        second = both_ways(host, after("Plan B.", written(form, lamp)), messages=messages, **tools)
        assert calls_of(second) == [lamp]
        assert written(form, PARIS) in host.prompt and written(form, ROME) in host.prompt
        assert host.prompt.index("Paris") < host.prompt.index("Sunny.") < host.prompt.index("Rainy.")
        assert ("Plan A." in host.prompt) == (opening is not None and name != "tagged-json")
        messages += [
            second.message.model_dump(),
            msg("tool", "Lit.", tool_call_id=second.message.tool_calls[0].id),
        ]

        third = both_ways(host, after("Done.", "Take a coat."), messages=messages, tools=[WEATHER, LAMP])
        assert (third.message.content, third.message.tool_calls, third.finish_reason) == (
            "Take a coat.",
            None,
            "stop",
        )
        assert "Lit." in host.prompt


def test_streamed_calls_are_named_first_and_numbered_from_zero(host):
    host.say(written("xml", PARIS, ROME))
    chunks = host.stream(CHAT, **PLAIN, tools=[WEATHER])[:-1]
    deltas = [delta for chunk in chunks for delta in chunk["choices"][0]["delta"].get("tool_calls", ())]
    for index in (0, 1):
        first, *rest = [delta for delta in deltas if delta["index"] == index]
        assert first["id"] and (first["type"], first["function"]["name"]) == ("function", "weather")
        assert len(rest) > 3 and all(
            delta == {"index": index, "function": delta["function"]} for delta in rest
        )


def test_custom_tools_work_and_hosted_ones_are_ignored(host):
    tools = [{"type": "web_search"}, {"type": "custom", "custom": {"name": "patch", "description": "Edits."}}]
    host.say(*[written("xml", ("patch", {"input": 'a "b"\n'}))] * 2)
    message = host.openai.chat.completions.create(model="m", **PLAIN, tools=tools).choices[0].message
    assert (message.tool_calls[0].custom.name, message.tool_calls[0].custom.input) == ("patch", 'a "b"\n')
    assert "web_search" not in host.prompt
    deltas = [
        d
        for c in host.stream(CHAT, **PLAIN, tools=tools)[:-1]
        for d in c["choices"][0]["delta"].get("tool_calls", ())
    ]
    assert "".join(delta["custom"]["input"] for delta in deltas) == 'a "b"\n'
    host.post(CHAT, messages=[*HELLO, message.model_dump(), msg("tool", "ok")], tools=tools)
    assert written("xml", ("patch", {"input": 'a "b"\n'})) in host.prompt


@pytest.mark.parametrize(
    "part",
    [
        {"type": "thinking", "thinking": "Hm.", "signature": "s"},
        {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]},
        {"type": "reasoning", "reasoning": "Hm."},
        {"type": "reasoning", "text": "Hm."},
    ],
)
def test_thinking_among_the_parts_is_reasoning(host, part):
    parts = [{"type": "redacted_thinking", "data": "x"}, part, {"type": "text", "text": "Hi."}]
    for past in (msg("assistant", "Hi.", reasoning_content="Hm."), msg("assistant", parts)):
        host.post(CHAT, messages=[*HELLO, past], max_tokens=1)
    assert "Hm." in host.prompt and host.job.prompt == host.script.jobs[0].prompt


def test_a_waiting_stream_gets_comments(host):
    host.script.delay = 1.2
    assert "\n\n: waiting\n\n" in host.send(CHAT, **PLAIN, stream=True).text


FAILING = [
    Output(0, [Token(ord("a"), 0.0, 0.0)]),
    Output(0, finish="error", error="the logits are not finite"),
]


def test_an_engine_failure_is_an_error_in_each_dialect(host):
    host.say(*[FAILING] * 5)
    assert host.refusal(CHAT, 500, **PLAIN)["message"] == "the logits are not finite"
    with pytest.raises(openai.APIError, match="not finite"):
        list(host.openai.chat.completions.create(model="m", **PLAIN, stream=True))
    *_, error, done = host.stream(COMPLETIONS, prompt="a")
    assert (error["error"]["type"], done) == ("server_error", "[DONE]")
    assert host.stream(MESSAGES, messages=HELLO, max_tokens=9)[-1]["error"]["type"] == "api_error"
    assert host.stream(RESPONSES, input="a")[-1]["response"]["status"] == "failed"


@pytest.mark.parametrize("kind", get_args(ErrorKind))
@pytest.mark.parametrize("message", ["the grammar cannot be enforced", "The server is shutting down."])
def test_a_failures_kind_and_not_its_message_chooses_the_status(host, kind, message):
    special = {"grammar": (400, "grammar_failed"), "shutting_down": (503, "not_ready")}
    status, code = special.get(kind, (500, "engine_error"))
    host.say(*[[Output(0).fail(JobError(kind, message))]] * 5)
    assert host.refusal(CHAT, status, **PLAIN)["code"] == code
    assert host.refusal(COMPLETIONS, status, prompt="a")["message"] == message
    assert host.refusal(RESPONSES, status, input="a")["code"] == code
    assert host.refusal(MESSAGES, status, messages=HELLO, max_tokens=9)["code"] == code
    assert host.refusal("/completion", status, prompt="a")["code"] == status
