"""YaRN and llama3, which blend each frequency with its linearly scaled self."""

from collections.abc import Iterator

from sympy import And, Expr, Implies, pi

from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import (
    Point,
    between,
    equal,
    reals,
    within,
)
from ropespec.proofs.theorem import Claim, theorem
from ropespec.proofs.theorems.inequalities import product, product_bound
from ropespec.proofs.theorems.ropes import for_each, of_ropes, scaled
from ropespec.spec.notation import size
from ropespec.spec.rotation import ANGLE, A, omega, p, theta, w
from ropespec.spec.scalings.base import A_given, L, s
from ropespec.spec.scalings.blend import BLEND, TURNS_RAMP, high, low, ramp, t, turns
from ropespec.spec.scalings.linear import LINEAR, Linear
from ropespec.spec.scalings.llama3 import Llama3
from ropespec.spec.scalings.yarn import (
    YARN_AMPLITUDE,
    YARN_DEEPSEEK,
    YARN_PAPER,
    YARN_SGLANG,
    Yarn,
)

(nudge,) = reals("nudge")
_BLENDING = scaled(Yarn, Llama3)


def _blended(spec: Spec, at: Point | None = None) -> Expr:
    return spec(omega, at, keep=[w, ramp])


@theorem("blend-between", BLEND)
@of_ropes(_BLENDING)
def blend_between(spec: Spec) -> Iterator[Claim]:
    """In every dialect, a frequency of `Yarn` or `Llama3` is w before the ramp, w / s after it, and
    linear in the place on the ramp between. For s >= 1 it lies between w / s and w."""
    frequency = _blended(spec)
    yield Claim(
        "range", between(w / s, frequency, w), twin=frequency > w / s, given=(s >= 1, w > 0)
    )
    yield Claim(
        "ends",
        And(Implies(ramp <= 0, equal(frequency, w)), Implies(ramp >= 1, equal(frequency, w / s))),
        twin=Implies(ramp > 0, equal(frequency, w / s)),
        given=(s > 0,),
    )
    yield Claim(
        "linear",
        equal(w - frequency, ramp * (w - w / s)),
        twin=equal(frequency - w / s, ramp * (w - w / s)),
        given=(s > 0, between(0, ramp, 1)),
    )


@theorem("blend-continuous", BLEND, lemmas=(product_bound,))
def blend_continuous(spec: Spec) -> Iterator[Claim]:
    """A blended frequency is continuous along the ramp and across both of its ends: it moves by
    at most |w - w / s| times the move along the ramp."""
    change = spec(omega, {ramp: ramp + nudge}) - spec(omega)
    share = spec(t, {ramp: ramp + nudge}) - spec(t)
    yield Claim(
        "lipschitz",
        within(change, size(w - w / s) * size(nudge)),
        twin=within(change, size(w - w / s) * size(nudge) / 2),
        given=(s > 0,),
        by=(product(w - w / s, size(w - w / s), share, size(nudge)),),
    )


@theorem("unit-factor", LINEAR, BLEND, YARN_AMPLITUDE, YARN_DEEPSEEK, YARN_SGLANG, YARN_PAPER)
def unit_factor(spec: Spec) -> Iterator[Claim]:
    """In every dialect, s = 1 leaves the frequencies alone for `Linear`, `Yarn` and `Llama3`.
    Without attention_factor it leaves YaRN's amplitude at 1 too."""

    def frequency(variant: Spec) -> Iterator[Claim]:
        one, two = (_blended(variant, {s: factor}) for factor in (1, 2))
        yield Claim("frequency", equal(one, w), twin=equal(two, w))

    def amplitude(variant: Spec) -> Iterator[Claim]:
        one, two = (variant(A, {s: factor, A_given: 0}) for factor in (1, 2))
        yield Claim("amplitude", equal(one, 1), twin=equal(two, 1))

    yield from for_each(spec, scaled(Linear) | _BLENDING, frequency)
    yield from for_each(spec, scaled(Yarn), amplitude)


@theorem("llama3-ramp", TURNS_RAMP, ANGLE)
@of_ropes(scaled(Llama3) | scaled(Yarn, only=["yarn-paper"]))
def llama3_ramp(spec: Spec) -> Iterator[Claim]:
    """The ramp of `Llama3`, and of `Yarn` in the paper's dialect, counts the turns of the plain
    angle over L positions. For high > low it is linear in them, 0 at high and 1 at low. For
    high = low it is a step, from 1 up to that count to 0 above it."""
    angle, made = spec(theta, {p: L, omega: w}), spec(turns, keep=[w])
    yield Claim("turns", equal(2 * pi * made, angle), twin=equal(pi * made, angle))

    def at(count: Expr) -> Expr:
        return spec(ramp, {turns: count})

    place = at(high + nudge * (low - high))
    yield Claim("linear", equal(place, nudge), twin=equal(place, 1 - nudge), given=(high > low,))
    yield Claim(
        "jump",
        And(
            Implies(turns > high, equal(at(turns), 0)), Implies(turns <= high, equal(at(turns), 1))
        ),
        twin=equal(at(high), 0),
        given=(equal(high, low),),
    )
