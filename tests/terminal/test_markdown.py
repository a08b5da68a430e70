"""What a streamed reply leaves on the screen."""

import io
import itertools
import re

import pyte
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.console import Console

from samebit.server.terminal import reply_view
from samebit.server.terminal.conversation import Arrival
from samebit.server.terminal.markdown import THEME
from samebit.server.terminal.reply_view import ReplyView
from tests.terminal.screen import ScrollingScreen

BLOCKS = [
    "# Title",
    "Under\n===",
    "One **bold** line,\nand a second with `code`.",
    "1. first\n\n2. second\n   - inner",
    "```python\ndef f():\n\n    return 1\n```",
    "| a | b |\n|---|---|\n| 1 | a long cell |",
    "> quoted",
    "---",
    "```\n" + "tall\n" * 14 + "```",
]


@pytest.fixture(autouse=True, scope="module")
def every_frame():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reply_view, "FRAME_SECONDS", 0)
        patch.setattr(reply_view, "REST", 0)
        yield


def written(answers, thoughts=(), show_thinking=True):
    file = io.StringIO()
    options = {"force_terminal": True, "color_system": "standard", "_environ": {}}
    with ReplyView(Console(file=file, width=40, height=8, theme=THEME, **options), show_thinking) as view:
        for arrival in [*(Arrival(thought=each) for each in thoughts), *(Arrival(answer=a) for a in answers)]:
            view.show(arrival)
    return file.getvalue()


def shown(*arguments):
    screen = ScrollingScreen(40, 8, None)
    pyte.Stream(screen).feed(written(*arguments).replace("\n", "\r\n"))
    return "\n".join([*screen.scrolled, *map(screen.row, range(8))]).rstrip()


@settings(max_examples=25)
@given(st.lists(st.sampled_from(BLOCKS), min_size=1, max_size=4), st.lists(st.integers(0, 150), max_size=8))
def test_however_a_reply_is_cut_it_leaves_the_same_text(blocks, cuts):
    text = "\n\n".join(blocks)
    pieces = [text[start:end] for start, end in itertools.pairwise([0, *sorted(cuts), None])]
    assert shown(pieces) == shown([text])


def test_markdown_is_laid_out():
    assert shown(["\n\n".join(BLOCKS[0:1] + BLOCKS[2:3] + BLOCKS[4:5])]).split("\n") == [
        *("Title", "", "One bold line,", "and a second with code.", ""),
        *("def f():", "", "    return 1"),
    ]


def test_thinking_comes_first_or_is_hidden():
    assert shown(["Yes."], ["One *a*.\n\nTw", "o."]) == "One *a*.\n\nTwo.\n\nYes."
    assert shown(["Yes."], ["Secret."], False) == "Yes."


@pytest.mark.parametrize(
    "text, kept",
    [
        ("A List<String> and\n\n<div>this</div>", ["List<String>", "<div>this</div>"]),
        ("[bold]x[/bold] :smile:", ["[bold]x[/bold]:smile:"]),
        ("[here](http://a.test/b) ![](http://a.test/c)\n\n[1]: http://a.test/d", ["/b", "/c", "/d"]),
        ("| a | b |\n|-|-|\n| | " + "w" * 90 + " |", ["w" * 90]),
        ("```\n" + "w" * 90, ["w" * 90]),
        ("> " * 50 + "deep", ["deep"]),
    ],
)
def test_no_text_is_lost(text, kept):
    squeezed = "".join(shown([text]).split())
    assert [each for each in kept if each not in squeezed] == []


def test_no_spelling_of_a_control_character_reaches_the_terminal():
    hostile = (
        "\x1b]0;t\x07 \x9b2J \b\r &#27;[2J &#12; &#x202E; <http://a.test/%1B%5B2J%07> [a](http://b.test/\x1b)"
    )
    output = written([hostile, f"\n\n```\x1b\n{hostile}\n```"], [hostile])
    ours = r"\x1b\[(?:[\d;]*m|\?25[hl]|1A|2K)|\r(?=\x1b)"
    assert re.findall(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", re.sub(ours, "", output)) == []
    assert "␛]0;t␇" in output


def test_a_finished_block_is_not_drawn_again():
    def length(paragraphs):
        return len(written(["Some words.\n\n"] * paragraphs))

    assert length(60) < 2.1 * length(30)


def test_a_frame_lays_out_only_the_end_of_a_tall_block(monkeypatch):
    laid_out, lay_out = [], reply_view.markdown_lines
    monkeypatch.setattr(
        reply_view, "markdown_lines", lambda c, text: laid_out.append(text) or lay_out(c, text)
    )
    assert shown(["```\n", *["a\n" * 100] * 3]) == "\n".join("a" * 300)
    assert sorted(text.count("\n") for text in laid_out)[-2] < 30
