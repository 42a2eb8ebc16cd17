"""`Candidate`: one guess at how to call a subject, and the judge's answer for each convention."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import product

import numpy as np

from ropespec.conformance.detect.adapter import Adapter, Options
from ropespec.conformance.detect.bench import Bench, Refused, Results, Setup
from ropespec.conformance.judge import judge, misfit
from ropespec.conformance.kernel import Kernel
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.probes import Probe
from ropespec.oracle.geometry import from_canonical
from ropespec.oracle.vector import Vector, vector_of
from ropespec.spec.call.scopes import Scope
from ropespec.spec.channels import TABLE_FORMS
from ropespec.spec.precision import FORMATS, PROFILES
from ropespec.spec.rope import CONVENTIONS, Rope
from ropespec.spec.validation import InputError

# While searching, only the convention is in question: these options forgive all else.
LENIENT = {"inplace": True, "precision": list(PROFILES)[-1]}
# No two axes have one size, and positions stay within any cache and any scaling's first range.
SHORT = Probe("detect", "", batch=2, tokens=7, heads=3, kv_heads=3, positions="scattered", reach=60)

_vector_of = lru_cache(maxsize=128)(vector_of)  # many candidates differ only in their adapter


@dataclass(frozen=True, eq=False)
class Candidate:
    bench: Bench
    adapter: Adapter
    options: Options  # those that decide how it is called
    dtype: str

    @cached_property
    def kernel(self) -> Kernel:
        return self.adapter.kernel(self.options | LENIENT)

    @property
    def scope(self) -> Scope:
        return self.kernel.signature.scope

    def vector(self, rope: Rope, reach: int = SHORT.reach) -> Vector:
        signature, probe = self.kernel.signature, replace(SHORT, reach=reach)
        if self.adapter.wiring.from_zero or signature.from_zero:
            probe = replace(probe, batch=1, positions="prefill", tokens=min(reach, 4099))
            probe = replace(probe, heads=1, kv_heads=1) if reach > SHORT.reach else probe
        return _vector_of(Case(signature, "detect", rope, probe, self.dtype, ""))

    def run(self, vector: Vector) -> Results:
        return self.bench.call(Setup.of(self.adapter, self.options | LENIENT), vector)

    def attempt(self, rope: Rope, reach: int = SHORT.reach) -> "Attempt":
        vector = self.vector(rope, reach)
        results = self.run(vector)
        for output, result in zip(vector.outputs, results, strict=True):
            if wrong := misfit(output, result, any_dtype=True):
                raise Refused(wrong.message)
        return Attempt(self, vector, results)

    def in_its_own_dtype(self, rope: Rope) -> "Candidate":
        """A kernel that returns a table is handed no data, and so chooses the dtype itself."""
        if not self.scope.returns_table:
            return self
        dtype = self.attempt(rope).results[0].dtype.name
        if dtype == self.dtype or dtype not in FORMATS:
            return self
        return replace(self, options=self.options | {"table_dtype": dtype}, dtype=dtype)

    def conventions(self, rope: Rope) -> Iterator[Rope]:
        """The rope under each convention that can show in this scope, the defaults first."""
        names = [] if self.scope.returns_table else ["direction", "output", "pairing"]
        if names and rope.rotary_dim < rope.head_dim:
            names.append("window")
        for choices in product(*(CONVENTIONS[name] for name in names)):
            chosen: Options = dict(zip(names, choices, strict=True))
            moved = chosen.get("output", "same") != "same"
            # Scores do not depend on the order of the output.
            shows = self.scope.returns_rotated and "output" in self.scope.options
            shows &= not self.kernel.signature.full_table
            if not moved or (chosen["pairing"] == "interleaved" and shows):
                yield replace(rope, **chosen)


@dataclass(frozen=True, eq=False)
class Attempt:
    """What a candidate returned, when it was expected to follow one rope."""

    candidate: Candidate
    vector: Vector
    results: Results

    @property
    def rope(self) -> Rope:
        return self.vector.case.rope

    @cached_property
    def error(self) -> float:
        """The largest error of the output that is nearest to its reference."""
        return min(
            float(np.nan_to_num(np.abs(result.astype(np.float64) - expected), nan=np.inf).max())
            for output, result in zip(self.vector.outputs, self.results, strict=True)
            for expected in [from_canonical(output.reference.value, output.axes)]
        )

    @cached_property
    def confirmed(self) -> bool:
        # Data is at most 1, so no budget comes near this error. It spares the judge most guesses.
        if self.error > 0.5:
            return False
        precision = self.candidate.kernel.precision
        return judge("detect", self.vector.outputs, self.results, precision).status == "pass"


def candidates_for(
    bench: Bench, adapters: Sequence[Adapter], dtype: str, options: Options
) -> Iterator[Candidate]:
    for adapter in adapters:
        given = {**options, "layout": adapter.layout, "shared_table": adapter.wiring.shared}
        try:
            signature = adapter.kernel(given | LENIENT).signature
        except InputError:  # these inputs do not go together, or not in this layout
            continue
        if signature.scope.returns_table:
            given["table_dtype"] = dtype
        formed = signature.scope.returns_table or signature.takes("cos", "angles")
        forms = [options["table"]] if "table" in options else TABLE_FORMS
        for form in forms if formed else ["compact"]:
            yield Candidate(bench, adapter, given | {"table": form}, dtype)
