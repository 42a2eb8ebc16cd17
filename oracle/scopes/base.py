"""`ScopeRules`: what a scope means for the suite. The defaults suit a kernel that rotates data."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from ropespec.oracle.arguments import Inputs
from ropespec.oracle.cases import probes
from ropespec.oracle.cases.capabilities import Capabilities
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.conditions import Mode
from ropespec.oracle.cases.data import draw_data, draw_upstream, repeats_heads
from ropespec.oracle.cases.probes import Depth, Probe
from ropespec.oracle.cases.tokens import tokens_of
from ropespec.oracle.evaluate.arrays import Floats
from ropespec.oracle.references import Output
from ropespec.oracle.references.rotation import Rotated
from ropespec.oracle.scopes.steps import Result, Steps
from ropespec.spec.call.scopes import Scope
from ropespec.spec.call.signature import Signature
from ropespec.spec.call.strides import Strides
from ropespec.spec.rope import Rope


@dataclass(frozen=True)
class Fuzzing:
    """What a random call is drawn from. The simplest choices come first."""

    tokens: int = 140
    kv_heads: int = 9
    positions: tuple[str, ...] = ("scattered", "edges", "prefill")
    data: tuple[str, ...] = ("random", "basis", "tiny", "huge")


class ScopeRules:
    scope: ClassVar[Scope]

    # The calls that are made under other conditions: in a sequence, strided, and compiled.
    small: ClassVar[Probe] = probes.SMALL
    grouped: ClassVar[Probe] = replace(probes.SMALL, heads=4, kv_heads=2)
    sweep: ClassVar[Probe] = probes.EDGES
    # The modes that bear on this scope alone.
    modes: ClassVar[tuple[Mode, ...]] = ()
    # The data that may be given under autocast. Other mixes crash correct code.
    autocast_dtypes: ClassVar[tuple[str, ...]] = ("float32", "bfloat16")
    checks_gradients: ClassVar[bool] = True
    # Calls with gradients that this scope alone needs.
    gradient_probes: ClassVar[tuple[Probe, ...]] = ()
    # Calls that are large in the scope's own way, and so are made with narrow heads.
    large_probes: ClassVar[tuple[Probe, ...]] = ()
    # Whether calls with no tokens, or with very many, are tried.
    extreme_sizes: ClassVar[bool] = True
    fuzzing: ClassVar[Fuzzing] = Fuzzing()

    def probes(self, depth: Depth) -> Sequence[Probe]:
        """The ordinary ones, which differ in shape, positions and data."""
        return {"brief": probes.BRIEF, "broad": probes.BROAD, "full": probes.FULL}[depth]

    def switch_probes(self, rope: Rope) -> Sequence[Probe]:
        """Calls around the length at which the frequencies change, if they do."""
        switch = rope.scaling.switch_length(rope)
        return probes.around(switch, self.sweep) if switch else ()

    def admits(self, probe: Probe, signature: Signature) -> bool:
        return probe.data not in ("integers", "lopsided")

    def reach(self, rope: Rope, signature: Signature, probe: Probe) -> int | None:
        """The longest call that the scope allows, if it sets a limit."""
        return None

    def dtypes(self, signature: Signature, capabilities: Capabilities) -> tuple[str, ...]:
        return capabilities.dtypes

    def draw(self, case: Case) -> Inputs:
        signature, tokens = case.signature, tokens_of(case)
        inputs = Inputs(signature, case.rope, case.format, {}, tokens.positions, tokens.lengths)
        inputs = replace(inputs, grids=tokens.grids)
        data = {name: draw_data(case, inputs, name) for name in signature.unpacked}
        if case.probe.conditions.strides == Strides.EXPANDED:
            data = {name: each[:1].repeat(len(each), 0) for name, each in data.items()}
        return replace(inputs, data=data, repeated=repeats_heads(case))

    def result(self, name: str, steps: Steps[Result]) -> Result:
        return steps.rotate(name)

    def backward(
        self, case: Case, inputs: Inputs, outputs: Sequence[Output]
    ) -> tuple[dict[str, Floats], list[Output]]:
        """What is sent back into each result, and the gradient of each tensor of data."""
        upstream, gradients = {}, []
        for output in outputs:
            assert isinstance(output.reference, Rotated)
            sent = upstream[output.name] = draw_upstream(case, inputs, output.name)
            gradient = output.reference.gradient(sent)
            gradients.append(replace(output, name=f"{output.name}.grad", reference=gradient))
        return upstream, gradients

    def untested(self) -> Iterable[str]:
        """The part of RoPE that lies outside the scope."""
        return ()
