"""OpenAI's built-in tools that the client runs: how each is shown to the model, and its item's payload."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...chat.json_text import to_json
from ...chat.request import Schema
from ..tool_types import described, parameters

Arguments = dict[str, Any]

STRING = {"type": "string"}
TIMEOUT = described("integer", "The time limit, in milliseconds.")
OPERATIONS = ("create_file", "update_file", "delete_file")


@dataclass(frozen=True)
class ClientTool:
    description: str
    parameters: Schema
    field: str  # where its call's item holds the payload
    payload: Callable[[Arguments], Arguments]  # always of the item's type, however the model slipped


def _string(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else to_json(value)


def _strings(value: Any) -> list[str]:
    return list(map(_string, value if isinstance(value, list) else [value] if value else []))


def _optional(arguments: Arguments, **types: type) -> Arguments:
    return {
        name: arguments[name] if type(arguments.get(name)) is kind else None for name, kind in types.items()
    }


def _shell_action(arguments: Arguments) -> Arguments:
    commands = _strings(arguments.get("commands") or arguments.get("command"))
    return {"commands": commands, **_optional(arguments, timeout_ms=int, max_output_length=int)}


def _exec_action(arguments: Arguments) -> Arguments:
    command, env = arguments.get("command"), arguments.get("env")
    return {
        "type": "exec",
        "command": ["sh", "-c", command] if isinstance(command, str) else _strings(command),
        "env": {name: _string(value) for name, value in env.items()} if isinstance(env, dict) else {},
        **_optional(arguments, timeout_ms=int, working_directory=str, user=str),
    }


def _operation(arguments: Arguments) -> Arguments:
    if isinstance(arguments.get("operation"), dict):
        arguments = arguments["operation"]
    word = _string(arguments.get("type")).strip().lower()
    # An update is the safe guess: it fails unless its context matches.
    kind = next(
        (known for known in OPERATIONS if word in (known, known.removesuffix("_file"))), "update_file"
    )
    diff = {} if kind == "delete_file" else {"diff": _string(arguments.get("diff"))}
    return {"type": kind, "path": _string(arguments.get("path")), **diff}


CLIENT_TOOLS = {
    "shell": ClientTool(
        "Runs shell commands on the user's machine, and returns the output and exit code of each.",
        parameters(
            "commands",
            commands=described("array", "Command lines, to run in order.", items=STRING),
            timeout_ms=TIMEOUT,
            max_output_length=described("integer", "The most characters of output to return."),
        ),
        "action",
        _shell_action,
    ),
    "local_shell": ClientTool(
        "Runs a program on the user's machine, and returns its output.",
        parameters(
            "command",
            command=described("array", 'The program and its arguments, as in ["ls", "-l"].', items=STRING),
            working_directory=STRING,
            env=described("object", "Environment variables to set.", additionalProperties=STRING),
            timeout_ms=TIMEOUT,
        ),
        "action",
        _exec_action,
    ),
    "apply_patch": ClientTool(
        "Creates, updates or deletes one file.",
        parameters(
            "type",
            "path",
            type={"type": "string", "enum": list(OPERATIONS)},
            path=STRING,
            diff=described(
                "string",
                "For create_file, every line of the file, each after a +. For update_file, hunks: a line "
                "with @@, then lines that start with a space (context), - (removed) or + (added). Give three "
                "lines of context, and no file headers or line numbers.",
            ),
        ),
        "operation",
        _operation,
    ),
    "tool_search": ClientTool(
        "Finds more tools, which can then be called.",
        parameters("query", query=described("string", "What the tool should do.")),
        "arguments",
        dict,
    ),
}


def call_arguments(kind: str, payload: Arguments) -> Arguments:
    """What the model wrote, from an item's payload."""
    if kind == "tool_search":
        return payload
    added = ("type",) if kind == "local_shell" else ()
    return {name: value for name, value in payload.items() if value not in (None, {}) and name not in added}
