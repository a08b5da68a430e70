"""The source keeps the shape that docs/architecture.md describes."""

import ast
import re
from collections import Counter
from graphlib import TopologicalSorter
from importlib.util import resolve_name

from tests.serving.servers import ROOT

LAYERS = ["kernels", "engine", "server"]
PATHS = {
    ".".join(("samebit", *path.relative_to(ROOT).with_suffix("").parts)): path
    for layer in LAYERS
    for path in (ROOT / layer).rglob("*.py")
}
TREES = {module: ast.parse(path.read_text()) for module, path in PATHS.items()}


def imports_of(module):
    """Wherever they stand: those in functions and those for types count."""
    names = set()
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            members = (f"{source}.{alias.name}" for alias in node.names)
            names |= {member if module_named(member) else source for member in members}
    return set(filter(None, map(module_named, names)))


def module_named(name):
    return next((module for module in (name, f"{name}.__init__") if module in TREES), None)


IMPORTS = {module: imports_of(module) for module in TREES}


def test_no_modules_import_each_other():
    assert "samebit.engine.step.runner" in IMPORTS["samebit.engine.core"]
    TopologicalSorter(IMPORTS).prepare()  # its error names a circle


def test_imports_run_from_the_server_down_to_the_kernels():
    def layer(module):
        return LAYERS.index(module.split(".")[1])

    assert [(a, b) for a, imported in IMPORTS.items() for b in imported if layer(b) > layer(a)] == []


def test_a_public_class_name_names_one_class():
    classes = (node.name for tree in TREES.values() for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in Counter(classes).items() if count > 1 and name[0] != "_"] == []


def test_the_architecture_page_names_real_paths_and_every_folder():
    page = (ROOT / "docs/architecture.md").read_text()
    named = set(re.findall(r"`((?:server|engine|kernels|tests)/[\w/.]*)`", page))
    assert [path for path in named if "NAME" not in path and not (ROOT / path).exists()] == []
    folders = {
        str(path.parent.relative_to(ROOT)) for layer in LAYERS for path in ROOT.glob(f"{layer}/*/*.py")
    }
    assert folders - named == set()
