"""Every type and field of the installed SDKs has a decided fate. One that a new release adds fails here."""

import pytest
from anthropic.types import message_create_params as messages
from anthropic.types.beta import message_create_params as beta_messages
from openai.types.beta import response_create_params as beta_responses
from openai.types.chat import completion_create_params as chat
from openai.types.responses import response_create_params as responses

from samebit.server.api.anthropic.request import MessagesBody
from samebit.server.api.openai.chat_request import ChatBody
from samebit.server.api.responses.request import ResponseBody
from samebit.server.api.tool_types import family
from tests.api.hosting import CHAT, MESSAGES, RESPONSES
from tests.api.sdk_types import WORD, elements, example, examples, fields
from tests.chat.conversations import msg

BODIES = {
    CHAT: [chat.CompletionCreateParamsBase],
    RESPONSES: [responses.ResponseCreateParamsBase, beta_responses.ResponseCreateParamsBase],
    MESSAGES: [messages.MessageCreateParamsBase, beta_messages.MessageCreateParamsBase],
}
TURNS = {CHAT: "messages", RESPONSES: "input", MESSAGES: "messages"}
ASK, ANSWER, AGAIN = msg("user", "One."), msg("assistant", "Two."), msg("user", "Three.")


def within(kinds, *path):
    for field in path:
        kinds = [inner for kind in kinds for inner in elements(kind, field)]
    return kinds


def fates(**lists):
    return {name: fate for fate, names in lists.items() for name in names.split()}


def send(host, path, turns, **body):
    return host.send(path, **{TURNS[path]: turns, "max_tokens": 9} | body)


def fate(host, path, name, turns, plain=(ASK, ANSWER, AGAIN), **body):
    """What became of the one thing in which a request differs from the plain turns."""
    assert send(host, path, plain).status_code == 200
    before, response = host.prompt, send(host, path, turns, **body)
    if response.status_code != 200:
        assert response.status_code == 400 and name in response.json()["error"]["message"], response.text
        return "refused"
    if host.prompt == before:
        return "silent"
    return "noted" if "[Left out:" in host.prompt else "read"


ITEMS = fates(
    read="""message agent_message reasoning current_time_reminder additional_tools configuration_update
        function_call function_call_output custom_tool_call custom_tool_call_output shell_call
        shell_call_output local_shell_call local_shell_call_output apply_patch_call apply_patch_call_output
        tool_search_call tool_search_output computer_call file_search_call code_interpreter_call mcp_call
        program program_output clock_call clock_call_output multi_agent_call multi_agent_call_output
        video_metadata_call video_metadata_call_output video_read_call""",
    noted="compaction image_generation_call computer_call_output video_read_call_output",
    silent="web_search_call mcp_list_tools mcp_approval_request mcp_approval_response reasoning_deadline",
    refused="compaction_trigger",
)
BLOCKS = fates(
    read="""text thinking tool_use tool_result search_result compaction tool_addition tool_removal
        mcp_tool_result web_fetch_tool_result advisor_tool_result code_execution_tool_result
        bash_code_execution_tool_result text_editor_code_execution_tool_result tool_reference
        browser_state""",
    noted="image document container_upload",
    # A hosted call is shown with its result.
    silent="""redacted_thinking server_tool_use mcp_tool_use web_search_tool_result tool_search_tool_result
        mcp_tool_listing fallback""",
)
PARTS = fates(
    read="text input_text output_text refusal",
    noted="image_url input_image input_audio file input_file input_video_reference encrypted_content",
)
TOOLS = fates(
    read="function custom namespace shell local_shell apply_patch bash text_editor memory wait",
    silent="""web_search web_search_preview web_fetch file_search code_interpreter code_execution mcp
        mcp_toolset clock programmatic_tool_calling image_generation advisor tool_search
        tool_search_tool_bm25 tool_search_tool_regex""",
    refused="computer computer_use_preview computer_toolset browser_toolset video_read",
)
# For types whose required fields say nothing.
FILLED = {
    "configuration_update": {"reasoning": {"effort": "none"}},
    "tool_addition": {"tool": {"type": "tool_definition", "definition": {"name": "f", "input_schema": {}}}},
    "compaction": {"content": WORD},
}


def typed(kinds):
    return [kind for kind in kinds if "type" in fields(kind)]


def check(found, expected, least):
    assert len({name for name, _ in found}) >= least
    assert [(name, got) for name, got in found if got != expected.get(name)] == []


def test_items(host):
    found = []
    for name, item in examples(typed(within(BODIES[RESPONSES], "input"))):
        if name != "item_reference":  # it needs a stored item, as in test_responses.py
            turns = [ASK, ANSWER, AGAIN, item | FILLED.get(name, {})]
            found.append((name, fate(host, RESPONSES, name, turns)))
    check(found, ITEMS, 40)


def test_blocks(host):
    blocks = within(BODIES[MESSAGES], "messages", "content")
    found = []
    for name, block in examples(blocks):
        last = msg("assistant", [block | FILLED.get(name, {}), {"type": "text", "text": "Two."}])
        tools = {"tools": [{"name": WORD}]} if name == "tool_removal" else {}
        plain = [ASK, ANSWER]
        got = fate(host, MESSAGES, name, [ASK, last], plain, **tools)
        # With its one tool removed, the request is the plain one.
        found.append((name, {"silent": "read", "read": "silent"}[got] if tools else got))
    results = [kind for kind in blocks if example(kind)["type"] == "tool_result"]
    for name, block in examples(within(results, "content")):
        turns = [[ASK, msg("user", [{"type": "tool_result", "content": inner}])] for inner in ([block], [])]
        found.append((name, fate(host, MESSAGES, name, *turns)))
    check(found, BLOCKS, 26)


@pytest.mark.parametrize("path, least", [(CHAT, 5), (RESPONSES, 8)])
def test_parts(host, path, least):
    turns = [kind for kind in within(BODIES[path], TURNS[path]) if example(kind).get("type") != "reasoning"]
    outputs = [kind for kind in turns if example(kind).get("type") == "function_call_output"]
    found = []
    for name, part in examples(within(turns, "content") + within(outputs, "output")):
        found.append((name, fate(host, path, name, [msg("user", [part]), ANSWER, AGAIN])))
        final = fate(host, path, name, [ASK, ANSWER, msg("user", [part])])
        assert final == ("read" if PARTS.get(name) == "read" else "refused"), name
    check(found, PARTS, least)


@pytest.mark.parametrize("path, least", [(CHAT, 2), (RESPONSES, 18), (MESSAGES, 15)])
def test_tools(host, path, least):
    found = [
        (family(name), fate(host, path, name, [ASK, ANSWER, AGAIN], tools=[tool]))
        for name, tool in examples(within(BODIES[path], "tools"))
    ]
    check(found, TOOLS, least)


def test_kinds_of_thinking(host):
    thinks = {}
    for name, thinking in examples(within(BODIES[MESSAGES], "thinking")):
        host.script.obedient = False
        assert send(host, MESSAGES, [ASK], thinking=thinking).status_code == 200
        thinks[name] = not host.prompt.endswith("</think>\n\n")
    assert thinks == {"enabled": True, "adaptive": True, "disabled": False, "between_tools": False}


# Billing, routing, hints, and settings for hosted tools or for what is refused by another name.
HARMLESS = {
    CHAT: """audio function_call metadata prediction prompt_cache_key prompt_cache_options
        prompt_cache_retention safety_identifier service_tier store user verbosity web_search_options""",
    RESPONSES: """access_programs background_options betas context_management image max_tool_calls
        prompt_cache_key prompt_cache_retention safety_identifier service_tier storage_routing
        stream_options user""",
    MESSAGES: """betas billing_policy cache_control container context_management diagnostics
        fallback_credit_token fallbacks inference_geo mcp_servers metadata server_timeout_minutes
        service_tier speed user_profile_id workspace_id""",
}


@pytest.mark.parametrize(
    "path, body", [(CHAT, ChatBody), (RESPONSES, ResponseBody), (MESSAGES, MessagesBody)]
)
def test_fields(host, path, body):
    known = {name: kind for each in BODIES[path] for name, kind in fields(each).items()}
    unread = {name: example(kind) for name, kind in known.items() if name not in body.__struct_fields__}
    assert unread.keys() - set(HARMLESS[path].split()) == set()
    assert fate(host, path, "", [ASK, ANSWER, AGAIN], **unread) == "silent"


@pytest.mark.parametrize(
    "path, name, value",
    [
        (CHAT, "modalities", ["text", "audio"]),
        (CHAT, "moderation", {"model": "m"}),
        (RESPONSES, "moderation", {"model": "m"}),
        (RESPONSES, "multi_agent", {"enabled": True}),
        (RESPONSES, "truncation", "middle"),
        (MESSAGES, "compaction", {"type": "summarize"}),
        (MESSAGES, "thread", {"type": "continue", "previous_message_id": "msg_1"}),
        (MESSAGES, "resumption", {"type": "enabled", "token": "t"}),
    ],
)
def test_a_field_that_would_change_the_answer_is_refused(host, path, name, value):
    assert fate(host, path, name, [ASK], **{name: value}) == "refused"


@pytest.mark.parametrize("name", ["new_call", "new_output", "new_tools", "new_tool_use", "new_tool_result"])
def test_nothing_is_skipped_for_its_suffix(host, name):
    thing = {"type": name, "name": "f"}
    assert fate(host, RESPONSES, name, [thing, ASK]) == "refused"
    for path in BODIES:
        assert fate(host, path, name, [ASK, msg("assistant", [thing]), AGAIN]) == "refused"
        assert fate(host, path, name, [ASK], tools=[thing]) == "refused"
