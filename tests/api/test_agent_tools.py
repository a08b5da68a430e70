"""Tools that the client runs, and tools that come and go in a history."""

import json

import pytest

from tests.api.hosting import CHAT, MESSAGES, RESPONSES
from tests.chat.conversations import INTEGER, STRING, msg, obj, written

GO = msg("user", "Go.")
NO_THOUGHT = {"reasoning": {"effort": "none"}}
SEARCH = {"type": "tool_search", "execution": "client"}
EXITS = [
    {"stdout": "a.txt", "stderr": "", "outcome": {"type": "exit", "exit_code": 0}},
    {"stdout": "", "stderr": "slow", "outcome": {"type": "timeout"}},
]
PATCH = {"type": "update_file", "path": "a.py", "diff": "@@\n-a\n+b\n"}


def function(name, **fields):
    return {"type": "function", "name": name, "parameters": obj(path=STRING), **fields}


def shown(host):
    """The tools of the last prompt, by name."""
    listing = host.prompt.partition("<|im_start|>tools\n")[2].partition("<|im_end|>")[0]
    return {each["function"]["name"]: each["function"] for each in json.loads(listing or "[]")}


def respond(host, *calls, **body):
    """The output, which is the same streamed or plain."""
    host.say(*[written("xml", *calls)] * 2)
    body = {"input": [GO]} | NO_THOUGHT | body
    whole, events = host.post(RESPONSES, **body), host.stream(RESPONSES, **body)
    done = [event["item"] for event in events if event["type"] == "response.output_item.done"]
    assert done == events[-1]["response"]["output"]
    unnamed = [[item | {"id": "", "call_id": ""} for item in items] for items in (done, whole["output"])]
    assert unnamed[0] == unnamed[1]
    return whole


@pytest.mark.parametrize(
    "tool, arguments, field, added, result, told",
    [
        (
            {"type": "shell"},
            {"commands": ["ls", "sleep 9"], "timeout_ms": 5},
            "action",
            {"max_output_length": None},
            {"type": "shell_call_output", "output": EXITS},
            "a.txt\nExit code: 0\n\nstderr: slow\nTimed out.",
        ),
        (
            {"type": "local_shell"},
            {"command": ["ls", "-l"]},
            "action",
            {"type": "exec", "env": {}, "timeout_ms": None, "working_directory": None, "user": None},
            {"type": "local_shell_call_output", "output": "a.txt"},
            "a.txt",
        ),
        (
            {"type": "apply_patch"},
            PATCH,
            "operation",
            {},
            {"type": "apply_patch_call_output", "status": "failed", "output": "No such file."},
            "Error: the patch failed.\nNo such file.",
        ),
        (
            SEARCH,
            {"query": "files"},
            "arguments",
            {},
            {"type": "tool_search_output", "tools": [function("read")]},
            "These tools can now be called: read",
        ),
    ],
)
def test_a_built_in_tool_goes_out_and_comes_back(host, tool, arguments, field, added, result, told):
    name = tool["type"]
    first = respond(host, (name, arguments), tools=[tool], tool_choice={"type": name})
    (item,) = first["output"]
    assert (item["type"], item["status"], item[field]) == (f"{name}_call", "completed", arguments | added)
    assert arguments.keys() <= shown(host)[name]["parameters"]["properties"].keys()
    assert not host.script.permits(host.job, "Text.")

    result = result | {"call_id": item["call_id"]}
    host.post(RESPONSES, input=[GO, item, result], tools=[tool])
    assert f"{written('xml', (name, arguments))}<|im_end|>\n<|im_start|>tool\n{told}<|im_end|>" in host.prompt
    host.post(RESPONSES, input=[result], previous_response_id=first["id"], tools=[tool])
    host.post(RESPONSES, input=[GO, {"id": item["id"]}, result], tools=[tool])
    assert [job.prompt for job in host.script.jobs[-3:]] == [host.job.prompt] * 3


@pytest.mark.parametrize(
    "name, arguments, expected",
    [
        ("shell", {"commands": "ls -l", "timeout_ms": "soon"}, {"commands": ["ls -l"], "timeout_ms": None}),
        ("shell", {"command": "ls"}, {"commands": ["ls"]}),
        (
            "local_shell",
            {"command": "ls | wc", "env": {"A": 1}},
            {"command": ["sh", "-c", "ls | wc"], "env": {"A": "1"}},
        ),
        ("apply_patch", {"operation": PATCH}, PATCH),
        ("apply_patch", PATCH | {"type": "edit"}, PATCH),
        ("apply_patch", {"type": "Delete", "path": "a"}, {"type": "delete_file", "path": "a"}),
    ],
)
def test_a_slip_still_makes_an_item_of_the_right_type(host, name, arguments, expected):
    (item,) = respond(host, (name, arguments), tools=[{"type": name}])["output"]
    assert expected.items() <= (item.get("action") or item["operation"]).items()


def test_shell_commands_have_their_events(host):
    host.say(written("xml", ("shell", {"commands": ["ls", "pwd"]})))
    events = host.stream(RESPONSES, input="Go.", tools=[{"type": "shell"}], **NO_THOUGHT)
    deltas = [
        (e["command_index"], e["delta"]) for e in events if e["type"].endswith("shell_call_command.delta")
    ]
    assert deltas == [(0, "ls"), (1, "pwd")]


def test_a_patch_that_is_cut_off_is_left_out(host):
    calls = [("apply_patch", PATCH), ("apply_patch", PATCH | {"diff": "+" + "b" * 500})]
    response = respond(host, *calls, tools=[{"type": "apply_patch"}], max_output_tokens=500)
    assert (response["status"], [item["operation"] for item in response["output"]]) == ("incomplete", [PATCH])


def test_a_clients_own_tool_keeps_its_name(host):
    calls = [("shell", {"path": "a"}), ("shell_", {"commands": ["ls"]})]
    output = respond(host, *calls, tools=[{"type": "shell"}, function("shell")])["output"]
    assert [item["type"] for item in output] == ["function_call", "shell_call"]


def test_a_shell_is_the_clients_only_outside_a_container(host):
    host.post(RESPONSES, input="Go.", tools=[{"type": "shell", "environment": {"type": "container_auto"}}])
    assert not shown(host)
    skills = [{"name": "csv", "description": "Tables.", "path": "/skills/csv"}]
    host.post(
        RESPONSES, input="Go.", tools=[{"type": "shell", "environment": {"type": "local", "skills": skills}}]
    )
    assert "/skills/csv" in shown(host)["shell"]["description"]
    assert host.refusal(CHAT, messages=[GO], tools=[{"type": "shell"}])["param"] == "tools[0].type"


@pytest.mark.parametrize("kind", ["additional_tools", "tool_search_output"])
def test_tools_in_an_item_can_be_called(host, kind):
    members = [function("read", defer_loading=True), {"type": "custom", "name": "note"}]
    item = {
        "type": kind,
        "tools": [{"type": "namespace", "name": "files", "description": "Disk.", "tools": members}],
    }
    calls = [("files.read", {"path": "7"}), ("files.note", {"input": "a"})]
    read, note = respond(host, *calls, input=[GO, item], tools=[SEARCH])["output"]
    assert (read["namespace"], read["arguments"], note["input"]) == ("files", '{"path": "7"}', "a")
    assert [*shown(host)] == ["tool_search", "files.read", "files.note"] and host.prompt.count("Disk.") == 1


def test_a_deferred_tool_waits_only_for_a_search_that_can_run(host):
    def offered(*tools, **body):
        host.script.obedient = False
        host.post(RESPONSES, input="Go.", tools=[function("read", defer_loading=True), *tools], **body)
        return [*shown(host)]

    assert offered(SEARCH) == ["tool_search"]
    assert offered(SEARCH, tool_choice={"type": "function", "name": "read"}) == ["read", "tool_search"]
    assert offered({"type": "tool_search"}) == offered() == ["read"]


def test_a_configuration_update_holds_until_the_next(host):
    def offered(*updates):
        items = [{"type": "configuration_update", **update} for update in updates]
        host.post(
            RESPONSES, input=[*items, GO], tools=[function("a"), function("b")], reasoning={"effort": "high"}
        )
        return [*shown(host)]

    first = {"tools": {"remove": [{"type": "function", "name": "a"}], "add": [{"definition": function("c")}]}}
    assert offered(first) == ["b", "c"]
    assert offered(first, {"tools": {"replace": [{"reference": {"type": "function", "name": "a"}}]}}) == ["a"]
    host.say('{"n": 1}')
    schema = {"text": {"format": {"type": "json_schema", "name": "n", "schema": obj(n=INTEGER)}}}
    offered(NO_THOUGHT, schema)
    assert host.prompt.endswith("</think>\n\n") and not host.script.permits(host.job, "Text.")
    offered(NO_THOUGHT, schema, {"text": {"format": {"type": "text"}}, "reasoning": {"effort": "disabled"}})
    assert host.prompt.endswith("<think>\n") and host.script.permits(host.job, "Text.")


def test_codex_is_told_that_a_message_to_an_agent_is_plain_text(host):
    spawn = function("spawn", parameters=obj(message=STRING | {"encrypted": True}))
    calls = [("spawn", {"message": "a"}), ("read", {"path": "a"})]
    output = respond(host, *calls, tools=[spawn, function("read")])["output"]
    assert [item.get("encrypted_function_args") for item in output] == [[], None]


@pytest.mark.parametrize(
    "kind, name, arguments",
    [
        ("bash_20250124", "bash", {"command": "7"}),
        ("text_editor_20250124", "str_replace_editor", {"command": "undo_edit", "path": "a"}),
        (
            "text_editor_20250429",
            "str_replace_based_edit_tool",
            {"command": "view", "path": "a", "view_range": [1, 2]},
        ),
        (
            "text_editor_20250728",
            "str_replace_based_edit_tool",
            {"command": "insert", "path": "a", "insert_line": 0, "insert_text": "1.10"},
        ),
        ("memory_20250818", "memory", {"command": "rename", "old_path": "a", "new_path": "b"}),
        ("wait_20261101", "wait", {"timeout_seconds": 5}),
    ],
)
def test_anthropics_own_tools_go_out_and_come_back(host, kind, name, arguments):
    body = {"model": "m", "max_tokens": 500, "tools": [{"type": kind, "name": name}]}
    host.say(*[written("xml", (name, arguments))] * 2)
    with host.anthropic.beta.messages.stream(messages=[GO], tool_choice={"type": "any"}, **body) as stream:
        (streamed,) = stream.get_final_message().content
    (use,) = host.post(MESSAGES, messages=[GO], **body)["content"]
    assert (use["type"], use["name"], use["input"], streamed.input) == (
        "tool_use",
        name,
        arguments,
        arguments,
    )
    assert arguments.keys() <= shown(host)[name]["parameters"]["properties"].keys()
    result = {"type": "tool_result", "tool_use_id": use["id"], "content": "Ran.", "status": "failed"}
    host.post(MESSAGES, messages=[GO, msg("assistant", [use]), msg("user", [result])], **body)
    assert f"{written('xml', (name, arguments))}<|im_end|>\n<|im_start|>tool\nError: Ran." in host.prompt


def test_blocks_load_add_and_remove_tools(host):
    def offered(*blocks, role="system", more=()):
        tools = [
            {"name": "find", "input_examples": [{"q": "okapi"}]},
            {"name": "late", "defer_loading": True},
        ]
        host.post(MESSAGES, messages=[GO, msg(role, blocks)], tools=[*tools, *more], max_tokens=9)
        return [*shown(host)]

    def change(kind, name):
        return {"type": kind, "tool": {"type": "tool_reference", "name": name}}

    assert offered() == ["find"] and "okapi" in host.prompt
    assert offered(more=[{"type": "tool_search_tool_bm25_20251119"}]) == ["find", "late"]
    found = {"type": "tool_result", "content": [{"type": "tool_reference", "tool_name": "late"}]}
    assert offered(found, role="user") == ["find", "late"]
    changes = [change("tool_addition", "late"), change("tool_removal", "find")]
    assert offered(*changes) == ["late"]
    assert offered({"type": "compaction", "content": "Before.", "tool_changes": changes}, role="user") == [
        "late"
    ]
