"""Renders a chat template in a sandbox, as transformers does, and marks the control tokens that it writes.

Control tokens are marked in the template's own literals, before any client's text is near. So no text,
however the template cuts it up or joins it, can come out as one.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping
from datetime import date
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from ....kernels.errors import SamebitError
from ..errors import RequestError

# Half of a surrogate pair: no text from a client holds one, because the JSON parser never yields one.
MARK = "\ud800"
PROBE = "probe-question"


class GenerationTag(Extension):
    """`{% generation %}` tells trainers which text is the assistant's. Here it only renders its body."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


@jinja2.pass_context
def _strftime_now(context: Context, format: str) -> str:
    """The day, at midnight: with the time in it, no two prompts would be equal, and none would be cached."""
    pinned = context.get("template_date")
    try:
        day = date.today() if pinned is None else date.fromisoformat(pinned)
    except (TypeError, ValueError):
        raise jinja2.TemplateError("template_date must be a date such as 2030-05-01") from None
    return day.strftime(format)


def _tojson(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


class Template:
    def __init__(
        self, source: str, control_tokens: Collection[str], variables: Mapping[str, str], opening: str = ""
    ) -> None:
        """`variables` are the trusted ones, such as `bos_token`. Every prompt starts with one `opening`."""
        self.source = source
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, GenerationTag]
        )
        environment.filters["tojson"] = _tojson
        environment.globals["raise_exception"] = _raise_exception
        environment.globals["strftime_now"] = _strftime_now
        try:
            tree = environment.parse(source)
            for constant in tree.find_all(nodes.Const):
                if isinstance(constant.value, str):
                    constant.value = mark(constant.value, control_tokens)
            for data in tree.find_all(nodes.TemplateData):
                data.data = mark(data.data, control_tokens)
            self._template = environment.from_string(tree)
        except jinja2.TemplateSyntaxError as error:
            raise SamebitError(
                f"the chat template is invalid at line {error.lineno}: {error.message}"
            ) from None
        self._opening = mark(opening, control_tokens)
        self._variables = {name: mark(text, control_tokens) for name, text in variables.items()}
        self._needs_parts = False
        self._needs_parts = not self._shows(PROBE) and self._shows(_text_parts(PROBE))

    def _shows(self, content: object) -> bool:
        try:
            return PROBE in self.render({"messages": [{"role": "user", "content": content}]})
        except RequestError:
            return False

    def render(self, variables: Mapping[str, Any]) -> str:
        """Text with MARK before each control token."""
        if self._needs_parts:  # some vision models' templates drop a content that is a plain string
            messages = [
                each | {"content": _text_parts(each.get("content"))} for each in variables["messages"]
            ]
            variables = {**variables, "messages": messages}
        try:
            text = self._template.render({**variables, **self._variables})
        except Exception as error:  # a template is a program, and may fail in any way
            reason = unmarked(str(error))[:300].encode(errors="replace").decode()
            raise RequestError(f"the chat template refused this request: {reason}", "messages") from None
        return self._opening + text.removeprefix(self._opening)


def _text_parts(content: object) -> object:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def mark(text: str, control_tokens: Collection[str]) -> str:
    """Marks the control tokens in trusted text, and a final `<|`, to which some templates add a role."""
    present = sorted((token for token in control_tokens if token in text), key=len, reverse=True)
    return re.sub("|".join([*map(re.escape, present), r"<\|\Z"]), lambda found: MARK + found[0], text)


def unmarked(text: str) -> str:
    return text.replace(MARK, "")
