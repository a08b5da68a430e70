"""Python's spellings of values, for the grammars of formats whose templates print them so."""

from __future__ import annotations

from typing import Any

from ..grammar.schemas import ANNOTATIONS, resolved
from ..request import Schema

SINGLE_QUOTED = r"""'([^'\\\x00-\x09\x0b-\x1f]|\\['"\\nrt])*'"""
RULES = {"boolean": ('"True"', '"False"'), "null": ('"None"',)}
LIST_OF_STRINGS = rf"/\[{SINGLE_QUOTED}(, {SINGLE_QUOTED})*\]/"
NARROWING = {"enum", "const", "anyOf", "oneOf", "allOf", "not", "if", "$ref"}


def python_value_rules(schema: Any, root: Schema) -> list[str]:
    """Those that surely fit. Denied its own spelling of a value, a model may write another value."""
    own = resolved(schema, root)
    is_union = own.keys() & {"type", *NARROWING} == {"anyOf"}
    rules: list[str] = []
    for branch in (resolved(each, root) for each in own["anyOf"]) if is_union else [own]:
        kinds = named if isinstance(named := branch.get("type"), list) else [named]
        if not branch.keys() & NARROWING:
            rules += (rule for kind in RULES if kind in kinds for rule in RULES[kind])
        if "array" in kinds and _says_only(branch, "type", "items"):
            items = resolved(branch["items"], root)
            rules += [LIST_OF_STRINGS] * (_says_only(items, "type") and items["type"] == "string")
    return list(dict.fromkeys(rules))


def _says_only(schema: Schema, *keywords: str) -> bool:
    return schema.keys() - ANNOTATIONS == set(keywords)
