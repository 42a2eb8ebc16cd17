"""Which cases of a stored set a declared kernel is held to, and what that leaves untested."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ropespec.conformance.finding import Finding
from ropespec.conformance.harness.caller import Caller
from ropespec.conformance.harness.case import run_vector
from ropespec.conformance.kernel import Kernel
from ropespec.conformance.stored.adapt import Adaptation, UnfitError
from ropespec.conformance.stored.fused import fused_vector
from ropespec.conformance.stored.recorded import graded
from ropespec.oracle.cases.axes import axes_name
from ropespec.oracle.cases.case import Case
from ropespec.oracle.golden.entry import ManifestEntry
from ropespec.oracle.golden.manifest import VectorSet, open_set
from ropespec.oracle.scopes import rules_for
from ropespec.oracle.suite.limiting import within
from ropespec.oracle.suite.selection import settings_for
from ropespec.oracle.vector import Vector
from ropespec.spec.call.scopes import Scope
from ropespec.spec.precision import PROFILES, Precision
from ropespec.spec.rope import Rope

NOT_IN_FILES = "strides, gradients, autocast and sequences of calls, which no file can hold"


@dataclass(frozen=True)
class StoredPlan:
    kernel: Kernel
    stored: VectorSet
    cases: tuple[ManifestEntry, ...]
    notes: tuple[str, ...]
    not_tested: tuple[str, ...]

    def run(self, case: ManifestEntry) -> Finding:
        precision = self.stored.precision
        caller = Caller(replace(self.kernel, precision=precision))
        return graded(run_vector(caller, _vector(self.kernel, self.stored, case)), case, precision)


def stored_plan(kernel: Kernel, directory: str | os.PathLike[str]) -> StoredPlan:
    """Raises if any file is damaged, even one that this kernel has no use for."""
    stored = open_set(directory)
    cases, unfit = [], Counter[str]()
    for entry in stored.entries:
        stored.content(entry)
        try:
            _vector(kernel, stored, entry)
        except UnfitError as reason:
            unfit[str(reason)] += 1
        else:
            cases.append(entry)
    reasons = ", ".join(f"{count} with {reason}" for reason, count in unfit.most_common())
    gaps = [f"{unfit.total()} of the stored cases ({reasons})"] if unfit else []
    if _looser(stored.precision, kernel.precision):
        gaps.insert(0, f"the declared profile, {kernel.precision.name}, which is tighter")
    notes = (held_to(stored),)
    return StoredPlan(kernel, stored, tuple(cases), notes, (NOT_IN_FILES, *gaps))


def held_to(stored: VectorSet) -> str:
    return (
        f"held to stored vectors, version {stored.version}, whose budgets are those of "
        f"{stored.precision.name}: no other profile was tried"
    )


def _vector(kernel: Kernel, stored: VectorSet, entry: ManifestEntry) -> Vector:
    scope = kernel.signature.scope
    if entry.case.signature.scope is not scope:
        raise UnfitError("another scope")
    if bool(entry.fused) != bool(kernel.signature.stages):
        raise UnfitError("other stages")
    if entry.pairing != kernel.capabilities.pairing and not scope.returns_table:
        raise UnfitError("the other pairing")
    case = replace(entry.case, signature=kernel.signature, rope=_kernels_rope(kernel, entry))
    if reason := next(_unclaimed(kernel, stored.precision, entry.case, case), None):
        raise UnfitError(reason)
    if entry.fused:
        return fused_vector(entry, stored.checked(entry), kernel.signature)
    return Adaptation(entry, stored.checked(entry), case).vector()


def _kernels_rope(kernel: Kernel, entry: ManifestEntry) -> Rope:
    """The stored rope under the kernel's conventions, where those make no difference to it."""
    stored = entry.case.rope
    rope = replace(stored, **kernel.capabilities.conventions)  # type: ignore[arg-type]
    scope = kernel.signature.scope
    rotates = not scope.returns_table
    for name, matters in {
        "window": rotates and rope.rotary_dim < rope.head_dim,
        "direction": rotates,
        "output": rotates,
    }.items():
        if matters and getattr(rope, name) != getattr(stored, name):
            raise UnfitError(f"another {name}")
    if scope.computes_table and not _reads_alike(rope, entry):
        raise UnfitError("another dialect")
    return rope


def _reads_alike(rope: Rope, entry: ManifestEntry) -> bool:
    """By the clauses that were stored, since a dialect follows its engine to a new release."""
    dialects = rope.scaling.dialects
    stored = {each.id for clauses in dialects.values() for each in clauses} & entry.clauses.keys()
    return stored == {each.id for each in dialects.get(rope.dialect, ())}


def _unclaimed(kernel: Kernel, precision: Precision, stored: Case, case: Case) -> Iterator[str]:
    signature, capabilities, rope = kernel.signature, kernel.capabilities, case.rope
    if kernel.model:  # it is built for these parameters, whatever else it claims
        own = (setting.rope for setting in settings_for(signature, capabilities, kernel.model))
        if _parameters(rope, signature.scope) not in (_parameters(r, signature.scope) for r in own):
            yield "parameters other than its model's"
    else:
        axes = axes_name(rope.axes) if rope.axes else None
        if (axes, bool(rope.xpos), rope.alibi) != (
            capabilities.axes,
            capabilities.xpos,
            capabilities.alibi,
        ):
            yield "another variant"
        if rope.scaling.rope_type not in capabilities.scalings and signature.scope.computes_table:
            yield "an unclaimed scaling"
        if rope.rotary_dim < rope.head_dim and not capabilities.partial:
            yield "partial rotary"
    if (
        stored.signature.real_positions > signature.real_positions
        or (
            stored.signature.data == ("q", "k")
            and stored.signature.shared_key != signature.shared_key
        )
        or len(stored.signature.data) > len(signature.data)
    ):
        yield "another variant"
    served = within(case, replace(capabilities.limits(signature), contiguous=frozenset()))
    if served is None or served.probe != case.probe:
        yield "a call past its limits"
    if case.dtype not in rules_for(signature).dtypes(signature, capabilities):
        yield "an unclaimed dtype"
    if signature.scope.given_table and (
        signature.takes("angles") != stored.signature.takes("angles")
        or not signature.table_format(case.dtype).holds(stored.signature.table_format(case.dtype))
    ):
        yield "a table that it cannot take"
    declared = kernel.precision
    if _looser(declared, precision) and declared.formats(case.format) != precision.formats(
        case.format
    ):
        yield f"budgets tighter than its own: generate with --precision {declared.name}"


def _parameters(rope: Rope, scope: Scope) -> object:
    shape = rope.head_dim, rope.rotary_dim, rope.axes
    return (shape, rope.clauses(), rope.values()) if scope.computes_table else shape


def _looser(one: Precision, other: Precision) -> bool:
    names = list(PROFILES)
    return names.index(one.name) > names.index(other.name)
