"""/v1/messages, with a scripted token source."""

import anthropic
import pytest

from samebit.server.api.anthropic.request import CountBody, chat_request
from samebit.server.api.wire import convert
from tests.api.hosting import CHAT, MESSAGES
from tests.chat.conversations import HELLO, INTEGER, WEATHER, call, msg, obj, written

PARIS = ("weather", {"city": "Paris", "days": 2})
TOOLS = [{"name": "weather", "input_schema": WEATHER["function"]["parameters"]}]
ASK = {"model": "m", "max_tokens": 500, "messages": [msg("user", "Weather?")]}
THINK = {"thinking": {"type": "enabled", "budget_tokens": 20}}


def both_ways(host, reply, **body):
    host.say(reply, reply)
    whole = host.anthropic.messages.create(**ASK | body)
    with host.anthropic.messages.stream(**ASK | body) as stream:
        streamed = stream.get_final_message()

    def essence(message):
        fields = {"type", "text", "thinking", "signature", "name", "input"}
        blocks = [block.model_dump(include=fields) for block in message.content]
        return blocks, message.stop_reason, message.stop_sequence, message.usage

    assert essence(whole) == essence(streamed)
    return whole


def test_text_and_no_thinking_unless_asked(host):
    message = both_ways(host, "Hello.", system="Be brief.")
    assert ([block.text for block in message.content], message.stop_reason) == (["Hello."], "end_turn")
    usage = message.usage
    assert (usage.input_tokens, usage.cache_read_input_tokens, usage.output_tokens) == (
        len(host.job.prompt) - 3,
        3,
        7,
    )
    count = host.anthropic.messages.count_tokens(model="m", system="Be brief.", messages=ASK["messages"])
    assert count.input_tokens == len(host.job.prompt)


def test_the_order_of_events(host):
    names = [event["type"] for event in host.stream(MESSAGES, **ASK)]
    assert [name for at, name in enumerate(names) if name != names[at - 1]] == [
        *("message_start", "content_block_start", "content_block_delta"),
        *("content_block_stop", "message_delta", "message_stop"),
    ]


def test_thinking_and_tools_go_out_and_come_back(host):
    first = both_ways(host, f"Plan.\n</think>\n\nLooking.\n{written('xml', PARIS)}", tools=TOOLS, **THINK)
    thought, text, use = first.content
    assert (thought.thinking, text.text, (use.name, use.input)) == ("Plan.", "Looking.", PARIS)
    assert first.stop_reason == "tool_use" and thought.signature and host.job.constraint.thinking_budget == 20

    result = {"type": "tool_result", "tool_use_id": use.id, "content": [{"type": "text", "text": "Sunny."}]}
    history = [*ASK["messages"], msg("assistant", first.content), msg("user", [result])]
    hosted = {"type": "web_search_20250305", "name": "web_search"}
    host.anthropic.messages.create(**ASK | {"messages": history}, tools=[*TOOLS, hosted], **THINK)
    turn = msg("assistant", "Looking.", reasoning_content="Plan.", tool_calls=[call(*PARIS)])
    tools = [{"type": "function", "function": {"name": "weather", "parameters": TOOLS[0]["input_schema"]}}]
    host.post(CHAT, messages=[*ASK["messages"], turn, msg("tool", "Sunny.")], tools=tools)
    assert host.script.jobs[-2].prompt == host.job.prompt


def test_stop_sequences_and_limits(host):
    message = both_ways(host, "one two three", stop_sequences=["x", " t"])
    assert (message.content[0].text, message.stop_reason, message.stop_sequence) == (
        "one",
        "stop_sequence",
        " t",
    )
    assert both_ways(host, "one two", max_tokens=2).stop_reason == "max_tokens"
    assert [block.text for block in both_ways(host, "").content] == [""]


def test_a_final_assistant_turn_is_continued(host):
    both_ways(host, "ny.", messages=[*ASK["messages"], msg("assistant", "It is sun")])
    assert host.prompt.endswith("</think>\n\nIt is sun")


@pytest.mark.parametrize(
    "choice, text, two_calls",
    [
        ({"type": "any"}, False, True),
        ({"type": "tool", "name": "weather"}, False, False),
        ({"type": "auto", "disable_parallel_tool_use": True}, True, False),
    ],
)
def test_tool_choice(host, choice, text, two_calls):
    assert both_ways(host, written("xml", PARIS), tools=TOOLS, tool_choice=choice).stop_reason == "tool_use"
    assert host.script.permits(host.job, "Text.") == text
    assert host.script.permits(host.job, written("xml", PARIS, PARIS)) == two_calls


def test_output_format(host):
    both_ways(host, '{"n": 1}', output_config={"format": {"type": "json_schema", "schema": obj(n=INTEGER)}})
    assert not host.script.permits(host.job, '{"n": true}')


def test_the_billing_header_is_dropped(host):
    header = "x-anthropic-billing-header: cc_version=2.1; cch=1a2b3;"
    blocks = [
        {"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}
        for text in (header, "Be brief.")
    ]
    for system in ("Be brief.", blocks, f"{header}\r\nBe brief."):
        host.post(f"{MESSAGES}?beta=true", system=system, messages=HELLO[1:], max_tokens=1)
    host.post(CHAT, messages=[msg("system", blocks), *HELLO[1:]], reasoning_effort="none")
    assert [job.prompt for job in host.script.jobs] == [host.job.prompt] * 4


def test_other_blocks(host):
    document = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Paper."}}
    hosted = [{"type": "server_tool_use", "name": "web_search"}, {"type": "redacted_thinking", "data": "x"}]
    failed = {"type": "tool_result", "tool_use_id": "t", "content": "No such file.", "is_error": True}
    messages = [
        msg("user", [document]),
        msg("assistant", hosted),
        msg("user", [failed, {"type": "text", "text": "So?"}]),
    ]
    host.post(MESSAGES, **ASK | {"messages": messages})
    assert host.prompt.index("Paper.") < host.prompt.index("Error: No such file.") < host.prompt.index("So?")


def test_errors_use_this_dialects_envelope(host):
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long") as refusal:
        host.anthropic.messages.create(**ASK | {"messages": [msg("user", "a" * 9000)]}, stream=True)
    assert (refusal.value.body["type"], refusal.value.body["error"]["type"]) == (
        "error",
        "invalid_request_error",
    )
    missing = host.http.get(f"{MESSAGES}/batches")
    assert (missing.status_code, missing.json()["error"]["type"]) == (404, "not_found_error")
    assert host.post(f"{MESSAGES}/count_tokens", messages=[msg("user", "a" * 9000)])["input_tokens"] > 9000


def test_a_final_turn_of_thinking_alone_is_continued_only_with_thinking_on():
    turn = msg("assistant", [{"type": "thinking", "thinking": "First,", "signature": "s"}])
    for kind, expected in (("adaptive", ("continue", "First,")), ("disabled", ("reply", None))):
        body = {"messages": [*ASK["messages"], turn], "thinking": {"type": kind}}
        request = chat_request(convert(body, CountBody, ""), None)
        assert (request.ending, request.messages[-1].reasoning) == expected
