"""Tools, messages and model output that several tests share."""

import json
from pathlib import Path

FORMS = ("xml", "tagged-json", "bare-json", "supplied")
# The templates in the shared folder, and the form of each.
PUBLISHED = {
    "Qwen-Qwen2.5-7B-Instruct": "tagged-json",
    "Qwen-Qwen3-0.6B": "tagged-json",
    "Qwen3-Coder": "xml",
    "Qwen3.5-4B": "xml",
    "meta-llama-Llama-3.1-8B-Instruct": "bare-json",
}


def own_template(form):
    return (Path(__file__).parent / "templates" / f"{form}.jinja").read_text()


def msg(role, content, **fields):
    return {"role": role, "content": content, **fields}


def obj(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }


def tool(name, parameters, **fields):
    return {"type": "function", "function": {"name": name, "parameters": parameters, **fields}}


def call(name, arguments, id="call_1"):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def written(form, *calls):
    """Calls, each a name and its arguments, as a model of that form writes them."""

    def one(name, arguments):
        if form == "bare-json":
            return json.dumps({"name": name, "parameters": arguments}, ensure_ascii=False)
        if form != "xml":
            body = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)
            return f"<tool_call>\n{body}\n</tool_call>"
        values = {
            k: v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for k, v in arguments.items()
        }
        body = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
        return f"<tool_call>\n<function={name}>\n{body}</function>\n</tool_call>"

    return ("" if form == "supplied" else "\n").join(one(*each) for each in calls)


STRING, INTEGER = {"type": "string"}, {"type": "integer"}
WEATHER = tool("weather", obj(city=STRING, days=INTEGER), description="Prévisions <b>météo</b> & more")
LAMP = tool("lamp", obj(state={"type": "string", "enum": ["on", "off"]}), strict=True)
HELLO = [msg("system", "Be brief."), msg("user", "Say hello.")]

_ASKED = [msg("system", "Use the tools."), msg("user", "Weather in Zürich?")]
_CALL = call("weather", {"city": "Zürich", "days": 2, "flags": [True, None], "exact": False})
_CALLED = msg("assistant", "Looking.", reasoning_content="I need the tool.", tool_calls=[_CALL])
_RESULT = msg("tool", '{"sky": "clear"}', tool_call_id="call_1")

# Requests that every template takes as they are, with the template's own variables.
ORDINARY = {
    "user alone": {"messages": [msg("user", "  Hello,\r\nwörld 🦊 <think> 123\n\n")]},
    "system": {"messages": HELLO},
    "no thinking": {"messages": HELLO, "chat_template_kwargs": {"enable_thinking": False}},
    "kwargs": {"messages": HELLO, "chat_template_kwargs": {"date_string": "1 May 2030"}},
    "turns": {"messages": [*HELLO, msg("assistant", "Hi.", reasoning_content="Hm."), msg("user", "\nMore")]},
    "inline thought": {
        "messages": [*HELLO, msg("assistant", "<think>\nHm.\n</think>\n\nHi."), msg("user", "Go")]
    },
    "greeting first": {"messages": [msg("assistant", "Welcome."), msg("user", "Thanks.")]},
    "final assistant": {"messages": [*HELLO, msg("assistant", "Hello.")]},
    "closed": {"messages": [*HELLO, msg("assistant", "Hello.")], "add_generation_prompt": False},
    "continued": {"messages": [*HELLO, msg("assistant", "Hel")], "continue_final_message": True},
    "tools": {"messages": _ASKED, "tools": [WEATHER, LAMP]},
    "tools, no system": {"messages": _ASKED[1:], "tools": [WEATHER]},
    "tool result": {"messages": [*_ASKED, _CALLED, _RESULT], "tools": [WEATHER]},
    "after tools": {
        "messages": [*_ASKED, _CALLED, _RESULT, msg("assistant", "Clear."), msg("user", "Sure?")],
        "tools": [WEATHER],
    },
    "thought and call": {
        "messages": [*_ASKED, _CALLED | {"content": ""}, _RESULT],
        "tools": [WEATHER],
        "chat_template_kwargs": {"enable_thinking": True, "reasoning_effort": "high"},
    },
}
_WITH_CALLS = ("tool result", "after tools", "thought and call")
# The other families' templates in the shared folder. For each, the requests that transformers refuses, and
# those whose prompt differs on purpose, as docs/formats.md says.
DEPARTURES = {
    "google-gemma-4-31B-it": (),
    "openai-gpt-oss-120b": ("no thinking", "tools", "tool result", "after tools"),
    "muse-glimmer": ("no thinking", "tools", *_WITH_CALLS),
    "GLM-4.6": (),
    "GLM-4.7-Flash": (),
    "MiniMax-M2": ("no thinking",),
    "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16": ("inline thought",),
    "LFM2-8B-A1B": _WITH_CALLS,
    "LFM2.5-Instruct": ("inline thought", *_WITH_CALLS),
    "LFM2.5-8B-A1B": ("no thinking",),
    "mistralai-Ministral-3-14B-Reasoning-2512": ("no thinking", "turns", "greeting first", *_WITH_CALLS),
    "unsloth-mistral-Devstral-Small-2507": (),
    "openbmb-MiniCPM5-1B": (),
}
DAY = "2030-05-01"  # for the templates that print one

# A schema with most of what can be enforced.
SHORT = {"type": "string", "maxLength": 5}
DIGIT = {"type": "integer", "minimum": 0, "maximum": 9}
RICH = obj(
    word={"type": "string", "minLength": 2, "maxLength": 6},
    title={"type": "string", "minLength": 1, "maxLength": 3},
    code={"type": "string", "pattern": "^[a-c]{2}-\\d$"},
    day={"type": "string", "format": "date"},
    level={"$ref": "#/$defs/level"},
    same={"$ref": "#/properties/word"},
    maybe={"anyOf": [SHORT, {"type": "null"}]},
    mixed={"enum": ["1", 1, None, 'a"b']},
    either={"anyOf": [SHORT, DIGIT]},
    points={"type": "array", "items": obj(x={"$ref": "#/$defs/digit"}), "maxItems": 2},
    flag={"type": "boolean"},
) | {"$defs": {"level": {"type": "string", "enum": ["low", "lower", "hi 語"]}, "digit": DIGIT}}
RICH["properties"]["optional"] = DIGIT


def schema_format(schema, **fields):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema, **fields}}
