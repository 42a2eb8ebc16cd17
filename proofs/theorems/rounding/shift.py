"""The budget for moving a cached key, in one rotation or two."""

from collections.abc import Iterator

from sympy import And, Expr, Rational, sqrt

from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import reals, within
from ropespec.proofs.theorem import Claim, aside, theorem
from ropespec.proofs.theorems.inequalities import (
    cauchy_schwarz,
    inner,
    norm_change,
    product,
    product_bound,
    root,
    square_bound,
    triangle,
)
from ropespec.proofs.theorems.pairs import dot
from ropespec.proofs.theorems.rounding.drift import (
    compound_error,
    compound_size,
    joined,
    meaningful,
)
from ropespec.proofs.theorems.rounding.recipe import Recipe
from ropespec.proofs.theorems.rounding.soundness import root_of
from ropespec.spec.budget.angle import D, compound, eps_angle, kappa, rho
from ropespec.spec.budget.rounding import (
    COMPUTE,
    LOAD,
    STORE,
    TABULATE,
    E,
    E_oracle,
    k_trig,
    k_trig_abs,
    kappa_a,
    lift,
    n_amp,
    x,
    x_mate,
)
from ropespec.spec.budget.shift import SHIFT_BUDGET, E_undo, turn_absolute, turn_relative
from ropespec.spec.notation import size
from ropespec.spec.rotation import A, omega, p, p_old

_DATA, _WAVES = (x, x_mate), reals("cosine sine")
(norm_in,) = reals("norm_in")
_ON_THE_CIRCLE = dot(_WAVES, _WAVES) <= 1
_NEAR = {x: 3, x_mate: 4, _WAVES[0]: Rational(3, 5), _WAVES[1]: Rational(4, 5)}


@theorem(
    "budget-shift",
    SHIFT_BUDGET,
    lemmas=(cauchy_schwarz, compound_error, compound_size, product_bound, square_bound, triangle),
)
def budget_shift(spec: Spec) -> Iterator[Claim]:
    """For a key that is moved in two rotations, angles that each err as `budget-angle` allows add
    up to an error of at most D. One rotation's roundings leave a channel within turn_relative times
    its input's norm, plus turn_absolute. Two such rotations leave it within E - E_oracle of the
    exact turn by the computed angles. Assumed: a kernel takes no more roundings than the
    assumptions list, one rotation's relative errors come to at most 1 - 2^-64, and an underflow is
    enlarged by at most two factors of the amplitude or its inverse, which `lift` covers."""
    recipe = Recipe(D, where=spec.definitions(D))
    undo, redo = (
        recipe.error(name, omega * size(place) * compound(kappa * eps_angle))
        for name, place in (("undo_slip", p_old), ("redo_slip", p))
    )
    yield recipe.claim("angle", redo - undo, {undo: 0})
    yield Claim(
        "lift",
        And(*(A**count <= lift for count in range(-2, 3))),
        twin=lift >= A**3,
        given=(A > 0,),
        where=spec.definitions(lift),
    )
    yield _one_rotation(spec)
    yield _two_rotations(spec)


def _one_rotation(spec: Spec) -> Claim:
    """A rounding either drifts or underflows, so an underflow takes only the later drifts."""
    relative = spec(turn_relative, keep=[lift])
    recipe = Recipe(relative * norm_in + spec(turn_absolute, keep=[lift]))
    recipe.not_negative(norm_in)
    recipe.given += [dot(_DATA, _DATA) <= norm_in**2, _ON_THE_CIRCLE]
    shared = recipe.drift(
        amplitude=kappa_a * eps_angle, sum=COMPUTE.eps, late=n_amp * COMPUTE.eps, store=STORE.eps
    )
    steps = {"load": LOAD.eps, "library": k_trig * eps_angle, "table": TABULATE.eps}
    steps["product"] = COMPUTE.eps
    drifts = [
        shared + recipe.drift(**{f"{wave}_{step}": bound for step, bound in steps.items()})
        for wave in _WAVES
    ]
    entry_bound, total = k_trig_abs * eps_angle + TABULATE.eta * lift, recipe.total(drifts[0])
    stretch, whole = compound(total), recipe.spelled(total + 2 * entry_bound)
    recipe.given.append(meaningful(whole))
    errors: list[Expr] = []
    stretched: list[Expr] = []
    for datum, wave, drift in zip(_DATA, _WAVES, drifts, strict=True):
        gain = recipe.gain(f"{wave}_gain", drift)
        entry_error = recipe.error(f"{wave}_error", entry_bound)
        loading = recipe.error(f"{datum}_underflow", LOAD.eta * lift)
        recipe.sizes |= {datum: norm_in, wave: 1}
        stretched.append(datum * wave * (gain - 1))
        errors += [datum * entry_error * gain, loading * (wave + entry_error) * gain]
        recipe.by += [
            *(product(0, size(one), 0, size(one)) for one in (datum, wave)),
            root(datum, norm_in),
            root(wave, 1),
            product(datum, size(datum), wave, size(wave)),
            product(datum * wave, size(datum) * size(wave), gain - 1, stretch),
        ]
    # Two products, their sum, the late amplitude and the store.
    underflows = recipe.error("underflows", ((2 + 1 + n_amp) * COMPUTE.eta + STORE.eta) * lift)
    errors.append(underflows * recipe.gain("later_gain", recipe.drift(later=total)))
    error = sum(errors) + sum(stretched)
    sizes, others = [tuple(map(size, pair)) for pair in (_DATA, _WAVES)], 2 * entry_bound
    grown = (1 + stretch) * (1 + others)
    for part in errors:
        recipe.bound(part)
    recipe.by += [
        inner(sizes[0], norm_in, sizes[1], 1),
        product(dot(*sizes), norm_in, stretch, stretch),
        joined(total, others, whole),
        product(0, 1 + stretch, 0, entry_bound),
        product(norm_in, norm_in, grown - 1, compound(whole)),
        *(
            product(bound, bound, factor, 1 + compound(whole))
            for bound, factor in (
                (LOAD.eta * lift, (1 + stretch) * (1 + entry_bound)),
                (recipe.sizes[underflows], 1 + stretch),
            )
        ),
    ]
    return recipe.claim("one-rotation", recipe.name("turn_error", error), _NEAR | {norm_in: 5})


def _two_rotations(spec: Spec) -> Claim:
    """The pair is the exact result of the first rotation, and the waves are the second's."""
    kept = [turn_relative, turn_absolute]
    first_norm = spec(E_undo, keep=kept)
    recipe = Recipe(spec(E, keep=kept) - E_oracle)
    recipe.not_negative(*kept)
    recipe.given.append(_ON_THE_CIRCLE)
    each = turn_relative * rho + turn_absolute
    first = tuple(recipe.error(name, each) for name in ("undo_error", "undo_error_mate"))
    between_turns = tuple(a + c for a, c in zip(_DATA, first, strict=True))
    squares = {rho: dot(_DATA, _DATA), norm_in: dot(between_turns, between_turns)}
    recipe.where |= {name: sqrt(value) for name, value in squares.items()}
    second = recipe.error("redo_error", turn_relative * norm_in + turn_absolute)
    recipe.by += [
        *(root_of(name, value) for name, value in squares.items()),
        *(product(error, each, error, each) for error in first),
        product(0, sqrt(2), 0, each),
        aside(within(1, sqrt(2))),
        inner(_WAVES, 1, first, first_norm),
        norm_change(_DATA, rho, first, first_norm, norm_in),
        product(turn_relative, turn_relative, norm_in, rho + first_norm),
        product(1, sqrt(2), *[turn_relative * (rho + first_norm) + turn_absolute] * 2),
    ]
    near = _NEAR | {turn_relative: 0, second: 1}
    return recipe.claim("two-rotations", dot(_WAVES, first) + second, near)
