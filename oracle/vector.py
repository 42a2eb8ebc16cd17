"""`Vector`: a case's inputs, and the results that a kernel should give for them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ropespec.oracle.arguments import Arguments, Inputs, encode
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.data import draw_data
from ropespec.oracle.evaluate.arrays import Floats
from ropespec.oracle.references import Output
from ropespec.oracle.references.rotation import Gradient, Rotated
from ropespec.oracle.scopes import rules_for
from ropespec.oracle.scopes.steps import ExactSteps
from ropespec.spec.budget.rounding import EXACT
from ropespec.spec.call.invocation import Invocation
from ropespec.spec.call.strides import Strides
from ropespec.spec.clause import Clause


@dataclass(frozen=True)
class Vector:
    case: Case
    inputs: Inputs
    outputs: tuple[Output, ...]
    # For a case with gradients: what is sent back into each output, and what should come out.
    upstream: Mapping[str, Floats] = field(default_factory=dict)
    gradients: tuple[Output, ...] = ()

    @cached_property
    def invocation(self) -> Invocation[int]:
        probe = self.case.probe
        return self.case.invocation(self.inputs.sizes(probe.heads, probe.kv_heads))

    @cached_property
    def arguments(self) -> Arguments:
        probe = self.case.probe
        arguments = encode(self.inputs, probe.conditions.index_dtype)
        if stray := probe.conditions.stray:
            arguments["positions"].flat[-1] = -1 if stray == "before" else probe.reach
        return arguments


def vector_of(case: Case) -> Vector:
    inputs = rules_for(case.signature).draw(case)
    exact = (EXACT,) if case.probe.data == "integers" else ()
    vector = Vector(case, inputs, outputs_of(inputs, exact))
    return _with_gradients(vector) if case.probe.conditions.gradient else vector


def outputs_of(inputs: Inputs, extra: tuple[Clause, ...] = ()) -> tuple[Output, ...]:
    """What the spec makes of any inputs, such as those decoded from a recorded call."""
    signature, steps = inputs.signature, ExactSteps(inputs, extra)
    rules, positions = rules_for(signature), inputs.positions.get("positions")
    return tuple(
        Output(name, signature.axes_of(name), rules.result(name, steps), positions)
        for name in signature.results
    )


def _with_gradients(vector: Vector) -> Vector:
    case, upstream, gradients = vector.case, {}, []
    for output in vector.outputs:
        assert isinstance(output.reference, Rotated)
        sent = draw_data(case, vector.inputs, output.name, "upstream")
        if case.probe.conditions.gradient == Strides.BROADCAST:
            sent = np.ones_like(sent)
        upstream[output.name] = sent
        gradient = Gradient.of(output.reference, sent)
        gradients.append(replace(output, name=f"{output.name}.grad", reference=gradient))
    return replace(vector, upstream=upstream, gradients=tuple(gradients))
