"""Scores, masks and the softmax."""

from collections.abc import Iterator
from dataclasses import replace

from sympy import And, E, Expr, Implies, log

from ropespec.proofs import trusted
from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import (
    Point,
    all_equal,
    between,
    equal,
    in_range,
    reals,
    unequal,
    within,
)
from ropespec.proofs.theorem import Claim, theorem
from ropespec.proofs.theorems.algebra.scores import expectation
from ropespec.proofs.theorems.claims import fails_at
from ropespec.proofs.theorems.inequalities import product, product_bound
from ropespec.proofs.theorems.pairs import (
    TURNING,
    K,
    Pair,
    Q,
    dot,
    pair_score,
    shift,
    turn,
)
from ropespec.proofs.theorems.reductions import bottom, maximising, summing
from ropespec.proofs.theorems.ropes import of_ropes, sample, selected, variants
from ropespec.spec.attention import (
    CAUSAL,
    GIVEN_SCALE,
    NONCAUSAL,
    SCORE,
    SOFTMAX,
    attended,
    key,
    mass,
    p_k,
    p_q,
    peak,
    query,
    scale,
    scale_given,
    score,
    seq_k,
    seq_q,
    value,
    visible,
    weight,
)
from ropespec.spec.notation import either, sum_channels, sum_keys
from ropespec.spec.rotation import d, omega

(other_channels,) = reals("other_channels")
_PLAIN, _UNMASKED = sample(), sample(causal=False)
_UNBIASED = variants(but=["alibi"]) | {"unmasked": _UNMASKED}


def scored(spec: Spec, at: Point | None = None, others: Expr = other_channels) -> Expr:
    """The score, as one channel's product and the sum of the other channels' products."""
    return summing(spec(score, at), sum_channels, others)


@theorem("score-scale", SCORE)
@of_ropes(_UNBIASED)
def score_scale(spec: Spec) -> Iterator[Claim]:
    """Without ALiBi or a scale of its own, a `Rope` scores the dot product over all d channels
    times a positive scale. That gives each channel a share 1 / d of the score's variance, when
    queries and keys have independent entries of mean 0 and variance 1."""
    factor, product = spec(scale), query * key + other_channels
    yield Claim(
        "dot-product",
        And(factor > 0, equal(scored(spec), factor * product)),
        twin=equal(scored(spec), product),
        given=(d >= 1,),
    )
    variance = expectation((factor * query * key) ** 2, (query, key), 1)
    yield Claim("channel", equal(d * variance, 1), twin=equal(variance, 1), given=(d >= 1,))


@theorem("causal-mask", CAUSAL)
@of_ropes(variants() | {"given-scale": sample(softmax_scale=0.5)})
def causal_mask(spec: Spec) -> Iterator[Claim]:
    """Under a causal `Rope`, a query sees its own key and every earlier one of its sequence. It
    sees no later key, and none of another sequence."""
    seen = spec(visible)
    yield Claim(
        "past", equal(seen, 1), twin=equal(seen, 0), given=(equal(seq_q, seq_k), p_k <= p_q)
    )
    yield Claim("future", equal(seen, 0), twin=equal(seen, 1), given=(p_k > p_q,))
    yield Claim("others", equal(seen, 0), twin=equal(seen, 1), given=(unequal(seq_q, seq_k),))


@theorem("full-mask", NONCAUSAL)
@of_ropes(variants(causal=False))
def full_mask(spec: Spec) -> Iterator[Claim]:
    """With causal=False, a query sees a key at any position if and only if they share a
    sequence."""
    seen = spec(visible)
    yield Claim("own", equal(seen, 1), twin=p_k <= p_q, given=(equal(seq_q, seq_k),))
    yield Claim("others", equal(seen, 0), twin=equal(seen, 1), given=(unequal(seq_q, seq_k),))


@theorem("given-scale", SCORE, GIVEN_SCALE)
@of_ropes({name: replace(rope, softmax_scale=0.5) for name, rope in _UNBIASED.items()})
def given_scale(spec: Spec) -> Iterator[Claim]:
    """With softmax_scale and without ALiBi, a `Rope` scores the dot product times that scale. The
    usual scale gives the same score if every channel of the query is multiplied by their ratio."""
    usual = spec.under(SCORE)
    own, ratio = scored(spec), scale_given / usual(scale)
    yield Claim(
        "dot-product",
        equal(own, scale_given * (query * key + other_channels)),
        twin=equal(own, scored(usual)),
        given=(d >= 1,),
    )
    yield Claim(
        "channel",
        equal(own, scored(usual, {query: query * ratio}, other_channels * ratio)),
        twin=equal(own, scored(usual)),
        given=(d >= 1,),
    )


def key_mass(spec: Spec, at: Point | None = None) -> Expr:
    return spec(mass, at, keep=[score, peak, visible])


def key_weight(spec: Spec, own: Expr, total: Expr) -> Expr:
    """The weight of a key whose mass is `own`, where all the masses add up to `total`."""
    return summing(spec(weight, {mass: own}), sum_keys, total - own)


def output_with(spec: Spec, share: Expr, of_others: Expr, own: Expr = value) -> Expr:
    """The output, as one key's term and the sum of the other keys' terms."""
    return summing(spec(attended, {weight: share, value: own}), sum_keys, of_others)


@theorem("softmax-odds", SOFTMAX)
@of_ropes({"plain": _PLAIN, "unmasked": _UNMASKED, "alibi": sample(alibi=True)})
def softmax_odds(spec: Spec) -> Iterator[Claim]:
    """For any number of keys, the logarithms of two visible keys' masses differ by the difference
    of their scores, so the higher score has the greater mass. Weights are in proportion to
    masses, and the output is the sum of each weight times its value."""
    rival, rival_mass, total, others = reals("rival_score rival_mass total other_keys")
    mine, theirs = (key_mass(spec, {visible: 1, score: each}) for each in (score, rival))
    yield Claim(
        "order",
        mine > theirs,
        twin=mine > 2 * theirs,
        given=(score > rival,),
        by=(trusted.exp_order(score - peak, rival - peak),),
    )
    yield Claim(
        "log-odds",
        equal(log(mass) - log(rival_mass), score - rival),
        twin=equal(log(mass) - log(rival_mass), rival - score),
        where={mass: mine, rival_mass: theirs},
        by=tuple(trusted.log_power(E, each - peak) for each in (score, rival)),
    )
    share = key_weight(spec, mass, total)
    yield Claim("weight", equal(share * total, mass), twin=equal(share, mass), given=(total > 0,))
    output = output_with(spec, weight, others)
    yield Claim(
        "output", equal(output, weight * value + others), twin=equal(output, value + others)
    )


@theorem("softmax-mean", SOFTMAX, lemmas=(product_bound,))
def softmax_mean(spec: Spec) -> Iterator[Claim]:
    """For any number of keys whose total mass is positive, the weights add up to 1, and the output
    is no further from any point than the furthest value is. Only visible keys have mass, and the
    peak is the highest of their scores, where the mass is 1. A term that is added to all the
    scores and to the peak changes no mass."""
    total, masses, weights, output, middle, radius, highest = reals(
        "total masses weights output middle radius other_keys_peak"
    )
    own_mass, a_flag = key_mass(spec), (in_range(visible, 2),)
    yield Claim(
        "mass",
        And(
            Implies(equal(visible, 1), own_mass > 0), Implies(equal(visible, 0), equal(own_mass, 0))
        ),
        twin=own_mass > 0,
        given=a_flag,
    )
    at_peak = key_mass(spec, {visible: 1, score: peak})
    yield Claim("peak-mass", equal(at_peak, 1), twin=equal(own_mass, 1), given=a_flag)
    moved, one_moved = (
        key_mass(spec, {score: score + shift, peak: peak + by}) for by in (shift, 0)
    )
    yield Claim(
        "common-term", equal(moved, own_mass), twin=equal(one_moved, own_mass), given=a_flag
    )
    raised = maximising(spec(peak), highest)
    yield Claim(
        "peak",
        equal(raised, either(And(equal(visible, 1), score > highest), score, highest)),
        twin=raised >= score,
        given=(*a_flag, bottom <= highest),
    )
    share = spec.named("weight", key_weight(spec, mass, total))

    def invariant(masses: Expr, weights: Expr, output: Expr, radius: Expr = radius) -> And:
        spread = between(-weights * radius, output - weights * middle, weights * radius)
        return And(equal(weights, masses / total), spread)

    for name, before in (("base", (0, 0, 0)), ("step", (masses, weights, output))):
        after = (before[0] + mass, before[1] + share, output_with(spec, share, before[2]))
        yield Claim(
            name,
            invariant(*after),
            twin=invariant(*after, radius / 2),
            given=(
                *([invariant(*before)] if name == "step" else []),
                mass >= 0,
                total > 0,
                between(-radius, value - middle, radius),
            ),
            by=(product(share, share, value - middle, radius),),
        )
    yield Claim(
        "all-keys",
        And(equal(weights, 1), within(output - middle, radius)),
        twin=within(output - middle, radius / 2),
        given=(invariant(masses, weights, output), equal(masses, total), total > 0),
    )


@theorem("no-positions-no-order", *TURNING, SCORE, SOFTMAX, CAUSAL, NONCAUSAL)
def no_positions_no_order(spec: Spec) -> Iterator[Claim]:
    """Attention without positions cannot tell order. With every frequency 0 and no causal mask,
    each pair scores <q, k> at any positions, and the output is the same when the query moves and
    two tokens, a and b, change places among any number of others. A rotation can tell the two
    orders apart, and so can a causal mask with no rotation."""
    here, there, moved = reals("p_a p_b p_q_moved")
    other_masses, other_terms = reals("other_masses other_keys")
    values, keys = reals("value_a value_b"), (reals("a_0 a_1"), reals("b_0 b_1"))

    def masses(variant: Spec, frequency: Expr, asking: Expr, places: Pair) -> Iterator[Expr]:
        for pair, place in zip(keys, places, strict=True):
            at = {p_q: asking, p_k: place, seq_k: seq_q}
            asked, answering = (
                turn(variant, *each, {omega: frequency}) for each in ((Q, asking), (pair, place))
            )
            rest = asked[1] * answering[1] + other_channels
            own = scored(variant, {**at, query: asked[0], key: answering[0]}, rest)
            yield variant(mass, {**at, score: own}, keep=[peak])

    def output(variant: Spec, frequency: Expr, asking: Expr, *places: Expr) -> Expr:
        both = list(masses(variant, frequency, asking, places))
        total = sum(both, other_masses)
        result = other_terms
        for own, own_value in zip(both, values, strict=True):
            result = output_with(variant, key_weight(variant, own, total), result, own_value)
        return spec.named(
            f"attended[query at {asking}, a at {places[0]}, b at {places[1]}]", result
        )

    unmasked, causal = selected(spec, _UNMASKED), selected(spec, _PLAIN)
    terms = [pair_score(unmasked, *at, {omega: 0}) for at in ((p_q, here), (moved, there))]
    yield Claim(
        "pair",
        all_equal(terms, (dot(Q, K),) * 2),
        twin=equal(pair_score(unmasked, p_q, here, {omega: 1}), dot(Q, K)),
    )
    before = output(unmasked, 0, p_q, here, there)
    yield Claim(
        "exchange",
        equal(before, output(unmasked, 0, moved, there, here)),
        twin=equal(before, output(causal, 0, moved, there, here)),
        given=(d >= 2, other_masses >= 0),
    )
    point = {
        **dict.fromkeys((Q[0], keys[0][0], values[0], p_q, here), 1),
        **dict.fromkeys((Q[1], keys[0][1], *keys[1], values[1]), 0),
        **dict.fromkeys((other_channels, other_masses, other_terms, peak), 0),
        **{there: 2, d: 4},
    }
    for name, variant, frequency in (("rotation", unmasked, 1), ("mask", causal, 0)):
        orders = (output(variant, frequency, p_q, *at) for at in ((here, there), (there, here)))
        yield fails_at(f"{name}-tells", equal(*orders), point)
