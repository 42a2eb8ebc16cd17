"""A known failure that names a clause waives that clause, and nothing else of its cases."""

import pytest
import recipes
import torch

import ropespec

triton = pytest.importorskip("triton")
tl = triton.language


@pytest.fixture
def check(tmp_path):
    def checked(function, clause, select="d64/prefill", **options):
        entry = '[[known]]\ncase = "*"\nreason = "harmless"\n'
        (tmp_path / "known.toml").write_text(entry + f'clause = "{clause}"' * bool(clause))
        options = {"layout": "thd", "dtypes": ["float32"], "device": "cpu", **options}
        declared = ropespec.kernel(**options)(function)
        return ropespec.check(declared, select=select, known=tmp_path / "known.toml")

    return checked


def outcome(report):
    (finding,) = report.findings
    return finding.status, finding.violation and finding.violation.clause


@triton.jit
def stamp(place, STEP: tl.constexpr):
    tl.store(place + tl.program_id(0) * STEP, tl.program_id(0))


def race():
    stamp[(2,)](torch.zeros(1, dtype=torch.int32), STEP=0)


def turn(x, cos, sin):
    return recipes.turn(x, cos[:, None], sin[:, None])


def right(x, cos, sin):
    race()
    return turn(x, cos, sin)


def wrong(x, cos, sin):
    return right(x, cos, -sin)


def overwrites(x, cos, sin):
    return x.copy_(right(x, cos, sin))


def crashes(x, cos, sin):
    raise KeyError


def strays(x, cos, sin):
    stamp[(2,)](torch.zeros(1, dtype=torch.int32), STEP=1)
    return torch.empty_like(x)  # as a launch that is stopped leaves it


@pytest.mark.parametrize(
    ("kernel", "clause", "expected"),
    [
        (right, "memory.race", ("known", "memory.race")),
        (right, "memory.*", ("known", "memory.race")),
        (right, "budget.*", ("fail", "memory.race")),
        (wrong, "memory.race", ("fail", "budget.element")),
        (wrong, "budget.*", ("fail", "memory.race")),
        (wrong, None, ("known", "memory.race")),
        (overwrites, "memory.race", ("fail", "inputs")),
        (crashes, "*", ("crash", None)),
        (strays, "memory.bounds", ("known", "memory.bounds")),
    ],
)
def test_only_the_named_clause_is_waived(check, kernel, clause, expected):
    assert outcome(check(kernel, clause)) == expected


def test_the_cause_behind_a_waived_race_is_named(check):
    report = check(wrong, "memory.race")
    assert (report.verdict, report.stale) == ("fail", ())
    assert "direction" in report.diagnoses[0].id


def test_a_later_call_is_still_judged(check):
    kept = {}

    def stale(x, positions, config):
        race()
        cos, sin = kept.setdefault(positions.shape, recipes.tables(positions, config))
        return turn(x, cos, sin)

    report = check(stale, "memory.race", "d128/stale-positions")
    assert outcome(report) == ("fail", "budget.element")
    assert report.findings[0].message.startswith("call 2 of 3")


def test_the_dry_run_is_still_made(check):
    def wraps(x, cos, sin):
        race()
        stamp[(len(x),)](torch.empty_like(x), STEP=x.stride(0))
        return turn(x, cos, sin)

    report = check(wraps, "memory.race", "d128/many-sequences", contiguous=True)
    assert outcome(report) == ("fail", "memory.overflow")


def test_a_clause_that_no_case_breaks_is_stale(check):
    (stale,) = check(turn, "memory.race").stale
    assert "names 'memory.race', which none of its 1 cases breaks" in stale
