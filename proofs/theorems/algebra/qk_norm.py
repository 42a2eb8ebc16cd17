"""What the norms on queries and keys compute, their gradients, and when their order matters."""

from collections.abc import Iterator

from sympy import And, Expr, Implies, Or, diff, sin

from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import Point, all_equal, equal, reals, unequal
from ropespec.proofs.theorem import Claim, theorem
from ropespec.proofs.theorems.claims import fails_at
from ropespec.proofs.theorems.pairs import TURNING, Pair, X, identity, turn
from ropespec.proofs.theorems.reductions import summing
from ropespec.proofs.theorems.rounding.sums import each
from ropespec.spec.notation import sum_channels, sum_rows
from ropespec.spec.qk_norm import (
    ALL_HEADS,
    LAYER,
    LAYER_GRADIENT,
    NORM_GRADIENT,
    NORMS,
    OFFSET,
    RMS,
    centred,
    d_centred,
    d_norm_bias,
    d_norm_weight,
    d_normed,
    d_z,
    norm_bias,
    norm_eps,
    norm_weight,
    normed,
    radicand,
    rms,
    rstd,
    unit,
    z,
    z_mean,
)
from ropespec.spec.rotation import d, omega, p, theta, u, v
from ropespec.spec.storage.layout import H

others, other_squares = reals("other_terms other_squares")
_WEIGHTS = reals("w_0 w_1")
_RMS_KINDS = [kind for kind, clauses in NORMS.items() if LAYER not in clauses]


@theorem("qk-norm-size", RMS, OFFSET, ALL_HEADS, LAYER)
def norm_size(spec: Spec) -> Iterator[Claim]:
    """For any width, let m be a head's mean square. An RMS norm with weight 1 keeps each channel's
    sign, and divides its square by m + eps. The weight then multiplies it. An offset weight w acts
    as the weight 1 + w, and a norm over all heads as one of a head that is H d wide. A layer norm
    is the RMS norm of each channel's distance from the mean, plus the bias."""
    plain = spec.under(RMS)
    given = (d >= 1, norm_eps > 0, other_squares >= 0)
    mean_square = (z**2 + other_squares) / d
    got = summing(plain(radicand), sum_channels, other_squares)
    yield Claim(
        "radicand", equal(got, mean_square + norm_eps), twin=equal(got, mean_square), given=given
    )
    got = plain(normed, {norm_weight: 1}, keep=[radicand])
    yield Claim(
        "unit",
        And(equal(got**2 * radicand, z**2), got * z >= 0),
        twin=equal(got, z),
        given=(radicand > 0,),
        near={radicand: 4},
    )
    weighted = plain(normed, keep=[radicand])
    yield Claim(
        "weight",
        equal(weighted, norm_weight * got),
        twin=equal(weighted, got),
        given=(radicand > 0,),
    )

    def result(kind: str, at: Point) -> Expr:
        return summing(
            spec.under(*NORMS[kind])(normed, at, keep=[z_mean]), sum_channels, other_squares
        )

    for kind, alike in (
        ("rms-offset", result("rms", {norm_weight: 1 + norm_weight})),
        ("rms-all-heads", result("rms", {d: H * d})),
        ("layer", result("rms", {z: z - z_mean}) + norm_bias),
    ):
        got = result(kind, {})
        yield Claim(
            kind, equal(got, alike), twin=equal(got, result("rms", {})), given=(*given, H >= 1)
        )
    got = summing(spec.under(RMS, LAYER)(z_mean), sum_channels, others)
    yield Claim("mean", equal(d * got, z + others), twin=equal(got, z + others), given=(d >= 1,))


@theorem("qk-norm-commutes", *TURNING, RMS, OFFSET, ALL_HEADS, LAYER)
def norm_commutes(spec: Spec) -> Iterator[Claim]:
    """A rotation with amplitude 1 keeps each pair's share of an RMS norm's mean square, so rstd is
    the same on both sides of it. For each of the three RMS norms, normalising a pair and rotating
    it then commute if its two weights are equal. They commute only then, unless the pair is 0 or
    its sine is. The argument fails for a layer norm, as a rotation can change a pair's share of the
    mean."""
    turned = turn(spec, X, p)

    def share(kind: str, of: Expr, pair: Pair) -> Expr:
        norm = spec.under(*NORMS[kind])
        return sum(each(norm(of, {z: channel}), sum_channels) for channel in pair)

    def normalised(kind: str, pair: Pair, weights: Pair) -> Pair:
        norm = spec.under(*NORMS[kind])
        return tuple(
            norm(normed, {z: channel, norm_weight: weight}, keep=[rstd])
            for channel, weight in zip(pair, weights, strict=True)
        )

    def commute(kind: str, weights: Pair) -> Expr:
        return all_equal(
            turn(spec, normalised(kind, X, weights), p), normalised(kind, turned, weights)
        )

    for kind in _RMS_KINDS:
        before, after = (share(kind, radicand, pair) for pair in (X, turned))
        yield identity(
            f"{kind}-share", equal(after, before), equal(after, 2 * before), d >= 1, H >= 1
        )
        yield Claim(f"{kind}-if", commute(kind, (norm_weight,) * 2), twin=commute(kind, _WEIGHTS))
        yield Claim(
            f"{kind}-only-if",
            Implies(commute(kind, _WEIGHTS), equal(*_WEIGHTS)),
            twin=equal(*_WEIGHTS),
            given=(rstd > 0, unequal(sin(spec(theta)), 0), Or(unequal(u, 0), unequal(v, 0))),
        )
    before, after = (share("layer", z_mean, pair) for pair in (X, turned))
    yield fails_at("layer", equal(after, before), {u: 1, v: 0, p: 1, omega: 1, d: 2})


@theorem("qk-norm-gradient", RMS, OFFSET, LAYER, NORM_GRADIENT, LAYER_GRADIENT)
def norm_gradient(spec: Spec) -> Iterator[Claim]:
    """For any width, d_z is the loss's derivative in one channel of an RMS norm's data: through
    that channel, and through the root that all channels share. For a layer norm that is d_centred,
    and d_z follows from it by the chain rule. The gradients of the weight and of the bias are sums
    of the loss's derivatives in them, one for each row. sympy takes the derivatives."""
    plain = spec.under(RMS, NORM_GRADIENT)
    # The other channels' part of the loss is `others` / rms.
    loss = d_normed * plain(normed, keep=[rms]) + others / rms
    # The root's derivative is half the radicand's, over the root.
    growth = diff(summing(plain(radicand), sum_channels, other_squares), z) / (2 * rms)
    got = summing(plain(d_z, keep=[rms]), sum_channels, others / rms)
    yield Claim(
        "data",
        equal(got, diff(loss, z) + diff(loss, rms) * growth),
        twin=equal(got, diff(loss, z)),
        given=(d >= 1, rms > 0),
    )
    layer = spec.under(RMS, LAYER, NORM_GRADIENT, LAYER_GRADIENT)
    mean = summing(layer(z_mean), sum_channels, other_squares)
    own, elsewhere = (layer(centred, {z: channel, z_mean: mean}) for channel in (z, v))
    got = summing(layer(d_z, keep=[d_centred]), sum_channels, others)
    yield Claim(
        "centring",
        equal(got, d_centred * diff(own, z) + others * diff(elsewhere, z)),
        twin=equal(got, d_centred),
        given=(d >= 1,),
    )
    for name, norm, gradient, parameter in (
        ("weight", plain, d_norm_weight, norm_weight),
        ("offset", spec.under(RMS, OFFSET, NORM_GRADIENT), d_norm_weight, norm_weight),
        ("bias", layer, d_norm_bias, norm_bias),
    ):
        got = summing(norm(gradient, keep=[unit]), sum_rows, others)
        term = diff(d_normed * norm(normed, keep=[unit]), parameter)
        yield Claim(name, equal(got, term + others), twin=equal(got, others))
