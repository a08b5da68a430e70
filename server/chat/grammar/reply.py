"""The grammar for a whole answer: content in a format, tool calls, or either."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from .. import limits
from ..errors import RequestError
from ..formats.base import ReplyFormat
from ..request import OutputFormat, Schema, Tool, ToolChoice
from .lark import json_rule, literal, text_without
from .schemas import SchemaError, affordable, check_schema, outline, relaxed, tidied, with_real_dates
from .trial import grammar_fault, require_grammar_thread


def enforceable_tools(reply_format: ReplyFormat, tools: Sequence[Tool]) -> list[Tool]:
    """The tools with the schemas that will be enforced: whole if strict, otherwise as much as can be."""
    room = limits.GRAMMAR_BYTES
    result = []
    for tool in tools:
        schema = _enforceable_parameters(reply_format, tool, min(room, limits.SCHEMA_BYTES))
        room -= len(json.dumps(schema))
        result.append(_with_parameters(tool, schema))
    if len(result) > 1 and grammar_fault(f"start: call\n{_call_rules(reply_format, result)}"):
        # Each can be compiled, but not all together.
        return [tool if tool.strict else _with_parameters(tool, {}) for tool in result]
    return result


def _call_rules(reply_format: ReplyFormat, tools: Sequence[Tool]) -> str:
    names = [f"call_{number}" for number in range(len(tools))]
    return "\n".join([f"call: {' | '.join(names)}", *map(reply_format.call_rules, names, tools)])


def _with_parameters(tool: Tool, schema: Schema) -> Tool:
    schema = {**schema, "type": "object"}
    if _lists_all_parameters(schema):
        schema.setdefault("additionalProperties", False)  # the schema allows others, but no tool wants them
    return replace(tool, definition={"name": tool.name, "parameters": schema})


def _lists_all_parameters(schema: Schema) -> bool:
    properties = schema.get("properties")
    if properties is None or schema.keys() & {"$ref", "allOf", "anyOf", "oneOf", "minProperties"}:
        return False
    return all(name in properties for name in schema.get("required", ()))


def _enforceable_parameters(reply_format: ReplyFormat, tool: Tool, room: int) -> Schema:
    def check(schema: Schema) -> None:
        if schema.get("type", "object") not in ("object", ["object"]):
            raise SchemaError('"type" must be "object" at the top of the parameters')
        check_schema({**schema, "type": "object"})
        if fault := grammar_fault(
            f"start: call\n{reply_format.call_rules('call', _with_parameters(tool, schema))}"
        ):
            raise SchemaError(f"the schema cannot be enforced: {fault}")

    return _enforceable(tool.parameters, tool.strict, tool.param, room, check, {"type": "object"})


def _enforceable(
    schema: Schema, strict: bool, param: str, room: int, check: Callable[[Schema], None], loosest: Schema
) -> Schema:
    schema = tidied(schema)
    for version in _versions(schema if strict else affordable(schema), room):
        try:
            if (size := len(json.dumps(version))) > room:
                raise SchemaError(f"the schema has {size} bytes, and at most {room} can be enforced")
            check(version)
            return with_real_dates(version)
        except SchemaError as error:
            if strict:
                raise RequestError(str(error), param) from None
    return loosest


def _versions(schema: Schema, room: int) -> Iterator[Schema]:
    """The schema, and then ever looser ones."""
    yield schema
    if len(json.dumps(schema)) <= room:
        yield relaxed(schema)
    if sketch := outline(schema):
        yield sketch


def format_grammar(format: OutputFormat) -> str:
    """A Lark grammar for content in a client's format."""
    from llguidance import regex_to_lark

    if format.kind == "json_schema":
        schema = _enforceable(
            format.source, format.strict, format.param, limits.SCHEMA_BYTES, check_schema, {}
        )
        return f"start: {json_rule(schema)}"
    if len(format.source) > limits.SCHEMA_BYTES:
        raise RequestError(f"at most {limits.SCHEMA_BYTES} characters can be enforced", format.param)
    if format.kind == "regex":
        grammar = f"start: /{regex_to_lark(format.source, 'dw')}/"
    else:
        try:
            grammar = _as_lark(format.source)
        except Exception as error:  # the converter raises plain Exceptions
            raise RequestError(f"this is neither Lark nor GBNF: {str(error)[:300]}", format.param) from None
    if fault := grammar_fault(_combined(grammar)):
        raise RequestError(f"this cannot be enforced: {fault}", format.param)
    return grammar


@lru_cache(maxsize=32)
def _as_lark(source: str) -> str:
    from llguidance.gbnf_to_lark import any_to_lark

    require_grammar_thread(source)
    return any_to_lark(source)


def reply_grammar(
    format: OutputFormat | None,
    reply_format: ReplyFormat | None = None,
    tools: Sequence[Tool] = (),
    choice: ToolChoice = ToolChoice(),  # noqa: B008
    gap: str = "",
    content_header: str = "",
) -> str:
    """`reply_format` is given when calls are to be enforced; with no `tools`, it forbids them.

    The parser drops `gap`, which follows a think block, and `content_header`.
    """
    options, rules = [], []
    content = format_grammar(format) if format else None
    header = f"{literal(content_header)} " if content_header else ""
    may_answer = choice.mode != "required"
    if content and may_answer:
        options.append(f"{header}@content")
    if reply_format and tools:
        rules.append(_call_rules(reply_format, tools))
        rules.append(f"calls: {reply_format.calls_rule(choice.parallel and reply_format.parallel)}")
        rules += _opening_rules(reply_format, may_answer and not content, in_content=not header)
        options.append("opening calls")
    if reply_format and not content and may_answer:
        options.append(f"{header}PROSE?")
        rules.append(f"PROSE: {reply_format.text_rule(bool(tools))}")
    start = " | ".join(options)
    if gap:
        start = f"{literal(gap)} ({start})"
    if gap and f"{header}PROSE?" in options:
        start = f"({start})?"
    grammar = _combined("\n".join([f"start: {start}", *rules]), content if may_answer else None)
    if fault := grammar_fault(grammar):
        raise RequestError(
            f"this cannot be enforced: {fault}", "tools" if tools or not format else format.param
        )
    return grammar


def _opening_rules(reply_format: ReplyFormat, prose: bool, in_content: bool) -> list[str]:
    """For all that comes before `calls`, with the first opener. `in_content` says that no header is due."""
    opener, lead, pause = reply_format.opener, reply_format.lead, reply_format.pause
    # One terminal with its end, since the lexer would not leave plain text for a mark that it could hold.
    if prose and pause:
        header = "" if in_content else f'"" | {literal(reply_format.preamble_header)} '
        return [f"opening: {header}PREAMBLE", f"PREAMBLE: ({reply_format.text_rule(True)}) {literal(pause)}"]
    if prose and opener and in_content:
        return ["opening: PREAMBLE", f"PREAMBLE: {text_without(opener)} {literal(opener)}"]
    starts = dict.fromkeys([pause * in_content + opener, *[lead + opener] * bool(lead)])
    return [f"opening: {' | '.join(map(literal, starts))}"]


def _combined(main: str, content: str | None = None) -> str:
    # Left to itself, llguidance also picks the tokens that spell fixed text. The model knows better.
    grammars = [{"lark_grammar": f'%llguidance {{"no_forcing": true}}\n{main}'}]
    if content:
        grammars.append({"name": "content", "lark_grammar": content})
    return json.dumps({"grammars": grammars})
