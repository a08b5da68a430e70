"""Tools that a request names by type alone, because OpenAI's and Anthropic's models already know them."""

from __future__ import annotations

import re

from ..chat import limits
from ..chat.errors import RequestError
from ..chat.request import Schema

VERSION = re.compile(r"_\d{4}_?\d\d_?\d\d$")
HOSTED_SEARCHES = ("tool_search", "tool_search_tool_bm25", "tool_search_tool_regex")
# A provider runs these, so no client waits for a call, and the model answers without them.
HOSTED = frozenset(
    (
        *HOSTED_SEARCHES,
        *("web_search", "web_search_preview", "web_fetch", "file_search"),
        *("code_interpreter", "code_execution", "programmatic_tool_calling"),
        *("mcp", "mcp_toolset", "image_generation", "clock", "advisor"),
        *("browser_search", "google_search", "url_context", "x_search", "retrieval"),  # other providers'
    )
)
VISUAL = frozenset(
    ("computer", "computer_use", "computer_use_preview", "computer_toolset", "browser_toolset", "video_read")
)


def family(kind: str) -> str:
    """A type without the date of its version."""
    return VERSION.sub("", kind.lower())


def check_hosted(kind: str, param: str) -> None:
    """For a tool that the model will not be shown. Unless it is a hosted one, its client would miss it."""
    if family(kind) in VISUAL:
        raise RequestError(
            f"{kind!r} needs vision, and a model trained for that tool; offer a function", param
        )
    if family(kind) not in HOSTED:
        raise RequestError(f"{kind[:40]!r} is not a type of tool that this route can offer", param)


def check_tool_count(count: int, param: str) -> None:
    if count > limits.TOOLS:
        raise RequestError(f"there may be at most {limits.TOOLS}", param)


def parameters(*required: str, **properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(required)}


def described(kind: str, description: str, **keywords: object) -> Schema:
    return {"type": kind, "description": description, **keywords}
