"""Puts every kernel of tests/faults through the suite, and keeps what became of it."""

from dataclasses import dataclass
from functools import cache

from faults.catalogued import entries, kernel_making, way_for
from faults.kernels import (  # noqa: F401 (each registers its kernels)
    addressing,
    assembled_correct,
    assembled_faulty,
    correct,
    geometry,
    indexing,
    overreading,
    parameters,
    rounding,
    softmax,
    stateful,
    strangers,
)
from faults.kernels.subject import SUBJECTS
from faults.running import check, ids
from faults.tolerances import is_usual, rejecting

from ropespec.conformance.kernel import declaration_of
from ropespec.conformance.runner.options import RunOptions
from ropespec.conformance.runner.plan import plan_for

BY_NAME = {subject.name: subject for subject in SUBJECTS}


@dataclass(frozen=True)
class Fate:
    verdict: str
    right: bool  # it has a name that is true of it
    wrong: tuple[str, ...]  # the names that are not

    @classmethod
    def of(cls, report, is_true):
        names = list(filter(None, ids(report)))
        wrong = tuple(name for name in names if not is_true(name))
        return cls(report.verdict, len(wrong) < len(names), wrong)


@cache
def fate_of_kernel(name):
    subject = BY_NAME[name]
    report = check(subject.declared(), **subject.request)
    return Fate.of(report, lambda id: subject.kind and id.startswith((subject.kind, *subject.also)))


@cache
def fate_of_mistake(id):
    inputs, options = way_for(id)
    return Fate.of(check(kernel_making([entries()[id]], inputs, **options)), id.__eq__)


@cache
def tolerances_rejecting(name):
    """Those that reject a kernel on the usual inputs, and those that do on all of the suite's."""
    subject = BY_NAME[name]
    kernel = declaration_of(subject.declared())
    plan = plan_for(kernel, RunOptions(thorough=subject.request.get("thorough", False)))
    cases = [case for case in plan.cases if case.matches(subject.request.get("select", "*"))]
    usual = rejecting(kernel, filter(is_usual, plan.cases))
    return usual, usual | rejecting(kernel, cases)


def by_way_of_calling(mistake_ids):
    """In an order in which neighbours share their vectors."""
    return sorted(mistake_ids, key=lambda id: repr(way_for(id)))
