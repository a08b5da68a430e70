"""A reply format that only this file knows, served through the routes and held to its grammar."""

import json
import random
import re
from contextlib import closing
from pathlib import Path

import jsonschema
import pytest
from gguf import TokenType

import samebit.engine
import samebit.server
from samebit.engine.core import Engine
from samebit.engine.options import EngineOptions
from samebit.engine.verify.probes import complete
from samebit.server.chat.events import Arguments, CallStart, Reasoning, Text
from samebit.server.chat.formats.base import PROBE_TOOL, ReplyFormat, ThinkMarks
from samebit.server.chat.formats.registry import FORMATS
from samebit.server.chat.grammar.lark import json_rule, literal
from samebit.server.chat.parsing.loose_json import pass_json
from tests.api.hosting import CHAT, COMPLETIONS, hosting
from tests.chat.conversations import HELLO, INTEGER, LAMP, WEATHER, msg, obj, schema_format
from tests.chat.scripted import Script
from tests.chat.test_grammars import ramble
from tests.files.rewriting import contents, save


class Brackets(ReplyFormat):
    """Thinking between two marks, and calls anywhere in the answer."""

    name = "brackets"
    think = ThinkMarks("[MULL]", "[/MULL]", by_default=True)
    opener, closer = "[DO]", "[DONE]"
    marks = ("[MULL]", "[/MULL]", "[DO]", "[WITH]", "[DONE]")
    stop_tokens = ("[OVER]",)

    def recognises(self, rendered_call):
        return f"{self.opener}{PROBE_TOOL}[WITH]" in rendered_call

    def read_call(self, scanner, offer, emit):
        yield from scanner.match(self.opener)
        name = yield from scanner.run(re.compile(r"\w*"))
        if name not in offer.tools or not (yield from scanner.match("[WITH]")):
            return False
        emit(CallStart(name))
        whole = yield from pass_json(scanner, lambda text: emit(Arguments(text)))
        return whole and (yield from scanner.match(self.closer)) is not None

    def call_rules(self, rule, tool):
        return f"{rule}: {literal(f'{tool.name}[WITH]')} {json_rule(tool.parameters)} {literal(self.closer)}"


class Messages(Brackets):
    """Thinking, content and each call are messages with headers. `<|end|>` ends other models' replies."""

    name = "messages"
    think = ThinkMarks(" to=self[WITH]", "<|end|>", gap="[FROM]assistant", by_default=True)
    content_header = " to=user[WITH]"
    opener, closer, separator = " to=tool.", "", "<|end|>[FROM]assistant"
    marks = ("[WITH]", "[FROM]", "<|end|>")

    def template_variables(self, usual):
        return usual | {"messages": [m | {"mulled": m.get("reasoning_content")} for m in usual["messages"]]}


TEMPLATES = {
    "brackets": "{% for m in messages %}[FROM]{{ m.role }}\n"
    "{% if m.reasoning_content %}[MULL]{{ m.reasoning_content }}[/MULL]{% endif %}{{ m.content }}"
    "{% for c in m.tool_calls %}[DO]{{ c.function.name }}[WITH]{{ c.function.arguments | tojson }}[DONE]"
    "{% endfor %}[OVER]{% endfor %}{% if add_generation_prompt %}[FROM]assistant\n{% endif %}",
    "messages": "{% for m in messages %}"
    "{% if m.mulled %}[FROM]assistant to=self[WITH]{{ m.mulled }}<|end|>{% endif %}"
    "{% for c in m.tool_calls %}[FROM]assistant to=tool.{{ c.function.name }}[WITH]"
    "{{ c.function.arguments | tojson }}{% else %}[FROM]{{ m.role }} to=user[WITH]{{ m.content }}"
    "{% endfor %}[OVER]{% endfor %}{% if add_generation_prompt %}[FROM]assistant{% endif %}",
}
CONTROL_TOKENS = (*Brackets.marks, "[OVER]", "[FROM]", "<|end|>")
ON, DIM, ROME = ("lamp", {"state": "on"}), ("lamp", {"state": "dim"}), ("weather", {"city": "R", "days": 1})


@pytest.fixture(scope="module")
def path(generated, tmp_path_factory):
    metadata, tensors = contents(generated("tiny"))
    place = slice(300, 300 + len(CONTROL_TOKENS))
    metadata["tokenizer.ggml.tokens"][place] = CONTROL_TOKENS
    metadata["tokenizer.ggml.token_type"] = types = metadata["tokenizer.ggml.token_type"].copy()
    types[place] = [TokenType.CONTROL] * len(CONTROL_TOKENS)
    return save(tmp_path_factory.mktemp("formats") / "marks.gguf", metadata, tensors)


@pytest.fixture(scope="module", params=[Brackets(), Messages()], ids=lambda each: each.name)
def new(request):
    FORMATS.insert(0, request.param)
    yield request.param
    FORMATS.remove(request.param)


@pytest.fixture(scope="module")
def host(path, new):
    with hosting(Script(path, chat_template=TEMPLATES[new.name])) as host:
        yield host


def reply(new, thinking=None, content=None, calls=()):
    text = "" if thinking is None else new.think.opening + thinking + new.think.end + new.think.gap
    text += "" if content is None else new.content_header + content
    return text + new.separator.join(
        f"{new.opener}{name}[WITH]{json.dumps(arguments)}{new.closer}" for name, arguments in calls
    )


def answered(host, text, **fields):
    """Thinking, content, calls and the reason for the end, which a stream must agree with."""
    host.say(*[host.script.tokenizer.encode(f"{text}[OVER]", special=True)] * 2)
    (choice,) = host.post(CHAT, messages=HELLO, **fields)["choices"]
    message = choice["message"]
    calls = [call["function"] for call in message.get("tool_calls") or ()]
    texts = [message.get(key) or "" for key in ("reasoning_content", "content")]
    deltas = [chunk["choices"][0]["delta"] for chunk in host.stream(CHAT, messages=HELLO, **fields)[:-1]]
    assert ["".join(d.get(key) or "" for d in deltas) for key in ("reasoning_content", "content")] == texts
    streamed = [call["function"] for delta in deltas for call in delta.get("tool_calls") or ()]
    for key in ("name", "arguments"):
        assert "".join(call.get(key) or "" for call in streamed) == "".join(call[key] for call in calls)
    return *texts, [(call["name"], json.loads(call["arguments"])) for call in calls], choice["finish_reason"]


def test_thinking_content_and_calls(host, new):
    tools = [LAMP, WEATHER]
    assert answered(host, reply(new, "Hm.", "Yes.")) == ("Hm.", "Yes.", [], "stop")
    assert answered(host, reply(new, None, "Yes."), tools=tools) == ("", "Yes.", [], "stop")
    for fields in ({}, {"response_format": schema_format(obj(n=INTEGER))}):
        text = reply(new, "Hm.", calls=[ON, ROME])
        assert answered(host, text, tools=tools, **fields) == ("Hm.", "", [ON, ROME], "tool_calls")


def test_other_families_marks_are_text(host, new):
    text = '<think>a</think><tool_call>\n{"name": "lamp", "arguments": {}}\n</tool_call>'
    assert answered(host, reply(new, text, text), tools=[LAMP]) == (text, text, [], "stop")


def test_an_open_code_fence_does_not_hide_the_end_of_thinking(host, new):
    assert answered(host, reply(new, "```\na", "Yes.")) == ("```\na", "Yes.", [], "stop")
    job = host.script.job(messages=HELLO, regex="a+")
    assert [host.script.permits(job, reply(new, "```\n", text)) for text in "ab"] == [True, False]


def test_stop_strings_do_not_see_headers(host, new):
    assert answered(host, reply(new, "user", "a user"), stop=["user", "assistant"])[:2] == ("user", "a ")


def test_a_limit_leaves_no_markup_after_the_thinking(host, new):
    thought = len(host.script.tokenizer.encode(new.think.opening + "a" + new.think.end, special=True))
    for text in (reply(new, "a", "b"), reply(new, "a", calls=[ON])):
        tokens = host.script.tokenizer.encode(text, special=True)
        for limit in range(thought, len(tokens)):
            host.say(tokens)
            (choice,) = host.post(CHAT, messages=HELLO, tools=[LAMP], max_tokens=limit)["choices"]
            assert not choice["message"]["content"], host.script.text(tokens[:limit])


def test_the_stop_token_ends_raw_completions_too(host):
    host.say(host.script.tokenizer.encode("a[OVER]", special=True))
    (choice,) = host.post(COMPLETIONS, prompt="p")["choices"]
    assert (choice["text"], choice["finish_reason"]) == ("a", "stop")


def test_past_thinking_reaches_the_template(host, new):
    turn = msg("assistant", "Yes.", reasoning_content="Hm.")
    assert reply(new, "Hm.", "Yes.") in host.script.prompt(messages=[*HELLO, turn, msg("user", "Why?")])


@pytest.mark.parametrize("choice", ["auto", "required", "none"])
def test_the_grammar_holds_calls_and_content(host, new, choice):
    job = host.script.job(messages=HELLO, tools=[LAMP, WEATHER], tool_choice=choice)
    texts = [reply(new, "Hm.", "Yes."), reply(new, "Hm.", calls=[ON, ROME]), reply(new, "Hm.", calls=[DIM])]
    allowed = [host.script.permits(job, text) for text in texts]
    assert allowed == [choice != "required", choice != "none", False]


def test_whatever_the_grammar_allows_is_parsed(host):
    rng = random.Random(0)
    for _ in range(5):
        events = ramble(host.script, rng, tools=[LAMP], tool_choice="required", thinking_budget=3)
        start, arguments = [event for event in events if not isinstance(event, Reasoning)][:2]
        assert start == CallStart("lamp") and events[-1].reason == "tool_calls"
        jsonschema.validate(json.loads(arguments.text), LAMP["function"]["parameters"])


def test_the_engine_closes_the_thinking_and_ends_on_the_formats_token(path, host, new, device):
    """The model wants nothing but to stop."""
    bias = {str(host.script.tokenizer.token_id("[OVER]")): 100, str(ord("a")): 50}
    options = EngineOptions(model=str(path), device=device, threads=1, context=256, parallel=1, draft="none")
    with closing(Engine.start(options)) as engine:
        for fields in ({"regex": "a+", "thinking_budget": 1}, {"tools": [LAMP], "tool_choice": "none"}):
            body = {"logit_bias": bias, "temperature": 0, "max_tokens": 80, **fields}
            work = host.script.work(messages=[msg("user", "Hi")], **body)
            (output,) = complete(engine, work.jobs)
            text = host.script.text([token.id for token in output.tokens])
            assert re.fullmatch("a?".join(map(re.escape, reply(new, "?", "a[OVER]").split("?"))), text)
            assert work.decoders[0].read(output)[-2] == Text("a")


def test_only_a_formats_file_spells_its_marks():
    sources = [
        p for part in (samebit.engine, samebit.server) for p in Path(part.__file__).parent.rglob("*.py")
    ]
    spelling = {p.parent.name for p in sources if re.search("</?(think|tool_call)>", p.read_text())}
    assert spelling == {"formats", "synthetic"}  # generated models have Qwen's vocabulary
