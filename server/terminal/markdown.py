"""Markdown as lines for a terminal. It drops none of the text, and passes on no control character."""

from __future__ import annotations

from typing import ClassVar

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.markdown import CodeBlock, Heading, Markdown, MarkdownElement, TableElement
from rich.segment import Segment
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text
from rich.theme import Theme

from .text import plain

Line = list[Segment]

# Rich would hide HTML, and so the end of `List<String>`, as it would link definitions and images' addresses.
PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
PARSER.disable(["reference", "image"])
DEEPEST = 12  # levels of nesting, two to a list. Deeper blocks would have no columns left, so they stay text
# The terminal's own colours and background, which suit a light one and a dark one.
THEME = Theme({"markdown.code": "cyan", "markdown.code_block": "none", "markdown.block_quote": "italic"})


class _BareCode(CodeBlock):
    """With no margin, so that it can be copied."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Syntax(self.text.plain.rstrip(), self.lexer_name, theme="ansi_dark", word_wrap=True)


class _LeftHeading(Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        self.text.justify = "left"
        yield self.text


class _FoldedTable(TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            for column in table.columns if isinstance(table, Table) else ():
                column.overflow = "fold"
            yield table


class _ReplyMarkdown(Markdown):
    elements: ClassVar[dict[str, type[MarkdownElement]]] = Markdown.elements | {
        "fence": _BareCode,
        "code_block": _BareCode,
        "heading_open": _LeftHeading,
        "table_open": _FoldedTable,
    }

    def __init__(self, tokens: list[Token]) -> None:
        super().__init__("", hyperlinks=False)  # a link shows where it leads
        self.parsed = tokens
        for child in (child for token in tokens for child in token.children or ()):
            if child.type == "softbreak":  # models mean their line breaks
                child.type = "hardbreak"


def settled_length(text: str) -> int:
    """How much of a growing text is blocks that nothing later can change. Half a line settles nothing."""
    lines = text.split("\n")[:-1]
    tokens: list[Token] = []
    PARSER.block.parse("\n".join([*lines, ""]), PARSER, {}, tokens)
    last_start = max((token.map[0] for token in tokens if token.level == 0 and token.map), default=0)
    return sum(len(line) + 1 for line in lines[:last_start])


def markdown_lines(console: Console, text: str) -> list[Line]:
    tokens = PARSER.parse(text)
    too_deep = any(token.level > DEEPEST for token in tokens)
    lines = lines_of(console, Text(text) if too_deep else _ReplyMarkdown(tokens))
    filled = [at for at, line in enumerate(lines) if line]
    return lines[filled[0] : filled[-1] + 1] if filled else []


def lines_of(console: Console, renderable: RenderableType) -> list[Line]:
    """The text is made plain again, since an entity or a link's escapes can spell a control character."""
    lines = []
    for segments in console.render_lines(renderable, pad=False):
        line = [Segment(plain(segment.text), segment.style) for segment in segments]
        while line and not line[-1].text.strip():
            line.pop()
        lines.append([*line[:-1], Segment(line[-1].text.rstrip(), line[-1].style)] if line else [])
    return lines
