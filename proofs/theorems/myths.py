"""Statements in circulation that are false: each with a counterexample, and its correction."""

from collections.abc import Iterator

from sympy import And, Equivalent, Expr, Rational, cos, pi, sin

from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import all_equal, equal, integers, reals, substitute, within
from ropespec.proofs.theorem import Claim, theorem
from ropespec.proofs.theorems.algebra.head import basis_image
from ropespec.proofs.theorems.algebra.relatives import xpos_gain
from ropespec.proofs.theorems.algebra.scores import UNIT_PAIRS, expectation
from ropespec.proofs.theorems.claims import fails_at
from ropespec.proofs.theorems.indexing.channels import (
    HALF,
    INTERLEAVED,
    pairs,
)
from ropespec.proofs.theorems.pairs import (
    TURNING,
    K,
    Q,
    X,
    dot,
    identity,
    pair_score,
    shift,
    summed,
    turn,
)
from ropespec.proofs.theorems.rounding.formats import is_lost
from ropespec.spec.attention import p_k, p_q
from ropespec.spec.precision import BFLOAT16
from ropespec.spec.rotation import (
    ANGLE,
    LADDER,
    REVERSE,
    TABLE,
    A,
    b,
    i,
    omega,
    p,
    r,
    t_cos,
    t_sin,
    theta,
    u,
    v,
    w,
)
from ropespec.spec.scalings.base import L, M, n, s
from ropespec.spec.scalings.blend import BLEND, t
from ropespec.spec.scalings.longrope import LONGROPE, f_long, f_short
from ropespec.spec.scalings.ntk import DYNAMIC, NTK
from ropespec.spec.xpos import XPOS, centre, stride, zeta

_CROSSED = {**UNIT_PAIRS, K[0]: 0, K[1]: 1, p_q: 1, p_k: 0}


@theorem("myth-index-order", *TURNING, XPOS)
def index_order(spec: Spec) -> Iterator[Claim]:
    """It is false that <R_m q, R_n k> = <q, R_(m-n) k>, with or without xPos's factor
    zeta^(m-n). The rotation's index is n - m."""
    plain = spec.under(*TURNING)
    score = pair_score(plain, p_q, p_k)
    right, wrong = (dot(Q, turn(plain, K, gap)) for gap in (p_k - p_q, p_q - p_k))
    yield fails_at("counterexample", equal(score, wrong), _CROSSED)
    of_query, of_key = xpos_gain(spec, p_q, p_k)
    myth = equal(of_query * of_key * score, zeta ** (p_q - p_k) * wrong)
    point = {**_CROSSED, zeta: Rational(1, 2), stride: 1, centre: 0}
    yield fails_at("xpos-counterexample", myth, point)
    yield identity("correction", equal(score, right), equal(score, wrong))


@theorem("myth-sine-sign", *TURNING)
def sine_sign(spec: Spec) -> Iterator[Claim]:
    """It is false that with delta = m - n a pair scores (q0 k0 + q1 k1) cos(delta omega) +
    (q1 k0 - q0 k1) sin(delta omega). The sine's sign is the opposite."""
    angle, score = (p_q - p_k) * omega, pair_score(spec, p_q, p_k)
    even, odd = dot(Q, K) * cos(angle), (Q[1] * K[0] - Q[0] * K[1]) * sin(angle)
    yield fails_at("counterexample", equal(score, even + odd), _CROSSED)
    yield identity("correction", equal(score, even - odd), equal(score, even + odd))


@theorem("myth-yarn-band", BLEND)
def yarn_band(spec: Spec) -> Iterator[Claim]:
    """It is false that YaRN's middle band scales a frequency by (1 - t) / (1 - 1/s). For s = 2 that
    is wrong at both ends of the band, where YaRN's factors are 1 and 1/s."""
    myth = equal(spec(omega, keep=[t]), w * (1 - t) / (1 - 1 / s))
    yield fails_at("at-start", myth, {s: 2, t: 0, w: 1})
    yield fails_at("at-end", myth, {s: 2, t: 1, w: 1})
    ends = [spec(omega, {t: end}) for end in (0, 1)]
    yield Claim("correction", all_equal(ends, (w, w / s)), twin=myth, given=(s > 1,))


@theorem("myth-random-decay", *TURNING)
def random_decay(spec: Spec) -> Iterator[Claim]:
    """It is false that the scores of independent random q and k decay with distance. For
    independent entries of mean 0 and one variance, each pair's score has mean 0 and variance
    2 variance^2 at every distance, and the pairs' variances add."""
    (variance,) = reals("variance")
    score = pair_score(spec, p_q, p_k)
    mean, spread = (expectation(term, (*Q, *K), variance) for term in (score, score**2))
    far, close = (substitute(spread, {p_q: 0, p_k: distance}) for distance in (1000, 0))
    yield identity("counterexample", equal(far, close), far < close, variance > 0)
    yield identity("mean", equal(mean, 0), equal(expectation(dot(Q, Q), Q, variance), 0))
    yield from summed(
        spread, 2 * variance**2, 2 * variance**2 * cos((p_q - p_k) * omega), "variance"
    )


@theorem("myth-slowest-period", LADDER)
def slowest_period(spec: Spec) -> Iterator[Claim]:
    """It is false that for d = 128 and b = 10000 the slowest pair's period is 62,832 positions.
    To the nearest position it is 54,410: the last pair is r/2 - 1, not r/2."""
    period, point, half = 2 * pi / spec(omega), {b: 10_000, r: 128, i: 63}, Rational(1, 2)
    yield fails_at("counterexample", within(period - 62_832, half), point)
    slowest = substitute(period, point)
    yield Claim("correction", within(slowest - 54_410, half), twin=within(slowest - 54_411, half))


@theorem("myth-bfloat16-angles", LADDER, ANGLE)
def bfloat16_angles(spec: Spec) -> Iterator[Claim]:
    """It is false that bfloat16 angles only matter past position 10,000. Position 257 is already
    lost: bfloat16 cannot hold it, and at either neighbour the first pair is a radian off."""
    yield is_lost(257, BFLOAT16, "counterexample")
    below, angle, above = (spec(theta, {i: 0, p: position}) for position in (256, 257, 258))
    yield Claim(
        "correction",
        all_equal((angle - below, above - angle), (1, 1)),
        twin=within(angle - below, Rational(1, 2)),
        given=(b > 1, r >= 2),
    )


@theorem(
    "myth-invariants-suffice",
    LADDER,
    *TURNING,
    REVERSE,
    HALF,
    INTERLEAVED,
)
def invariants_suffice(spec: Spec) -> Iterator[Claim]:
    """It is false that norm and shift invariance show that a kernel is right. Each pair has both
    in either direction and at any frequency, whichever channels it is made of. So a flipped sign,
    the wrong pairing, a wrong base and doing nothing all have both, and each can give a
    different result."""
    for name, variant in (
        ("forward", spec.under(*TURNING)),
        ("flipped", spec.under(*TURNING, REVERSE)),
    ):
        turned, score = turn(variant, X, p), pair_score(variant, p_q, p_k)
        both = And(
            equal(dot(turned, turned), dot(X, X)),
            equal(pair_score(variant, p_q + shift, p_k + shift), score),
        )
        yield identity(
            f"{name}-has-both", both, equal(pair_score(variant, p_q + shift, p_k), score)
        )
    plain = spec.under(LADDER, *TURNING)
    right, point = turn(plain, X, p), {u: 1, v: 0, p: 1, i: 1, r: 4, b: 10_000}
    for name, wrong in (
        ("flipped-sign", turn(spec.under(LADDER, *TURNING, REVERSE), X, p)),
        ("wrong-base", turn(plain, X, p, {b: 500_000})),
        ("doing-nothing", turn(plain, X, p, {omega: 0})),
    ):
        yield fails_at(f"{name}-differs", all_equal(right, wrong), point)
    # Channel 0 is the first of pair 0 under both pairings. Channel 1 is its mate under only one.
    half, interleaved = (basis_image(spec.under(*TURNING, c), 1)[0] for c in (HALF, INTERLEAVED))
    yield fails_at(
        "wrong-pairing-differs", equal(half, interleaved), {i: 0, pairs: 2, p: 1, omega: 1}
    )


@theorem("myth-additive-encoding", ANGLE, TABLE)
def additive_encoding(spec: Spec) -> Iterator[Claim]:
    """It is false that adding a sinusoidal encoding to q and k is shift-invariant too. The two
    encodings' own product is, but the score of the sums can change under a common shift."""

    def score(query: tuple[Expr, ...], key: tuple[Expr, ...], moved: Expr) -> Expr:
        def encoded(pair: tuple[Expr, ...], position: Expr) -> tuple[Expr, ...]:
            point = {A: 1, p: position + moved}
            return pair[0] + spec(t_sin, point), pair[1] + spec(t_cos, point)

        return dot(encoded(query, p_q), encoded(key, p_k))

    myth = equal(score(Q, K, shift), score(Q, K, 0))
    yield fails_at("counterexample", myth, {**UNIT_PAIRS, p_q: 0, p_k: 0, shift: 1})
    yield identity(
        "correction", equal(score((0, 0), (0, 0), shift), score((0, 0), (0, 0), 0)), myth
    )


@theorem("myth-dynamic-cache", LADDER, *TURNING, NTK, DYNAMIC, LONGROPE)
def dynamic_cache(spec: Spec) -> Iterator[Claim]:
    """It is false that keys cached under dynamic NTK or LongRoPE stay valid as the context grows.
    In transformers' dialect the frequencies depend on n: they do stay the same while calls stay
    within M for dynamic NTK, or on one side of L for LongRoPE."""
    (n_later,) = integers("n_later")
    key = {K[0]: 1, K[1]: 0, p: 100, i: 1, r: 4, b: 10_000, n: 2048, n_later: 4096}
    for name, clauses, parameters, steady in (
        ("dynamic", (NTK, DYNAMIC), {s: 2, M: 2048}, (M >= 1, n <= M, n_later <= M)),
        (
            "longrope",
            (LONGROPE,),
            {L: 2048, f_short: 1, f_long: 2},
            (Equivalent(n > L, n_later > L),),
        ),
    ):
        variant = spec.under(LADDER, *TURNING, *clauses)
        cached, wanted = (turn(variant, K, p, {n: length}) for length in (n, n_later))
        yield fails_at(f"{name}-counterexample", all_equal(cached, wanted), key | parameters)
        now, later = (variant(omega, {n: length}) for length in (n, n_later))
        yield Claim(
            f"{name}-correction",
            equal(now, later),
            twin=equal(now, variant(omega, {n: n_later + 1})),
            given=(b > 1, r >= 4, *steady),
        )
        if name == "longrope":  # NTK has no width of 2
            yield Claim(
                "longrope-one-pair",
                equal(now, later),
                twin=equal(now, variant(omega, {n: n_later + 1})),
                given=(b > 1, equal(r, 2), *steady),
            )
