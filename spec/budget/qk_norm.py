"""The budget of a norm, and of its gradients."""

from sympy import Rational

from ropespec.spec.budget.angle import compound, k_div, k_pow
from ropespec.spec.budget.rounding import LOAD, STORE, budget
from ropespec.spec.budget.steps import (
    STEPS,
    after_rounding,
    eps_step,
    eps_wide,
    eta_step,
    eta_wide,
    of_product,
    z_err,
)
from ropespec.spec.clause import Clause
from ropespec.spec.notation import greatest, integer, real, size, sum_rows
from ropespec.spec.qk_norm import (
    LAYER,
    LAYER_GRADIENT,
    NORM_GRADIENT,
    OFFSET,
    RMS,
    centred,
    d_across,
    d_along,
    d_centred,
    d_normed,
    d_unit,
    d_z,
    mean,
    n_normed,
    norm_bias,
    norm_eps,
    norm_gain,
    norm_weight,
    normed,
    radicand,
    rstd,
    unit,
    z,
    z_mean,
)

d_normed_inherited = real("d_normed_inherited", "the budget of d_normed, if a step computed it")
eps_weight = real("eps_weight", "the unit roundoff of converting a weight to the arithmetic format")
eta_weight = real("eta_weight", "the largest underflow error of that conversion")
n_rows = integer("n_rows", "the number of tokens and heads that share one weight")

z_sum_err = real("z_sum_err", "the error of accumulating a layer norm's mean")
z_mean_err = real("z_mean_err", "the error of z_mean")
centred_err = real("centred_err", "the error of centred")
one_pass_err = real("one_pass_err", "what cancels if a variance is a difference of two means")
radicand_err = real("radicand_err", "the error of radicand")
radicand_least = real("radicand_least", "the least that the computed radicand can be")
rstd_err = real("rstd_err", "the error of rstd")
unit_err = real("unit_err", "the error of unit")
gain_err = real("gain_err", "the error of norm_gain")
weighted_err = real("weighted_err", "the error of the product of unit and norm_gain")
d_normed_err = real("d_normed_err", "the error of d_normed, once it is loaded")
d_unit_err = real("d_unit_err", "the error of d_unit")
d_along_err = real("d_along_err", "the error of d_along")
d_across_err = real("d_across_err", "the error of d_across, with the roundings that follow it")
d_centred_err = real("d_centred_err", "the error of d_centred")
d_level_err = real("d_level_err", "the error of the mean of d_centred")
d_z_err = real("d_z_err", "the budget of d_z")
d_norm_weight_err = real("d_norm_weight_err", "the budget of d_norm_weight")
d_norm_bias_err = real("d_norm_bias_err", "the budget of d_norm_bias")

# A term of a mean passes through at most n_normed additions, and a division.
_AVERAGING = (n_normed + k_div) * eps_wide
_SQUARING = 3 * eps_step + _AVERAGING
_STORED = eps_step + STORE.eps
_OFFSETTING = eps_weight + eps_step

NORM_BUDGET = Clause(
    "budget.qk-norm",
    "The squares, their mean and its sum with eps may each be rounded (3), but keep float32's "
    "range, and eps may arrive as a float32. The inverse root is a power, which also covers a "
    "root and a division, and may be rounded. The products with it and with the weight are each "
    "rounded, and may each be stored in the data's format: engines do that never, once or twice. "
    "The weight may come first, and rstd then enlarges an underflow.",
    {
        centred_err: z_err,
        one_pass_err: 0,
        radicand_err: mean(
            after_rounding(
                centred**2,
                of_product(centred, centred_err, centred, centred_err),
                _SQUARING,
                2 * eta_wide,
            )
        )
        + compound(2 * eps_step + Rational(1, 2**24)) * norm_eps
        + one_pass_err,
        radicand_least: greatest(radicand - radicand_err, norm_eps / 2),
        rstd_err: after_rounding(
            rstd, rstd * radicand_err / (2 * radicand_least), eps_step + k_pow * eps_wide
        ),
        unit_err: after_rounding(
            unit, of_product(centred, centred_err, rstd, rstd_err), _STORED, eta_step
        ),
        gain_err: after_rounding(norm_weight, 0, eps_weight, eta_weight),
        weighted_err: after_rounding(
            unit * norm_gain,
            of_product(unit, unit_err, norm_gain, gain_err),
            _STORED,
            eta_step + eta_wide * (rstd + rstd_err),
        ),
        budget: weighted_err,
    },
)

OFFSET_BUDGET = Clause(
    "budget.qk-norm.offset",
    "Adding 1 may be rounded. A kernel may instead add the channel to its product with the weight, "
    "so the rounding is against both terms.",
    {gain_err: compound(_OFFSETTING) + after_rounding(norm_weight, 0, _OFFSETTING, eta_weight)},
)

LAYER_BUDGET = Clause(
    "budget.qk-norm.layer",
    "The sum and the mean may be rounded (2), and so may the difference from it, and the sum with "
    "the bias. The variance may be the mean square less the square of the mean, in float32: three "
    "averages then err against the mean square.",
    {
        z_sum_err: mean(after_rounding(z, z_err, _AVERAGING)),
        z_mean_err: after_rounding(z_mean, z_sum_err, 2 * eps_step, eta_step),
        centred_err: after_rounding(centred, z_err + z_mean_err, eps_step, eta_step),
        one_pass_err: compound(3 * _AVERAGING) * mean((size(z) + z_err) ** 2),
        budget: after_rounding(
            normed,
            weighted_err + after_rounding(norm_bias, 0, eps_weight, eta_weight),
            _STORED,
            eta_step,
        ),
    },
)

_OVER_ROWS = 3 * eps_step + n_rows * eps_wide

NORM_GRADIENT_BUDGET = Clause(
    "budget.qk-norm.gradient",
    "In d_along, each product and the sum may be rounded (2). Autograd multiplies both terms of "
    "d_across by rstd and casts them before it adds them, so those roundings (3) are against each "
    "term. The second also comes through a power of rstd and four more products. A term of the "
    "weight's gradient is rounded, and so are one partial sum and the total (3). The rest of that "
    "sum is in float32, in any order, atomics included.",
    {
        d_normed_err: after_rounding(d_normed, d_normed_inherited, LOAD.eps, LOAD.eta),
        d_unit_err: after_rounding(
            d_unit, of_product(d_normed, d_normed_err, norm_gain, gain_err), eps_step, eta_step
        ),
        d_along_err: mean(
            after_rounding(
                d_unit * unit,
                of_product(d_unit, d_unit_err, unit, unit_err),
                2 * eps_step + _AVERAGING,
                2 * eta_step,
            )
        ),
        d_across_err: after_rounding(d_unit, d_unit_err, 3 * eps_step)
        + after_rounding(
            unit * d_along,
            of_product(unit, unit_err, d_along, d_along_err),
            7 * eps_step + k_pow * eps_wide,
            eta_step,
        ),
        d_centred_err: of_product(d_across, d_across_err, rstd, rstd_err) + 3 * eta_step,
        d_z_err: d_centred_err,
        d_norm_weight_err: sum_rows(
            after_rounding(
                d_normed * unit,
                of_product(d_normed, d_normed_err, unit, unit_err),
                _OVER_ROWS,
                3 * eta_step,
            )
        ),
    },
)

LAYER_GRADIENT_BUDGET = Clause(
    "budget.qk-norm.layer-gradient",
    "The gradient's sum and mean may be rounded (2), and so may the difference from it. The "
    "bias's gradient is summed as the weight's is.",
    {
        d_level_err: mean(
            after_rounding(d_centred, d_centred_err, 2 * eps_step + _AVERAGING, 2 * eta_step)
        ),
        d_z_err: after_rounding(d_z, d_centred_err + d_level_err, eps_step, eta_step),
        d_norm_bias_err: sum_rows(after_rounding(d_normed, d_normed_err, _OVER_ROWS, 3 * eta_step)),
    },
)

# The budget clauses that come with each clause of a norm.
NORM_BUDGETS = {
    RMS: (STEPS, NORM_BUDGET),
    OFFSET: (OFFSET_BUDGET,),
    LAYER: (LAYER_BUDGET,),
    NORM_GRADIENT: (NORM_GRADIENT_BUDGET,),
    LAYER_GRADIENT: (LAYER_GRADIENT_BUDGET,),
}
