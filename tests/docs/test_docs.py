"""The manual agrees with the product: commands parse, names are documented, links resolve."""

import argparse
import re
import shlex
from urllib.parse import unquote

import pytest
from markdown_it import MarkdownIt

from samebit.server.cli import llama_server
from samebit.server.cli.main import build_parser
from samebit.server.serving.metrics import Metrics, ServerMetrics
from samebit.server.serving.model_metrics import ResidenceMetrics
from tests.serving.servers import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
TOKENS = {page: MarkdownIt().enable("table").parse(page.read_text()) for page in PAGES}
MANUAL = "\n".join(page.read_text() for page in PAGES)
SOURCE = "\n".join(
    path.read_text() for folder in ("server", "engine", "kernels") for path in (ROOT / folder).rglob("*.py")
)
MAKEFILE = (ROOT / "Makefile").read_text()


def mentioned(name):
    return re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", MANUAL)


def commands(program):
    """(page, arguments) for each use of the program in a code block."""
    use = re.compile(rf"(?:^|&& |\| )\s*(?:\$ |sudo |\w+=\S+ )*(?:\S*/bin/)?{program} (.*)", re.MULTILINE)
    return [
        pytest.param(re.split(r" (?:\||>|&&?)(?: |$)", line)[0], id=f"{page.name}: {line[:40]}")
        for page, tokens in TOKENS.items()
        for block in tokens
        if block.type in ("fence", "code_block") and block.info in ("", "sh", "bash", "console")
        for line in use.findall(block.content.replace("\\\n", " "))
    ]


def test_the_manual_has_its_pages_and_the_readme_links_to_each():
    names = {"serving", "precise", "api", "models", "lemonade", "deployment", "hw-gate", "performance"}
    assert names | {"architecture"} <= {page.stem for page in PAGES}
    assert {str(page.relative_to(ROOT)) for page in PAGES[1:]} <= {
        link.partition("#")[0] for link in links(PAGES[0])
    }
    assert commands("samebit") and commands("samebit-llama-server") and commands("make")


@pytest.mark.parametrize("arguments", commands("samebit"))
def test_samebit_commands_parse(arguments):
    arguments = re.sub(r"\[(-[^]]*)\]", r"\1", arguments)  # a synopsis brackets what is optional
    try:
        build_parser().parse_args(shlex.split(arguments, comments=True))
    except SystemExit as ending:
        assert ending.code == 0  # --help or --version


@pytest.mark.parametrize("arguments", commands("samebit-llama-server"))
def test_llama_server_commands_parse(arguments, caplog):
    llama_server.parse(shlex.split(arguments, comments=True))
    assert not caplog.records


@pytest.mark.parametrize("arguments", commands("make"))
def test_make_targets_and_variables_exist(arguments):
    for word in shlex.split(arguments, comments=True):
        name, is_variable, _ = word.partition("=")
        assert f"$({name})" in MAKEFILE if is_variable else re.search(rf"^{name}:", MAKEFILE, re.MULTILINE)


def test_every_command_and_flag_is_documented():
    (subparsers,) = [
        action for action in build_parser()._actions if isinstance(action, argparse._SubParsersAction)
    ]
    names = {f"samebit {name}" for name in subparsers.choices}
    for command in subparsers.choices.values():
        names |= {flag for action in command._actions for flag in action.option_strings} - {"-h", "--help"}
    assert sorted(name for name in names if not mentioned(name)) == []


def test_every_environment_variable_is_documented():
    read = re.findall(r'(?:environ\.get\(|environ\[|getenv\()"(\w+)"', SOURCE)
    names = {*read, *re.findall(r'"(SAMEBIT_[A-Z_]+)"', SOURCE)}
    assert {"SAMEBIT_API_KEY", "XDG_CACHE_HOME"} <= names
    assert sorted(name for name in names if not mentioned(name)) == []


def test_every_metric_is_documented_and_every_documented_one_exists():
    metrics = Metrics()
    metrics.watch_engine(lambda: "self")
    ResidenceMetrics(metrics.registry, lambda: "loaded", lambda: 0)
    metrics = ServerMetrics(metrics.registry, lambda: True)
    names = {family.name + "_total" * (family.type == "counter") for family in metrics.registry.collect()}
    assert (
        sorted(name for name in names if not mentioned(re.sub("^samebit_engine_(?=process_)", "", name)))
        == []
    )
    assert set(re.findall(r"`(samebit_[a-z_]*[a-z])[`{]", MANUAL)) <= names


def links(page):
    inline = [child for token in TOKENS[page] for child in token.children or []]
    return [link for child in inline if (link := child.attrs.get("href") or child.attrs.get("src"))]


def anchors(page):
    tokens = TOKENS[page]
    headings = [
        tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open"
    ]
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for link in links(page):
        if "://" not in link:
            path, _, anchor = unquote(link).partition("#")
            target = (page.parent / path).resolve() if path else page
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link
