"""The error of a computed angle, and what it does to the result."""

from sympy import Expr, Rational, log, sqrt

from ropespec.spec.clause import Clause
from ropespec.spec.notation import greatest, least, real, size
from ropespec.spec.rotation import b, e, r, theta

eps_angle = real("eps_angle", "the unit roundoff of the angle's format")
k_pow = real("k_pow", "the relative error of pow, in roundoffs")
k_log = real("k_log", "the relative error of log, in roundoffs")
k_div = real("k_div", "the relative error of a division, in roundoffs")
k_reduce = real("k_reduce", "the angle's relative error from range reduction, in roundoffs")
y = real("y", "one channel of the exact result")
y_mate = real("y_mate", "the other channel of the same pair")

k_exponent = real("k_exponent", "the relative error of the argument of exp, in roundoffs")
kappa_w = real("kappa_w", "the relative error of the unscaled frequency, in roundoffs")
kappa_s = real("kappa_s", "what a scaling adds to that")
kappa = real("kappa", "the relative error of the angle, in roundoffs")
D = real("D", "the angle's error, in radians")
rho = real("rho", "the norm of the exact result's pair")
phase = real("phase", "the channel's error that is due to the angle's")


def compound(total: Expr) -> Expr:
    """Relative errors that add up to `total` compound to at most this; from 1 on, to no limit."""
    return total / greatest(1 - total, Rational(1, 2**64))


FREQUENCY = Clause(
    "budget.frequency",
    "A frequency may come from pow, from exp or exp2 of a logarithm, or from a running product. "
    "The power and a reciprocal cost k_pow + k_div, and rounding the base costs e. The argument "
    "e ln b passes its absolute error on: it is formed by a division (perhaps as a reciprocal), "
    "a logarithm, a product and a change of base. Each of the e r / 2 steps of a running product "
    "costs one ulp for the ratio and one rounding.",
    {
        k_exponent: k_div + k_log + 4,
        kappa_w: k_pow + k_div + e + k_exponent * e * greatest(1, log(b)) + 3 * e * r / 2,
        kappa_s: 0,
    },
)

ANGLE_ERROR = Clause(
    "budget.angle",
    "The position may be rounded, and so is its product with the frequency. Both channels of a "
    "pair use the one computed angle.",
    {
        kappa: kappa_w + kappa_s + 2 + k_reduce,
        D: size(theta) * compound(kappa * eps_angle),
    },
)

GIVEN_ANGLE = Clause(
    "budget.given-angle",
    "A kernel that is handed its angles is judged against those angles.",
    {kappa: k_reduce},
)

PHASE = Clause(
    "budget.phase",
    "Turning a pair by at most D moves a channel by its mate times the sine and itself times one "
    "minus the cosine, and never by more than the chord.",
    {
        rho: sqrt(y**2 + y_mate**2),
        phase: least(
            size(y_mate) * least(D, 1) + size(y) * least(D**2 / 2, 2),
            rho * least(D, 2),
        ),
    },
)
