"""The budgets of a kernel that is handed its table, returns a table, or moves a cached key."""

from collections.abc import Iterator

from sympy import And, Rational, exp, sqrt

from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import equal, reals, within
from ropespec.proofs.theorem import Claim, theorem
from ropespec.proofs.theorems.inequalities import (
    product,
    product_bound,
    triangle,
)
from ropespec.proofs.theorems.pairs import dot
from ropespec.proofs.theorems.rounding.angle import (
    compound_error,
    compounded,
    meaningful,
)
from ropespec.proofs.theorems.rounding.channel import (
    ENTRY_ERRORS,
    LARGEST,
    budget_arithmetic,
    budget_table,
)
from ropespec.proofs.theorems.rounding.formats import rounded
from ropespec.spec.budget.angle import (
    PHASE,
    D,
    compound,
    eps_angle,
    kappa,
    phase,
    rho,
)
from ropespec.spec.budget.rounding import (
    ARITHMETIC,
    GIVEN_TABLE,
    TABLE_ERROR,
    TABLE_ONLY,
    TABULATE,
    E,
    E_computed,
    E_oracle,
    cos_err,
    cos_term,
    n_amp,
    sin_term,
    x,
    x_mate,
)
from ropespec.spec.budget.shift import SHIFT_BUDGET, E_undo, turn_absolute, turn_relative
from ropespec.spec.notation import size
from ropespec.spec.precision import FLOAT64
from ropespec.spec.rotation import (
    omega,
    p,
    p_old,
    t_cos,
    t_sin,
)


@theorem(
    "budget-given-table", PHASE, TABLE_ERROR, GIVEN_TABLE, lemmas=(budget_arithmetic, product_bound)
)
def budget_given_table(spec: Spec) -> Iterator[Claim]:
    """A kernel that is handed its table meets what `budget-arithmetic` assumes, with that table as
    the ideal one and no phase error. E_oracle covers the reference's three roundings."""
    for name, entry, largest, bound in zip(
        ("cos", "sin"), (t_cos, t_sin), LARGEST, ENTRY_ERRORS, strict=True
    ):
        (rounding,) = reals("rounding")
        yield Claim(
            name,
            And(
                within(entry, spec(largest)),
                within(rounding, spec(bound)),
                equal(spec(phase, keep=[rho]), 0),
            ),
            twin=size(rounding) < spec(bound),
            given=(spec(rounded(TABULATE, entry, rounding)),),
            near={
                entry: 1,
                rounding: Rational(1, 256),
                TABULATE.eps: Rational(1, 256),
                TABULATE.eta: 0,
            },
        )
    products, stretches = reals("cos_product sin_product"), reals("cos_stretch sin_stretch")
    twice = (1 + Rational(FLOAT64.roundoff)) ** 2 - 1
    parts = list(zip(products, (cos_term, sin_term), stretches, strict=True))
    yield Claim(
        "reference",
        within(dot(products, stretches), spec(E_oracle)),
        twin=within(dot(products, stretches), spec(E_oracle) / 2),
        given=tuple(
            And(within(value, bound), within(stretch, twice)) for value, bound, stretch in parts
        ),
        by=tuple(product(*part, twice) for part in parts),
        near=dict.fromkeys(stretches, twice) | dict.fromkeys((*products, cos_term, sin_term), 1),
    )


@theorem("budget-table-only", ARITHMETIC, TABLE_ONLY, lemmas=(budget_table,))
def budget_table_only(spec: Spec) -> Iterator[Claim]:
    """For a kernel that returns a table with no amplitude, the error before storing is exactly
    that of the stored entry."""
    error = spec(E_computed, {x: 1, x_mate: 0, n_amp: 0})
    yield Claim("entry", equal(error, cos_err), twin=equal(error, 0))


@theorem("budget-shift", SHIFT_BUDGET, lemmas=(compound_error, product_bound, triangle))
def budget_shift(spec: Spec) -> Iterator[Claim]:
    """Moving a key in two rotations stays within the shift's budget: the two angles' errors add up
    to at most D, and the rounding errors to a norm of at most E - E_oracle. Assumed: one rotation
    errs in each channel by at most turn_relative times its input's norm, plus turn_absolute."""
    drifts, relative = reals("undo_drift redo_drift"), kappa * eps_angle
    parts = [
        (omega * place, exp(drift) - 1, place)
        for place, drift in zip((p_old, p), drifts, strict=True)
    ]
    error = parts[1][0] * parts[1][1] - parts[0][0] * parts[0][1]
    yield Claim(
        "angle",
        within(error, spec(D)),
        twin=within(error, omega * size(p - p_old) * compound(relative)),
        given=(omega >= 0, meaningful(relative), *(within(drift, relative) for drift in drifts)),
        by=(
            *(compounded(drift, relative) for drift in drifts),
            *(product(omega, omega, place, size(place)) for _, _, place in parts),
            *(
                product(angle, omega * size(place), stretch, compound(relative))
                for angle, stretch, place in parts
            ),
        ),
        near={
            omega: 1,
            p: 1,
            p_old: 1,
            kappa: 1,
            eps_angle: Rational(1, 2),
            drifts[0]: 0,
            drifts[1]: Rational(1, 4),
        },
    )
    errors, (norm_in,) = reals("error error_mate"), reals("norm_in")
    keep = [turn_relative, turn_absolute]
    allowed = turn_relative * norm_in + turn_absolute
    yield Claim(
        "one-rotation",
        dot(errors, errors) <= spec(E_undo, {rho: norm_in}, keep) ** 2,
        twin=dot(errors, errors) <= allowed**2,
        given=tuple(within(one, allowed) for one in errors),
        by=tuple(product(one, allowed, one, allowed) for one in errors),
        near=dict.fromkeys((*errors, norm_in, turn_relative), 1) | {turn_absolute: 0},
    )
    first, second = spec(E_undo, keep=keep), spec(E_undo, {rho: norm_in}, keep)
    yield Claim(
        "two-rotations",
        first + second <= spec(E, keep=keep) - E_oracle,
        twin=second <= first,
        given=(turn_relative >= 0, within(norm_in, rho + first)),
        by=(
            product(turn_relative, turn_relative, norm_in, rho + first),
            product(sqrt(2), sqrt(2), turn_relative * norm_in, turn_relative * (rho + first)),
        ),
        near={turn_relative: 1, turn_absolute: 0, rho: 1, norm_in: 2},
    )
