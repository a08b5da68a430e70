"""JSON schemas: what llguidance can enforce of one, and what stands in its way."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote

from ..json_text import to_json
from ..request import Schema
from .lark import json_rule
from .trial import grammar_fault

ANNOTATIONS = frozenset(
    {"title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly", "$comment"}
)
# Keywords whose value is a schema or a list of them, and those whose value maps names to schemas.
NESTING = frozenset({"items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf"})
NAMING = frozenset({"properties", "patternProperties", "$defs", "definitions"})
MATCHING = frozenset({"pattern", "format"})
# llguidance's dates allow the 29th of February in any year.
REAL_DATE = (
    r"^((\d\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)-02-29"
    r"|\d{4}-(0[13-9]|1\d|02-([01]\d|2[0-8])))"
)
MAX_REFERENCE_CHAIN = 16
MOST_MATCHED_VALUES = 2048  # llguidance matches each against its pattern, in quadratic time
LARGEST_BOUND = 2**63 - 1024  # llguidance cannot compile the ends of int64, or anything past them
TYPES = ("null", "boolean", "integer", "number", "string", "array", "object")


class SchemaError(Exception):
    """A schema that cannot be enforced. The message names the keyword."""


def schema_fault(schema: Schema) -> str:
    return grammar_fault(f"start: {json_rule(schema)}")


def check_schema(schema: Schema) -> None:
    if not (fault := schema_fault(schema)):
        return
    for path, part in _parts(schema, "#"):
        for keyword in part:
            if reason := _keyword_fault(part, keyword, schema):
                raise SchemaError(f'"{keyword}" at {path} cannot be enforced: {reason}')
        own = {
            key: value for key, value in part.items() if key not in NESTING | NAMING | ANNOTATIONS | {"$ref"}
        }
        if "unsatisfiable" in fault.lower() and (reason := schema_fault(own)):
            raise SchemaError(f"{', '.join(map(to_json, own))} at {path} cannot be met: {reason}")
    raise SchemaError(f"the schema cannot be enforced: {fault}")


def tidied(schema: Schema) -> Schema:
    """The schema without what generators write that limits nothing, and that llguidance would refuse."""

    def tidy(part: Schema) -> Schema:
        return {key: _tidy_value(key, value) for key, value in part.items() if not _is_idle(part, key)}

    return _mapped(schema, tidy)


def _is_idle(part: Schema, keyword: str) -> bool:
    value = part[keyword]
    match keyword:
        case "const":
            return False
        case "uniqueItems" if value is False:
            return True
        case "propertyNames" if value in ({}, {"type": "string"}):
            return True
        case "format" if part.get("type") in ("integer", "number"):
            return True
    return value is None


def _tidy_value(keyword: str, value: Any) -> Any:
    if type(value) not in (int, float):
        return value
    if keyword in ("maximum", "exclusiveMaximum"):
        return min(value, LARGEST_BOUND)
    if keyword in ("minimum", "exclusiveMinimum"):
        return max(value, -LARGEST_BOUND)
    return int(value) if keyword.startswith(("min", "max")) and value == int(value) else value


def affordable(schema: Schema) -> Schema:
    """Where too many listed values must also match a pattern or a format, the lists alone decide."""
    matched = (listed(part) or () for _, part in _parts(schema, "#") if part.keys() & MATCHING)
    if sum(map(len, matched)) <= MOST_MATCHED_VALUES:
        return schema

    def unmatched(part: Schema) -> Schema:
        return {key: value for key, value in part.items() if key not in MATCHING} if listed(part) else part

    return _mapped(schema, unmatched)


def relaxed(schema: Schema) -> Schema:
    """The schema without the keywords that cannot be enforced. `oneOf` is taken as `anyOf`."""

    def relax(part: Schema) -> Schema:
        kept = {key: value for key, value in part.items() if not _keyword_fault(part, key, schema)}
        if "patternProperties" in part and "patternProperties" not in kept:
            kept.pop("additionalProperties", None)
        return {"anyOf" if key == "oneOf" else key: value for key, value in kept.items()}

    return dict(_mapped(schema, relax))


def outline(schema: Schema) -> Schema | None:
    """Only the names, types and listed values of an object's properties, if it declares them all itself."""
    properties, required = schema.get("properties"), schema.get("required")
    elsewhere = to_json([schema.get(keyword) for keyword in ("anyOf", "oneOf", "allOf")])
    if not isinstance(properties, dict) or schema.keys() & {"$ref", "patternProperties"}:
        return None
    if '"properties"' in elsewhere or '"$ref"' in elsewhere:
        return None
    names = {name for name in required if isinstance(name, str)} if isinstance(required, list) else set()
    return {
        "type": "object",
        "properties": {name: _kind(part) for name, part in properties.items()},
        "required": [name for name in properties if name in names],
    }


def _kind(part: Any) -> Schema:
    if not isinstance(part, dict):
        return {}
    if values := listed(part):
        return {"enum": values}
    return {"type": part["type"]} if part.get("type") in TYPES else {}


def listed(schema: Schema) -> list[Any] | None:
    values = [schema["const"]] if "const" in schema else schema.get("enum")
    return values if isinstance(values, list) else None


def with_real_dates(schema: Schema) -> Schema:
    def mend(part: Schema) -> Schema:
        return {"pattern": REAL_DATE} | part if part.get("format") in ("date", "date-time") else part

    return _mapped(schema, mend)


def _keyword_fault(part: Schema, keyword: str, root: Schema) -> str:
    """What is wrong with one keyword, whatever the schemas below it hold."""
    value = part[keyword]
    if keyword in ANNOTATIONS:
        return ""
    if keyword == "$ref":
        return "" if reference_target(value, root) is not None else "it points to nothing in this schema"
    if keyword == "oneOf" and isinstance(value, list):
        return ""
    return schema_fault(_with_children({keyword: value}, lambda _: {}))


def _with_children(schema: Schema, change: Callable[[Schema], Any]) -> Schema:
    def changed(child: Any) -> Any:
        return change(child) if isinstance(child, dict) else child

    result = dict(schema)
    for keyword, value in schema.items():
        if keyword in NAMING and isinstance(value, dict):
            result[keyword] = {name: changed(child) for name, child in value.items()}
        elif keyword in NESTING:
            result[keyword] = list(map(changed, value)) if isinstance(value, list) else changed(value)
    return result


def _mapped(schema: Schema, change: Callable[[Schema], Schema]) -> Schema:
    """Applies a change to a schema and to every schema in it."""
    return _with_children(change(schema), lambda child: _mapped(child, change))


def _parts(schema: Any, path: str) -> Iterator[tuple[str, Schema]]:
    if not isinstance(schema, dict):
        return
    yield path, schema
    for keyword, value in schema.items():
        if keyword in NAMING and isinstance(value, dict):
            for name, child in value.items():
                yield from _parts(child, f"{path}/{keyword}/{name}")
        elif keyword in NESTING and isinstance(value, list):
            for number, child in enumerate(value):
                yield from _parts(child, f"{path}/{keyword}/{number}")
        elif keyword in NESTING:
            yield from _parts(value, f"{path}/{keyword}")


def reference_target(reference: Any, root: Schema) -> Any:
    """What a `$ref` points to within the schema, or None."""
    if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
        return None
    target: Any = root
    for step in unquote(reference).split("/")[1:]:
        if isinstance(target, list):
            target = {str(number): item for number, item in enumerate(target)}
        if not isinstance(target, dict):
            return None
        target = target.get(step.replace("~1", "/").replace("~0", "~"))
    return target


def resolved(schema: Any, root: Schema) -> Schema:
    """A schema with its `$ref` followed, where that loses no keyword."""
    if not isinstance(schema, dict):
        return {}
    result: Schema = schema
    for _ in range(MAX_REFERENCE_CHAIN):
        target = reference_target(result.get("$ref"), root)
        own = {key: value for key, value in result.items() if key != "$ref"}
        if not isinstance(target, dict):
            break
        if any(target.get(key, value) != value for key, value in own.items() if key not in ANNOTATIONS):
            break
        result = target | own
    return result


def standalone(part: Any, root: Schema) -> Schema:
    """A part of a schema as a schema of its own, with all that it refers to."""
    names: dict[str, str] = {}
    pending: list[str] = []

    def rename(schema: Schema) -> Schema:
        if not isinstance(reference := schema.get("$ref"), str):
            return schema
        if reference not in names:
            names[reference] = f"d{len(names)}"
            pending.append(reference)
        return schema | {"$ref": f"#/$defs/{names[reference]}"}

    def moved(schema: Any) -> Any:
        if not isinstance(schema, dict):
            return schema
        return _mapped({k: v for k, v in schema.items() if k not in ("$defs", "definitions", "$id")}, rename)

    result = moved(part) if isinstance(part, dict) else {}
    definitions = {}
    while pending:
        reference = pending.pop()
        definitions[names[reference]] = moved(reference_target(reference, root))
    return {**result, "$defs": definitions} if definitions else dict(result)


def conforms(value: Any, schema: Schema) -> bool:
    """Whether the schema's grammar would have let a model write this value."""
    from llguidance import LLMatcher, LLTokenizer

    matcher = LLMatcher(LLTokenizer("byte"), f"start: {json_rule(schema)}", log_level=0)
    return matcher.consume_tokens(list(to_json(value).encode())) and matcher.is_accepting()
