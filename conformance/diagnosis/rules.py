"""Names failures that are a broken rule or a crash, from the findings alone."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ropespec.conformance.diagnosis.catalogue import CONTRACT_MISTAKES
from ropespec.conformance.diagnosis.catalogue.cache import DIVIDE_SLOT, SKIP_PADDING
from ropespec.conformance.diagnosis.sampling import facets
from ropespec.conformance.finding import Finding
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.conditions import Mode
from ropespec.oracle.stages import stage_features
from ropespec.spec.call.parameters import CACHES, INDICES, TABLES
from ropespec.spec.call.strides import SPREAD
from ropespec.spec.storage.memory import BOUNDS, GRID, OVERFLOW, RACE

Run = Sequence[tuple[Case, Finding]]


@dataclass(frozen=True)
class Name:
    id: str
    summary: str
    fix: str


# A backend watches the kernel's own accesses, so these need no reproducing.
_WATCHED = {
    BOUNDS.id: Name(
        "out-of-bounds",
        "the kernel reads or writes outside a tensor",
        "check the sizes, strides and indices that the address is made of; if they are right, "
        "mask the lanes past the end, also where the value is never used",
    ),
    OVERFLOW.id: Name(
        "int32-overflow",
        "an offset is computed in 32 bits, and overflows",
        "widen the index to 64 bits before multiplying it by a stride",
    ),
    RACE.id: Name(
        "race-or-aliasing.race",
        "the result depends on the order in which threads or programs run",
        "let one thread own both channels of a pair, or put a barrier between reads and writes",
    ),
    GRID.id: Name(
        "grid-limit",
        "the launch is larger than a GPU allows",
        "put the long axis on the grid's first dimension, or loop over it",
    ),
}
_FAR = replace(_WATCHED[OVERFLOW.id], summary="only data that spans 2^31 elements or more fails")
_COMPILED = Name(
    "compiler-miscompile",
    "the results are wrong under torch.compile, and right without it",
    "rewrite the step that the compiler changes, or keep it out with torch.compiler.disable",
)
_BIASED = Name(
    "rotation-precision-and-dtype.biased",
    "only results that should round back to their input are wrong, as when a store truncates",
    "round to nearest when you convert to 16 bits, and do not drop the low bits",
)
_STRIDED_INDICES = Name(
    "strides.positions-or-table",
    "only calls with strided positions or tables fail",
    "take their strides too, or make them contiguous in the wrapper, or declare `contiguous`",
)
_INTERLEAVED = Name(
    "backward.shared-state",
    "gradients are wrong only if another forward pass comes before the backward pass",
    "save the table or the positions in autograd's context, and not in the module or a global",
)
_SERVING = Name(
    "eval-path",
    "only calls in eval mode, or with gradients off, fail",
    "compare the path that inference takes with the one that training takes",
)
_SHORT_TABLE = Name(
    "out-of-range-input.short-table",
    "an index is out of range, and only in the calls with the largest positions",
    "size the table by the largest position that it must serve, and not by the number of tokens "
    "or the original context; or compute the angles",
)
_OF_INDEXING = re.compile("IndexError|out of (bounds|range)")

_CACHE_STRIDES = Name(
    "cache-write.strides",
    "only calls with a strided cache fail",
    "address each cache by its own strides, or name the caches in `contiguous`",
)
_SHARED_STRIDES = replace(
    _CACHE_STRIDES,
    summary="only calls in which the caches of K and V have different strides fail",
    fix="pass v_cache's strides too, and do not use those of k_cache for it",
)
_FAR_CACHE = replace(_FAR, summary="only a cache that spans 2^31 elements or more fails")
_PACKED_STRIDES = Name(
    "strides.ignored",
    "only calls in which the rows of qkv are further apart than their width fail",
    'take the row stride from the tensor, or declare contiguous=("qkv",)',
)


def _has_strided_cache(case: Case) -> bool:
    return any(map(case.probe.conditions.is_strided, case.signature.among(CACHES)))


def _has_unlike_caches(case: Case) -> bool:
    return len(set(map(case.probe.conditions.strides_of, case.signature.among(CACHES)))) > 1


def _has_far_cache(case: Case) -> bool:
    return case.probe.conditions.strides_of("k_cache") in SPREAD


def _has_strided_qkv(case: Case) -> bool:
    return case.signature.takes("qkv") and case.probe.conditions.is_strided("qkv")


def _chooses(feature: str, test: Callable[[Any], bool]) -> Callable[[Case], bool]:
    return lambda case: any(
        each.name == feature and test(each.of(case)) for each in stage_features(case.signature)
    )


# A stray access is a symptom. The kind of call that it is confined to points to the cause, and a
# mask would mend none of these.
_BEHIND_AN_ACCESS: tuple[tuple[str, Callable[[Case], bool], str], ...] = (
    ("a slot is -1", _chooses("padding", lambda kind: kind != "none"), SKIP_PADDING),
    ("the caches' strides differ", _has_unlike_caches, _SHARED_STRIDES.fix),
    ("a cache is strided", _has_strided_cache, _CACHE_STRIDES.fix),
    ("a block has other than 16 slots", _chooses("block", lambda size: size != 16), DIVIDE_SLOT),
    (
        "only part of the head rotates",
        lambda case: case.rope.rotary_dim < case.rope.head_dim,
        "take the rotated width from the table or from rotary_dim, and not from the head",
    ),
    (
        "k has fewer heads than q",
        lambda case: "k" in case.signature.unpacked and case.heads_of("k") < case.heads_of("q"),
        "go by each tensor's own number of heads, and its own strides",
    ),
)


def _with_cause(name: Name, cases: list[Case], run: Run) -> Name:
    """If the cases are all of one kind, nearly all of that kind fail, and others pass."""
    passed = [case for case, finding in run if finding.status == "pass" and finding.elements]
    for words, here, fix in _BEHIND_AN_ACCESS:
        spared = sum(map(here, passed))
        if all(map(here, cases)) and 8 * spared < len(cases) and spared < len(passed):
            return Name(name.id, f"{name.summary}, but only where {words}", fix)
    return name


def _only_here(run: Run, here: Callable[[Case], bool], controls: tuple[str, ...]) -> list[Case]:
    """The failures, if all are such calls, and a probe passes that differs in nothing else."""
    failed = [case for case, finding in run if finding.failed]
    controlled = any(f.status == "pass" and case.probe.name in controls for case, f in run)
    return failed if controlled and all(map(here, failed)) else []


def _confined(run: Run) -> list[tuple[Name, list[Case]]]:
    # Raising is not miscompiling: the machine may only lack a compiler.
    returned = [(case, finding) for case, finding in run if finding.status != "crash"]
    compiled = _only_here(
        returned, lambda c: c.probe.conditions.mode == Mode.COMPILED, ("edges", "gaps")
    )
    far = _only_here(run, lambda c: c.probe.conditions.strides in SPREAD, ("sliced",))
    plain = ("prefill", "gaps")
    found = [
        (_COMPILED, compiled),
        (_FAR, far),
        (_BIASED, _only_here(returned, lambda c: c.probe.data == "lopsided", plain)),
        (_INTERLEAVED, _only_here(run, lambda c: c.between is not None, ("gradient",))),
        (_STRIDED_INDICES, _whenever(run, _has_strided_indices)),
        (_FAR_CACHE, _only_here(run, _has_far_cache, ("cache-alternate",))),
        (_SHARED_STRIDES, _only_here(run, _has_unlike_caches, ("cache-alternate",))),
        (_CACHE_STRIDES, _whenever(run, _has_strided_cache)),
        (_PACKED_STRIDES, _whenever(run, _has_strided_qkv)),
        (_SERVING, _whenever(run, _is_serving)),
    ]
    return [each for each in found if each[1]][:1]


def _whenever(run: Run, here: Callable[[Case], bool]) -> list[Case]:
    """Mixed cases differ in many things at once, so most of those that are alike must fail."""
    failed = _only_here(run, here, ("prefill", "gaps"))
    alike = [case for case, finding in run if here(case) and finding.judged]
    return failed if len(failed) > 1 and 2 * len(failed) >= len(alike) else []


def _has_strided_indices(case: Case) -> bool:
    return any(map(case.probe.conditions.is_strided, case.signature.among((*INDICES, *TABLES))))


def _is_serving(case: Case) -> bool:
    return case.probe.conditions.mode in (Mode.EVAL, Mode.INFERENCE)


def named_by_rule(run: Run) -> Iterator[tuple[Name, list[Case]]]:
    """No case is given twice."""
    left = {}
    watched: dict[str, list[Case]] = {}
    for case, finding in run:
        if finding.failed and finding.violation and finding.violation.clause in _WATCHED:
            watched.setdefault(finding.violation.clause, []).append(case)
        elif finding.failed:
            left[case.id] = finding
    for clause, cases in watched.items():
        name = _WATCHED[clause]
        yield _with_cause(name, cases, run) if clause in (BOUNDS.id, RACE.id) else name, cases

    for name, cases in _confined([(c, f) for c, f in run if c.id in left or not f.failed]):
        for case in cases:
            del left[case.id]
        yield name, cases

    for mistake in CONTRACT_MISTAKES:
        shown = [(c, f) for c, f in run if c.id in left and mistake.shows_as(f.detail)]
        expected = {case.id for case, _ in run if mistake.occurs_in(case)}
        # The same error in a call that the mistake leaves alone has some other cause.
        elsewhere = {error_of(finding) for case, finding in shown if case.id not in expected}
        cases = [c for c, f in shown if c.id in expected and error_of(f) not in elsewhere]
        # A call that returned, rightly or wrongly, shows that it does not crash the kernel.
        spared = ("pass",) if mistake.is_distinctive else ("pass", "fail")
        contradicted = mistake.always and any(
            finding.status in spared and case.id in expected for case, finding in run
        )
        # A bare crash says what it is about only beside calls that do not crash.
        contrasted = mistake.is_distinctive or any(
            finding.status != "crash" and case.id not in expected for case, finding in run
        )
        if cases and contrasted and not contradicted:
            for case in cases:
                del left[case.id]
            yield Name(mistake.id, mistake.summary, mistake.fix), cases

    if cases := _past_the_table([(c, f) for c, f in run if c.id in left or not f.failed]):
        yield _SHORT_TABLE, cases


def _past_the_table(run: Run) -> list[Case]:
    """Errors of indexing, if in each setting they reach further than any call that returned."""
    returned: dict[tuple[str, ...], int] = {}
    raised: list[tuple[Case, int]] = []
    for case, finding in run:
        if not finding.traits or not case.signature.scope.computes_table:
            continue
        if finding.status == "crash" and _OF_INDEXING.search(str(finding.error)):
            raised.append((case, finding.traits.reach))
        elif finding.elements and finding.status != "crash":
            setting = facets(case)[0]
            returned[setting] = max(returned.get(setting, 0), finding.traits.reach)
    contrasted = {case.probe.name for case, _ in raised if facets(case)[0] in returned}
    further = all(reach > returned.get(facets(case)[0], 0) for case, reach in raised)
    return [case for case, _ in raised] if further and len(contrasted) > 1 else []


def error_of(finding: Finding) -> str:
    """What failures of one kind have in common: the rule, or the exception and its line."""
    if finding.violation:
        return finding.violation.clause
    return f"{finding.error.kind} {finding.error.place}" if finding.error else ""
