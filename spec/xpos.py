"""xPos (Sun et al., 2022): queries shrink with position and keys grow, so scores decay."""

from dataclasses import dataclass

from sympy import Rational, log

from ropespec.spec.budget.angle import k_div, k_exponent, k_pow
from ropespec.spec.budget.rounding import kappa_z, n_amp
from ropespec.spec.clause import Clause, Values
from ropespec.spec.notation import integer, real, size
from ropespec.spec.rotation import Z, i, p, r
from ropespec.spec.validation import MAX_POSITION, number, settle, whole

side = integer("side", "1 for a query, and -1 for a key")
centre = real("centre", "the position at which xPos's factor is 1")
stride = real("stride", "the number of positions over which a score decays by zeta")
zeta = real("zeta", "xPos's decay")
power = real("power", "the power to which zeta is raised")

SIDES = {"query": 1, "key": -1}

XPOS = Clause(
    "xpos",
    "A query gains a power of zeta and a key gains its inverse, about a centre that they share.",
    {power: side * (p - centre) / stride, Z: zeta**power},
)

XPOS_PER_PAIR = Clause(
    "xpos.per-pair",
    "Faster pairs decay sooner.",
    {zeta: (2 * i + Rational(2, 5) * r) / (Rational(7, 5) * r)},
)

XPOS_BUDGET = Clause(
    "budget.xpos",
    "Forming zeta takes five roundings and a division, and the power multiplies their effect. "
    "The power itself errs as the ladder's does, and a key's factor may be a reciprocal. The "
    "factor may be rounded, inverted and applied in the arithmetic format.",
    {
        kappa_z: (5 + k_div) * size(power) + k_exponent * size(log(Z)) + k_pow + k_div + 1,
        n_amp: 3,
    },
)


@dataclass(frozen=True)
class XPos:
    """A score gains zeta ** (distance / scale_base).

    By default each pair has its own zeta and `scale_base` is 512. With one `zeta` for all pairs
    it is 1.
    """

    zeta: float | None = None
    scale_base: float | None = None
    centre: int = 0

    def __post_init__(self) -> None:
        if self.zeta is not None:
            settle(self, zeta=number("zeta", self.zeta, high=1))
        if self.scale_base is None:
            settle(self, scale_base=512 if self.zeta is None else 1)
        settle(
            self,
            scale_base=number("scale_base", self.scale_base),
            centre=whole("centre", self.centre, low=-MAX_POSITION),
        )

    @property
    def clauses(self) -> tuple[Clause, ...]:
        return (XPOS, XPOS_BUDGET) if self.zeta else (XPOS, XPOS_PER_PAIR, XPOS_BUDGET)

    @property
    def values(self) -> Values:
        given = {zeta: self.zeta, stride: self.scale_base, centre: self.centre}
        return {symbol: value for symbol, value in given.items() if value is not None}
