"""What a score does and does not depend on."""

from collections.abc import Iterator, Mapping

from sympy import Expr, Function, Lambda, Poly, Symbol, cos, sin, sympify

from ropespec.proofs.clauses import Spec
from ropespec.proofs.folded import notation
from ropespec.proofs.terms import all_equal, equal, reals, within
from ropespec.proofs.theorem import Claim, theorem
from ropespec.proofs.theorems.claims import fails_at
from ropespec.proofs.theorems.inequalities import cauchy_schwarz, inner
from ropespec.proofs.theorems.pairs import TURNING, K, Q, dot, pair_score, shift, summed, turn
from ropespec.spec.attention import p_k, p_q
from ropespec.spec.rotation import omega


@theorem("common-shift", *TURNING)
def common_shift(spec: Spec) -> Iterator[Claim]:
    """Shifting both positions alike keeps a score, for every even width and any frequencies:
    <R_(m+c) q, R_(n+c) k> = <R_m q, R_n k>."""
    moved, one_moved = (pair_score(spec, p_q + shift, p_k + by) for by in (shift, 0))
    yield from summed(pair_score(spec, p_q, p_k), moved, one_moved)


@theorem("shift-invariant-iff-relative")
def shift_invariant_iff_relative(spec: Spec) -> Iterator[Claim]:
    """Any score f(m, n) is unchanged by every common shift if and only if it is some g(n - m).
    Each direction assumes its hypothesis only at the points where it needs it."""
    f, g = Function("f", real=True), Function("g", real=True)
    near = {f: Lambda((p_q, p_k), p_k - p_q), g: Lambda(shift, shift)}
    invariant = equal(f(p_q + shift, p_k + shift), f(p_q, p_k))
    yield Claim(
        "only-if",
        equal(f(p_q, p_k), f(0, p_k - p_q)),
        twin=equal(f(p_q, p_k), f(0, p_q - p_k)),
        given=(invariant,),
        where={shift: -p_q},
        near=near,
    )
    yield Claim(
        "if",
        invariant,
        twin=equal(f(p_q + shift, p_k), f(p_q, p_k)),
        given=tuple(equal(f(m, n), g(n - m)) for m, n in ((p_q, p_k), (p_q + shift, p_k + shift))),
        near=near,
    )


UNIT_PAIRS = {Q[0]: 1, Q[1]: 0, K[0]: 1, K[1]: 0, omega: 1}


@theorem("one-sided-shift", *TURNING)
def one_sided_shift(spec: Spec) -> Iterator[Claim]:
    """Shifting only one of the two positions can change a score."""
    unchanged = equal(pair_score(spec, p_q + shift, p_k), pair_score(spec, p_q, p_k))
    yield fails_at("example", unchanged, {**UNIT_PAIRS, p_q: 0, p_k: 0, shift: 1})


@notation("E[{0}]")
def expectation(term: Expr, entries: tuple[Symbol, ...], variance: Expr) -> Expr:
    """The mean over independent entries of mean zero. No entry may be more than squared."""
    moments: Mapping[int, Expr] = {0: 1, 1: 0, 2: variance}
    mean = sympify(0)
    for powers, coefficient in Poly(term, *entries, domain="EX").terms():
        for power in powers:
            coefficient *= moments[power]
        mean += coefficient
    return mean


@theorem("expected-score", *TURNING)
def expected_score(spec: Spec) -> Iterator[Claim]:
    """If k = q has independent entries of mean 0 and variance 1, and r = d, the expected score is
    2 sum_i cos((m - n) omega_i). sympy takes the mean of each pair's polynomial."""
    mean = expectation(dot(turn(spec, Q, p_q), turn(spec, Q, p_k)), Q, 1)
    yield from summed(mean, 2 * cos((p_q - p_k) * omega), cos((p_q - p_k) * omega))


@theorem("abel-bound", *TURNING, lemmas=(cauchy_schwarz,))
def abel_bound(spec: Spec) -> Iterator[Claim]:
    """RoFormer's bound. Take pair j as complex, with h_j = q_j conj(k_j), h_(r/2) = 0, and S_j the
    sum of exp(i (m - n) omega_l) over l < j. Then for every even width, |score| is at most
    max_j |h_(j+1) - h_j| times the sum of |S_(j+1)|. The invariant is that the score so far is
    within that bound of Re(h_j S_j)."""
    so_far, jump, total, length = reals("so_far jump total length")
    waves, h_next = reals("S_re S_im"), reals("h_re h_im")
    h = (dot(Q, K), Q[1] * K[0] - Q[0] * K[1])
    angle = (p_q - p_k) * omega
    change = (h[0] - h_next[0], h_next[1] - h[1])

    def real_part(one: tuple[Expr, ...], other: tuple[Expr, ...]) -> Expr:
        return one[0] * other[0] - one[1] * other[1]

    for name, score, (re, im), lengths in (("base", 0, (0, 0), 0), ("step", so_far, waves, total)):
        after = (re + cos(angle), im + sin(angle))
        off = score + pair_score(spec, p_q, p_k) - real_part(h_next, after)
        invariant = within(score - real_part(h, (re, im)), jump * lengths)
        yield Claim(
            name,
            within(off, jump * (lengths + length)),
            twin=within(off, jump * lengths),
            given=(
                *([invariant] if name == "step" else []),
                jump >= 0,
                dot(change, change) <= jump**2,
                length >= 0,
                dot(after, after) <= length**2,
            ),
            by=(inner(change, jump, after, length),),
            near={**UNIT_PAIRS, h_next[0]: 0, h_next[1]: 0, p_q: 0, p_k: 0},
        )
    yield Claim(
        "all-pairs",
        within(so_far, jump * total),
        twin=within(so_far, jump * total / 2),
        given=(within(so_far - real_part(h_next, waves), jump * total), all_equal(h_next, (0, 0))),
    )
