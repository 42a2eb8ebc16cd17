"""The survey's page, and the scripts that confirm its faults. `make survey` runs the kernels."""

import pytest
from shell import ROOT, run
from survey import releases
from survey.engines.projects import PROJECTS
from survey.engines.results import Result, page, read_results

REPRODUCERS = sorted((ROOT / "benchmarks/survey/engines/reproducers").glob("*.py"))


def test_the_page_is_written_from_the_stored_results():
    assert (ROOT / "docs/survey.md").read_text("utf-8") == page()


@pytest.mark.parametrize("project", PROJECTS, ids=lambda project: project.id)
def test_every_kernel_has_a_result_and_every_failure_a_fault(project):
    results = read_results(project)
    assert list(results) == [kernel.id for kernel in project.kernels]
    assert all(result.is_explained for result in results.values())
    assert {id for each in results.values() for id in each.faults} == {f.id for f in project.faults}


def test_a_new_failure_is_not_explained():
    finding = {"case": "apply/default/d128/prefill/thd-half/float16", "status": "fail"}
    report = {"kernels": [{"verdict": "fail", "stages": [], "findings": [finding]}]}
    assert not any(Result.of(p, k, report).is_explained for p in PROJECTS for k in p.kernels)


@pytest.mark.slow
@pytest.mark.network
@pytest.mark.parametrize("script", REPRODUCERS, ids=lambda path: path.stem)
def test_a_reproducer_shows_its_fault_without_ropespec(script):
    assert "ropespec" not in script.read_text()
    named = (name for name in dir(releases) if script.stem.upper().startswith(f"{name}_"))
    release = getattr(releases, next(named))
    done = run("python", script, release.unpacked())  # each asserts its own fault
    assert done.returncode == 0, done.stderr
