"""The error of the table and of the arithmetic, and the two rules that a result must meet."""

from dataclasses import dataclass

from sympy import Eq, Expr, Rational, Symbol, sqrt

from ropespec.spec.budget.angle import (
    ANGLE_ERROR,
    FREQUENCY,
    PHASE,
    D,
    compound,
    eps_angle,
    k_div,
    k_log,
    phase,
    rho,
    y,
)
from ropespec.spec.clause import Clause
from ropespec.spec.notation import binade, either, greatest, integer, least, real, size
from ropespec.spec.rotation import A, N, t_cos, t_sin

x = real("x", "the input channel that the cosine multiplies to give y")
x_mate = real("x_mate", "the input channel that the sine multiplies to give y")
x_inherited = real("x_inherited", "the budget of x, where x is the result of an earlier step")
mate_inherited = real("mate_inherited", "the same for x_mate")
k_trig = real("k_trig", "the relative error of sin and cos, in roundoffs")
k_trig_abs = real("k_trig_abs", "the absolute error of sin and cos, in roundoffs")

n_amp = integer("n_amp", "the roundings that applying an amplitude takes: 0 where there is none")
kappa_a = real("kappa_a", "the relative error of the amplitude, in roundoffs")
kappa_z = real("kappa_z", "the relative error of xPos's factor, in roundoffs")
lift = real("lift", "the most by which a later amplitude enlarges an underflow")
cos_max = real("cos_max", "the largest cosine entry within D of the angle")
sin_max = real("sin_max", "the largest sine entry within D of the angle")
cos_eval = real("cos_eval", "the error of evaluating the cosine entry")
sin_eval = real("sin_eval", "the error of evaluating the sine entry")
cos_err = real("cos_err", "the error of the stored cosine entry")
sin_err = real("sin_err", "the error of the stored sine entry")
x_err = real("x_err", "the error of loading x")
mate_err = real("mate_err", "the error of loading x_mate")
cos_term = real("cos_term", "the largest product with the cosine")
sin_term = real("sin_term", "the largest product with the sine")
E_inputs = real("E_inputs", "the error that the products inherit")
E_products = real("E_products", "the error of rounding the products")
E_sum = real("E_sum", "the error of rounding their sum")
E_amp = real("E_amp", "the error of applying the amplitude apart from the table")
E_computed = real("E_computed", "the error before the result is stored")
E_oracle = real("E_oracle", "the error of the reference result, which is a float64")
E = real("E", "the channel's distance from an exact rotation by the computed angle")
E_mate = real("E_mate", "E for the other channel of the pair")
budget = real("budget", "the most by which a channel may differ from y")
norm_budget = real("norm_budget", "the most by which the pair's norm may differ from rho")


@dataclass(frozen=True)
class RoundingPoint:
    """A point at which values may be rounded. Where nothing is lost, both constants are 0."""

    eps: Symbol
    eta: Symbol

    def error(self, magnitude: Expr) -> Expr:
        """Half an ulp, for any value up to `magnitude`.

        An amplitude may be applied before or after a rounding, which moves the value to
        another binade, so with one only the relative bound holds.
        """
        grain = either(Eq(n_amp, 0), binade(magnitude), magnitude)
        return greatest(self.eps * grain, self.eta * lift)


def _stage(name: str, what: str) -> RoundingPoint:
    return RoundingPoint(
        real(f"eps_{name}", f"the unit roundoff of {what}"),
        real(f"eta_{name}", f"the largest underflow error of {what}"),
    )


LOAD = _stage("load", "converting the data to the arithmetic format")
TABULATE = _stage("table", "converting to the table's format")
COMPUTE = _stage("arith", "one arithmetic operation")
STORE = _stage("store", "converting the result to the data's format")

AMPLITUDE = Clause(
    "budget.amplitude",
    "An amplitude other than 1 is at worst a ratio of two values 1 + 0.1 m ln s, each of six "
    "roundings and a logarithm, and one more product puts it in the table. It may instead be "
    "rounded to the arithmetic format and applied there, before the rotation or after it.",
    {
        n_amp: either(Eq(A, 1), 0, 2),
        kappa_a: either(Eq(A, 1), 0, 2 * (6 + k_log) + k_div + 1),
        kappa_z: 0,
        lift: greatest(1, N),
    },
)


def _evaluation_error(entry: Expr) -> Expr:
    relative = compound((k_trig + kappa_a + kappa_z) * eps_angle)
    return relative * entry + (1 + relative) * N * k_trig_abs * eps_angle


TABLE_ERROR = Clause(
    "budget.table",
    "A table entry is the library's sine or cosine of the computed angle, times the amplitude, "
    "rounded to the table's format.",
    {
        cos_max: least(N, size(t_cos) + N * D),
        sin_max: least(N, size(t_sin) + N * D),
        cos_eval: _evaluation_error(cos_max),
        sin_eval: _evaluation_error(sin_max),
        cos_err: cos_eval + TABULATE.error(cos_max + cos_eval),
        sin_err: sin_eval + TABULATE.error(sin_max + sin_eval),
    },
)

ARITHMETIC = Clause(
    "budget.arithmetic",
    "Two products and their sum are each rounded, and then the result is stored. A fused "
    "multiply-add, complex arithmetic or a wider format only leaves roundings out.",
    {
        x_err: least(size(x), LOAD.error(size(x))),
        mate_err: least(size(x_mate), LOAD.error(size(x_mate))),
        cos_term: (size(x) + x_err) * (cos_max + cos_err),
        sin_term: (size(x_mate) + mate_err) * (sin_max + sin_err),
        E_inputs: size(x) * cos_err
        + x_err * (cos_max + cos_err)
        + size(x_mate) * sin_err
        + mate_err * (sin_max + sin_err),
        E_products: COMPUTE.error(cos_term) + COMPUTE.error(sin_term),
        E_sum: COMPUTE.error(size(y) + phase + E_inputs + E_products),
        E_amp: compound(n_amp * COMPUTE.eps) * (cos_term + sin_term + E_products + E_sum)
        + n_amp * COMPUTE.eta * lift,
        E_computed: E_inputs + E_products + E_sum + E_amp,
        E: E_computed + STORE.error(size(y) + phase + E_computed) + E_oracle,
    },
)


def _loading_after(datum: Expr, inherited: Expr) -> Expr:
    largest = size(datum) + inherited
    return inherited + least(largest, LOAD.error(largest))


INHERITED = Clause(
    "budget.inherited",
    "Data that an earlier step computed is off by up to that step's budget before it is loaded. "
    "Both errors then pass through the products, as that of loading alone does.",
    {x_err: _loading_after(x, x_inherited), mate_err: _loading_after(x_mate, mate_inherited)},
)

ORACLE_ERROR = Clause(
    "budget.oracle",
    "The reference is a float64. Its table is within 5 roundoffs of the amplitude, and rotating "
    "and comparing take 3 more.",
    {E_oracle: (8 + kappa_z) * Rational(1, 2**53) * N * (size(x) + size(x_mate))},
)

ELEMENT = Clause(
    "budget.element",
    "Each channel of the result is within its budget of the exact value. A channel whose budget "
    "exceeds a tenth of rho says little, and is reported as uninformative.",
    {budget: phase + E},
)

NORM = Clause(
    "budget.norm",
    "Each pair of the result has the exact pair's norm, but for rounding. The angle's error "
    "plays no part, so this still bites where the phase is lost. The last two terms pay for "
    "computing both norms in float64.",
    {norm_budget: sqrt(E**2 + E_mate**2) + rho / 2**51 + Rational(1, 2**536)},
)

GIVEN_TABLE = Clause(
    "budget.given-table",
    "A kernel that is handed its table is judged against the exact result for that table.",
    {
        D: 0,
        n_amp: 0,
        lift: 1,
        cos_max: size(t_cos),
        sin_max: size(t_sin),
        cos_eval: 0,
        sin_eval: 0,
        E_oracle: 3 * Rational(1, 2**53) * (cos_term + sin_term),
    },
)

TABLE_ONLY = Clause(
    "budget.table-only",
    "A kernel that returns a table is judged as if it rotated (1, 0), which takes no arithmetic.",
    {E_products: 0, E_sum: 0, x_err: 0, mate_err: 0},
)

EXACT = Clause(
    "budget.exact",
    "With data and a table of integers from -11 to 11, every product and sum is exact in every "
    "format, and so is the result.",
    {budget: 0},
)

GRADIENT_BUDGET = Clause(
    "budget.gradient",
    "Autograd rounds each product to the data's format before it adds them, whatever the forward "
    "pass did. So a gradient's table and arithmetic are always allowed the data's format.",
)

BUDGET = (
    FREQUENCY,
    ANGLE_ERROR,
    PHASE,
    AMPLITUDE,
    TABLE_ERROR,
    ARITHMETIC,
    ORACLE_ERROR,
    ELEMENT,
    NORM,
)

EXACT_INTEGERS = 11
UNINFORMATIVE = 0.1
