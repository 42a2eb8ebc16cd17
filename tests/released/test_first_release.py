"""What the first release did, and what its users stored, still holds.

Everything in stored/ was written by commit a957749, and is never written again.
"""

import json
import re
from pathlib import Path

import pytest
from released import recording
from released.kernels import FORMS, kernel_for
from shell import run

import ropespec
from ropespec.conformance.kernel import declaration_of

STORED = Path(__file__).with_name("stored")
BEHAVIOUR = json.loads((STORED / "behaviour.json").read_text())
VECTORS = STORED / "vectors"


def within(old, new):
    """`new`, without the keys that `old` lacks. A later release may add cases and fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: within(old[key], new.get(key)) for key in old}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(within, old, new))
    # A kernel's last digits depend on the CPU.
    return pytest.approx(new, rel=0.5) if isinstance(new, float) else new


@pytest.mark.parametrize("name", FORMS)
def test_a_case_keeps_its_id_inputs_strides_and_status(name):
    old = BEHAVIOUR[name]["correct"]
    new = recording.of_correct(name)
    if not declaration_of(kernel_for(name, faulty=False)).signature.scope.computes_table:
        old = old | {"grade": old["grade"].replace("exact-angle", "fp32")}  # it has no angle
    assert within(old, new) == old


@pytest.mark.parametrize("name", FORMS)
def test_a_fault_keeps_its_failures_and_its_name(name):
    old = BEHAVIOUR[name]["faulty"]
    assert within(old, recording.of_faulty(name)) == old


def test_a_stored_set_differs_from_the_spec_in_its_budgets_alone():
    """They now allow for Triton's approximate division."""
    printed = run("ropespec", "vectors", "verify", VECTORS).stdout
    assert "can still be run and judged" in printed and "the fields" not in printed
    changed = ", ".join(re.findall(r"the tensors ([^;\n]+)", printed))
    assert set(changed.split(", ")) == {"budget", "norm_budget"}, printed


@pytest.mark.parametrize(("faulty", "verdict"), [(False, "pass"), (True, "fail")])
def test_a_stored_set_still_judges_a_kernel(faulty, verdict):
    kernel = kernel_for("attention", faulty, partial=True)
    assert ropespec.check(kernel, vectors=VECTORS).verdict == verdict


def test_a_known_failure_file_gives_the_same_report(tmp_path):
    options = ["-k", "d[268]/[ep]*", "--known", STORED / "known.toml"]
    target = "tests/released/kernels.py:narrow_positions"
    run("ropespec", "check", target, *options, "--json", tmp_path / "report.json")
    old, new = (json.loads((folder / "report.json").read_text()) for folder in (STORED, tmp_path))
    (was,), (now,) = old["kernels"], new["kernels"]
    # Cases now stand in for the declined ones, and budgets allow for an approximate division.
    cases = {finding["case"] for finding in was["findings"]}
    now["findings"] = [finding for finding in now["findings"] if finding["case"] in cases]
    for cause in now["causes"]:
        cause["cases"] = [case for case in cause["cases"] if case in cases]
    for finding in was["findings"]:
        finding.pop("uninformative", None)
    del was["not_tested"]  # which counts the cases that -k leaves out
    assert within(was, now) == was
    assert new["format"] == old["format"]
