"""Code as coloured HTML, in groups of lines that a browser lays out and replaces one by one."""

from __future__ import annotations

from functools import lru_cache
from html import escape
from itertools import groupby

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Generic, Keyword, Name, Number, Operator, String, _TokenType
from pygments.util import ClassNotFound

LONGEST_COLOURED = 200_000  # characters
GROUP_LINES = 50
CLASSES = {
    "comment": (Comment,),
    "type": (Keyword.Type, Name.Class, Name.Builtin, Name.Attribute, Name.Decorator),
    "keyword": (Keyword, Operator.Word, Name.Tag),
    "string": (String, Generic.Inserted),
    "number": (Number, Name.Constant),
    "function": (Name.Function, Generic.Heading, Generic.Subheading),
    "deleted": (Generic.Deleted,),
}


def code_html(code: str, language: str, growing: bool) -> str:
    """While code grows, each group is lexed alone and remembered, so that a long listing costs no more at
    each token than a short one. A string that crosses two groups gets its true colour at the end.
    """
    lines = code.removesuffix("\n").split("\n")
    language = language.lower() if len(code) <= LONGEST_COLOURED else ""
    if growing:
        groups = [_lexed_alone(group, language) for group in _grouped(lines)]
    else:
        groups = _grouped(_coloured("".join(f"{line}\n" for line in lines), language))
    return "".join(f'<span class="lines">{group}</span>' for group in groups)


def _grouped(lines: list[str]) -> list[str]:
    return ["\n".join(lines[at : at + GROUP_LINES]) + "\n" for at in range(0, len(lines), GROUP_LINES)]


@lru_cache(maxsize=256)
def _lexed_alone(group: str, language: str) -> str:
    return "\n".join(_coloured(group, language)) + "\n"


def _coloured(code: str, language: str) -> list[str]:
    """The HTML of each line."""
    lexer = _lexer(language)
    tokens = list(lexer.get_tokens(code)) if lexer else []
    if "".join(text for _, text in tokens) != code:  # some lexers rewrite their input, and this is copied
        return escape(code).split("\n")[:-1]
    parts = []
    for name, run in groupby(tokens, lambda token: _class_of(token[0])):
        lines = escape("".join(text for _, text in run)).split("\n")
        parts.append(
            "\n".join(f'<span class="{name}">{line}</span>' if name and line else line for line in lines)
        )
    return "".join(parts).split("\n")[:-1]


@lru_cache(maxsize=64)
def _lexer(language: str) -> Lexer | None:
    try:
        return get_lexer_by_name(language, stripnl=False)
    except ClassNotFound:
        return None


@lru_cache(maxsize=1024)
def _class_of(kind: _TokenType) -> str:
    ancestors = set(kind.split())
    return next((name for name, families in CLASSES.items() if ancestors.intersection(families)), "")
