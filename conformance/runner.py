"""Runs one case through a kernel, and turns what happened into a finding."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ropespec.conformance.calling import Caller, Outcome
from ropespec.conformance.finding import Finding, Violation, hottest, loosest
from ropespec.conformance.judge import Comparison, misfit
from ropespec.conformance.kernel import Kernel, Unsupported
from ropespec.conformance.tracebacks import describe
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.vector import Vector, vector_of
from ropespec.spec.precision import TIGHTEST, Precision
from ropespec.spec.rotation import RESULT


def run_case(kernel: Kernel, case: Case, tightest: str = TIGHTEST) -> Finding:
    """The grade is not looked for beyond `tightest`."""
    caller = Caller(kernel)
    steps = []
    for number, step in enumerate((*case.before, case), 1):
        finding = replace(run_vector(caller, vector_of(step), tightest), case=case.id)
        if finding.status != "pass":
            which = f"call {number} of {len(case.before) + 1}: " if case.before else ""
            return replace(finding, message=which + finding.message)
        steps.append(finding)
    return replace(
        steps[-1],
        grade=loosest(step.grade for step in steps),
        ratio=max(step.ratio for step in steps),
    )


def run_vector(caller: Caller, vector: Vector, tightest: str = TIGHTEST) -> Finding:
    """Calls twice: a race, or a result that depends on the last call, may show only then."""
    case, stray = vector.case, vector.case.probe.manner.stray
    try:
        outcomes = [caller(vector) for _ in range(1 if case.probe.large else 2)]
    except Unsupported as reason:
        return Finding(case.id, "unsupported", str(reason) or "declined by the kernel")
    except (Exception, SystemExit) as error:
        return Finding(case.id, "observed" if stray else "crash", f"raised {describe(error)}")
    first, second = outcomes[0], outcomes[-1]
    if stray:
        return Finding(case.id, "observed", _behaviour(first), ran_on=first.ran_on)
    finding = _judged(vector, first, caller.kernel.precision, tightest)
    if finding.status == "pass" and not _identical(first, second):
        repeated = _judged(vector, second, caller.kernel.precision, tightest)
        if repeated.status != "pass":
            return replace(repeated, message=f"when the call was repeated: {repeated.message}")
    if finding.status == "pass" and first.limits:
        return replace(finding, status="observed", message=first.limits[0])
    return finding


def _judged(vector: Vector, outcome: Outcome, precision: Precision, tightest: str) -> Finding:
    finding = judge_results(vector, outcome.results, precision, tightest)
    if outcome.violations:  # they come first, since they often explain the wrong values
        violation = outcome.violations[0]
        finding = replace(_failure(vector, violation), heat=finding.heat)
    return replace(finding, ran_on=outcome.ran_on)


def judge_results(
    vector: Vector, results: Sequence[NDArray[Any]], precision: Precision, tightest: str = TIGHTEST
) -> Finding:
    comparisons = []
    for output, result in zip((*vector.outputs, *vector.gradients), results, strict=False):
        wrong = misfit(output, result, any_dtype=vector.case.probe.manner.mode == "cast")
        if wrong:
            return _failure(vector, wrong)
        comparisons.append(Comparison(output, result, vector.positions, precision))
    if len(comparisons) != len(vector.outputs) + len(vector.gradients):
        return _failure(vector, Violation(RESULT.id, "a result is missing"))

    worst = max(comparisons, key=lambda comparison: comparison.ratio)
    violation = worst.violation()
    return Finding(
        vector.case.id,
        "fail" if violation else "pass",
        violation.message if violation else "",
        violation,
        loosest(comparison.grade(tightest) for comparison in comparisons),
        worst.ratio,
        sum(comparison.result.size for comparison in comparisons),
        sum(int(comparison.bounds.uninformative.sum()) for comparison in comparisons),
        heat=hottest(comparison.heat() for comparison in comparisons),
    )


def _failure(vector: Vector, violation: Violation) -> Finding:
    return Finding(vector.case.id, "fail", violation.message, violation)


def _identical(one: Outcome, other: Outcome) -> bool:
    def content(outcome: Outcome) -> object:
        return outcome.violations, [(r.shape, r.dtype, r.tobytes()) for r in outcome.results]

    return one is other or content(one) == content(other)


def _behaviour(outcome: Outcome) -> str:
    if outcome.violations:
        return outcome.violations[0].message
    finite = all(np.isfinite(result.astype(np.float64)).all() for result in outcome.results)
    return "returned numbers, with no error" if finite else "read outside the table, with no error"
