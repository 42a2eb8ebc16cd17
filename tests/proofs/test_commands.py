"""`prove` and `cite` as a user meets them, and the generated pages."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
import typer
from sympy import Integer, tan
from typer.testing import CliRunner

from ropespec.cli.prove import cite, prove
from ropespec.proofs import recheck
from ropespec.proofs.catalogue import THEOREMS
from ropespec.proofs.first_release import ERRATA, released
from ropespec.proofs.hashing import digest
from ropespec.proofs.pages import pages
from ropespec.spec.catalogue import all_clauses
from ropespec.spec.rotation import ROTATION, sigma, t_cos, t_sin, u, u_out, v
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
    assert run("prove", "norm", "--expect", digest(THEOREMS["norm"])).exit_code == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("prove", "relative-positon"), "did you mean relative-position"),
        (("cite", "Relative_Position"), "did you mean relative-position"),
        (("cite", "zzzz"), "lists them all"),
        (("cite", "scaling.yran"), "did you mean scaling.yarn"),
        (("cite", "--search", "yarn zzzz"), "no theorem or clause has"),
        (("cite", "norm", "--search", "yarn"), "either an id or --search"),
        (("prove", "--expect", "0" * 16), "exactly one id"),
        (("prove", "norm", "inverse", "--expect", "0" * 16), "exactly one id"),
        (("prove", "memory.bounds"), "no theorem reads the clause"),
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
    command = re.search(r"ropespec (prove ntk-ends --expect \w+)", text)[1]
    assert run(*command.split()).exit_code == 0
    assert (text.count("\n") == 1) == (format == "comment")
    assert "alpha > 0" in text.replace("$", "")


def test_latex_is_escaped():
    text = run("cite", "relative-position", "--format", "latex").output
    assert r"$<$R\_m q, R\_n k$>$" in text
    assert text.count("{") == text.count("}")


def test_cite_without_an_id_lists_every_theorem():
    listed = [line.split()[0] for line in run("cite").output.splitlines() if line.startswith(" ")]
    assert listed == list(THEOREMS)


def test_a_search_finds_theorems_and_clauses_by_every_word():
    def found(words):
        lines = run("cite", "--search", words).output.splitlines()
        return {line.split()[0] for line in lines if line.startswith(" ")}

    assert {"yarn-ramp", "scaling.yarn", "scaling.turns-ramp"} <= found("YARN ramp") < found("ramp")
    assert found("pi is irrational") == {"distinct-positions"}
    assert "because pi is irrational" in run("cite").output  # so grep works too


@pytest.mark.parametrize("expected", ["0123456789abcdef", "", "no hash"])
def test_another_hash_fails_the_recheck(tmp_path, expected):
    outcome = run("prove", "inverse", "--expect", expected, "--json", tmp_path / "report.json")
    assert outcome.exit_code == 1
    assert "does not match" in outcome.output
    assert json.loads((tmp_path / "report.json").read_text())["expect"]["matches"] is False


MYTH = "A score is <R_m q, R_n k> = <q, R_(m-n) k>."
# As docs/theorems.md of commit a957749 has it.
FIRST_HASH = "c71b4f539ec3f760"


def change(monkeypatch, name, **fields):
    monkeypatch.setitem(THEOREMS, name, replace(THEOREMS[name], **fields))


def test_a_reworded_theorem_fails_the_recheck_of_either_hash(monkeypatch):
    hashes = (digest(THEOREMS["relative-position"]), FIRST_HASH)
    change(monkeypatch, "relative-position", statement=MYTH)
    now, first = (run("prove", "relative-position", "--expect", each) for each in hashes)
    assert (now.exit_code, first.exit_code) == (1, 1)
    assert "formulas stand" in first.output and "was reworded" in first.output
    assert "is out of date" in run("prove", "relative-position").output


def test_a_hash_of_the_first_release_is_recognised():
    outcome = run("prove", "relative-position", "--expect", FIRST_HASH)
    assert outcome.exit_code == 0
    assert "did not cover the statement" in outcome.output
    assert "<q, R_(n-m) k>" in outcome.output
    assert run("prove", "common-shift", "--expect", FIRST_HASH).exit_code == 1


def test_a_first_hash_survives_an_added_claim_but_not_a_lost_one_or_a_changed_clause(monkeypatch):
    def rechecked():
        outcome = run("prove", "relative-position", "--expect", FIRST_HASH)
        return outcome.exit_code, outcome.output

    build, more = THEOREMS["relative-position"].build, THEOREMS["inverse"].build
    change(monkeypatch, "relative-position", build=lambda spec: [*build(spec), *more(spec)])
    assert rechecked()[0] == 0
    with monkeypatch.context() as patch:
        patch.setitem(ROTATION.defines, sigma, Integer(-1))  # under which the theorem still holds
        status, text = rechecked()
        assert status == 1 and "1 proved" in text and "the clause rotation has changed" in text
    change(monkeypatch, "relative-position", build=lambda spec: list(build(spec))[:1])
    status, text = rechecked()
    assert status == 1 and "1 of its 2 claims changed" in text


def test_a_first_hash_survives_only_the_rewording_that_was_found_harmless(monkeypatch):
    command = ("prove", "ntk-ends", "--expect", released("theorems")["ntk-ends"].hash)
    assert run(*command).exit_code == 0
    change(monkeypatch, "ntk-ends", statement=f"{THEOREMS['ntk-ends'].statement} {MYTH}")
    assert run(*command).exit_code == 1


def test_a_first_hash_survives_a_goal_that_sympy_no_longer_decides():
    first = released("theorems")["square-bound"].hash
    assert run("prove", "square-bound", "--expect", first).exit_code == 0


def test_an_erratum_is_shown_and_fails_the_first_hash(monkeypatch):
    monkeypatch.setitem(ERRATA, "relative-position", "It said too much.")
    outcome = run("prove", "relative-position", "--expect", FIRST_HASH)
    assert outcome.exit_code == 1
    assert "It said too much." in outcome.output
    assert "It said too much." in run("prove", "relative-position").output


@pytest.mark.parametrize("command", [["cite"], ["prove"], ["prove", "--expect", FIRST_HASH]])
def test_a_retired_theorem_is_explained(monkeypatch, command):
    monkeypatch.setattr(recheck, "THEOREMS", THEOREMS.keys() - {"relative-position"})
    monkeypatch.setitem(ERRATA, "relative-position", "Cite common-shift.")
    outcome = run(*command, "relative-position")
    assert outcome.exit_code == 1
    assert "is retired" in outcome.output and "Cite common-shift." in outcome.output


def test_a_clause_is_cited_as_a_rule_and_can_be_checked_again(monkeypatch):
    text = run("cite", "scaling.yarn.ggml").output
    assert "`rounded = 1`" in text and "yarn-dialects" in text and "proved" not in text
    command = re.search(r"`ropespec (prove .*)`", text)[1].split()
    assert run(*command).exit_code == 0
    clause = all_clauses()["scaling.yarn.ggml"]
    monkeypatch.setitem(all_clauses(), clause.id, replace(clause, text="It never rounds."))
    assert run(*command).exit_code == 1


def test_every_clause_can_be_cited_within_a_review_comment():
    for name in all_clauses():
        text = run("cite", f"clause:{name}" if name in THEOREMS else name).output
        assert text.startswith(f"> **Clause `{name}`**") and len(text) <= 2000, name
    assert "clause:gradient" in run("cite", "gradient").output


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
