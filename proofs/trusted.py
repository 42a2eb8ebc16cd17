"""The trusted base: all that a solver is told about cos, sin, exp, log, powers and binades.

Each function gives one instance of a textbook fact. The translator adds some itself.
"""

from sympy import And, Equivalent, Expr, Implies, Mul, Pow, cos, exp, floor, log, pi, sin

from ropespec.proofs.terms import equal, unequal, within
from ropespec.proofs.theorem import Fact
from ropespec.spec.notation import binade

TRUSTED = {
    "circle": "cos(x)^2 + sin(x)^2 = 1.",
    "angle-sum": "The formulas for cos(x + y) and sin(x + y), which sympy applies.",
    "positive": "exp(x) > 0, and a^x > 0 for a > 0.",
    "enclosure": "A constant, such as pi or cos(1), lies in the interval that Arb gives for it.",
    "small-angle": "|sin(x)| <= |x|, and 1 - cos(x) <= x^2 / 2.",
    "period": "cos(x) = 1 only where x is a whole number of turns.",
    "irrational": "pi is not a ratio of integers.",
    "exp": "exp(x) >= 1 + x, exp(x) exp(-x) = 1, and exp increases.",
    "log": "For positive a and c: log(a) < log(c) exactly if a < c, log(a c) = log(a) + log(c), "
    "and log(a^x) = x log(a).",
    "binade": "For 0 <= x <= y: 0 <= binade(x) <= x <= 2 binade(x), and binade(x) <= binade(y).",
    "powers-of-two": "A binade that is above another is at least twice that other.",
}
ADDED_BY_TRANSLATOR = ("circle", "angle-sum", "positive", "enclosure")


def circle(angle: Expr, times: Expr = 1) -> Fact:
    formula = equal(times * (cos(angle) ** 2 + sin(angle) ** 2), times)
    return Fact(formula, "trusted", "circle")


def small_angle(x: Expr) -> Fact:
    return Fact(And(within(sin(x), abs(x)), 1 - cos(x) <= x**2 / 2), "trusted", "small-angle")


def period(x: Expr) -> Fact:
    formula = Implies(equal(cos(x), 1), equal(x, 2 * pi * floor(x / (2 * pi))))
    return Fact(formula, "trusted", "period")


def irrational(numerator: Expr, denominator: Expr) -> Fact:
    if not (numerator.is_integer and denominator.is_integer):
        raise ValueError(f"{numerator} and {denominator} must be integers")
    formula = Implies(unequal(denominator, 0), unequal(numerator, pi * denominator))
    return Fact(formula, "trusted", "irrational")


def exp_bounds(x: Expr) -> Fact:
    rising, falling = exp(x), exp(-x)
    # sympy would cancel the product before the solver saw it.
    formula = And(rising >= 1 + x, falling >= 1 - x, equal(Mul(rising, falling, evaluate=False), 1))
    return Fact(formula, "trusted", "exp")


def exp_order(x: Expr, y: Expr) -> Fact:
    return Fact(_same_order(x, y, exp(x), exp(y)), "trusted", "exp")


def log_order(a: Expr, c: Expr) -> Fact:
    formula = Implies(And(a > 0, c > 0), _same_order(a, c, log(a), log(c)))
    return Fact(formula, "trusted", "log")


def log_product(a: Expr, c: Expr) -> Fact:
    return Fact(Implies(And(a > 0, c > 0), equal(log(a * c), log(a) + log(c))), "trusted", "log")


def log_power(a: Expr, x: Expr) -> Fact:
    return Fact(Implies(a > 0, equal(log(Pow(a, x), evaluate=False), x * log(a))), "trusted", "log")


def logs_of(*terms: Expr) -> tuple[Fact, ...]:
    """The instances of `log` that take the logarithms of products and powers apart."""
    facts: list[Fact] = []
    for term in terms:
        if term.is_Mul:
            factor, rest = term.as_two_terms()
            facts += [log_product(factor, rest), *logs_of(factor, rest)]
        elif term.is_Pow:
            facts += [log_power(term.base, term.exp), *logs_of(term.base)]
        elif term.is_Rational and not term.is_Integer:
            facts.append(Fact(equal(log(term), log(term.p) - log(term.q)), "trusted", "log"))
    return tuple(dict.fromkeys(facts))


def binade_order(x: Expr, y: Expr) -> Fact:
    formula = And(
        binade(x) >= 0,
        binade(x) <= x,
        x <= 2 * binade(x),
        binade(y) <= y,
        y <= 2 * binade(y),
        binade(x) <= binade(y),
    )
    return Fact(Implies(And(x >= 0, x <= y), formula), "trusted", "binade")


def binade_gap(x: Expr, y: Expr) -> Fact:
    formula = Implies(And(x >= 0, y >= 0, binade(x) < binade(y)), 2 * binade(x) <= binade(y))
    return Fact(formula, "trusted", "powers-of-two")


def _same_order(x: Expr, y: Expr, image_x: Expr, image_y: Expr) -> Expr:
    return And(Equivalent(x < y, image_x < image_y), Equivalent(x > y, image_x > image_y))
