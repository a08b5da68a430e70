"""The grammar of arguments that are written as `key:value` or `key=value`.

What a notation has no form of its own for, such as a string with a `format`, is held to JSON, which the
parser takes as well. So a schema is enforced in full wherever JSON's would be.
"""

from __future__ import annotations

import re
from typing import Any

from .. import limits
from ..grammar.lark import ANY_TEXT, json_rule, literal, text_without
from ..grammar.schemas import ANNOTATIONS, TYPES, SchemaError, listed, reference_target, resolved, standalone
from ..json_text import to_json
from ..request import Schema
from .argument_types import allowed_types
from .keyword_call import Notation
from .python_values import SINGLE_QUOTED, python_value_rules
from .xml_parameters import MAX_UNORDERED, UNSUPPORTED_AT_TOP, declared_properties

BARE_KEY = r"[A-Za-z0-9_.$@-]+"
COMMA = "/, ?/"
OWN_KEYWORDS = {
    "string": {"minLength", "maxLength", "pattern"},
    "array": {"items", "minItems", "maxItems"},
    "object": {"properties", "required", "additionalProperties"},
}
NUMBER_KEYWORDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
# All that can limit a value. Clients add keywords of their own, which limit nothing.
KEYWORDS = {
    *(keyword for keywords in OWN_KEYWORDS.values() for keyword in keywords),
    *(*NUMBER_KEYWORDS, *UNSUPPORTED_AT_TOP, "type", "format", "prefixItems", "additionalItems", "$ref"),
} - ANNOTATIONS
SHORT = 64  # characters; a longer count and a negation together exhaust the lexer
MOST_COUNTED = 1024  # items
ESCAPE_OR_CLASS = re.compile(r"\\[^bBAzZ]|\[(?:\\.|[^\]\\])*\]")  # in a pattern; anchors are neither


class KeywordRules:
    """For one tool. Every rule's name starts with `rule`."""

    def __init__(self, rule: str, root: Schema, notation: Notation) -> None:
        self._rule, self._root, self._notation = rule, root, notation
        self._rules: list[str] = []
        self._size = 0
        self._references: dict[str, str] = {}
        self._terminals: dict[str, str] = {}
        self._count = 0

    def arguments(self, head: str) -> str:
        """The rules for a call: `head`, and then its arguments with their brackets."""
        top = resolved(self._root, self._root)
        if self._notation.quote and set(top) & KEYWORDS == {"type", "anyOf"}:
            branches = [resolved(branch, self._root) | {"type": "object"} for branch in top["anyOf"]]
            body = f"({' | '.join(map(self._top, branches))})"
        else:
            body = self._top(top)
        return "\n".join([f"{self._rule}: {literal(head)} {body}", *self._rules])

    def _top(self, schema: Schema) -> str:
        for keyword in ("$ref", *UNSUPPORTED_AT_TOP):
            if keyword in schema:
                reason = "cannot be enforced at the top of the parameters for this model"
                raise SchemaError(f'"{keyword}" {reason}')
        return self._object(schema)

    def _name(self) -> str:
        self._count += 1
        return f"{self._rule}_{self._count}"

    def _define(self, body: str, name: str = "", option: str = "") -> str:
        name = name or self._name()
        self._rules.append(f"{name}{option}: {body}")
        self._size += len(body)  # each JSON value has its own copy of the definitions that it refers to
        if self._size > limits.GRAMMAR_BYTES:
            raise SchemaError(f'with each "$ref" written out, the schema passes {limits.GRAMMAR_BYTES} bytes')
        return name

    def _terminal(self, body: str) -> str:
        if body not in self._terminals:
            self._terminals[body] = self._define(body, self._name().upper())
        return self._terminals[body]

    def _json(self, schema: Any) -> str:
        return self._define(json_rule(standalone(schema, self._root)))

    def _value(self, schema: Any) -> str:
        return self._own_value(schema) if self._notation.quote else self._python_value(schema)

    def _python_value(self, schema: Any) -> str:
        """JSON, or Python's spelling of a word or of a plain string."""
        options = [self._json(schema), *python_value_rules(schema, self._root)]
        own = resolved(schema, self._root)
        types, limiting = allowed_types(schema, self._root).types, set(own) & KEYWORDS
        if limiting == {"type"} and own["type"] == "string":
            options.append(self._terminal(f"/{SINGLE_QUOTED}/"))
        elif limiting <= {"type", "enum"} and types == {"string"}:
            plain = (word for word in listed(own) or () if re.fullmatch(r"[\w .-]*", word))
            options += (literal(f"'{word}'") for word in plain)
        return f"({' | '.join(options)})"

    def _own_value(self, schema: Any) -> str:
        if schema is False:
            raise SchemaError("a value of which the schema is false cannot be written")
        own = {key: value for key, value in schema.items() if key in KEYWORDS} if schema is not True else {}
        if not own:
            return self._referred("", {"type": list(TYPES)})
        if set(own) == {"$ref"}:
            return self._referred(own["$ref"], reference_target(own["$ref"], self._root))
        for keyword in ("anyOf", "oneOf", "allOf"):
            if set(own) == {keyword} and (keyword != "allOf" or len(own[keyword]) == 1):
                branches = (branch for branch in own[keyword] if branch is not False)
                return f"({' | '.join(map(self._own_value, branches))})"
        kinds = own.get("type", [kind for kind in TYPES if kind != "integer"])
        kinds = kinds if isinstance(kinds, list) else [kinds]
        if (values := listed(own)) is not None:
            return self._listed(own, values, kinds)
        if set(own) - {"type"} - NUMBER_KEYWORDS.union(*OWN_KEYWORDS.values()):
            return self._json(schema)
        # Rules that start alike must be one JSON rule, since the lexer would choose between them.
        scalars = [kind for kind in kinds if kind not in OWN_KEYWORDS]
        options = [self._json(own | {"type": scalars})] if scalars else []
        writers = {"string": self._string, "array": self._array, "object": self._object}
        options += (write(own) for kind, write in writers.items() if kind in kinds)
        return f"({' | '.join(options)})"

    def _referred(self, reference: str, target: Any) -> str:
        if reference not in self._references:
            self._references[reference] = name = self._name()
            self._define(self._own_value(target), name)
        return self._references[reference]

    def _listed(self, schema: Schema, values: list[Any], kinds: list[str]) -> str:
        quote = self._notation.quote
        words = [value for value in values if isinstance(value, str)]
        if len(set(schema) - {"type"}) > 1 or "string" not in kinds or any(quote in word for word in words):
            return self._json(schema)
        options = [self._terminal(" | ".join(literal(quote + w + quote) for w in words))] if words else []
        others = [value for value in values if not isinstance(value, str)]
        if others and kinds != ["string"]:
            options.append(self._json({"enum": others, "type": kinds}))
        return f"({' | '.join(options)})"

    def _string(self, schema: Schema) -> str:
        quote, least, most = (
            literal(self._notation.quote),
            schema.get("minLength", 0),
            schema.get("maxLength"),
        )
        pattern = _whole_match(schema["pattern"]) if "pattern" in schema else ""
        long = most is not None and most > SHORT
        if pattern is None or least > SHORT or (long and pattern):
            return self._json(
                {key: schema[key] for key in OWN_KEYWORDS["string"] & set(schema)} | {"type": "string"}
            )
        if long:  # a lazy lexeme ends at the first mark with no negation
            text = f"({quote} /(?s:.{{0,{most}}})/ {quote})"
            too_short = f" & ~({quote} /(?s:.{{0,{least - 1}}})/ {quote} {ANY_TEXT})" if least else ""
            return self._define(self._terminal(text + too_short), option="[lazy]")
        parts = [text_without(self._notation.quote), *filter(None, [pattern])]
        if least or most is not None:
            parts.append(f"/(?s:.{{{least},{'' if most is None else most}}})/")
        return self._terminal(f"{quote} ({' & '.join(parts)}) {quote}")

    def _array(self, schema: Schema) -> str:
        least, most, items = schema.get("minItems", 0), schema.get("maxItems"), schema.get("items", True)
        if most == 0 or items is False:
            return '("[" "]")'
        if max(least, most or 0) > MOST_COUNTED or isinstance(items, list):
            return self._json(schema | {"type": "array"})
        item = self._define(self._own_value(items))
        count = f"{{{max(least - 1, 0)},{'' if most is None else most - 1}}}"
        more = "" if most == 1 else f" ({COMMA} {item}){count}"
        return f'("[" ({item}{more}){"" if least else "?"} "]")'

    def _object(self, schema: Schema) -> str:
        """Members may come in any order: held to one, a model loses those that it meant to write later."""
        opening, closing = map(literal, self._notation.brackets)
        assign, required = self._notation.assign, schema.get("required", [])
        properties = declared_properties(schema)
        # The templates sort keys, so that is the order where there are too many to allow any.
        keys = sorted((key for key in properties if properties[key] is not False), key=str.lower)
        members = {
            self._define(f"{self._key(key)} {self._value(properties[key])}"): key in required for key in keys
        }
        other = None
        if (others := schema.get("additionalProperties", True)) is not False:
            undeclared = "".join(f" & ~{literal(key)}" for key in properties)
            head = self._terminal(f"(/{BARE_KEY}/{undeclared}) {literal(assign)}")
            other = self._define(f"{head} {self._value(others)}")
        in_order = self._unordered if len(members) <= MAX_UNORDERED else self._ordered
        return f"({opening} {in_order(members, other)} {closing})"

    def _key(self, key: str) -> str:
        """A key with its sign. Templates write every key bare, but models quote one that is no identifier."""
        quote = self._notation.quote
        spellings = [key] if re.fullmatch(BARE_KEY, key) else []
        if not (spellings and key.isidentifier()):
            spellings.append(to_json(key))
            spellings += [quote + key + quote] if quote and quote not in key and "\n" not in key else []
        return f"({' | '.join(literal(each + self._notation.assign) for each in spellings)})"

    def _unordered(self, members: dict[str, bool], other: str | None) -> str:
        if not members:
            return f"({other} ({COMMA} {other})*)?" if other else ""
        # A bit for each member says that it is written. The required ones have the lowest.
        names, count = sorted(members, key=lambda name: not members[name]), sum(members.values())
        rest = self._name()
        later = [f"{COMMA} {n} {rest}::set_bit({bit}) %if bit_clear({bit})" for bit, n in enumerate(names)]
        first = [f"{name} {rest}::{hex(1 << bit)}" for bit, name in enumerate(names)]
        later.append(f'"" %if is_ones([0:{count}])' if count else '""')
        first += ['""'] * (not count)
        if other:
            later.append(f"{COMMA} {other} {rest}::_")
            first.append(f"{other} {rest}::0")
        self._define(" | ".join(later), rest, "::_")
        return self._define(" | ".join(first))

    def _ordered(self, members: dict[str, bool], other: str | None) -> str:
        later = self._define(f"({COMMA} {other})*" if other else '""')
        first = self._define(f"({other} {later})?" if other else '""')
        for name, needed in reversed(members.items()):
            first = self._define(f"{name} {later}" + ("" if needed else f" | {first}"))
            later = self._define(f"({COMMA} {name}){'' if needed else '?'} {later}")
        return first


def _whole_match(pattern: str) -> str | None:
    """A terminal for the strings in which a schema's pattern finds a match. None for tricky anchors."""
    from llguidance import regex_to_lark

    shape = ESCAPE_OR_CLASS.sub("x", pattern)
    starts, ends = shape.startswith("^"), shape.endswith("$")
    shape, depth = shape[starts : len(shape) - ends], 0
    for character in shape:
        depth += (character == "(") - (character == ")")
        if character in "^$\\" or (character == "|" and not depth and (starts or ends)):
            return None
    body = regex_to_lark(f"(?:{pattern[starts : len(pattern) - ends]})", "dw")
    return f"({'' if starts else ANY_TEXT} /{body}/ {'' if ends else ANY_TEXT})"
