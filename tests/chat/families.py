"""For each family: its marks, its templates, and how its models write a reply."""

import functools
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from gguf import TokenType

from tests.chat.conversations import own_template, written
from tests.chat.scripted import Script
from tests.files.rewriting import save
from tests.files.safetensors_models import byte_alphabet

QUOTE = '<|"|>'


def as_json(value):
    return json.dumps(value, ensure_ascii=False)


def bare(value):
    return value if isinstance(value, str) else as_json(value)


def gemma_value(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{gemma_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(gemma_value, value))}]"
    return QUOTE + value + QUOTE if isinstance(value, str) else as_json(value)


def gemma_calls(calls):
    return "".join(f"<|tool_call>call:{name}{gemma_value(a)}<tool_call|>" for name, a in calls)


def harmony_calls(calls):
    header = " to=functions.{}<|channel|>commentary json<|message|>"
    return "<|end|><|start|>assistant".join(header.format(name) + as_json(a) for name, a in calls)


def invoked(prefix, name, arguments):
    body = "".join(
        f'<{prefix}parameter name="{k}">{bare(v)}</{prefix}parameter>\n' for k, v in arguments.items()
    )
    return f'\n<{prefix}invoke name="{name}">\n{body}</{prefix}invoke>'


def muse_calls(calls):
    form = " to={}<|message|><atem:function_calls>{}\n</atem:function_calls>"
    return "<|eom|><|start|>assistant".join(form.format(call[0], invoked("atem:", *call)) for call in calls)


def minimax_calls(calls):
    return f"<minimax:tool_call>{''.join(invoked('', *call) for call in calls)}\n</minimax:tool_call>"


def glm_calls(calls, gap=""):
    def body(arguments):
        pairs = ((key, bare(value)) for key, value in arguments.items())
        return "".join(f"<arg_key>{k}</arg_key>{gap}<arg_value>{v}</arg_value>{gap}" for k, v in pairs)

    return gap.join(f"<tool_call>{name}{gap}{body(arguments)}</tool_call>" for name, arguments in calls)


def minicpm_calls(calls):
    def value(v):
        return f"<![CDATA[{v}]]>" if isinstance(v, str) and re.search("[<&\n]", v) else bare(v)

    def body(arguments):
        return "".join(f'<param name="{key}">{value(v)}</param>' for key, v in arguments.items())

    return "\n".join(f'<function name="{name}">{body(arguments)}</function>' for name, arguments in calls)


def mistral_calls(calls):
    return "".join(f"[TOOL_CALLS]{name}[ARGS]{as_json(arguments)}" for name, arguments in calls)


def lfm_calls(calls, spelt=repr):
    listed = (f"{name}({', '.join(f'{k}={spelt(v)}' for k, v in a.items())})" for name, a in calls)
    return f"<|tool_call_start|>[{', '.join(listed)}]<|tool_call_end|>"


@dataclass(frozen=True)
class Family:
    form: str  # as /props reports it
    marks: str  # the first begins a prompt, the second ends an answer, and the third ends a call
    write_calls: Callable
    thought: tuple[str, str] | None = None  # what the model writes before its thinking, and after it
    header: str = ""  # before content
    pause: str = ""  # between content and a call
    one_call: bool = False
    preamble: str = ""  # in place of `header`, before content that a call follows

    def reply(self, thinking=None, content=None, calls=()):
        text = "" if thinking is None or not self.thought else thinking.join(self.thought)
        if content is not None:
            text += (self.preamble or self.header) + content + self.pause if calls else self.header + content
        return text + (self.write_calls(calls) if calls else "")

    def tokens(self, front, text, called=False):
        return front.tokenizer.encode(text + self.marks.split()[1 + called], special=True)


CHATML = "<s> <|im_end|> <|im_end|> <|im_start|> <think> </think>"
NEXT = "<|start|>assistant"
OWN = {
    "gemma4": Family(
        "gemma4",
        f"<bos> <turn|> <|tool_response> <eos> <|turn> <|think|> <|channel> <channel|> {QUOTE}"
        " <|tool> <tool|> <|tool_call> <tool_call|> <tool_response|>",
        gemma_calls,
        ("<|channel>thought\n", "\n<channel|>"),
    ),
    "harmony": Family(
        "harmony",
        "<|startoftext|> <|return|> <|call|> <|start|> <|end|> <|channel|> <|constrain|> <|message|>",
        harmony_calls,
        ("<|channel|>analysis<|message|>", f"<|end|>{NEXT}"),
        "<|channel|>final<|message|>",
        f"<|end|>{NEXT}",
        one_call=True,
        preamble="<|channel|>commentary<|message|>",
    ),
    "muse": Family(
        "muse",
        "<|begin_of_text|> <|eot|> <|eot|> <|start|> <|message|> <|eom|>",
        muse_calls,
        (" to=self<|message|>", f"<|eom|>{NEXT}"),
        " to=user<|message|>",
        f"<|eom|>{NEXT}",
    ),
    "glm": Family(
        "glm",
        "[gMASK] <|user|> <|observation|> <sop> <|system|> <|assistant|> <think> </think> <tool_call>"
        " </tool_call> <arg_key> </arg_key> <arg_value> </arg_value>",
        glm_calls,
        ("", "</think>"),
    ),
    "minimax": Family(
        "minimax",
        "]~!b[ [e~[ [e~[ ]~b] <think> </think> <minimax:tool_call> </minimax:tool_call>",
        minimax_calls,
        ("", "\n</think>\n\n"),
    ),
    "minicpm": Family(
        "minicpm", f"{CHATML} <function </function> <param </param>", minicpm_calls, ("", "\n</think>\n\n")
    ),
    "mistral": Family(
        "mistral",
        "<s> </s> </s> [INST] [/INST] [THINK] [/THINK] [TOOL_CALLS] [ARGS] [TOOL_RESULTS] [/TOOL_RESULTS]",
        mistral_calls,
        ("[THINK]", "[/THINK]"),
    ),
    "lfm": Family(
        "lfm", f"{CHATML} <|tool_call_start|> <|tool_call_end|>", lfm_calls, ("<think>", "</think>")
    ),
    "nemotron": Family(
        "xml",
        f"{CHATML} <tool_call> </tool_call>",
        lambda calls: f"\n{written('xml', *calls)}\n",
        ("", "\n</think>"),
    ),
    "gemma3": Family(
        "supplied",
        "<bos> <end_of_turn> <end_of_turn> <eos> <start_of_turn>",
        lambda calls: written("supplied", *calls),
    ),
}
_UNWRITTEN = replace(OWN["lfm"], write_calls=functools.partial(lfm_calls, spelt=as_json), thought=None)
PUBLISHED = {
    "google-gemma-4-31B-it": OWN["gemma4"],
    "openai-gpt-oss-120b": OWN["harmony"],
    "muse-glimmer": OWN["muse"],
    "GLM-4.7-Flash": OWN["glm"],
    "GLM-4.6": replace(
        OWN["glm"], write_calls=functools.partial(glm_calls, gap="\n"), thought=("\n<think>", "</think>\n")
    ),
    "MiniMax-M2": OWN["minimax"],
    "openbmb-MiniCPM5-1B": OWN["minicpm"],
    "mistralai-Ministral-3-14B-Reasoning-2512": OWN["mistral"],
    "unsloth-mistral-Devstral-Small-2507": replace(OWN["mistral"], thought=None),
    "LFM2.5-8B-A1B": OWN["lfm"],
    "LFM2.5-Instruct": _UNWRITTEN,
    "LFM2-8B-A1B": _UNWRITTEN,
    "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16": OWN["nemotron"],
    "Qwen3-Coder": replace(  # as Coder-Next's
        OWN["nemotron"], write_calls=lambda calls: written("xml", *calls), thought=None
    ),
}
FAMILIES = OWN | PUBLISHED


def vocabulary_keys(family):
    """Single bytes and the marks, which are control tokens. Gemma's spell bytes as its own files do."""
    marks = list(dict.fromkeys(family.marks.split()))
    keys = {"model": "gpt2", "pre": "gpt-4o", "merges": ["Ġ Ġ"]}
    tokens, types = [*byte_alphabet(), "ĠĠ"], [TokenType.NORMAL] * 257
    if marks[0] == "<bos>":
        keys = {"model": "gemma4" if family.form == "gemma4" else "llama", "merges": ["▁ ▁"]}
        keys |= {"add_space_prefix": False, "unknown_token_id": 0}
        tokens = [*(f"<0x{byte:02X}>" for byte in range(256)), "▁", "▁▁"]
        types = [TokenType.BYTE] * 256 + [TokenType.NORMAL] * 2
    keys |= {"bos_token_id": len(tokens), "eos_token_id": len(tokens) + 1, "tokens": tokens + marks}
    keys["token_type"] = [int(kind) for kind in types + [TokenType.CONTROL] * len(marks)]
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items()}


def front_end(name, request, **settings):
    """A scripted model of this family, with the project's own template or a published one."""
    path = request.getfixturevalue("tmp_path_factory").getbasetemp() / f"{name}-vocabulary.gguf"
    if not path.exists():
        save(path, vocabulary_keys(FAMILIES[name]) | {"llama.embedding_length": 8})
    if name in OWN:
        template = own_template(name)
    else:
        template = (request.getfixturevalue("shared") / f"models/templates/{name}.jinja").read_text()
    return Script(path, context=16384, **{"chat_template": template} | settings)
