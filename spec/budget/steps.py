"""How an error passes through one step of a fused kernel. Each step's bound is the next's input."""

from sympy import Expr, Rational

from ropespec.spec.budget.angle import compound
from ropespec.spec.budget.rounding import COMPUTE, LOAD, STORE
from ropespec.spec.clause import Clause
from ropespec.spec.notation import least, real, size
from ropespec.spec.qk_norm import z

z_inherited = real("z_inherited", "the budget of z, where z is the result of an earlier step")

eps_step = real("eps_step", "the unit roundoff of one operation, with the reference's own")
eps_wide = real("eps_wide", "the same for an operation that is in float32, or a finer format")
eta_step = real("eta_step", "the largest underflow error of one operation and of storing it")
eta_wide = real("eta_wide", "the largest underflow error of an operation in float32, or finer")
z_err = real("z_err", "the error of z, once it is loaded")


def after_rounding(exact: Expr, carried: Expr, roundings: Expr, underflow: Expr = 0) -> Expr:
    """The error of a value that is off by `carried`, may underflow, and is then rounded."""
    before = carried + underflow
    return before + compound(roundings) * (size(exact) + before)


def of_product(one: Expr, one_err: Expr, other: Expr, other_err: Expr) -> Expr:
    """The error that a product takes from its factors."""
    return size(one) * other_err + one_err * (size(other) + other_err)


_REFERENCE = Rational(1, 2**53)

STEPS = Clause(
    "budget.steps",
    "A stage's input is off by up to the budget of the stage before, and is then loaded. Single "
    "operations may round to the arithmetic format. Sums accumulate in float32 or wider, in any "
    "order. The reference takes the same steps in float64.",
    {
        eps_step: COMPUTE.eps + _REFERENCE,
        eps_wide: least(COMPUTE.eps, Rational(1, 2**24)) + _REFERENCE,
        eta_step: COMPUTE.eta + STORE.eta,
        eta_wide: least(COMPUTE.eta, Rational(1, 2**126)),
        z_err: after_rounding(z, z_inherited, LOAD.eps, LOAD.eta),
    },
)
