"""A reply's Markdown as HTML that can neither run nor fetch anything, a block at a time."""

from __future__ import annotations

import re
from collections.abc import Sequence
from html import escape
from itertools import pairwise
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from markdown_it.utils import EnvType, OptionsDict

from .highlight import code_html
from .passages import Passage, Rendering

SAFE_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)
NESTING = 100  # markdown-it's levels, two to a list. It drops what lies deeper, so that is shown as text
BODY_ROWS = 50

Tokens = Sequence[Token]


class SafeRenderer(RendererHTML):
    def fence(self, tokens: Tokens, idx: int, options: OptionsDict, env: EnvType) -> str:
        language = next(iter(tokens[idx].info.split()), "")[:40]
        code = code_html(tokens[idx].content, language if env["coloured"] else "", env["growing"])
        copy = '<button type="button" class="copy-code">Copy</button>'
        caption = f"<figcaption><span>{escape(language)}</span>{copy}</figcaption>"
        return f'<figure class="code">{caption}<pre tabindex="0"><code>{code}</code></pre></figure>'

    code_block = fence

    def link_open(self, tokens: Tokens, idx: int, options: OptionsDict, env: EnvType) -> str:
        return _anchor(str(tokens[idx].attrs["href"]))

    def image(self, tokens: Tokens, idx: int, options: OptionsDict, env: EnvType) -> str:
        """A link to it, for the reader to follow or not."""
        label = escape(f"[image: {tokens[idx].content}]" if tokens[idx].content else "[image]")
        return f"{_anchor(str(tokens[idx].attrs['src']))}{label}</a>"

    def table_open(self, tokens: Tokens, idx: int, options: OptionsDict, env: EnvType) -> str:
        return '<div class="scrolls" tabindex="0"><table>'

    def tr_open(self, tokens: Tokens, idx: int, options: OptionsDict, env: EnvType) -> str:
        """A long table has several bodies, so that a new row does not lay out all the others again."""
        env["rows"] = env["rows"] + 1 if tokens[idx - 1].type == "tr_close" else 0
        return "</tbody><tbody><tr>" if env["rows"] and env["rows"] % BODY_ROWS == 0 else "<tr>"

    def table_close(self, tokens: Tokens, idx: int, options: OptionsDict, env: EnvType) -> str:
        return "</table></div>"

    def td_open(self, tokens: Tokens, idx: int, options: OptionsDict, env: EnvType) -> str:
        """The page's policy forbids a style attribute."""
        side = str(tokens[idx].attrs.get("style", "")).removeprefix("text-align:")
        return f'<{tokens[idx].tag} class="{side}">' if side else f"<{tokens[idx].tag}>"

    th_open = td_open


def _anchor(address: str) -> str:
    """The title is the address, whatever the text claims."""
    return f'<a href="{escape(address)}" title="{escape(address)}" target="_blank" rel="noopener noreferrer">'


class SafeMarkdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return bool(SAFE_LINK.match(url))


def _parser() -> MarkdownIt:
    """With no link definitions, since one could change a block that was finished long before."""
    options: dict[str, Any] = {"html": False, "breaks": True, "maxNesting": NESTING}
    parser = SafeMarkdown("commonmark", options, renderer_cls=SafeRenderer)
    return parser.enable(["table", "strikethrough"]).disable("reference")


PARSER = _parser()


def render(passage: Passage, coloured: bool = True) -> Rendering:
    text = re.sub(r"\r\n?", "\n", passage.text)
    if passage.final:
        return Rendering([_html(block, coloured, growing=False) for block in _blocks(text) if block])
    # Half a line settles nothing: "2" may become a list's next item, and "#" a word.
    *finished, _ = _blocks(text[: text.rfind("\n") + 1])
    rest = text[sum(map(len, finished)) :]
    return Rendering(
        [_html(block, coloured, growing=False) for block in finished],
        _html(rest, coloured, growing=True),
        rest[:-1] + "\r" if passage.text.endswith("\r") else rest,  # its line feed may be on the way
    )


def render_plain(passage: Passage) -> Rendering:
    return Rendering([_plain(passage.text)])


def _blocks(text: str) -> list[str]:
    """The text, cut before each outermost block but the first."""
    tokens: list[Token] = []
    PARSER.block.parse(text, PARSER, {}, tokens)
    lines = [0, *(newline.end() for newline in re.finditer("\n", text))]
    starts = [lines[token.map[0]] for token in tokens if token.level == 0 and token.map]
    return [text[start:end] for start, end in pairwise([0, *starts[1:], len(text)])]


def _html(source: str, coloured: bool, growing: bool) -> str:
    tokens = PARSER.parse(source)
    if any(token.level >= NESTING - 1 for token in tokens):
        return _plain(source)
    html: str = PARSER.renderer.render(tokens, PARSER.options, {"coloured": coloured, "growing": growing})
    return html


def _plain(text: str) -> str:
    return f'<p class="plain">{escape(text)}</p>'
