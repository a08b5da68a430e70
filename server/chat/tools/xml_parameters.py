"""The grammar of an XML call's parameters."""

from __future__ import annotations

from typing import Any

from .. import limits
from ..grammar.lark import ANY_TEXT, json_rule, literal, text_without
from ..grammar.schemas import SchemaError, listed, resolved, standalone
from ..request import Schema, Tool
from .argument_types import allowed_types
from .python_values import python_value_rules
from .tags import CallTags

CDATA, CDATA_END = "<![CDATA[", "]]>"
# These tie parameters to each other, which a list of tags cannot express.
UNSUPPORTED_AT_TOP = (
    *("anyOf", "oneOf", "allOf", "enum", "const"),
    *("patternProperties", "minProperties", "maxProperties"),
)
BARE_STRING_KEYWORDS = {"type", "enum", "const", "minLength", "maxLength"}
# All that can limit a string. Clients add keywords of their own, which limit nothing.
STRING_KEYWORDS = BARE_STRING_KEYWORDS | {"pattern", "format", "$ref", "anyOf", "oneOf", "allOf", "not", "if"}
MAX_UNORDERED = 64  # a Lark rule's parameter has this many bits


def is_quoted(schema: Schema, key: str, tags: CallTags) -> bool:
    """Whether the grammar has the value in JSON, even if it is a string: only so is a `pattern` enforced."""
    top = resolved(schema, schema)
    value = declared_properties(top).get(key, _other_parameters(top))
    return value is not None and _bare_string(value, schema, tags) is None


def _other_parameters(top: Schema) -> Schema | None:
    others = top.get("additionalProperties")
    return others if isinstance(others, dict) and others else None


def declared_properties(schema: Schema) -> dict[str, Any]:
    """Each parameter's schema. A lax tool's may be malformed in any way."""
    declared, required = schema.get("properties"), schema.get("required")
    declared = declared if isinstance(declared, dict) else {}
    names = [name for name in required if isinstance(name, str)] if isinstance(required, list) else []
    return declared | {
        name: schema.get("additionalProperties", True) for name in names if name not in declared
    }


def _bare_string(schema: Any, root: Schema, tags: CallTags) -> Schema | None:
    """The schema of a string, or of a string or null, if it limits only the length or lists the values."""
    if not allowed_types(schema, root).only_strings:
        return None
    schema = _constraints(schema, root)
    if set(schema) == {"anyOf"} and isinstance(schema["anyOf"], list):
        branches = [_constraints(branch, root) for branch in schema["anyOf"]]
        branches = [branch for branch in branches if branch != {"type": "null"}]
        schema = branches[0] if len(branches) == 1 else schema
    values = listed(schema)
    if values is not None and (
        len(set(schema) - {"type"}) > 1 or not all(_reads_back(v, tags) for v in values)
    ):
        return None
    # Any other minimum could swallow the closing tag of a shorter string.
    minimums = (0,) if "maxLength" in schema else (0, 1)
    return schema if set(schema) <= BARE_STRING_KEYWORDS and schema.get("minLength", 0) in minimums else None


def _constraints(schema: Any, root: Schema) -> Schema:
    return {key: value for key, value in resolved(schema, root).items() if key in STRING_KEYWORDS}


def _reads_back(value: Any, tags: CallTags) -> bool:
    if not isinstance(value, str):
        return value is None
    return tags.parameter_end not in value and not (tags.cdata and value.startswith(CDATA))


def function_rules(rule: str, tool: Tool, tags: CallTags, before: str = "", after: str = "") -> str:
    """Lark rules for a function's element, less any opener that is part of it, with tags around it."""
    head = before + tags.function[0].removeprefix(tags.opener) + tool.name + tags.function[1] + tags.gap
    tail = tags.function_end + (after and tags.gap + after)
    parameters = _all_parameters(f"{rule}_all", tool.parameters, tags)
    return f"{rule}: {literal(head)} {rule}_all {literal(tail)}\n{parameters}"


def _all_parameters(rule: str, schema: Schema, tags: CallTags) -> str:
    start, after_key = tags.parameter[0], tags.parameter[1] + tags.frame
    top = resolved(schema, schema)
    for keyword in ("$ref", *UNSUPPORTED_AT_TOP):
        if keyword in top:
            raise SchemaError(f'"{keyword}" cannot be enforced at the top of the parameters for this model')
    required = top.get("required", [])
    if "properties" not in top and not required and top.get("additionalProperties", True) in (True, {}):
        head = f'{literal(start)} /[^<>"\\s]+/ {literal(after_key)}'
        anything = f"{rule}: ({head} {rule}_text{_gap(tags)})*"
        return f"{anything}\n{_bare_rules(f'{rule}_text', {}, False, tags)}"
    needed: dict[str, bool] = {}
    properties, others = declared_properties(top), _other_parameters(top)
    rules, size, more = [], 0, f" {rule}_other*" if others else ""
    for number, (key, value) in enumerate(properties.items()):
        if value is False:
            continue
        name = f"{rule}_{number}"
        needed[name] = key in required
        rules.append(_parameter_rules(name, literal(start + key + after_key), value, schema, more, tags))
        size += len(rules[-1])  # each parameter has its own copy of the definitions that it refers to
        if size > limits.GRAMMAR_BYTES:
            raise SchemaError(f'with each "$ref" written out, the schema passes {limits.GRAMMAR_BYTES} bytes')
    if not others:
        return "\n".join([_each_once(rule, needed), *rules])
    head, undeclared = f"{rule.upper()}_OTHER", "".join(f" & ~{literal(key)}" for key in properties)
    rules.append(f"{head}: {literal(start)} (/[\\w.-]+/{undeclared}) {literal(after_key)}")
    rules.append(_parameter_rules(f"{rule}_other", head, others, schema, "", tags))
    return "\n".join([f"{rule}:{more} {rule}_named", _each_once(f"{rule}_named", needed), *rules])


def _parameter_rules(rule: str, head: str, value: Any, root: Schema, more: str, tags: CallTags) -> str:
    """One parameter, from its opening tag `head`, and then `more`."""
    if (bare := _bare_string(value, root, tags)) is None:
        tail = literal(tags.frame + tags.parameter_end + tags.gap)
        written = json_rule(standalone(value, root))
        if tags.python_values and (python := python_value_rules(value, root)):
            written = f"({' | '.join([*python, written])})"
        return f"{rule}: {head} {written} {tail}{more}"
    text = _bare_rules(f"{rule}_text", bare, allowed_types(value, root).nullable, tags)
    return f"{rule}: {head} {rule}_text{_gap(tags)}{more}\n{text}"


def _gap(tags: CallTags) -> str:
    return f" {literal(tags.gap)}" if tags.gap else ""


def _each_once(rule: str, needed: dict[str, bool]) -> str:
    """In any order: held to the schema's, a model loses the parameters that it meant to write later."""
    if not 1 < len(needed) <= MAX_UNORDERED:
        return f"{rule}: {' '.join(name if must else f'{name}?' for name, must in needed.items())}"
    # A bit for each parameter says that it is written. The required ones have the lowest.
    names, count = sorted(needed, key=lambda name: not needed[name]), sum(needed.values())
    options = [f'"" %if is_ones([0:{count}])' if count else '""']
    options += [f"{name} {rule}_rest::set_bit({bit}) %if bit_clear({bit})" for bit, name in enumerate(names)]
    return f"{rule}: {rule}_rest::0\n{rule}_rest::_: {' | '.join(options)}"


def _bare_rules(rule: str, schema: Schema, nullable: bool, tags: CallTags) -> str:
    """A string with its closing tag. It ends at the first such tag, as it does for the parser."""
    end, frame = literal(tags.parameter_end), r"\n?" if tags.frame else ""
    if (values := listed(schema)) is not None:
        options = [literal(value + tags.frame) for value in values if value is not None]
        nulls = ("null", "None") if tags.python_values else ("null",)
        text = f"({' | '.join(options + [literal(null + tags.frame) for null in nulls if nullable])})"
    elif "maxLength" in schema:
        # A lazy lexeme's masks are slower, but a long count and a negation together exhaust the lexer.
        return rf"{rule}[lazy]: /(?s:.{{0,{int(schema['maxLength'])}}}){frame}/ {end}"
    else:
        # To demand the newline before the tag would make every line's first mask a hundred times slower.
        text, section = text_without(tags.parameter_end), text_without(CDATA_END)
        if schema.get("minLength"):
            text = rf"({text} & ~/\n?/)" if tags.frame else f"({text} & /(?s:.+)/)"
            section = f"({section} & /(?s:.+)/)"
        if tags.cdata:
            opening = literal(CDATA)
            text = f"(({text} & ~({opening} {ANY_TEXT})) | {opening} {section} {literal(CDATA_END)})"
    return f"{rule}: {rule.upper()}\n{rule.upper()}: {text} {end}"
