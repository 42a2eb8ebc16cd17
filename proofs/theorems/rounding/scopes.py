"""The budgets of a kernel that is handed its table, or that returns one."""

from collections.abc import Iterator

from sympy import And, Rational

from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import equal, reals, within
from ropespec.proofs.theorem import Claim, theorem
from ropespec.proofs.theorems.inequalities import (
    product,
    product_bound,
)
from ropespec.proofs.theorems.pairs import dot
from ropespec.proofs.theorems.rounding.channel import (
    ENTRY_ERRORS,
    LARGEST,
)
from ropespec.proofs.theorems.rounding.formats import rounds
from ropespec.spec.budget.angle import (
    PHASE,
    phase,
    rho,
)
from ropespec.spec.budget.rounding import (
    ARITHMETIC,
    GIVEN_TABLE,
    TABLE_ERROR,
    TABLE_ONLY,
    TABULATE,
    E_computed,
    E_oracle,
    cos_err,
    cos_term,
    n_amp,
    sin_term,
    x,
    x_mate,
)
from ropespec.spec.notation import size
from ropespec.spec.precision import FLOAT64
from ropespec.spec.rotation import (
    t_cos,
    t_sin,
)


@theorem("budget-given-table", PHASE, TABLE_ERROR, GIVEN_TABLE, lemmas=(product_bound,))
def budget_given_table(spec: Spec) -> Iterator[Claim]:
    """Where a kernel is handed its table, the entries are at most cos_max and sin_max, converting
    them errs by at most cos_err and sin_err, and `phase` is 0. E_oracle covers rounding the
    reference's two products and their sum in float64, if none underflows."""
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
            given=(rounds(TABULATE, entry, rounding),),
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


@theorem("budget-table-only", ARITHMETIC, TABLE_ONLY)
def budget_table_only(spec: Spec) -> Iterator[Claim]:
    """For a kernel that returns a table with no amplitude, the budget's error before storing,
    E_computed, is exactly the entry's own, cos_err."""
    error = spec(E_computed, {x: 1, x_mate: 0, n_amp: 0})
    yield Claim("entry", equal(error, cos_err), twin=equal(error, 0))
