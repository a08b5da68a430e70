"""The commands that the README and our messages give work as typed, with nothing of ours on the PATH."""

import ast
import re
import subprocess

from samebit import __version__
from samebit.kernels.errors import SAMEBIT
from tests.serving.servers import ROOT


def messages():
    """Every string in the source but the docstrings."""
    for path in (
        path for folder in ("server", "engine", "kernels") for path in (ROOT / folder).rglob("*.py")
    ):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        yield from (
            str(node.value) for node in nodes if isinstance(node, ast.Constant) and node not in docstrings
        )


def test_the_command_in_our_messages_needs_no_path():
    result = subprocess.run(f"PATH= {SAMEBIT} --version", shell=True, capture_output=True, text=True)
    assert result.stdout == f"samebit {__version__}\n"


def test_no_message_names_a_bare_command_or_samebit_on_pypi():
    assert [text for text in messages() if re.search(r"`samebit \w|install '?samebit", text)] == []


def test_the_readme_puts_samebit_on_the_path_before_it_uses_it():
    readme = (ROOT / "README.md").read_text()
    assert (
        readme.index(". .venv/bin/activate") < re.search(r"(?m)(^|`)samebit (serve|verify)", readme).start()
    )
