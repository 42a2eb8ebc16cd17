"""The survey of transformers, and the reproducers that its failures are traced to."""

import ast
import runpy
from importlib import import_module
from pathlib import Path

import pytest
import transformers

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
REPRODUCERS = sorted((BENCHMARKS / "survey" / "reproducers").glob("*.py"))


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return import_module("survey_transformers")


@pytest.mark.parametrize("path", REPRODUCERS, ids=lambda path: path.stem)
def test_a_reproducer_shows_its_fault_without_ropespec(path, capsys):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    imported = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    imported |= {a.name for node in nodes if isinstance(node, ast.Import) for a in node.names}
    assert {name.partition(".")[0] for name in imported} <= {"torch", "transformers"}
    runpy.run_path(str(path))  # each asserts its own fault
    assert capsys.readouterr().out


def test_every_cause_has_a_reproducer(script):
    causes = import_module("survey.causes").CAUSES
    assert {cause.name for cause in causes} == {path.stem for path in REPRODUCERS}


@pytest.mark.slow
def test_a_sample(script):
    rows = script.survey(["gptj", "nanochat"])
    found = {
        (row.source.model, row.source.name): (row.origin, row.convention, script.causes_of(row))
        for row in rows
    }
    assert found == {
        ("gptj", "GPTJRotaryEmbedding"): ("config", "compact, sine first", []),
        ("gptj", "apply_rotary_pos_emb"): ("config", "bshd, interleaved, compact", []),
        ("nanochat", "NanoChatRotaryEmbedding"): ("config", "tiled", ["cast", "dynamic_memory"]),
        ("nanochat", "apply_rotary_pos_emb"): ("config", "bhsd, half, tiled, reverse", []),
    }
    assert "| Modules | 2 | 2 | 2 | 1 | 1 | 0 | 2 | 0 |" in script.page(rows)


@pytest.mark.slow
def test_the_whole_survey(script):
    rows = script.survey([])
    files = Path(transformers.__file__).parent.glob("models/*/modeling_*.py")
    functions = sum("\ndef apply_rotary_pos_emb(" in path.read_text("utf-8") for path in files)
    assert sum(row.source.name == "apply_rotary_pos_emb" for row in rows) == functions
    assert sum(row.verdict != "undecided" for row in rows) >= 0.95 * len(rows)
    assert not [row.source for row in rows if script.UNTRACED in script.causes_of(row)]
    assert not [row.source for row in rows if row.remark.startswith("but its config says")]
    assert script.page(rows) == script.PAGE.read_text("utf-8"), "run `make survey`"
