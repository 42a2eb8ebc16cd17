"""The permute scope: the kernel converts projection weights from one pairing to the other."""

from collections.abc import Iterable, Sequence

from ropespec.oracle.arguments import Inputs
from ropespec.oracle.cases import draws
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.probes import Depth, Probe
from ropespec.oracle.geometry import to_canonical
from ropespec.oracle.rounding import round_to
from ropespec.oracle.scopes.base import ScopeRules
from ropespec.oracle.scopes.steps import Result, Steps
from ropespec.spec.call.invocation import Sizes
from ropespec.spec.call.scopes import PERMUTE

# `tokens` is the weights' other axis, the model's hidden width.
_PROBES = tuple(
    Probe(f"heads-{heads}-{kv_heads}", purpose, 1, 5, heads, kv_heads, "prefill")
    for heads, kv_heads, purpose in (
        (2, 2, "a permutation that runs the wrong way"),
        (8, 2, "the group size taken for the number of key heads"),
        (6, 3, "keys permuted with the queries' head count"),
        (3, 1, "a single key head"),
    )
)


class PermuteRules(ScopeRules):
    scope = PERMUTE
    large_probes = tuple(
        Probe(name, purpose, 1, hidden, heads, 8, "prefill", one_dtype=True, many_heads=True)
        for name, purpose, hidden, heads in (
            ("hidden-size", "columns past the first block", 16_390, 8),
            ("most-heads", "heads past the first block", 5, 128),
        )
    )

    def probes(self, depth: Depth) -> Sequence[Probe]:
        return _PROBES

    def draw(self, case: Case) -> Inputs:
        probe, weights = case.probe, {}
        call = case.invocation(Sizes(1, probe.tokens, probe.heads, probe.kv_heads))
        for name, operand in call.operands().items():
            drawn = round_to(draws.uniform(f"{case.id}/{name}", operand.shape), case.format)
            weights[name] = to_canonical(drawn, case.signature.axes_of(name))
        return Inputs(case.signature, case.rope, case.format, weights)

    def result(self, name: str, steps: Steps[Result]) -> Result:
        return steps.permute(name)

    def untested(self) -> Iterable[str]:
        return ["the rotation (the kernel only converts weights)"]
