"""Which codes, and which computed scales, a correct kernel may store."""

from sympy import Eq, Expr, Rational

from ropespec.spec.budget.angle import compound, k_div, k_log
from ropespec.spec.budget.rounding import COMPUTE
from ropespec.spec.budget.steps import STEPS, after_rounding, z_err
from ropespec.spec.clause import Clause
from ropespec.spec.notation import binade, either, greatest, max_channels, real, size
from ropespec.spec.quantisation import (
    DYNAMIC_SCALE,
    POWER_OF_TWO,
    QUANTISED,
    amax,
    amax_floor,
    code_scale,
    fitted,
    power_above,
    quotient,
    saturate,
)

eps_code = real("eps_code", "the unit roundoff of the codes' format")
eta_code = real("eta_code", "half the least code above 0")

scale_low = real("scale_low", "the least scale that the kernel may have used")
scale_high = real("scale_high", "the greatest scale that the kernel may have used")
quotient_err = real("quotient_err", "the error of quotient")
saturated_low = real("saturated_low", "the least value that the kernel may round to a code")
saturated_high = real("saturated_high", "the greatest value that the kernel may round to a code")
code_low = real("code_low", "no correct code is below this")
code_high = real("code_high", "no correct code is above this")
amax_err = real("amax_err", "the error of amax")
floor_low = real("floor_low", "the least floor that the kernel may have put under amax")
floor_high = real("floor_high", "the greatest floor that the kernel may have put under amax")
fit_drift = real("fit_drift", "the relative error of fitting a scale to the computed amax")
fitted_low = real("fitted_low", "the least scale that may be fitted")
fitted_high = real("fitted_high", "the greatest scale that may be fitted")

# Scales are float32, whatever the data is.
_FLOAT32 = Rational(1, 2**24)
_DIVIDING = 2 * COMPUTE.eps + (2 * k_div + 3) * _FLOAT32


def half_step(term: Expr) -> Expr:
    """Half the distance between the codes on either side of the term."""
    return greatest(eps_code * binade(size(term)), eta_code)


CODE_BUDGET = Clause(
    "budget.code",
    "A code passes if some value within the budget saturates and rounds to it. The value may be "
    "cast to float32 and multiplied by a reciprocal, which may come from a division of its own, "
    "apart from the scale's. One more roundoff is for the reference. The scale and the quotient "
    "may each be rounded to the arithmetic format.",
    {
        scale_low: code_scale,
        scale_high: code_scale,
        quotient_err: after_rounding(
            quotient,
            (z_err + size(quotient) * (scale_high - scale_low)) / scale_low,
            _DIVIDING,
            COMPUTE.eta,
        ),
        saturated_low: saturate(quotient - quotient_err),
        saturated_high: saturate(quotient + quotient_err),
        code_low: saturated_low - half_step(saturated_low),
        code_high: saturated_high + half_step(saturated_high),
    },
)

SCALE_BUDGET = Clause(
    "budget.scale",
    "A computed scale lies between scale_low and scale_high. It is fitted to values that are "
    "within their budgets, by a division or a reciprocal, after a cast to float32. One more "
    "roundoff is for the reference. The floor and the quotient may each be rounded to the "
    "arithmetic format, and a subnormal scale may be flushed. The codes are then judged by the "
    "scale that the kernel stored.",
    {
        amax_err: max_channels(z_err),
        fit_drift: 2 * COMPUTE.eps + (k_div + 3) * _FLOAT32,
        floor_low: amax_floor,
        floor_high: amax_floor,
        fitted_low: greatest(
            0, fitted(amax - amax_err, floor_low) * (1 - fit_drift) - Rational(1, 2**126)
        ),
        fitted_high: fitted(amax + amax_err, floor_high) * (1 + compound(fit_drift)),
        scale_low: fitted_low,
        scale_high: fitted_high,
    },
)

ANY_FLOOR = Clause(
    "budget.scale.any-floor",
    "Engines differ in their floors. Unless a kernel declares its own, any up to 2^-8 passes. "
    "Zeros are stored exactly under every scale, so a group of them may have a floor up to 2^64.",
    {floor_low: 0, floor_high: either(Eq(amax, 0), 2**64, Rational(1, 2**8))},
)

# The natural logarithm of a float32 is below 89 in size.
_LOG_DRIFT = 89 * k_log * _FLOAT32

POWER_OF_TWO_BUDGET = Clause(
    "budget.scale.power-of-two",
    "The exponent may be the ceiling of a computed logarithm. The logarithm of a float32 is below "
    "89 in size, so its error moves the scale by at most 89 k_log roundoffs. The stored scale "
    "must be a power of two.",
    {
        scale_low: power_above(fitted_low * (1 - _LOG_DRIFT)),
        scale_high: power_above(fitted_high * (1 + compound(_LOG_DRIFT))),
    },
)

# The budget clauses that come with each clause of quantising.
QUANTISING_BUDGETS = {
    QUANTISED: (STEPS, CODE_BUDGET),
    DYNAMIC_SCALE: (STEPS, SCALE_BUDGET),
    POWER_OF_TWO: (POWER_OF_TWO_BUDGET,),
}
