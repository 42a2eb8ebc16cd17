"""One channel of a kernel's result, from the table to the store.

The lemmas share their symbols, so the last theorem takes each as it stands. The channel is
x cos + x_mate sin: x_mate carries the sign of its product, which rounding ignores.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from sympy import Rational, cos, exp, sin
from sympy.logic.boolalg import Boolean

from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import Point, between, reals, within
from ropespec.proofs.theorem import Claim, Fact, theorem
from ropespec.proofs.theorems.inequalities import (
    cauchy_schwarz,
    inner,
    product,
    product_bound,
)
from ropespec.proofs.theorems.rounding.angle import chord, slip
from ropespec.proofs.theorems.rounding.drift import compound_error, compounded, meaningful
from ropespec.proofs.theorems.rounding.formats import covered, rounded, stage_error
from ropespec.spec.budget.angle import D, compound, eps_angle, phase, y
from ropespec.spec.budget.rounding import (
    ARITHMETIC,
    COMPUTE,
    INHERITED,
    LOAD,
    ORACLE_ERROR,
    STORE,
    TABLE_ERROR,
    TABULATE,
    E,
    E_amp,
    E_computed,
    E_inputs,
    E_oracle,
    E_products,
    E_sum,
    cos_err,
    cos_eval,
    cos_max,
    cos_term,
    k_trig,
    k_trig_abs,
    kappa_a,
    kappa_z,
    lift,
    mate_err,
    mate_inherited,
    n_amp,
    sin_err,
    sin_eval,
    sin_max,
    sin_term,
    x,
    x_err,
    x_inherited,
    x_mate,
)
from ropespec.spec.notation import least, size
from ropespec.spec.precision import FLOAT64
from ropespec.spec.rotation import TABLE, N, t_cos, t_sin, theta

# Each pair of symbols has one for the cosine, and one for the sine.
IDEAL = reals("cos_ideal sin_ideal")  # the exact entries at the computed angle
STORED = reals("cos_stored sin_stored")
LARGEST, ENTRY_ERRORS = (cos_max, sin_max), (cos_err, sin_err)
got, reference = reals("got reference")

_ULP = Rational(1, 256)
_NO_ROUNDING = {
    constant: 0 for stage in (LOAD, TABULATE, COMPUTE, STORE) for constant in (stage.eps, stage.eta)
}


@theorem(
    "budget-table",
    TABLE,
    TABLE_ERROR,
    lemmas=(chord, cauchy_schwarz, compound_error, product_bound, stage_error),
)
def budget_table(spec: Spec) -> Iterator[Claim]:
    """At a computed angle within D of the exact one, the table's entries are at most cos_max and
    sin_max, and the stored ones are within cos_err and sin_err of them. Assumed: the library's
    sine and cosine drift by at most k_trig roundoffs and then err by k_trig_abs, and the
    amplitude with its product drifts by at most kappa_a + kappa_z. Those drifts must come to at
    most 1 - 2^-64."""
    normal = {"cos": (cos(theta), -sin(theta)), "sin": (sin(theta), cos(theta))}
    fall, rise = cos(slip) - 1, sin(slip)
    for k, (name, entry, evaluation) in enumerate(
        (("cos", t_cos, cos_eval), ("sin", t_sin, sin_eval))
    ):
        ideal, stored, largest = IDEAL[k], STORED[k], LARGEST[k]
        wave, exact_wave = (spec(entry, {N: 1, theta: angle}) for angle in (theta + slip, theta))
        of_library, of_amplitude, absolute, rounding = reals(
            f"{name}_drift {name}_amplitude_drift {name}_absolute {name}_rounding"
        )
        yield Claim(
            f"{name}-largest",
            within(ideal, largest),
            twin=within(ideal, size(entry)),
            given=(N >= 0, within(slip, D)),
            where={
                ideal: spec(entry, {theta: theta + slip}, keep=[N]),
                entry: spec(entry, keep=[N]),
                **spec.definitions(largest),
            },
            by=(
                chord.instance("bounds"),
                inner(normal[name], 1, (fall, rise), least(D, 2)),
                inner(normal[name], 1, (cos(slip), rise), 1),
                product(N, N, wave, 1),
                product(N, N, wave - exact_wave, D),
            ),
        )
        relative = (k_trig + kappa_a + kappa_z) * eps_angle
        stretch, gain = exp(of_library + of_amplitude) - 1, exp(of_amplitude)
        evaluated = ideal * (1 + stretch) + N * absolute * gain
        yield Claim(
            f"{name}-stored",
            within(stored - ideal, ENTRY_ERRORS[k]),
            twin=within(stored - ideal, evaluation),
            given=(
                N >= 0,
                TABULATE.eps >= 0,
                meaningful(relative),
                within(ideal, largest),
                within(of_library, k_trig * eps_angle),
                within(of_amplitude, (kappa_a + kappa_z) * eps_angle),
                within(absolute, k_trig_abs * eps_angle),
                rounded(TABULATE, evaluated, rounding),
            ),
            where={stored: evaluated + rounding, **spec.definitions(evaluation, ENTRY_ERRORS[k])},
            by=(
                compounded(of_library + of_amplitude, relative),
                compounded(of_amplitude, relative),
                product(ideal, largest, stretch, compound(relative)),
                product(N, N, absolute, k_trig_abs * eps_angle),
                product(N * absolute, N * k_trig_abs * eps_angle, gain, 1 + compound(relative)),
                covered(TABULATE, evaluated, rounding, largest + evaluation),
            ),
            near={
                **dict.fromkeys((eps_angle, of_library, of_amplitude, absolute), 0),
                **{ideal: 1, largest: 1, N: 1, TABULATE.eps: _ULP, rounding: _ULP},
            },
        )


_DATA, _LOAD_ERRORS, _TERMS = (x, x_mate), (x_err, mate_err), (cos_term, sin_term)
_LOADS, _PRODUCTS = (
    reals("x_rounding mate_rounding"),
    reals("cos_product_rounding sin_product_rounding"),
)
_SUM, _AMPLITUDE, _UNDERFLOW, _STORE = reals(
    "sum_rounding late_drift late_underflow store_rounding"
)
IDEAL_CHANNEL = x * IDEAL[0] + x_mate * IDEAL[1]

# A point at which the model errs by all that the budget allows. No real floats need do so.
SHARP = {
    **_NO_ROUNDING,
    **dict.fromkeys((*_LOADS, *ENTRY_ERRORS, _AMPLITUDE, _UNDERFLOW, _STORE), 0),
    **dict.fromkeys((x_mate, _PRODUCTS[1], n_amp, phase, E_oracle), 0),
    **dict.fromkeys((x, y, N, lift, *IDEAL, *STORED, *LARGEST), 1),
    **dict.fromkeys((_PRODUCTS[0], _SUM, COMPUTE.eps), _ULP),
}


@theorem("budget-arithmetic", ARITHMETIC, lemmas=(compound_error, product_bound, stage_error))
def budget_arithmetic(spec: Spec) -> Iterator[Claim]:
    """Loading the data, two products, their sum, a late amplitude and the store, each rounded as
    the standard model with underflow allows, leave a channel within E - E_oracle of the exact
    rotation by the computed angle. Assumed: the table is as `budget-table` shows, that rotation is
    within `phase` of y, and the late amplitude drifts by at most n_amp roundoffs, which come to at
    most 1 - 2^-64, and underflows at most n_amp times. Overflow is not modelled."""
    # 0 is never further away than the rounding.
    loading = [
        [rounded(LOAD, datum, error), within(error, size(datum))]
        for datum, error in zip(_DATA, _LOADS, strict=True)
    ]
    yield _channel(spec, loading, SHARP)


@theorem(
    "budget-inherited", ARITHMETIC, INHERITED, lemmas=(compound_error, product_bound, stage_error)
)
def budget_inherited(spec: Spec) -> Iterator[Claim]:
    """If an earlier step has left x within x_inherited of its exact value, and x_mate within
    mate_inherited, then loading them and the roundings of `budget-arithmetic` leave a channel
    within E - E_oracle of the exact values' rotation by the computed angle."""
    earlier, limits = reals("x_earlier mate_earlier"), (x_inherited, mate_inherited)
    loading, facts = [], []
    for datum, total, error, limit in zip(_DATA, _LOADS, earlier, limits, strict=True):
        held, rounding = datum + error, total - error
        loading.append(
            [within(error, limit), rounded(LOAD, held, rounding), within(rounding, size(held))]
        )
        facts.append(covered(LOAD, held, rounding, size(datum) + limit))
    claim = _channel(spec, loading, SHARP | dict.fromkeys((*earlier, *limits), 0))
    yield replace(claim, by=(*facts, *claim.by))


def _channel(spec: Spec, loading: Sequence[Sequence[Boolean]], near: Point) -> Claim:
    """`loading` is what is known of the error with which each datum reaches its product."""
    loaded = [datum + error for datum, error in zip(_DATA, _LOADS, strict=True)]
    products = [datum * entry for datum, entry in zip(loaded, STORED, strict=True)]
    added = sum(products) + sum(_PRODUCTS)
    late, stretch = n_amp * COMPUTE.eps, exp(_AMPLITUDE) - 1
    amplified = (added + _SUM) * (1 + stretch) + _UNDERFLOW
    given: list[Boolean] = [LOAD.eps >= 0, COMPUTE.eps >= 0, STORE.eps >= 0]
    facts: list[Fact] = []
    for k, datum in enumerate(_DATA):
        entry_bound = LARGEST[k] + ENTRY_ERRORS[k]
        given += [
            within(IDEAL[k], LARGEST[k]),
            within(STORED[k] - IDEAL[k], ENTRY_ERRORS[k]),
            *loading[k],
            rounded(COMPUTE, products[k], _PRODUCTS[k]),
        ]
        facts += [
            product(datum, size(datum), STORED[k] - IDEAL[k], ENTRY_ERRORS[k]),
            product(_LOADS[k], _LOAD_ERRORS[k], STORED[k], entry_bound),
            product(loaded[k], size(datum) + _LOAD_ERRORS[k], STORED[k], entry_bound),
            covered(COMPUTE, products[k], _PRODUCTS[k], _TERMS[k]),
        ]
    return Claim(
        "channel",
        within(got - IDEAL_CHANNEL, E - E_oracle),
        twin=size(got - IDEAL_CHANNEL) < E - E_oracle,
        given=(
            *given,
            within(IDEAL_CHANNEL - y, phase),
            rounded(COMPUTE, added, _SUM),
            meaningful(late),
            within(_AMPLITUDE, late),
            within(_UNDERFLOW, n_amp * COMPUTE.eta * lift),
            rounded(STORE, amplified, _STORE),
        ),
        where={
            got: amplified + _STORE,
            **spec.definitions(
                *_LOAD_ERRORS, *_TERMS, E_inputs, E_products, E_sum, E_amp, E_computed, E
            ),
        },
        by=(
            *facts,
            covered(COMPUTE, added, _SUM, size(y) + phase + E_inputs + E_products),
            compounded(_AMPLITUDE, late),
            product(added + _SUM, sum(_TERMS) + E_products + E_sum, stretch, compound(late)),
            covered(STORE, amplified, _STORE, size(y) + phase + E_computed),
        ),
        near=near,
    )


@theorem("budget-oracle", ORACLE_ERROR, lemmas=(product_bound,))
def budget_oracle(spec: Spec) -> Iterator[Claim]:
    """The float64 reference is within E_oracle of the exact channel. Assumed: its table errs by at
    most 5 + kappa_z roundoffs of the amplitude, with kappa_z <= 2^40, and its two products and
    their sum do not underflow."""
    eps, most = Rational(FLOAT64.roundoff), 2**40
    slips, stretches = (
        reals("oracle_cos_error oracle_sin_error"),
        reals("oracle_cos_stretch oracle_sin_stretch"),
    )
    table_bound, twice = (5 + kappa_z) * eps * N, (1 + eps) ** 2 - 1
    parts = list(zip(_DATA, (t_cos, t_sin), slips, stretches, strict=True))
    off = reference - (x * t_cos + x_mate * t_sin)
    yield Claim(
        "channel",
        within(off, E_oracle),
        twin=within(off, E_oracle / 2),
        given=(
            between(0, kappa_z, most),
            *(within(entry, N) for entry in (t_cos, t_sin)),
            *(within(error, table_bound) for error in slips),
            *(within(stretch, twice) for stretch in stretches),
        ),
        where={
            reference: sum(
                datum * (entry + error) * (1 + stretch) for datum, entry, error, stretch in parts
            ),
            **spec.definitions(E_oracle),
        },
        by=(
            product(N, N, kappa_z, most),
            product(0, N, 0, kappa_z),
            *(
                fact
                for datum, entry, error, stretch in parts
                for fact in (
                    product(entry + error, N + table_bound, stretch, twice),
                    product(
                        datum,
                        size(datum),
                        error + (entry + error) * stretch,
                        table_bound + 3 * eps * N,
                    ),
                )
            ),
        ),
        near={
            **dict.fromkeys((*_DATA, t_cos, t_sin, N), 1),
            **dict.fromkeys(slips, 5 * eps),
            **dict.fromkeys((*stretches, kappa_z), 0),
        },
    )
