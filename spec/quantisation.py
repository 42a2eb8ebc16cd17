"""Results that are stored in 8 bits, by a scale that the kernel is handed or computes."""

from dataclasses import dataclass

from sympy import Eq, Expr

from ropespec.spec.clause import Clause
from ropespec.spec.notation import binade, either, greatest, least, max_channels, real, size
from ropespec.spec.qk_norm import z
from ropespec.spec.validation import flag, number, one_of, settle, whole

code_scale = real("code_scale", "the value that a code of 1 stands for, above 0")
code_limit = real("code_limit", "the largest code: the format's largest number, unless declared")
amax_floor = real("amax_floor", "the least magnitude that a computed scale is fitted to, above 0")

quotient = real("quotient", "the value in units of the scale")
saturated = real("saturated", "the quotient, brought inside the range of the codes")
amax = real("amax", "the largest magnitude among the channels that share a scale")


def saturate(term: Expr) -> Expr:
    return least(code_limit, greatest(-code_limit, term))


def fitted(magnitude: Expr, floor: Expr = amax_floor) -> Expr:
    """The scale that gives this magnitude the largest code."""
    return greatest(magnitude, floor) / code_limit


def power_above(term: Expr) -> Expr:
    """The least power of two that is not below a positive term."""
    return either(Eq(binade(term), term, evaluate=False), term, 2 * binade(term))


QUANTISED = Clause(
    "quantised",
    "What is stored is the code nearest to the value over its scale. A value past the range gets "
    "the largest code of its sign, and never an infinity or a NaN.",
    {quotient: z / code_scale, saturated: saturate(quotient)},
)

DYNAMIC_SCALE = Clause(
    "quantised.dynamic",
    "A computed scale gives the largest code to the largest magnitude of a token, a head or a "
    "group of channels. A floor keeps it above 0.",
    {amax: max_channels(size(z)), code_scale: fitted(amax)},
)

POWER_OF_TWO = Clause(
    "quantised.power-of-two",
    "The computed scale is rounded up to a power of two, so that an exponent alone can store it.",
    {code_scale: power_above(fitted(amax))},
)

SCALE_GROUPS = ("token", "head")


@dataclass(frozen=True)
class DynamicScale:
    """A scale that the kernel computes: for each token, each head, or each so many channels."""

    group: str | int = "head"
    floor: float | None = None  # under amax, where it is declared
    power_of_two: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.group, str):
            one_of("scale group", self.group, SCALE_GROUPS)
        else:
            settle(self, group=whole("scale group", self.group))
        if self.floor is not None:
            settle(self, floor=number("the scale's floor", self.floor, low=1e-30))
        flag("power_of_two", self.power_of_two)

    @property
    def clauses(self) -> tuple[Clause, ...]:
        return (DYNAMIC_SCALE, POWER_OF_TWO) if self.power_of_two else (DYNAMIC_SCALE,)
