"""`prove` and `cite` as a user meets them, and the generated pages."""

import json
import re
from pathlib import Path

import pytest
import typer
from sympy import tan
from typer.testing import CliRunner

from ropespec.cli.prove import cite, prove
from ropespec.proofs.catalogue import THEOREMS
from ropespec.proofs.hashing import digest
from ropespec.proofs.pages import pages
from ropespec.spec.catalogue import all_clauses
from ropespec.spec.rotation import ROTATION, t_cos, t_sin, u, u_out, v
from ropespec.spec.validation import InputError

DOCS = Path(__file__).parents[2] / "docs"


def run(*arguments):
    app = typer.Typer()
    app.command()(prove)
    app.command()(cite)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_prove_writes_json_and_the_files_of_lemmas_too(tmp_path):
    report, folder = tmp_path / "report.json", tmp_path / "new" / "smt2"
    outcome = run("prove", "norm", "strided-offsets", "--json", report, "--smt2", folder)
    assert outcome.exit_code == 0
    assert "2 proved, 0 refuted, 0 unknown" in outcome.output
    document = json.loads(report.read_text())
    assert document["format"] == 1
    assert [(t["id"], t["verdict"], t["method"]) for t in document["theorems"]] == [
        ("norm", "proved", "Z3, induction"),
        ("strided-offsets", "proved", "Z3"),
    ]
    names = {path.name for path in folder.iterdir()}
    assert {"norm.base.smt2", "norm.step.smt2", "one-more-axis.distinct.smt2"} <= names


@pytest.mark.parametrize(
    ("formula", "status", "summary"),
    [
        (u * t_cos + v * t_sin, 1, "1 proved, 1 refuted, 0 unknown"),
        (tan(u), 3, "1 proved, 0 refuted, 1 unknown"),
    ],
)
def test_a_broken_theorem_fails_the_run_and_cannot_be_cited(monkeypatch, formula, status, summary):
    monkeypatch.setitem(ROTATION.defines, u_out, formula)
    outcome = run("prove", "norm", "half-pairing")
    assert (outcome.exit_code, outcome.output.splitlines()[-1]) == (status, summary)
    outcome = run("cite", "norm")
    assert outcome.exit_code == status
    assert "cannot be cited" in outcome.output
    assert "Hash" not in outcome.output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("prove", "relative-positon"), "did you mean relative-position"),
        (("cite", "Relative_Position"), "did you mean relative-position"),
        (("cite", "zzzz"), "lists them all"),
        (("cite", "norm", "--format", "latx"), "did you mean 'latex'"),
        (("prove", "norm", "--smt2", __file__), "cannot write"),
        (("prove", "norm", "--json", Path(__file__) / "report.json"), "cannot write"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        run(*arguments)


@pytest.mark.parametrize("format", ["markdown", "latex", "comment"])
def test_a_citation_can_be_checked_again(format):
    text = run("cite", "ntk-ends", "--format", format).output
    for part in ("ropespec prove ntk-ends", digest(THEOREMS["ntk-ends"]), "Z3 ", "exactly alpha"):
        assert part in text
    assert (text.count("\n") == 1) == (format == "comment")
    assert "alpha > 0" in text.replace("$", "")


def test_latex_is_escaped():
    text = run("cite", "relative-position", "--format", "latex").output
    assert r"$<$R\_m q, R\_n k$>$" in text
    assert text.count("{") == text.count("}")


def test_cite_without_an_id_lists_every_theorem():
    listed = [line.split()[0] for line in run("cite").output.splitlines() if line.startswith(" ")]
    assert listed == list(THEOREMS)


def test_the_pages_are_current():
    stale = [name for name, text in pages().items() if (DOCS / name).read_text("utf-8") != text]
    assert not stale, "run: python -m ropespec.proofs.pages docs"


def test_every_id_has_an_anchor_and_every_link_finds_one():
    texts = {name: (DOCS / name).read_text("utf-8") for name in ("specification.md", "theorems.md")}
    anchors = {name: set(re.findall(r'<a id="(.*?)">', text)) for name, text in texts.items()}
    assert anchors == {"specification.md": set(all_clauses()), "theorems.md": set(THEOREMS)}
    for name, text in texts.items():
        for page, anchor in re.findall(r"`\]\((.*?)#(.*?)\)", text):
            assert anchor in anchors[page or name]
