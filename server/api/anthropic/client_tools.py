"""Anthropic's own tools that the client runs. A request gives only a type, so they are described here."""

from __future__ import annotations

from ...chat.request import Schema
from ..tool_types import described, parameters

LAST_WITH_UNDO, LAST_WITH_NEW_STR = "text_editor_20250124", "text_editor_20250429"

FILE_FIELDS = {
    "view_range": described("array", "For view: the first and last line, from 1.", items={"type": "integer"}),
    "file_text": described("string", "For create: the whole file."),
    "old_str": described("string", "For str_replace: the text to replace, which must occur exactly once."),
    "new_str": described("string", "For str_replace: the text to put in its place."),
    "insert_line": described("integer", "For insert: the line to insert after, or 0 for the start."),
}
INSERT_TEXT = {"insert_text": described("string", "For insert: the text.")}


def bash(kind: str) -> tuple[str, str, Schema]:
    schema = parameters(
        command=described("string", "The command. It is required, unless the shell is to restart."),
        restart=described("boolean", "Whether to restart the shell."),
    )
    return "bash", "Runs a command in a bash shell, which keeps its state between calls.", schema


def text_editor(kind: str) -> tuple[str, str, Schema]:
    undoes = "text_editor" < kind <= LAST_WITH_UNDO
    inserted = INSERT_TEXT
    if "text_editor" < kind <= LAST_WITH_NEW_STR:
        inserted = {"new_str": described("string", "For str_replace and insert: the new text.")}
    commands = ["view", "create", "str_replace", "insert", *["undo_edit"] * undoes]
    schema = parameters(
        "command",
        "path",
        command={"type": "string", "enum": commands},
        path=described("string", "The file, or for view a directory too."),
        **FILE_FIELDS | inserted,
    )
    name = "str_replace_editor" if undoes else "str_replace_based_edit_tool"
    return name, "Views, creates and edits text files.", schema


def memory(kind: str) -> tuple[str, str, Schema]:
    schema = parameters(
        "command",
        command={"type": "string", "enum": ["view", "create", "str_replace", "insert", "delete", "rename"]},
        path=described("string", "For all but rename: a file or directory under /memories."),
        **FILE_FIELDS | INSERT_TEXT,
        old_path=described("string", "For rename: the present path."),
        new_path=described("string", "For rename: the new path."),
    )
    description = (
        "Keeps notes that outlast this conversation, as files under /memories. View that directory before "
        "you start a task, and record your progress there."
    )
    return "memory", description, schema


def wait(kind: str) -> tuple[str, str, Schema]:
    schema = parameters(timeout_seconds=described("integer", "How long to wait at most."))
    return "wait", "Waits until a call that is still running has a result.", schema


# Each gives a version's usual name, its description and its parameters.
CLIENT_TOOLS = {"bash": bash, "text_editor": text_editor, "memory": memory, "wait": wait}
