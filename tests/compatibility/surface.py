"""Says what a client of a release would miss in a later one. Additions are never missed."""

import math
import re
from collections import defaultdict

from prometheus_client.parser import text_string_to_metric_families

# Clients branch on these fields' values.
TAGS = {"event", "type", "object", "role", "status", "finish_reason", "stop_reason", "code", "param", "cause"}
# These objects' keys are data.
MAPS = (".pieces", ".logprobs.top_logprobs[]")
LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems")
UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems")
JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}


def _reply_facts(value, path):
    yield path
    if value is not None:
        yield f"{path}: {JSON_TYPES[type(value)]}"
    if isinstance(value, list):
        for item in value:
            yield from _reply_facts(item, f"{path}[]")
    elif isinstance(value, dict):
        if isinstance(value.get("type"), str):
            path += f"<{value['type']}>"
        is_map = path.endswith(MAPS) and "logprob" not in value
        for key, item in value.items():
            yield from _reply_facts(item, f"{path}.{'*' if is_map else key}")
            if item is not None and not isinstance(item, dict | list) and (key in TAGS or item == "[DONE]"):
                yield f"{path}.{key} = {item}"


def missing_from_replies(released, current):
    def facts(replies):
        return {
            fact
            for name, reply in replies.items()
            for fact in (f"{name}: {reply['status']} {reply['media']}", *_reply_facts(reply["content"], name))
        }

    return sorted(facts(released) - facts(current))


def missing_from_metrics(released, current):
    def facts(text):
        return {
            f"{family.type} {sample.name}{label}"
            for family in text_string_to_metric_families(text)
            for sample in family.samples
            for label in ("", *(f'{{{name}="{value}"}}' for name, value in sample.labels.items()))
        }

    return sorted(facts(released) - facts(current))


def _forms(document, schema, path, within=()):
    """(path, schema) for each form of each field. The schemas' names play no part."""
    if reference := schema.get("$ref"):
        if reference not in within:
            named = document["components"]["schemas"][reference.rpartition("/")[2]]
            yield from _forms(document, named, path, (*within, reference))
    elif branches := schema.get("anyOf") or schema.get("oneOf"):
        for branch in branches:
            yield from _forms(document, branch, path, within)
    else:
        yield path, schema
        parts = {f".{name}": part for name, part in schema.get("properties", {}).items()}
        parts |= {f"[{index}]": part for index, part in enumerate(schema.get("prefixItems", []))}
        parts |= {"[]": schema.get("items"), ".*": schema.get("additionalProperties")}
        for step, part in parts.items():
            if isinstance(part, dict):
                yield from _forms(document, part, path + step, within)


def _fields(document):
    fields = defaultdict(list)
    for route, operations in document["paths"].items():
        for method, operation in operations.items():
            query = [each for each in operation.get("parameters", []) if each["in"] == "query"]
            parameters = {
                "type": "object",
                "properties": {each["name"]: each["schema"] for each in query},
                "required": [each["name"] for each in query if each.get("required")],
            }
            bodies = {"request": operation.get("requestBody", {})}
            bodies |= {f"reply {status}": reply for status, reply in operation["responses"].items()}
            schemas = {"request query": parameters} | {
                f"{side} {media}": content.get("schema", {})
                for side, body in bodies.items()
                for media, content in body.get("content", {}).items()
            }
            for side, schema in schemas.items():
                name = f"{method.upper()} {re.sub(r'{[^}]*}', '{}', route)} {side} "
                for path, form in _forms(document, schema, name):
                    fields[path].append(form)
    return fields


def _values(form):
    return [form["const"]] if "const" in form else form.get("enum")


def _type(form):
    return form.get("type") or (JSON_TYPES.get(type(_values(form)[0]), "null") if _values(form) else None)


def _admits(new, old, value):
    """Whether `new` takes all that `old` did, or this one of its values."""
    return (
        (_type(new) in (None, _type(old)) or (_type(old), _type(new)) == ("integer", "number"))
        and (_values(new) is None or value in _values(new))
        and all(new.get(bound, -math.inf) <= old.get(bound, -math.inf) for bound in LOWER_BOUNDS)
        and all(new.get(bound, math.inf) >= old.get(bound, math.inf) for bound in UPPER_BOUNDS)
        and set(new.get("required", ())) <= set(old.get("required", ()))
    )


def missing_from_openapi(released, current):
    fields, missing = _fields(current), set()
    for path, forms in _fields(released).items():
        if path not in fields:
            missing.add(path)
        elif " request " in path:
            missing |= {
                f"{path}: {_type(old)} {'' if value is ... else value}".rstrip()
                for old in forms
                for value in _values(old) or [...]
                if not any(_admits(new, old, value) for new in fields[path])
            }
        elif not (types := {_type(new) for new in fields[path]}) & {None}:
            missing |= {f"{path}: {_type(old)}" for old in forms if _type(old) not in {None, "null", *types}}
    return sorted(missing)
