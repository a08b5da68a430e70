"""What long conversations come to hold: media, summaries, other providers' turns, and too much."""

from itertools import groupby

import pytest

from tests.api.hosting import CHAT, MESSAGES, RESPONSES
from tests.chat.conversations import call, msg, written

CONTEXT = 8192
NOTE = "[Left out: an image, which this model cannot read.]"
ASK, ANSWER, AGAIN = msg("user", "One."), msg("assistant", "Two."), msg("user", "Three.")
IMAGES = {
    CHAT: {"type": "image_url", "image_url": {"url": "data:,"}},
    RESPONSES: {"type": "input_image", "image_url": "data:,"},
    MESSAGES: {"type": "image", "source": {"type": "base64", "data": ""}},
}


def text(words):
    return {"type": "text", "text": words}


def body(path, *turns):
    return {"input": turns} if path == RESPONSES else {"messages": turns, "max_tokens": 9}


def tool_round(path, output):
    if path == CHAT:
        return [msg("assistant", None, tool_calls=[call("f", "{}")]), msg("tool", output)]
    if path == RESPONSES:
        return [{"type": "function_call", "name": "f"}, {"type": "function_call_output", "output": output}]
    result = {"type": "tool_result", "content": output}
    return [msg("assistant", [{"type": "tool_use", "name": "f"}]), msg("user", [result])]


@pytest.mark.parametrize("path", IMAGES)
def test_only_an_image_in_the_final_user_turn_is_refused(host, path):
    parts = [text("Look."), IMAGES[path]]
    pasted = msg("user", parts)
    for turns in (
        [pasted, ANSWER, AGAIN],
        [pasted, AGAIN],  # as Codex goes on after the refusal
        [pasted, *tool_round(path, "Done.")],
        [ASK, *tool_round(path, parts)],
    ):
        host.post(path, **body(path, *turns))
        assert host.prompt.index("Look.") < host.prompt.index(NOTE)
    for turns in ([ASK, ANSWER, pasted], [pasted, msg("system", "Late.")]):
        error = host.refusal(path, **body(path, *turns))
        assert error["code"] == "unsupported_content" and error["param"].endswith("].content[1]")


@pytest.mark.parametrize(
    "kind, words", [("image", "Could not process image"), ("document", "Could not process PDF")]
)
def test_a_refusal_has_the_words_on_which_claude_code_drops_the_media(host, kind, words):
    assert words in host.refusal(MESSAGES, **body(MESSAGES, msg("user", [{"type": kind}])))["message"]


def test_a_summary_replaces_what_came_before(host):
    def prompt(summary, *rest):
        turn = msg("assistant", [{"type": "compaction", "content": summary}, *rest])
        host.post(MESSAGES, **body(MESSAGES, ASK, turn, *[AGAIN] * len(rest)), system="Rules.")
        return host.prompt

    whole = prompt("Gist.", text("Two."))
    assert "One." not in whole
    assert whole.index("Rules.") < whole.index("Gist.") < whole.index("Two.") < whole.index("Three.")
    assert "Gist.<|im_end|>\n<|im_start|>assistant\n<think>" in prompt("Gist.")
    assert "One." in prompt(None, text("Two."))


def test_a_system_turn_may_expire_and_set_the_effort(host):
    reminder = msg("system", "Remember.", clear_at="next_user_message", output_config={"effort": "low"})
    host.post(MESSAGES, **body(MESSAGES, ASK, reminder), thinking={"type": "adaptive"})
    assert "Remember." in host.prompt and host.job.constraint.thinking_budget == 2048
    host.post(MESSAGES, **body(MESSAGES, ASK, reminder, ANSWER, AGAIN))
    assert "Remember." not in host.prompt


def test_a_hosted_tools_result_is_read_in_place(host):
    use = {"type": "mcp_tool_use", "id": "t", "name": "wiki.find", "input": {"q": "a"}}
    result = {"type": "mcp_tool_result", "tool_use_id": "t", "content": [text("Found.")]}
    host.post(MESSAGES, **body(MESSAGES, ASK, msg("assistant", [use, result, text("Two.")]), AGAIN))
    item = {
        "type": "mcp_call",
        "server_label": "wiki",
        "name": "find",
        "arguments": '{"q": "a"}',
        "output": "Found.",
    }
    host.post(RESPONSES, input=[ASK, item, ANSWER, AGAIN], reasoning={"effort": "none"})
    assert host.script.jobs[0].prompt == host.job.prompt
    assert f"{written('xml', ('wiki.find', {'q': 'a'}))}<|im_end|>\n<|im_start|>tool\nFound." in host.prompt


def test_items_of_codexs_own(host):
    content = [{"type": "input_text", "text": "Count."}, IMAGES[RESPONSES]]
    message = {"type": "agent_message", "author": "/root", "recipient": "/root/a", "content": content}
    host.post(RESPONSES, input=[{"type": "compaction_summary"}, {"type": "context_compaction"}, message])
    assert f"user\nMessage from /root:\nCount.\n\n{NOTE}" in host.prompt
    assert host.prompt.count("an encrypted summary") == 2


def test_an_assistants_refusal_is_its_text(host):
    host.post(CHAT, messages=[ASK, msg("assistant", None, refusal="No."), AGAIN])
    assert "assistant\nNo." in host.prompt


def test_a_reply_that_fills_the_context(host):
    def reason(max_tokens):
        host.say("a" * 500, "a" * 500)
        request = {"messages": [msg("user", "a" * 8000)], "max_tokens": max_tokens}
        whole = host.post(MESSAGES, **request)["stop_reason"]
        assert host.stream(MESSAGES, **request)[-2]["delta"]["stop_reason"] == whole
        return whole

    assert reason(1000) == "model_context_window_exceeded"
    assert reason(CONTEXT - len(host.job.prompt)) == reason(5) == "max_tokens"


def test_prewarming_reads_the_prompt_and_says_nothing(host):
    response = host.post(RESPONSES, input="One.", prompt_cache_options={"prewarm": True})
    assert (response["status"], response["output"], host.job.max_tokens) == ("completed", [], 0)


def test_input_tokens_are_counted_as_they_are_used(host):
    first = host.post(RESPONSES, input="One.")
    request = {
        "model": "m",
        "input": "Two.",
        "previous_response_id": first["id"],
        "tools": [{"type": "shell"}],
    }
    count = host.openai.responses.input_tokens.count(**request).input_tokens
    assert count == host.post(RESPONSES, **request)["usage"]["input_tokens"]


def chat_round(number):
    return [msg("assistant", "a" * 100), msg("user", f"<{number}>" + "q" * 200)]


def agent_round(number):
    return tool_round(RESPONSES, f"<{number}>" + "r" * 300)


@pytest.mark.parametrize("one_round", [chat_round, agent_round])
def test_truncation_drops_the_oldest_turns_and_seldom_moves_its_cut(host, one_round):
    items, oldest = [msg("developer", "Rules."), msg("user", "Task.")], []
    for number in range(48):
        items += one_round(number)
        assert host.post(RESPONSES, input=items, truncation="auto")["truncation"] == "auto"
        prompt = host.prompt
        kept = [each for each in range(48) if f"<{each}>" in prompt]
        assert kept == list(range(kept[0], number + 1)) and "Rules." in prompt
        assert host.job.max_tokens >= CONTEXT // 8 and (not kept[0] or len(host.job.prompt) > CONTEXT // 2)
        if one_round is agent_round:
            assert "Task." in prompt and prompt.count("<function=f>") == len(kept)
        oldest.append(kept[0])
    runs = [len(list(run)) for _, run in groupby(oldest)]
    assert len(runs) > 3 and min(runs[:-1]) >= 5
    assert host.refusal(RESPONSES, input=items)["code"] == "context_length_exceeded"


def test_truncation_keeps_the_newest_turn_or_refuses(host):
    host.post(RESPONSES, input=[msg("user", "a" * 100_000), ANSWER, AGAIN], truncation="auto")
    assert "Three." in host.prompt and "aaa" not in host.prompt
    host.post(RESPONSES, input=[ASK, ANSWER, msg("user", "a" * 8000)], truncation="auto")
    assert "a" * 8000 in host.prompt
    for size in (9000, 9_000_000):
        error = host.refusal(RESPONSES, input=[ASK, ANSWER, msg("user", "a" * size)], truncation="auto")
        assert error["code"] == "context_length_exceeded"


def test_a_tool_reference_reads_the_same_in_chat(host):
    for path, field in ((MESSAGES, "tool_name"), (CHAT, "name")):
        host.post(path, **body(path, ASK, *tool_round(path, [{"type": "tool_reference", field: "late"}])))
        assert "tool\nlate<|im_end|>" in host.prompt


@pytest.mark.parametrize("found", [["late"], ["late", "later"]])
def test_references_load_the_same_deferred_tools_in_chat(host, found):
    schema = {"type": "object", "properties": {}}
    tools = [{"name": name, "description": f"About {name}."} for name in ("f", "late", "later", "never")]
    flags = [{}, *[{"defer_loading": True}] * 3]
    pairs = list(zip(tools, flags, strict=True))
    references = [{"type": "tool_reference", "tool_name": name} for name in found]
    prompts = []
    for path, declared in (
        (MESSAGES, [tool | {"input_schema": schema} | flag for tool, flag in pairs]),
        (CHAT, [{"function": tool | {"parameters": schema} | flag} for tool, flag in pairs]),
        (CHAT, [{"function": tool | {"parameters": schema}} | flag for tool, flag in pairs]),
    ):
        thinking = {"chat_template_kwargs": {"enable_thinking": False}}
        host.post(path, **body(path, ASK, *tool_round(path, references)), tools=declared, **thinking)
        prompts.append(host.prompt)
    assert prompts[0] == prompts[1] == prompts[2]
    assert "About late." in host.prompt and "About never." not in host.prompt
    host.post(CHAT, messages=[ASK], tools=declared)  # nothing shows that this client could find them
    assert "About never." in host.prompt
