"""One step of a fused kernel: its inputs are off, it may underflow, and it is rounded."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from sympy import Expr, Rational, S, Symbol, exp

from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import Point, between, integers, reals, substitute, within
from ropespec.proofs.theorem import Claim, theorem
from ropespec.proofs.theorems.inequalities import product, product_bound
from ropespec.proofs.theorems.rounding.drift import (
    compound_error,
    compounded,
    quotient,
    quotient_bound,
)
from ropespec.proofs.theorems.rounding.recipe import Recipe
from ropespec.proofs.theorems.rounding.sums import each, step
from ropespec.spec.budget.angle import compound
from ropespec.spec.budget.rounding import COMPUTE, LOAD, STORE
from ropespec.spec.budget.steps import (
    STEPS,
    eps_step,
    eps_wide,
    eta_step,
    eta_wide,
    z_err,
    z_inherited,
)
from ropespec.spec.notation import least, size, sum_channels
from ropespec.spec.precision import FLOAT32, FLOAT64
from ropespec.spec.qk_norm import n_normed, z

STEP_LEMMAS = (compound_error, product_bound)
MEAN_LEMMAS = (*STEP_LEMMAS, quotient_bound)


@dataclass(frozen=True)
class Computed:
    """A value as a kernel has it: the exact one, its error, and a bound on that error."""

    exact: Expr
    error: Expr = S.Zero
    bound: Expr = S.Zero

    @cached_property
    def value(self) -> Expr:
        return self.exact + self.error


class StepRecipe(Recipe):
    """Builds a computed value, and gathers the products that bound its error."""

    def held(self, exact: Expr, bound: Symbol) -> Computed:
        """The result of an earlier step, which is within its bound."""
        return Computed(exact, self.error(f"off_{bound}", bound), bound)

    def times(self, one: Computed, other: Computed) -> Computed:
        largest = size(other.exact) + other.bound
        self.by += [
            product(one.exact, size(one.exact), other.error, other.bound),
            product(one.error, one.bound, other.value, largest),
        ]
        error = one.value * other.value - one.exact * other.exact
        bound = size(one.exact) * other.bound + one.bound * largest
        return Computed(one.exact * other.exact, error, bound)

    def rounded(self, before: Computed, underflow: Expr = S.Zero, **drifts: Expr) -> Computed:
        """Its underflows come to at most `underflow`. Each keyword bounds one drift."""
        name = next(iter(drifts))
        lost = self.error(f"{name}_underflow", underflow) if underflow != 0 else S.Zero
        gain, bound = self.gain(f"{name}_gain", self.drift(**drifts)), before.bound + underflow
        largest = size(before.exact) + bound
        self.by.append(product(before.value + lost, largest, gain - 1, self.sizes[gain - 1]))
        error = (before.value + lost) * gain - before.exact
        return Computed(before.exact, error, bound + self.sizes[gain - 1] * largest)

    def averaged(self, name: str, term: Computed, near: Point | None = None) -> Claim:
        """One more term of a mean over the channels."""
        self.given.append(n_normed >= 1)
        share = 1 / n_normed
        self.by += [
            quotient(0, 1, n_normed, n_normed),
            product(share, share, term.error, term.bound),
        ]
        return step(self, name, term.error / n_normed, near)


def plus(one: Computed, other: Computed, sign: int = 1) -> Computed:
    exact, error = one.exact + sign * other.exact, one.error + sign * other.error
    return Computed(exact, error, one.bound + other.bound)


def of_mean(allowed: Expr) -> StepRecipe:
    return StepRecipe(each(allowed, sum_channels))


_TOTALS = reals("total other_total both")


@theorem("compound-sum")
def compound_sum(spec: Spec) -> Iterator[Claim]:
    """Two totals of relative errors, which add up to at most 1/2, compound apart to no more than
    they do together."""
    one, other, both = _TOTALS
    yield Claim(
        "bound",
        compound(one) + compound(other) <= compound(both),
        twin=compound(one) + compound(other) <= both,
        given=(one >= 0, other >= 0, between(one + other, both, Rational(1, 2))),
        near={one: Rational(1, 4), other: Rational(1, 4), both: Rational(1, 2)},
    )


@theorem("budget-steps", STEPS, lemmas=(*STEP_LEMMAS, compound_sum))
def budget_steps(spec: Spec) -> Iterator[Claim]:
    """An input that is within its inherited budget is within z_err once it is loaded. Let a kernel
    round a value k times, and the reference round it k times in float64. If k eps_step is at most
    1/2, the two then differ by at most compound(k eps_step) of the value; and likewise with
    eps_wide, if the kernel's roundings are in float32, or in the arithmetic format where that is
    finer. eta_wide covers one underflow there, and eta_step covers one in an operation and one in
    storing its result."""
    recipe = StepRecipe(spec(z_err))
    loaded = recipe.rounded(recipe.held(z, z_inherited), LOAD.eta, load=LOAD.eps)
    yield recipe.claim("load", loaded.error)
    yield _beside_the_reference("step", spec(eps_step), COMPUTE.eps)
    yield _beside_the_reference(
        "wide", spec(eps_wide), least(COMPUTE.eps, Rational(FLOAT32.roundoff))
    )
    recipe = StepRecipe(spec(eta_step))
    lost = recipe.error("operation", COMPUTE.eta) + recipe.error("storing", STORE.eta)
    yield recipe.claim("underflow", lost)
    recipe = StepRecipe(spec(eta_wide))
    lost = recipe.error("operation", least(COMPUTE.eta, Rational(FLOAT32.smallest_normal)))
    yield recipe.claim("wide-underflow", lost, {COMPUTE.eta: Rational(1, 2**150)})


def _beside_the_reference(name: str, allowed: Expr, roundoff: Expr) -> Claim:
    (count,), (ours, theirs) = integers("k"), reals("kernel_drift reference_drift")
    one, other, half = count * roundoff, count * Rational(FLOAT64.roundoff), Rational(1, 2)
    total = count * allowed
    near = {count: 1, COMPUTE.eps: Rational(1, 2**24)}
    return Claim(
        f"{name}-roundoff",
        within(exp(ours) - exp(theirs), compound(total)),
        twin=within(exp(ours) - exp(theirs), compound(total) / 8),
        given=(within(ours, one), within(theirs, other), total <= half),
        by=(
            compounded(ours, one),
            compounded(theirs, other),
            compound_sum.instance("bound", dict(zip(_TOTALS, (one, other, total), strict=True))),
        ),
        over_reals=True,
        near=near | {ours: substitute(one, near), theirs: -substitute(other, near)},
    )
