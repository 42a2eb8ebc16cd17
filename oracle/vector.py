"""`Vector`: a case's inputs, and the results that a kernel should give for them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from ropespec.oracle.arguments import Arguments, Inputs, encode
from ropespec.oracle.cases.case import Case
from ropespec.oracle.evaluate.arrays import Floats
from ropespec.oracle.references import Output
from ropespec.oracle.scopes import rules_for
from ropespec.oracle.scopes.steps import ExactSteps
from ropespec.oracle.stages import draw
from ropespec.oracle.stages.results import fused_backward, fused_outputs, trained_weights
from ropespec.spec.budget.nearest import NEAREST
from ropespec.spec.budget.rounding import EXACT
from ropespec.spec.call.invocation import Invocation
from ropespec.spec.clause import Clause

# Data for which more is known of the result than the usual budget says.
_TIGHTER = {"integers": (EXACT,), "lopsided": (NEAREST,)}


@dataclass(frozen=True)
class Vector:
    case: Case
    inputs: Inputs
    outputs: tuple[Output, ...]
    # For a case with gradients: what is sent back into each output, and what should come out.
    upstream: Mapping[str, Floats] = field(default_factory=dict)
    gradients: tuple[Output, ...] = ()

    @property
    def trained(self) -> tuple[str, ...]:
        """The arguments that ask for a gradient, if any is sent back."""
        frozen = self.case.probe.conditions.frozen
        data = (name for name in self.case.signature.data if name not in frozen)
        return (*data, *trained_weights(self.case, self.inputs))

    @cached_property
    def invocation(self) -> Invocation[int]:
        probe = self.case.probe
        invocation = self.case.invocation(self.inputs.sizes(probe.heads, probe.kv_heads))
        return replace(invocation, numbers=self.inputs.numbers)

    @cached_property
    def arguments(self) -> Arguments:
        probe = self.case.probe
        arguments = encode(self.inputs, probe.conditions.index_dtype)
        if stray := probe.conditions.stray:
            arguments["positions"].flat[-1] = -1 if stray == "before" else probe.reach
        return arguments


def vector_of(case: Case) -> Vector:
    signature, inputs = case.signature, draw(case)
    outputs = outputs_of(inputs, _TIGHTER.get(case.probe.data, ()))
    if not case.probe.conditions.gradient:
        return Vector(case, inputs, outputs)
    if signature.stages:
        upstream, gradients = fused_backward(case, inputs, outputs)
    else:
        upstream, of_data = rules_for(signature).backward(case, inputs, outputs)
        gradients = dict(zip(signature.data, of_data, strict=True))
    data = (name for name in signature.unpacked if name not in case.probe.conditions.frozen)
    wanted = tuple(gradients[name] for name in (*data, *trained_weights(case, inputs)))
    return Vector(case, inputs, outputs, upstream, wanted)


def outputs_of(inputs: Inputs, extra: tuple[Clause, ...] = ()) -> tuple[Output, ...]:
    """What the spec makes of any inputs, such as those decoded from a recorded call."""
    signature, steps = inputs.signature, ExactSteps(inputs, extra)
    if signature.stages:
        return fused_outputs(steps)
    rules, positions = rules_for(signature), inputs.positions.get("positions")
    return tuple(
        Output(name, signature.axes_of(name), rules.result(name, steps), positions)
        for name in signature.results
    )
