"""A mistake is correct RoPE with a step replaced. `simulation.py` runs the steps, in this order."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from sympy import Expr, Symbol

from ropespec.conformance.diagnosis.context import CallContext
from ropespec.conformance.diagnosis.estimate import Estimate, Table
from ropespec.conformance.diagnosis.stages import CodeStep, NormStep
from ropespec.oracle.evaluate.arrays import Floats, Integers
from ropespec.spec.call.scopes import SCOPES, Scope
from ropespec.spec.precision import Precision
from ropespec.spec.rope import Rope

Turn = Callable[[Floats, Table], Estimate]
Change = Callable[[CallContext, str, Floats], Floats]
Condition = Callable[[CallContext], bool]
Unrotated = Callable[[str], Estimate]  # the named data after its norm alone
Replacing = Callable[[CallContext, Unrotated, Mapping[str, Estimate]], Mapping[str, Estimate]]

# The scopes in which a mistake can be made.
Scopes = tuple[Scope, ...]
WITH_TOKENS = tuple(scope for scope in SCOPES if scope.has_tokens)
WITH_DATA = tuple(scope for scope in SCOPES if scope.has_data)
ROTATING = tuple(scope for scope in SCOPES if scope.returns_rotated)
FROM_PARAMETERS = tuple(scope for scope in SCOPES if scope.computes_table)
WITH_OWN_TABLE = tuple(scope for scope in WITH_DATA if scope.computes_table)

ROLES = {"q": "queries", "k": "keys"}


@dataclass(frozen=True, eq=False)
class Mistake:
    """Several may share an id: they are ways of making the same mistake."""

    id: str  # never reused
    summary: str
    fix: str
    scopes: Scopes = WITH_TOKENS
    when: Condition = lambda context: True  # in any other call the kernel is correct
    only: str | None = None  # the one of ROLES that it is made in
    backward_only: bool = False

    # The parameters that the kernel goes by.
    rope: Callable[[CallContext, Rope], Rope] | None = None
    # Symbols of the spec that it defines otherwise.
    formulas: Mapping[Symbol, Expr | float] = field(default_factory=dict)
    # Parameters of the spec that it has other numbers for.
    values: Callable[[CallContext], Mapping[Symbol, float]] | None = None
    # The length that it chooses the frequencies by, for the tensor with this name.
    length: Callable[[CallContext, str, int], int] | None = None
    frequencies: Callable[[CallContext, Floats], Floats] | None = None
    # The positions of the tensor with this name: [batch, token], after any leading axis.
    positions: Change | None = None
    # How positions or table rows, as [batch, 1, token, pair], line up with the named data.
    spread: Change | None = None
    # The angles, from positions and frequencies.
    angles: Callable[[CallContext, Floats, Floats], Floats] | None = None
    apart: bool = False  # a shift forms its two angles apart, and not from their difference
    # The cosines and sines that it finds in a whole cache, for these rows.
    lookup: Callable[[CallContext, Floats], list[Floats]] | None = None
    table: Callable[[CallContext, Table], Table] | None = None
    # Of a full table: for each channel of a pair, the channels whose cosine and sine it takes.
    sides: tuple[tuple[int, int], tuple[int, int]] | None = None
    form: str | None = None  # of the table that it returns
    load: Change | None = None
    turn: Callable[[CallContext, Turn, Floats, Table], Estimate] | None = None
    store: Callable[[CallContext, str, Estimate], Estimate] | None = None
    # The data's gradient, from the correct backward pass and the result's gradient.
    backward: Callable[[CallContext, Turn, Floats, Table], Estimate] | None = None
    turns_values: bool = False  # the values are rotated as the keys are
    # The converted weight with this name, from the correct conversion for any rope.
    permute: Callable[[CallContext, str, Callable[[Rope], Floats]], Floats] | None = None

    # The stages of a fused kernel, each for the data with this name. None leaves a norm out.
    norm: Callable[[CallContext, str, NormStep], NormStep | None] | None = None
    norms_values: bool = False
    quantise: Callable[[CallContext, str, CodeStep], CodeStep] | None = None
    # What goes to the cache, from what should.
    cached: Replacing | None = None
    returned: Replacing | None = None  # and what goes back to the caller
    # The slots that it writes to, as [batch, token]. -1 is none.
    slots: Callable[[CallContext, str, Integers], Integers] | None = None
    # The tokens of the whole sequences that it takes its data for.
    held: Callable[[CallContext], Integers] | None = None

    # Rounding that cannot be followed bit for bit: the profile that allows for it, and a mistake
    # that rounds so. Where a budget is taken, the first stands in for the second.
    precision: Callable[[CallContext, Precision], Precision] | None = None
    noise: "Mistake | None" = None
    # A wider budget fits any small error, so some failing result must also bear this mark.
    mark: Callable[[CallContext, Floats], bool] | None = None

    # Its results, where it leaves open something that each call's own results must settle.
    refitted: Callable[["Trial"], list[Estimate]] | None = None

    # Whether it rounds so coarsely that float32's own error may tip a value to the next one.
    coarse: bool = False
    # Whether it includes narrower mistakes, as one with a free parameter does, and yields to them.
    general: bool = False
    # For a number that is said to hold whatever the config says: another config, to confirm it on.
    varied: Callable[[Rope], Rope] | None = None

    @property
    def is_convention(self) -> bool:
        """Whether it is a choice that a declaration can make, and so perhaps no mistake."""
        return self.id.startswith(("convention.", "dialect."))

    @property
    def changes_the_map(self) -> bool:
        """Whether the results are another function of the data than a rotation is."""
        return bool(self.load or self.turn or self.store or self.turns_values)

    def occurs_in(self, context: CallContext) -> bool:
        has_role = self.only is None or self.only in context.signature.unpacked
        return has_role and context.signature.scope in self.scopes and self.when(context)


@dataclass(frozen=True)
class Trial:
    """One call, what the kernel returned, and what it would have with some further mistakes."""

    context: CallContext
    got: Sequence[Floats]
    estimates: Callable[..., list[Estimate]]


@dataclass(frozen=True)
class Clues(Trial):
    """What one failing call shows, for a family to take its parameter from."""

    pair_of_channel: Integers  # of the first result, or -1
    wrong: Mapping[str, NDArray[np.bool_]]  # for each result, the elements that are unexplained
    # The squared distance between the kernel's results and those of a mistake.
    distance: Callable[[Mistake], float]


@dataclass(frozen=True, eq=False)
class Family:
    """A mistake with a free parameter."""

    member: Callable[[Any], Mistake]
    example: Any  # a value of the parameter
    # How to find it: by least squares, as a positive real or an integer, or straight from clues.
    fit: Literal["real", "integer"] | Callable[[Clues], Iterable[Any]]
    start: Callable[[CallContext], float] = lambda context: (
        1.0
    )  # the value at which nothing is wrong


def defining(
    id: str, summary: str, fix: str, when: Condition | None, formulas: dict[Any, Any]
) -> Mistake:
    """A mistake that is a wrong formula for some of the spec's symbols."""
    return Mistake(id, summary, fix, FROM_PARAMETERS, when or (lambda _: True), formulas=formulas)


def moving(
    id: str, summary: str, fix: str, change: Change, when: Condition | None = None
) -> Mistake:
    """A mistake that changes the positions, where the kernel is told of them."""

    def applies(context: CallContext) -> bool:
        return context.has_positions and (when is None or when(context))

    return Mistake(id, summary, fix, when=applies, positions=change)


@cache  # mistakes are compared by identity
def only_in(role: str, mistake: Mistake) -> Mistake:
    return replace(mistake, summary=f"in the {ROLES[role]} alone, {mistake.summary}", only=role)


@cache
def only_backward(mistake: Mistake) -> Mistake:
    """It yields to a mistake that the catalogue has for the backward pass itself."""
    return replace(
        mistake,
        summary=f"in the backward pass alone, {mistake.summary}",
        fix="save the table of the forward pass, or all that it is made from, for the backward",
        backward_only=True,
        general=True,
    )


def rounding(**steps: Any) -> Mistake:
    """The `noise` of another mistake."""
    return Mistake("", "", "", **steps)


def scaled_by(*rope_types: str) -> Condition:
    return lambda context: context.rope.scaling.rope_type in rope_types


def is_partial(context: CallContext) -> bool:
    return context.rope.rotary_dim < context.rope.head_dim
