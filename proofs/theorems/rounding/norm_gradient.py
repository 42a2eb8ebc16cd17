"""The budget of a norm's gradients, step by step."""

from collections.abc import Iterator

from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import reals
from ropespec.proofs.theorem import Claim, theorem
from ropespec.proofs.theorems.rounding.qk_norm import AVERAGING, same_bound
from ropespec.proofs.theorems.rounding.steps import MEAN_LEMMAS, StepRecipe, of_mean, plus
from ropespec.proofs.theorems.rounding.sums import closed, each, step
from ropespec.spec.budget.angle import k_pow
from ropespec.spec.budget.qk_norm import (
    LAYER_GRADIENT_BUDGET,
    NORM_GRADIENT_BUDGET,
    d_across_err,
    d_along_err,
    d_centred_err,
    d_level_err,
    d_norm_bias_err,
    d_norm_weight_err,
    d_normed_err,
    d_normed_inherited,
    d_unit_err,
    d_z_err,
    gain_err,
    n_rows,
    rstd_err,
    unit_err,
)
from ropespec.spec.budget.rounding import LOAD
from ropespec.spec.budget.steps import eps_step, eps_wide, eta_step
from ropespec.spec.notation import sum_channels, sum_rows
from ropespec.spec.qk_norm import (
    LAYER_GRADIENT,
    NORM_GRADIENT,
    d_across,
    d_along,
    d_centred,
    d_norm_bias,
    d_norm_weight,
    d_normed,
    d_unit,
    d_z,
    n_normed,
    norm_gain,
    rstd,
    unit,
)

_OVER_ROWS = {
    **dict.fromkeys(("term", "partial_sum", "total"), eps_step),
    "additions": n_rows * eps_wide,
}


@theorem("budget-qk-norm-gradient", NORM_GRADIENT, NORM_GRADIENT_BUDGET, lemmas=MEAN_LEMMAS)
def budget_norm_gradient(spec: Spec) -> Iterator[Claim]:
    """For any width and any number of rows, each step of the gradients of an RMS norm's data and
    weight is within its bound, if its inputs are within theirs. Each step's roundings must come to
    at most 1 - 2^-64. Assumed: a kernel takes no more roundings and underflows than the assumptions
    list, and autograd's path through the root errs by no more than one through unit."""
    recipe = StepRecipe(spec(d_normed_err))
    got = recipe.rounded(recipe.held(d_normed, d_normed_inherited), LOAD.eta, load=LOAD.eps)
    yield recipe.claim("load", got.error)

    recipe = StepRecipe(spec(d_unit_err, keep=[d_normed_err]))
    exact = recipe.times(recipe.held(d_normed, d_normed_err), recipe.held(norm_gain, gain_err))
    got = recipe.rounded(exact, eta_step, product=eps_step)
    yield recipe.claim("d_unit", got.value - spec(d_unit))

    recipe = of_mean(spec(d_along_err, keep=[d_unit, d_unit_err]))
    exact = recipe.times(recipe.held(d_unit, d_unit_err), recipe.held(unit, unit_err))
    got = recipe.rounded(exact, 2 * eta_step, product=eps_step, sum=eps_step, **AVERAGING)
    yield recipe.averaged("d_along", got)

    inputs = [d_unit, d_unit_err, d_along, d_along_err]
    recipe = StepRecipe(spec(d_across_err, keep=inputs))
    direct = recipe.rounded(recipe.held(d_unit, d_unit_err), direct=3 * eps_step)
    exact = recipe.times(recipe.held(unit, unit_err), recipe.held(d_along, d_along_err))
    along = recipe.rounded(
        exact, eta_step, along=3 * eps_step, products=4 * eps_step, power=k_pow * eps_wide
    )
    yield recipe.claim("d_across", direct.value - along.value - spec(d_across, keep=inputs))

    recipe = StepRecipe(spec(d_centred_err, keep=[d_across, d_across_err]))
    exact = recipe.times(recipe.held(d_across, d_across_err), recipe.held(rstd, rstd_err))
    got_value = exact.value + recipe.error("underflow", 3 * eta_step)
    yield recipe.claim("d_centred", got_value - spec(d_centred, keep=[d_across]))
    yield same_bound(spec, "d_z", d_z_err, d_centred_err)

    recipe = StepRecipe(each(spec(d_norm_weight_err, keep=[d_normed_err]), sum_rows))
    exact = recipe.times(recipe.held(d_normed, d_normed_err), recipe.held(unit, unit_err))
    got = recipe.rounded(exact, 3 * eta_step, **_OVER_ROWS)
    yield step(recipe, "weight", got.value - each(spec(d_norm_weight), sum_rows))


@theorem("budget-layer-norm-gradient", LAYER_GRADIENT, LAYER_GRADIENT_BUDGET, lemmas=MEAN_LEMMAS)
def budget_layer_gradient(spec: Spec) -> Iterator[Claim]:
    """For any width and any number of rows, the mean that a layer norm's gradient loses, that
    gradient, and the bias's are within their bounds, if their inputs are within theirs. Each step's
    roundings must come to at most 1 - 2^-64. Assumed: a kernel takes no more roundings and
    underflows than the assumptions list, and one that subtracts the mean earlier errs no more."""
    recipe = of_mean(spec(d_level_err))
    channel = recipe.held(d_centred, d_centred_err)
    got = recipe.rounded(channel, 2 * eta_step, sum=eps_step, mean=eps_step, **AVERAGING)
    yield recipe.averaged("level", got)

    (level,) = reals("d_level")
    wanted = closed(spec(d_z), sum_channels, level * n_normed)
    recipe = StepRecipe(spec(d_z_err, {d_z: wanted}, keep=[d_level_err]))
    exact = plus(recipe.held(d_centred, d_centred_err), recipe.held(level, d_level_err), -1)
    got = recipe.rounded(exact, eta_step, difference=eps_step)
    yield recipe.claim("d_z", got.value - wanted, {d_level_err: 0})

    recipe = StepRecipe(each(spec(d_norm_bias_err), sum_rows))
    got = recipe.rounded(recipe.held(d_normed, d_normed_err), 3 * eta_step, **_OVER_ROWS)
    yield step(recipe, "bias", got.value - each(spec(d_norm_bias), sum_rows))
