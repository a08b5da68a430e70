"""Agents' conversations: one system prompt and set of tools, then a task each, tool calls and their results.

The assistant's past turns are scripted. Its real replies differ between servers, so with those the two
sides would not get the same prompts.
"""

from __future__ import annotations

import json
import random
from collections.abc import Callable
from pathlib import Path

from ...kernels.errors import SamebitError
from .cases import Case
from .client import Body, Client

TEMPLATE = Path(__file__).with_name("agent.jinja")
TOOLS = {"read": "path", "grep": "text", "run": "line"}  # each with its one parameter
INSTRUCTIONS_SHARE, TOOLS_SHARE, TASK_SHARE = 0.4, 0.5, 0.1  # of the first prompt's free text

Writer = Callable[[int], str]  # gives new text of about this many tokens


def conversations(client: Client, case: Case, write: Writer, rng: random.Random) -> list[list[Body]]:
    """For each client, the messages and tools of each of its requests."""
    bare = _opening("", "", dict.fromkeys(TOOLS, ""))
    opening_frame = _count(client, bare)
    turn_frame = _count(client, _followed(bare, "read", "000", "")) - opening_frame
    opening_text, turn_text = case.prompt - opening_frame, case.growth - turn_frame
    if opening_text * TASK_SHARE < 1 or turn_text < 1:
        raise SamebitError(
            f"the sizes leave no room for text: the template takes {opening_frame} tokens of the first prompt"
            f" and {turn_frame} of each later turn"
        )
    instructions = write(round(opening_text * INSTRUCTIONS_SHARE))
    descriptions = {name: write(round(opening_text * TOOLS_SHARE / len(TOOLS))) for name in TOOLS}
    scripts = []
    for _ in range(case.clients):
        script = [_opening(instructions, write(round(opening_text * TASK_SHARE)), descriptions)]
        for _ in range(case.follow_ups):
            tool, argument = rng.choice(list(TOOLS)), f"{rng.randrange(1000):03}"
            script.append(_followed(script[-1], tool, argument, write(turn_text)))
        scripts.append(script)
    return scripts


def _opening(instructions: str, task: str, descriptions: dict[str, str]) -> Body:
    messages = [{"role": "system", "content": instructions + "."}, {"role": "user", "content": task + "?"}]
    return {"messages": messages, "tools": [_tool(name, text) for name, text in descriptions.items()]}


def _tool(name: str, description: str) -> Body:
    parameters = {"type": "object", "properties": {TOOLS[name]: {"type": "string"}}}
    function = {"name": name, "description": description + ".", "parameters": parameters}
    return {"type": "function", "function": function}


def _followed(request: Body, tool: str, argument: str, result: str) -> Body:
    call_id = f"call_{len(request['messages'])}"
    function = {"name": tool, "arguments": json.dumps({TOOLS[tool]: argument})}
    call = {"id": call_id, "type": "function", "function": function}
    turn = [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": result + "."},
    ]
    return request | {"messages": request["messages"] + turn}


def _count(client: Client, request: Body) -> int:
    prompt = client.post("/apply-template", request)["prompt"]
    return len(client.post("/tokenize", {"content": prompt})["tokens"])
