"""Rules of the source that the import contracts cannot state."""

import ast
from collections import Counter
from graphlib import TopologicalSorter

import grimp
import pytest
from shell import ROOT

from ropespec.oracle.scopes import RULES
from ropespec.spec.call.scopes import SCOPES

FOLDERS = ("spec", "oracle", "conformance", "proofs", "ropespec/cli", "ropespec/verification")
PATHS = [*ROOT.glob("ropespec/*.py"), *(p for f in FOLDERS for p in ROOT.glob(f"{f}/**/*.py"))]
SOURCES = {str(path.relative_to(ROOT)): ast.parse(path.read_text()) for path in PATHS}
NAMES = {scope.name for scope in SCOPES}


def compares_a_scope(node):
    """With a scope's name, or with its constant, in a comparison or a `match`."""
    if not isinstance(node, ast.Compare | ast.Match):
        return False
    parts = list(ast.walk(node))
    words = {getattr(part, "attr", None) or getattr(part, "id", None) for part in parts}
    texts = {part.value for part in parts if isinstance(part, ast.Constant)}
    return "scope" in words and bool(NAMES & texts or set(map(str.upper, NAMES)) & words)


@pytest.mark.parametrize(
    "code", ['x.scope == "apply"', 'scope.name in ("table", "shift")', "call.scope is ATTENTION"]
)
def test_such_a_comparison_would_be_seen(code):
    assert any(map(compares_a_scope, ast.walk(ast.parse(code))))


def test_no_scope_is_compared_with_a_name():
    found = [
        f"{name}:{node.lineno}"
        for name, tree in SOURCES.items()
        for node in filter(compares_a_scope, ast.walk(tree))
    ]
    assert found == []


def test_every_scope_has_its_rules():
    assert set(RULES) == set(SCOPES)


def test_no_two_classes_have_one_name():
    nodes = (node for tree in SOURCES.values() for node in ast.walk(tree))
    counts = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []


def test_modules_import_in_one_direction():
    """The contract on circles looks at siblings, and so not at a package and its own modules."""
    graph = grimp.build_graph("ropespec", cache_dir=None)
    for name in ("model", "reader"):  # for Rope.from_config
        graph.remove_import(importer="ropespec.spec.rope", imported=f"ropespec.spec.config.{name}")
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)
