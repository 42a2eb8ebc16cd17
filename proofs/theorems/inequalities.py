"""Facts of real arithmetic that other proofs use as lemmas. Solvers find them only in isolation."""

from collections.abc import Iterator

from sympy import Expr, Ge

from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import equal, reals, within
from ropespec.proofs.theorem import Claim, Fact, theorem

f, g, F, G = reals("f g F G")
f_0, f_1, g_0, g_1 = reals("f_0 f_1 g_0 g_1")


@theorem("product-bound")
def product_bound(spec: Spec) -> Iterator[Claim]:
    """If |f| <= F and |g| <= G, then |f g| <= F G."""
    given = (within(f, F), within(g, G))
    yield Claim("bound", within(f * g, F * G), twin=within(f * g, F), given=given)


def product(one: Expr, one_bound: Expr, other: Expr, other_bound: Expr) -> Fact:
    return product_bound.instance("bound", {f: one, F: one_bound, g: other, G: other_bound})


@theorem("square-bound")
def square_bound(spec: Spec) -> Iterator[Claim]:
    """A square is not negative, and if f^2 <= F^2 with F >= 0, then |f| <= F."""
    yield Claim("sign", Ge(f**2, 0, evaluate=False), twin=f**2 > 0)
    yield Claim("root", within(f, F), twin=within(f, F / 2), given=(F >= 0, f**2 <= F**2))


def root(term: Expr, bound: Expr) -> Fact:
    return square_bound.instance("root", {f: term, F: bound})


@theorem("cauchy-schwarz", lemmas=(product_bound, square_bound))
def cauchy_schwarz(spec: Spec) -> Iterator[Claim]:
    """In the plane, if |f| <= F and |g| <= G, then |<f, g>| <= F G."""
    along = f_0 * g_0 + f_1 * g_1
    f_square, g_square = f_0**2 + f_1**2, g_0**2 + g_1**2
    yield Claim(
        "bound",
        within(along, F * G),
        twin=within(along, F * G / 2),
        given=(F >= 0, G >= 0, f_square <= F**2, g_square <= G**2),
        by=(
            product(f_square, F**2, g_square, G**2),
            product(0, F, 0, G),
            root(along, F * G),
        ),
    )


def inner(one: tuple[Expr, ...], one_norm: Expr, other: tuple[Expr, ...], other_norm: Expr) -> Fact:
    terms = (*one, one_norm, *other, other_norm)
    return cauchy_schwarz.instance(
        "bound", dict(zip((f_0, f_1, F, g_0, g_1, G), terms, strict=True))
    )


@theorem("triangle", lemmas=(cauchy_schwarz, square_bound))
def triangle(spec: Spec) -> Iterator[Claim]:
    """In the plane, adding a vector of norm at most G changes a norm by at most G."""
    (after,) = reals("after")
    before, change, moved = (f_0, f_1), (g_0, g_1), (f_0 + g_0, f_1 + g_1)
    yield Claim(
        "bound",
        within(after - F, G),
        twin=after <= F,
        given=(
            F >= 0,
            G >= 0,
            after >= 0,
            equal(f_0**2 + f_1**2, F**2),
            g_0**2 + g_1**2 <= G**2,
            equal(moved[0] ** 2 + moved[1] ** 2, after**2),
        ),
        by=(
            inner(before, F, change, G),
            inner(moved, after, change, G),
            root(after, F + G),
            root(F, after + G),
        ),
        near={f_0: 3, f_1: 0, g_0: 0, g_1: 4, F: 3, G: 4, after: 5},
    )


def norm_change(
    before: tuple[Expr, ...], norm: Expr, change: tuple[Expr, ...], bound: Expr, after: Expr
) -> Fact:
    symbols = (f_0, f_1, F, g_0, g_1, G, *reals("after"))
    return triangle.instance(
        "bound", dict(zip(symbols, (*before, norm, *change, bound, after), strict=True))
    )
