"""Which types a tool's schema allows an argument, for formats in which strings have no quotes.

A lax tool's schema may be malformed in any way; what cannot be read says nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any

from pydantic_core import SchemaError, SchemaValidator, core_schema

from ..grammar.schemas import TYPES, listed, reference_target
from ..json_text import mend_surrogates, parse_json, to_json
from ..parsing.loose_json import PYTHON_WORDS, mended
from ..request import Schema

JSON_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
OTHER_NAMES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}
OTHER_NAMES |= {"list": "array", "dict": "object"}
# With no `type`, these show which was meant.
HINTS = {
    **dict.fromkeys(("pattern", "minLength", "maxLength"), "string"),
    **dict.fromkeys(("minimum", "maximum", "multipleOf"), "number"),
    **dict.fromkeys(("items", "prefixItems"), "array"),
    "properties": "object",
}
MAX_DEPTH = 64  # of references and branches within each other


@dataclass(frozen=True)
class AllowedTypes:
    """The values that an argument may take. With no types, the schema does not say."""

    types: frozenset[str] = frozenset()
    words: frozenset[str] = frozenset()  # strings that the schema lists

    @property
    def only_strings(self) -> bool:
        return self.types - {"null"} == {"string"}

    @property
    def nullable(self) -> bool:
        return "null" in self.types

    def as_json(self, text: str) -> str:
        """The JSON that a model means by this bare text."""
        word = PYTHON_WORDS.get(text.strip(), text.strip())
        if self.types and "string" not in self.types:
            word = _plainly(word)
        if "string" not in self.types and self.types & {"array", "object"}:
            word = mended(word) or word
        try:
            value = parse_json(word)
        except ValueError:
            return to_json(text)
        kind = JSON_TYPES[type(value)]
        # As a number, 1.10 would lose its last digit.
        exact = kind not in ("integer", "number") or to_json(value) == word
        fits = kind in self.types and exact and text not in self.words
        return (
            to_json(text)
            if kind == "string" or ("string" in self.types and not fits)
            else mend_surrogates(word)
        )


def _plainly(word: str) -> str:
    """A value that cannot be a string, without quotes around it or capitals in its `true`."""
    with suppress(ValueError):
        if word.startswith('"'):
            word = parse_json(word)
    return word.lower() if word.lower() in PYTHON_WORDS.values() else word


Own = Callable[[Schema], AllowedTypes | None]  # what a schema's own keywords say; None rules the schema out


class ArgumentTypes:
    """For one call. Arguments that it has written rule out the branches that list other values for them."""

    def __init__(self, root: Schema) -> None:
        self._root = root
        self._objects = list(self._branches())
        self._ruled_out: set[int] = set()
        self.names = {key for branch in self._objects for key in _mapping(branch, "properties")}

    def admits(self, key: str) -> bool:
        """Whether the schema foresees this argument."""
        if key in self.names or not any("properties" in branch for branch in self._objects):
            return True
        return any(_schemas_for(key, branch) for branch in self._objects)

    def of(self, key: str) -> AllowedTypes:
        def declared(branch: Schema) -> AllowedTypes:
            return _all(allowed_types(schema, self._root) for schema in _schemas_for(key, branch))

        def still_possible(branch: Schema) -> AllowedTypes | None:
            return None if id(branch) in self._ruled_out else declared(branch)

        allowed = _fold(self._root, self._root, still_possible)
        return allowed if allowed.types or not self._ruled_out else _fold(self._root, self._root, declared)

    def note(self, key: str, text: str) -> None:
        for branch in self._objects:
            schema = _mapping(branch, "properties").get(key)
            values = listed(schema) if isinstance(schema, dict) else None
            if values and text not in values and text.strip() not in map(to_json, values):
                self._ruled_out.add(id(branch))

    def _branches(self) -> Iterator[Schema]:
        """Every schema that describes the arguments as a whole."""
        seen, waiting = set(), [self._root]
        while waiting:
            if isinstance(branch := waiting.pop(), dict) and id(branch) not in seen:
                seen.add(id(branch))
                yield branch
                waiting += (option for choice in _choices(branch, self._root) for option in choice)


def allowed_types(schema: Any, root: Schema) -> AllowedTypes:
    return _fold(schema, root, _own_types)


def _choices(schema: Schema, root: Schema) -> list[list[Any]]:
    """A value fits one schema of each list."""
    parts = [reference_target(schema.get("$ref"), root), *_sequence(schema, "allOf")]
    parts += [*_mapping(schema, "dependentSchemas").values(), *_mapping(schema, "dependencies").values()]
    choices = [_sequence(schema, "anyOf"), _sequence(schema, "oneOf")]
    choices.append([schema[keyword] for keyword in ("then", "else") if keyword in schema])
    return [[part] for part in parts if part] + [choice for choice in choices if choice]


def _fold(top: Any, root: Schema, own: Own) -> AllowedTypes:
    """What a schema says, with all that it refers to and branches into."""
    known: dict[int, AllowedTypes | None] = {}

    def visit(schema: Any, depth: int) -> AllowedTypes | None:
        if not isinstance(schema, dict) or depth == MAX_DEPTH:
            return AllowedTypes()
        if id(schema) not in known:
            known[id(schema)] = AllowedTypes()  # a reference back to it adds nothing
            parts = [own(schema)]
            for choice in _choices(schema, root):
                options = [visit(option, depth + 1) for option in choice]
                parts.append(_any(filter(None, options)) if any(options) else None)
            known[id(schema)] = _all(filter(None, parts)) if all(parts) else None
        return known[id(schema)]

    return visit(top, 0) or AllowedTypes()


def _own_types(schema: Schema) -> AllowedTypes:
    values, named = listed(schema), schema.get("type")
    if values:
        words = frozenset(value for value in values if isinstance(value, str))
        types = {JSON_TYPES[type(value)] for value in values}
    else:
        names = (str(name).lower() for name in (named if isinstance(named, list) else [named]))
        words, types = frozenset(), {OTHER_NAMES.get(name, name) for name in names}.intersection(TYPES)
        if not types and not schema.keys() & {"$ref", "anyOf", "oneOf", "allOf"}:
            types = {kind for keyword, kind in HINTS.items() if keyword in schema}
    if "number" in types:
        types.add("integer")
    if types and schema.get("nullable") is True:
        types.add("null")
    return AllowedTypes(frozenset(types), words)


def _schemas_for(key: str, branch: Schema) -> list[Any]:
    """Those that an object's own keywords apply to one of its properties."""
    patterns = _mapping(branch, "patternProperties")
    found = [schema for pattern, schema in patterns.items() if _matches(pattern, key)]
    if key in _mapping(branch, "properties"):
        return [branch["properties"][key], *found]
    others = branch.get("additionalProperties", branch.get("unevaluatedProperties"))
    return found or ([others] if isinstance(others, dict) or others is True else [])


def _any(options: Iterable[AllowedTypes]) -> AllowedTypes:
    """A branch that does not say is not the one that the argument comes from."""
    return reduce(lambda a, b: AllowedTypes(a.types | b.types, a.words | b.words), options, AllowedTypes())


def _all(parts: Iterable[AllowedTypes]) -> AllowedTypes:
    """Parts that contradict each other allow what either does."""
    return reduce(
        lambda a, b: AllowedTypes(a.types & b.types or a.types | b.types, a.words | b.words),
        parts,
        AllowedTypes(),
    )


def _matches(pattern: str, key: str) -> bool:
    validator = _validator(pattern)
    return validator is not None and validator.isinstance_python(key)


@lru_cache(maxsize=256)
def _validator(pattern: str) -> SchemaValidator | None:
    """Unlike `re`, this engine takes linear time on any pattern that a client sends."""
    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex"))
    except SchemaError:
        return None


def _mapping(schema: Schema, keyword: str) -> Schema:
    return value if isinstance(value := schema.get(keyword), dict) else {}


def _sequence(schema: Schema, keyword: str) -> list[Any]:
    return value if isinstance(value := schema.get(keyword), list) else []
