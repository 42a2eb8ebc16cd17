"""The translator, the linearizer and the evaluator, against Python's own arithmetic."""

import math
from fractions import Fraction
from itertools import product

import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from sympy import Mod, Rational, Symbol, ceiling, cos, floor, log, pi, sin

from ropespec.proofs import trusted
from ropespec.proofs.solving.evaluate import enclose, holds
from ropespec.proofs.solving.solver import solve
from ropespec.proofs.solving.translate import Untranslatable
from ropespec.proofs.terms import equal, integers, reals, split_angles, unequal, within
from ropespec.spec.notation import binade, clamp, either, size, sum_keys

x, y = reals("x y")
m, n = integers("m n")
quick = settings(max_examples=25, derandomize=True, database=None, deadline=None)
wholes = st.integers(-1000, 1000)
fractions = st.fractions(-20, 20, max_denominator=6)


def assert_values(point, expected):
    """The solver and the evaluator both find that the terms have these values and no others."""
    point = {symbol: Rational(value) for symbol, value in point.items()}
    fixed = [equal(symbol, value) for symbol, value in point.items()]
    right = sympy.And(*(equal(term, Rational(value)) for term, value in expected.items()))
    assert solve([*fixed, right]).status == "sat"
    assert solve([*fixed, ~right]).status == "unsat"
    assert holds(right, point) is True


@quick
@given(wholes, wholes.filter(bool))
def test_integer_floor_and_modulo_are_pythons(top, bottom):
    assert_values(
        {m: top, n: bottom},
        {
            floor(m / n): top // bottom,
            ceiling(m / n): -(-top // bottom),
            Mod(m, n): top % bottom,
            floor(m / 3): top // 3,
            Mod(m, -3): top % -3,
            Mod(m, n / 2, evaluate=False): top % Fraction(bottom, 2),
        },
    )


@quick
@given(fractions, fractions.filter(bool))
def test_real_operations_are_pythons(one, other):
    assert_values(
        {x: one, y: other},
        {
            floor(x): math.floor(one),
            ceiling(x): math.ceil(one),
            Mod(x, y): one % other,
            x**3 / y**2: one**3 / other**2,
            size(x - y): abs(one - other),
            clamp(x): min(1, max(0, one)),
            either(within(x, y), x, 7): one if abs(one) <= other else 7,
        },
    )


@quick
@given(st.lists(st.integers(-3, 3), min_size=4, max_size=4))
def test_the_linear_attempt_shows_identities_and_nothing_false(k):
    factored = (k[0] * x - y + m) * (k[1] * n + x / 3 - k[2]) * (y + k[3]) ** 2
    expanded = sympy.expand(factored)
    assert solve([unequal(factored, expanded)], linear=True).status == "unsat"
    assert solve([unequal(factored, expanded + x * y)], linear=True).status == "unknown"
    assert solve([equal(x * n, Rational(1, 2))], linear=True).status == "unknown"


@pytest.mark.parametrize(
    "term",
    [
        sympy.tan(x),
        sympy.Float(0.1) * x,
        sympy.I * x,
        sympy.oo * x,
        log(sympy.gamma(x)),
        sum_keys(x),
        Symbol("z"),
        Symbol("z", positive=True),
        x + Symbol("x", integer=True),
        sympy.Piecewise((1, x > 0)),
    ],
    ids=str,
)
def test_what_is_not_known_is_refused(term):
    with pytest.raises(Untranslatable):
        solve([equal(term, y)])


def test_a_square_root_is_the_positive_one():
    assert solve([equal(x, 4), unequal(sympy.sqrt(x), 2)]).status == "unsat"
    assert solve([equal(x, 4), unequal(1 / sympy.sqrt(x), Rational(1, 2))]).status == "unsat"
    assert solve([equal(x, -4), equal(sympy.sqrt(x), y)]).status == "sat"


def test_a_quotient_by_zero_proves_nothing():
    assert solve([equal(x, 0), unequal(y / x, 0)]).status == "sat"
    assert holds(y / x > 0, {x: 0, y: 1}) is None


def test_evaluation_never_guesses_at_a_tie():
    assert holds(equal(cos(x) ** 2 + sin(x) ** 2, 1), {x: 1}) is None
    assert holds(cos(x) > Rational(54, 100), {x: 1}) is True


@pytest.mark.parametrize("constant", [pi, cos(1000), log(2), 10_000 ** Rational(-63, 64)], ids=str)
def test_an_enclosure_holds_mpmaths_value(constant):
    below, above = enclose(constant)
    assert below < Rational(str(sympy.N(constant, 40))) < above
    assert above - below < Rational(1, 10**10)


def test_no_trusted_fact_fails_at_any_point_of_a_grid():
    facts = [
        trusted.circle(x, y),
        trusted.small_angle(x),
        trusted.period(x),
        trusted.exp_bounds(x),
        trusted.exp_order(x, y),
        trusted.log_order(x, y),
        *trusted.logs_of(x**y * y / 3),
        trusted.binade_order(x, y),
    ]
    angle = x - 2 * y + 1
    formulas = [fact.formula for fact in facts]
    formulas += [equal(wave(angle), split_angles(wave(angle))) for wave in (cos, sin)]
    grid = [Rational(k, 4) for k in (-30, -4, -1, 0, 1, 4, 5, 8, 27)]
    for formula, (one, other) in product(formulas, product(grid, grid)):
        assert holds(formula, {x: one, y: other}) is not False, (formula, one, other)


@quick
@given(st.floats(1e-300, 1e300))
def test_binade_is_the_power_of_two_below(value):
    expected = Rational(2) ** (math.frexp(value)[1] - 1)
    assert holds(equal(binade(x), expected), {x: Rational(value)}) is True
