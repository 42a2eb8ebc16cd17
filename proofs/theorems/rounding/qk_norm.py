"""The budget of a norm, step by step. Each claim's conclusion is a later one's assumption."""

from collections.abc import Iterator

from sympy import And, Rational, S, Symbol

from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import equal, reals, within
from ropespec.proofs.theorem import Claim, aside, theorem
from ropespec.proofs.theorems.inequalities import product, product_bound
from ropespec.proofs.theorems.rounding.drift import quotient, quotient_bound
from ropespec.proofs.theorems.rounding.steps import (
    MEAN_LEMMAS,
    STEP_LEMMAS,
    Computed,
    StepRecipe,
    of_mean,
    plus,
)
from ropespec.proofs.theorems.rounding.sums import empty
from ropespec.spec.budget.angle import k_div, k_pow
from ropespec.spec.budget.qk_norm import (
    LAYER_BUDGET,
    NORM_BUDGET,
    OFFSET_BUDGET,
    centred_err,
    eps_weight,
    eta_weight,
    gain_err,
    one_pass_err,
    radicand_err,
    radicand_least,
    rstd_err,
    unit_err,
    weighted_err,
    z_mean_err,
    z_sum_err,
)
from ropespec.spec.budget.rounding import STORE, budget
from ropespec.spec.budget.steps import eps_step, eps_wide, eta_step, eta_wide, z_err
from ropespec.spec.notation import sum_channels
from ropespec.spec.precision import FLOAT32
from ropespec.spec.qk_norm import (
    LAYER,
    OFFSET,
    RMS,
    centred,
    n_normed,
    norm_bias,
    norm_eps,
    norm_gain,
    norm_weight,
    normed,
    radicand,
    rms,
    rstd,
    unit,
    z,
    z_mean,
)

# In any order of adding, a term of a mean passes through these.
AVERAGING = {"additions": n_normed * eps_wide, "division": k_div * eps_wide}
_ROOTS = reals("root computed_root least_square square_err")


@theorem("inverse-root", lemmas=(product_bound, quotient_bound))
def inverse_root(spec: Spec) -> Iterator[Claim]:
    """If the squares of two positive numbers are both at least L > 0, and differ by at most e, then
    the reciprocals differ by at most e / (2 L) of the first reciprocal."""
    exact, computed, low, error = _ROOTS
    given = (exact > 0, computed > 0, low > 0, low <= exact**2, low <= computed**2)
    gap, divisor = exact**2 - computed**2, computed * (exact + computed)
    yield Claim(
        "bound",
        within(1 / computed - 1 / exact, error / (2 * low) / exact),
        twin=within(1 / computed - 1 / exact, error / (4 * low) / exact),
        given=(*given, within(gap, error)),
        by=(
            aside(*given, low <= exact * computed),
            aside(*given[:2], equal(gap / divisor, (exact - computed) / computed)),
            aside(
                *given[:2], equal(1 / computed - 1 / exact, (exact - computed) / computed / exact)
            ),
            quotient(gap, error, divisor, 2 * low),
            quotient(0, 1, exact, exact),
            product(1 / exact, 1 / exact, (exact - computed) / computed, error / (2 * low)),
        ),
        near={exact: Rational(5, 4), computed: 1, low: 1, error: Rational(9, 16)},
    )


@theorem("budget-qk-norm", RMS, NORM_BUDGET, lemmas=(*MEAN_LEMMAS, inverse_root))
def budget_qk_norm(spec: Spec) -> Iterator[Claim]:
    """For any width, each step of an RMS norm is within its bound if its inputs are within theirs:
    the radicand, its inverse root, the normalised channel, the weight, and the result. That holds
    with each of the last two products stored in the data's format, or not. Each step's roundings
    must come to at most 1 - 2^-64. Assumed: a kernel takes no more roundings and underflows than
    the assumptions list, and its radicand is at least half of eps."""
    yield same_bound(spec, "centred", centred_err, z_err)
    allowed = spec(radicand_err, keep=[centred, centred_err, one_pass_err, n_normed])
    recipe = StepRecipe(empty(allowed, sum_channels))
    recipe.given.append(norm_eps > 0)
    eps = recipe.rounded(
        Computed(norm_eps), argument=Rational(FLOAT32.roundoff), cast=eps_step, sum=eps_step
    )
    yield recipe.claim("radicand-base", eps.error + recipe.error("cancelled", one_pass_err))
    recipe = of_mean(allowed)
    channel = recipe.held(centred, centred_err)
    square = recipe.times(channel, channel)
    steps = dict.fromkeys(("square", "mean", "sum"), eps_step)
    yield recipe.averaged("radicand", recipe.rounded(square, 2 * eta_wide, **steps, **AVERAGING))
    yield from _inverse_root(spec)

    recipe = StepRecipe(spec(unit_err, keep=[centred, centred_err, rstd, rstd_err]))
    exact = recipe.times(recipe.held(centred, centred_err), recipe.held(rstd, rstd_err))
    got = recipe.rounded(exact, eta_step, product=eps_step, store=STORE.eps)
    yield recipe.claim("unit", got.value - spec(unit, keep=[centred, rstd]))

    recipe = StepRecipe(spec(gain_err))
    got = recipe.rounded(Computed(norm_weight), eta_weight, load=eps_weight)
    yield recipe.claim("gain", got.value - spec(norm_gain))

    inputs = [unit, unit_err, norm_gain, gain_err, rstd, rstd_err]
    recipe = StepRecipe(spec(budget, keep=inputs))
    exact = recipe.times(recipe.held(unit, unit_err), recipe.held(norm_gain, gain_err))
    # If the weight comes first, what underflows there is then multiplied by the computed rstd.
    underflow = eta_step + eta_wide * (rstd + rstd_err)
    got = recipe.rounded(exact, underflow, product=eps_step, store=STORE.eps)
    yield recipe.claim("result", got.value - spec(normed, keep=inputs))


def same_bound(spec: Spec, name: str, bound: Symbol, earlier: Symbol) -> Claim:
    """For a step that this variant leaves out."""
    recipe = StepRecipe(spec(bound, keep=[earlier]))
    return recipe.claim(name, recipe.error("off", earlier))


def _inverse_root(spec: Spec) -> Iterator[Claim]:
    (computed,) = reals("computed_radicand")
    close, low = within(computed - radicand, radicand_err), radicand_least
    floor = spec(low, keep=[radicand, radicand_err])
    yield Claim(
        "least",
        And(floor > 0, floor <= radicand, floor <= computed),
        twin=floor <= computed / 2,
        given=(norm_eps > 0, radicand >= norm_eps, computed >= norm_eps / 2, close),
    )
    (root,) = reals("computed_rms")
    exact, relative = spec(rstd, keep=[rms]), radicand_err / (2 * low)
    recipe = StepRecipe(spec(rstd_err, keep=[rms, radicand_err, low]))
    recipe.given += [low > 0, rms > 0, root > 0, low <= rms**2, low <= root**2]
    recipe.given.append(within(rms**2 - root**2, radicand_err))
    point = dict(zip(_ROOTS, (rms, root, low, radicand_err), strict=True))
    recipe.by.append(inverse_root.instance("bound", point))
    moved = Computed(exact, spec(rstd, {rms: root}) - exact, exact * relative)
    got = recipe.rounded(moved, power=k_pow * eps_wide, cast=eps_step)
    near = {rms: Rational(33, 32), radicand_err: Rational(65, 1024)}
    yield recipe.claim("rstd", got.error, near)


@theorem("budget-qk-norm-offset", OFFSET, OFFSET_BUDGET, lemmas=STEP_LEMMAS)
def budget_offset(spec: Spec) -> Iterator[Claim]:
    """With an offset weight, the gain is within gain_err if the weight is loaded, and the 1 and the
    weight are then each rounded once, together or apart. The roundings must come to at most
    1 - 2^-64."""
    recipe = StepRecipe(spec(gain_err))
    # The 1 is not loaded, which is a drift of 0.
    one = recipe.rounded(Computed(S.One), one_load=eps_weight, one_sum=eps_step)
    weight = recipe.rounded(Computed(norm_weight), eta_weight, load=eps_weight, sum=eps_step)
    yield recipe.claim("gain", one.value + weight.value - spec(norm_gain))


@theorem("budget-layer-norm", LAYER, LAYER_BUDGET, lemmas=MEAN_LEMMAS)
def budget_layer_norm(spec: Spec) -> Iterator[Claim]:
    """For any width, a layer norm's mean, centred channel and result are within their bounds, if
    their inputs are within theirs. Each step's roundings must come to at most 1 - 2^-64. Assumed: a
    kernel takes no more roundings and underflows than the assumptions list, and a variance from one
    pass adds no more than one_pass_err."""
    recipe = of_mean(spec(z_sum_err))
    yield recipe.averaged("sum", recipe.rounded(recipe.held(z, z_err), **AVERAGING))

    recipe = StepRecipe(spec(z_mean_err, keep=[z_mean, z_sum_err]))
    got = recipe.rounded(recipe.held(z_mean, z_sum_err), eta_step, sum=eps_step, mean=eps_step)
    yield recipe.claim("mean", got.error)

    recipe = StepRecipe(spec(centred_err, keep=[z_mean, z_mean_err]))
    exact = plus(recipe.held(z, z_err), recipe.held(z_mean, z_mean_err), -1)
    got = recipe.rounded(exact, eta_step, difference=eps_step)
    yield recipe.claim("centred", got.value - spec(centred, keep=[z_mean]), {z_mean_err: 0})

    recipe = StepRecipe(spec(budget))
    bias = recipe.rounded(Computed(norm_bias), eta_weight, load=eps_weight)
    exact = plus(recipe.held(unit * norm_gain, weighted_err), bias)
    got = recipe.rounded(exact, eta_step, sum=eps_step, store=STORE.eps)
    yield recipe.claim("result", got.value - spec(normed))
