"""Runs one case through a kernel, and turns what happened into a finding."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ropespec.conformance.buffers import same_bits
from ropespec.conformance.finding import (
    DECLINES,
    Finding,
    MissingKernel,
    Traits,
    Unavailable,
    loosest,
    missing_name,
)
from ropespec.conformance.harness.caller import Caller, CallResult
from ropespec.conformance.judge import judge
from ropespec.conformance.kernel import Kernel
from ropespec.conformance.tracebacks import KernelError
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.conditions import Mode
from ropespec.oracle.vector import Vector, vector_of
from ropespec.spec.call.strides import SPREAD
from ropespec.spec.precision import TIGHTEST, TIGHTEST_WITHOUT_ANGLE, Precision
from ropespec.spec.storage.memory import BOUNDS, GRID, OVERFLOW

# A backend stops a launch at these, so its values are not the kernel's.
_STOPPING = (BOUNDS.id, GRID.id, OVERFLOW.id)
# How Python, torch or Triton names one of `import_isolated`'s placeholders when it rejects it.
_PLACEHOLDER = re.compile(r"<placeholder for (?P<name>[^\s>]+)>|\b_Placeholder\b")
_ON_PURPOSE = "not judged: given a position outside its table on purpose, it "


# The differing results of the calls with one vector, or the finding if a call gave none.
Outcome = tuple[CallResult, ...] | Finding


@dataclass(frozen=True)
class CalledCase:
    """What a kernel did in each step of a case. Judging it needs the kernel no more."""

    case: Case
    precision: Precision
    outcomes: tuple[Outcome, ...]
    # Another process draws them again, which is quicker than sending them.
    vectors: tuple[Vector, ...] = ()

    @property
    def calls(self) -> list[CallResult]:
        return [call for each in self.outcomes if isinstance(each, tuple) for call in each]

    @property
    def finished(self) -> bool:
        return isinstance(self.outcomes[-1], tuple)

    def judged(self, tightest: str = TIGHTEST) -> Finding:
        """The grade is not looked for beyond `tightest`."""
        case, steps, broken = self.case, list[Finding](), None
        vectors = self.vectors or map(vector_of, (*case.before, case))
        for number, (outcome, vector) in enumerate(zip(self.outcomes, vectors, strict=False), 1):
            finding = _finding(vector, outcome, self.precision, tightest)
            finding = replace(finding, case=case.id, traits=_traits(vector))
            if finding.status != "pass":
                numbered = case.before and finding.status != "unsupported"
                which = f"call {number} of {len(case.before) + 1}: " if numbered else ""
                broken = _followed_by(broken, which, finding)
                if not _no_value_is_wrong(finding):
                    break
            steps.append(finding)
        return broken or replace(
            steps[-1],
            grade=loosest(step.grade for step in steps),
            ratio=max(step.ratio for step in steps),
        )


def call_case(kernel: Kernel, case: Case) -> CalledCase:
    caller, vectors, outcomes = Caller(kernel), [], []
    for vector in map(vector_of, (*case.before, case)):
        vectors.append(vector)
        outcomes.append(_outcome(caller, vector))
        if isinstance(outcomes[-1], Finding):
            break
    return CalledCase(case, kernel.precision, tuple(outcomes), tuple(vectors))


def run_case(kernel: Kernel, case: Case, tightest: str = TIGHTEST) -> Finding:
    return call_case(kernel, case).judged(tightest)


def run_vector(caller: Caller, vector: Vector, tightest: str = TIGHTEST) -> Finding:
    return _finding(vector, _outcome(caller, vector), caller.kernel.precision, tightest)


def _outcome(caller: Caller, vector: Vector) -> Outcome:
    """Calls twice: a race, or a result that depends on the last call, may show only then."""
    case, stray = vector.case, vector.case.probe.conditions.stray
    try:
        calls = [caller(vector) for _ in range(1 if case.called_once else 2)]
    except MissingKernel:
        raise
    except Unavailable as reason:
        return _unavailable(case, str(reason))
    except DECLINES as reason:
        return Finding(case.id, "unsupported", str(reason) or "declined by the kernel")
    except (Exception, SystemExit) as error:
        raised = KernelError.of(error)
        if found := _PLACEHOLDER.search(str(error)):
            name = found["name"] or f"a value in {raised.place or 'the call'}"
            return _unavailable(case, missing_name(name))
        if stray:
            return Finding(case.id, "observed", f"{_ON_PURPOSE}raised {raised}", error=raised)
        return Finding(case.id, "crash", f"raised {raised}", error=raised)
    first, second = calls[0], calls[-1]
    if stray:
        return Finding(case.id, "observed", _ON_PURPOSE + _behaviour(first), ran_on=first.ran_on)
    return (first,) if _identical(first, second) else (first, second)


def _unavailable(case: Case, reason: str) -> Finding:
    return Finding(case.id, "unsupported", "this machine cannot run it", doubt=reason)


def _finding(vector: Vector, outcome: Outcome, precision: Precision, tightest: str) -> Finding:
    if isinstance(outcome, Finding):
        return outcome
    first, *repeats = outcome
    finding = _judged(vector, first, precision, tightest)
    if repeats and _no_value_is_wrong(finding):
        repeated = _judged(vector, repeats[0], precision, tightest)
        if repeated.status != "pass":
            return _followed_by(finding, "when the call was repeated: ", repeated)
    if finding.status == "pass" and first.limits:
        return replace(finding, status="observed", message=first.limits[0])
    return finding


def gpu_branch(kernel: Kernel, case: Case) -> str | None:
    """Where a torch kernel on the CPU asks for its device, if on a GPU it would do other work."""
    if kernel.framework.name != "torch":
        return None
    from ropespec.conformance.backends.gpu_branch import untaken_branch

    def start() -> Callable[[], object]:
        caller = Caller(kernel)
        return lambda: _content(caller(vector))

    vector = vector_of(case)
    return untaken_branch(start)


def _traits(vector: Vector) -> Traits:
    case, operands = vector.case, vector.invocation.operands()
    rope, probe, conditions = case.rope, case.probe, case.probe.conditions
    reach = probe.tokens if probe.positions == "tree" else probe.reach
    if vector.inputs.grids is not None:
        reach = int(vector.inputs.grids.max())
    return Traits(
        rope.scaling.rope_type,
        rope.head_dim,
        rope.rotary_dim < rope.head_dim,
        case.dtype,
        probe.batch,
        probe.batch * (probe.cached + probe.tokens),
        reach,
        tuple(name for name in case.signature.tensors if not operands[name].is_contiguous),
        conditions.strides in SPREAD,
        conditions.mode,
        bool(conditions.gradient),
        any(operands[name].sparse for name in case.signature.caches),
        bool(probe.dry_run and probe.dry_run.cache_elements),
    )


def _judged(vector: Vector, call: CallResult, precision: Precision, tightest: str) -> Finding:
    case, outputs = vector.case, (*vector.outputs, *vector.gradients)
    # A table that was cast with its model may come back in either dtype.
    any_dtype = case.probe.conditions.mode == Mode.CAST
    if not case.signature.scope.computes_table:
        tightest = loosest([tightest, TIGHTEST_WITHOUT_ANGLE]) or tightest
    finding = judge(case.id, outputs, call.results, precision, tightest, any_dtype)
    if call.violations:  # they come first, since they often explain the wrong values
        first, *others = (Finding.failure(case.id, each) for each in call.violations)
        stopped = not call.dry_run and any(each.clause in _STOPPING for each in call.violations)
        values = finding.faults if call.results and not stopped else ()
        finding = replace(first, heat=finding.heat, behind=(*others, *values))
    if call.circumstance and finding.failed:
        finding = replace(finding, message=f"{call.circumstance}: {finding.message}")
    if call.doubt and not finding.failed:
        finding = replace(finding, status="observed", message="not fully judged", doubt=call.doubt)
    return replace(
        finding, ran_on=call.ran_on, dry_run=call.dry_run, interpretable=call.interpretable
    )


def _no_value_is_wrong(finding: Finding) -> bool:
    """Then the case goes on, since a known-failure file may waive the rule that was broken."""
    rules_only = all(each.violation and not each.violation.element for each in finding.faults)
    return finding.status in ("pass", "fail") and rules_only


def _followed_by(earlier: Finding | None, when: str, later: Finding) -> Finding:
    behind = tuple(replace(each, message=when + each.message) for each in later.behind)
    later = replace(later, message=when + later.message, behind=behind)
    if earlier is None or not earlier.failed:
        return later
    return replace(earlier, behind=(*earlier.behind, *later.faults))


def _content(call: CallResult) -> object:
    return call.ran_on, call.violations, [(r.shape, r.dtype, r.tobytes()) for r in call.results]


def _identical(one: CallResult, other: CallResult) -> bool:
    """Whether their `_content` is equal, without the copies that it makes."""
    return one is other or (
        (one.ran_on, one.violations) == (other.ran_on, other.violations)
        and len(one.results) == len(other.results)
        and all(map(same_bits, one.results, other.results))
    )


def _behaviour(call: CallResult) -> str:
    if call.violations:
        return f"broke a rule: {call.violations[0].message}"
    finite = all(np.isfinite(result.astype(np.float64)).all() for result in call.results)
    return "returned numbers, with no error" if finite else "read outside the table, with no error"
