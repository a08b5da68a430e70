"""The renderer: safe HTML, the same however a text is cut, and each finished block only once."""

from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from samebit.server.web.page import markdown
from samebit.server.web.page.highlight import GROUP_LINES
from samebit.server.web.page.markdown import BODY_ROWS, render
from samebit.server.web.page.passages import Passage, Rendering
from samebit.server.web.page.render_worker import render_in_time

BLOCKS = [
    "\n",
    "\n\n",
    "\r\n",
    "\r",
    " ",
    "  ",
    "    ",
    "\t",
    "- ",
    "1. ",
    "2",
    "> ",
    "# ",
    "#",
    "---",
    "===",
]
BLOCKS += ["```", "```py", "~~~", "| a | b |\n", "|:-|-:|\n", "|", "word", "é😀", "\u2028", "\x0c", "\0"]
INLINE = [
    "*",
    "**",
    "`",
    "~~",
    "[",
    "]",
    "![",
    "](",
    ")",
    "[a]: ",
    "[a]",
    "<",
    ">",
    '"',
    "\\",
    "&#x6a;",
    "&lt;",
]
HOSTILE = ["<script>", "<img src=x onerror=a()>", "javascript:a()", "https://a.test/", "data:,a", "//a.test"]
TEXTS = st.lists(st.sampled_from(BLOCKS + INLINE + HOSTILE), max_size=30).map("".join)

PLAIN_TAGS = "p br hr em strong s code blockquote ul li h1 h2 h3 h4 h5 h6 table thead tbody tr figcaption"
ALLOWED = {tag: {"class"} for tag in (*PLAIN_TAGS.split(), "span", "figure", "th", "td")} | {
    "a": {"href", "title", "target", "rel"},
    "ol": {"start"},
    "pre": {"tabindex"},
    "div": {"class", "tabindex"},
    "button": {"class", "type"},
}


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def whole(text):
    return "".join(render(Passage(text, final=True)).finished)


def streamed(text, step):
    """The page's side of the exchange. Gives the finished HTML, and every passage and open block."""
    html, rest, passages, opens = "", "", [], []
    for at in range(0, len(text), step):
        passages.append(rest + text[at : at + step])
        rendering = render(Passage(passages[-1]))
        html, rest = html + "".join(rendering.finished), rendering.rest
        opens.append(rendering.open)
    return html + whole(rest), passages, opens


@settings(max_examples=300)
@given(TEXTS, st.integers(1, 12))
def test_any_text_cut_anywhere_gives_the_same_harmless_html(text, step):
    html, _, opens = streamed(text, step)
    assert html == whole(text)
    for tag, attributes in Parsed(html + "".join(opens)).tags:
        assert attributes.keys() <= ALLOWED[tag]
        assert tag != "a" or attributes["href"].startswith("https://")


def test_a_finished_block_is_never_sent_again():
    block = "## Title\n\nSome words.\n\n- one\n- two\n\n```py\nx = 1\n\ny = 2\n```\n\n"
    _, passages, _ = streamed(block * 30, 5)
    assert max(map(len, passages)) < len(block)


@pytest.mark.parametrize(
    ("text", "html"),
    [
        ("a\nb", "a<br />\nb"),
        ("~~a~~", "<s>a</s>"),
        ("<b>a</b>", "&lt;b&gt;a&lt;/b&gt;"),
        ("|a|\n|-:|\n|1|", '<td class="right">1</td>'),
        ("[a](HTTP://b.test 'c')", '<a href="HTTP://b.test" title="HTTP://b.test" target="_blank"'),
        ("![a](http://b.test/c.png)", ">[image: a]</a>"),
        ("[a](/slots)", "<p>[a](/slots)</p>"),
        ("[a]: http://b.test", "<p>[a]: http://b.test</p>"),
        ("```Python title=a\ndef a(): pass", '<span class="keyword">def</span>'),
        ('```"><i>\na', "<span>&quot;&gt;&lt;i&gt;</span>"),
        (">" * 150 + " deep", " deep</p>"),
    ],
)
def test_forms(text, html):
    assert html in whole(text)


def test_each_long_table_is_split_into_bodies():
    bodies = whole(("|a|\n|-|\n" + "|1|\n" * (BODY_ROWS + 7) + "\n") * 2).split("<tbody>")[1:]
    assert [body.count("<td>") for body in bodies] == [BODY_ROWS, 7] * 2


@pytest.mark.parametrize("language", ["python", "html", "console", "robotframework", "raw", "unheard-of", ""])
@pytest.mark.parametrize("final", [True, False])
def test_colouring_changes_no_character_of_the_code(language, final):
    code = '\n\ufeff$ a <b> & "c\n\n\td"  \n' * GROUP_LINES
    rendering = render(Passage(f"```{language}\n{code}", final))
    assert Parsed("".join(rendering.finished) + rendering.open).text == f"{language}Copy{code}"


@pytest.mark.parametrize("stalls", ["code_html", "_blocks"])
def test_a_text_that_takes_too_long_is_shown_more_plainly(monkeypatch, stalls):
    real = getattr(markdown, stalls)

    def endless(text, *rest):
        while not rest or rest[0]:  # for code, only with a language
            pass
        return real(text, *rest)

    monkeypatch.setattr(markdown, stalls, endless)
    rendering = render_in_time(Passage("```py\n<def>\n```", final=True), seconds=0.2)
    if stalls == "code_html":
        assert '<span class="lines">&lt;def&gt;\n</span>' in rendering.finished[0]
    else:
        assert rendering == Rendering(['<p class="plain">```py\n&lt;def&gt;\n```</p>'])
