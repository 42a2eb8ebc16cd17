"""What the formats hold exactly, and the model of rounding that the budget starts from."""

from collections.abc import Iterator

from sympy import And, Expr, Or, Rational, floor
from sympy.logic.boolalg import Boolean

from ropespec.proofs import trusted
from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import between, equal, integers, reals, unequal, within
from ropespec.proofs.theorem import Claim, Fact, theorem
from ropespec.proofs.theorems.inequalities import product, product_bound
from ropespec.spec.budget.rounding import (
    COMPUTE,
    EXACT,
    EXACT_INTEGERS,
    RoundingPoint,
    budget,
    lift,
    n_amp,
)
from ropespec.spec.notation import binade, greatest, size
from ropespec.spec.precision import BFLOAT16, FLOAT16, FLOAT32, FORMATS, Format
from ropespec.spec.rotation import ROTATION, t_cos, t_sin, u, u_out, v, v_out

TF32 = Format("tf32", FLOAT16.digits, FLOAT32.min_exponent)

whole, significand, half_scale = integers("whole significand half_scale")
exact, magnitude, off = reals("exact magnitude off")


def is_lost(number: int, format: Format, name: str) -> Claim:
    """No significand of the format makes the number, whether scaled up, down or not at all."""
    (shrink,) = reals("shrink")

    def differs(target: int) -> Boolean:
        scaled_up, scaled_down = significand * 2 * half_scale, significand * shrink
        return And(unequal(scaled_up, target), unequal(scaled_down, target))

    return Claim(
        name,
        differs(number),
        twin=differs(number - 1),
        given=(between(0, significand, 2**format.digits - 1), between(0, shrink, 1)),
        near={significand: 2 ** (format.digits - 1)},
    )


@theorem("exact-integers")
def exact_integers(spec: Spec) -> Iterator[Claim]:
    """Integers are exact up to 256 in bfloat16, 2,048 in float16 and TF32, and 2^24 in float32:
    each is a significand, or twice one. In each format the next integer is not exact."""
    for format, limit in ((BFLOAT16, 256), (FLOAT16, 2048), (TF32, 2048), (FLOAT32, 2**24)):
        most, half = 2**format.digits - 1, floor(whole / 2)
        yield Claim(
            f"{format.name}-exact",
            Or(within(whole, most), And(equal(whole, 2 * half), within(half, most))),
            twin=within(whole, most),
            given=(within(whole, limit),),
        )
        yield is_lost(limit + 1, format, f"{format.name}-next")


@theorem("small-integers-exact", ROTATION, EXACT, lemmas=(product_bound,))
def small_integers_exact(spec: Spec) -> Iterator[Claim]:
    """With data and a table of integers from -11 to 11, both products and their sum are integers
    of at most 256 in size, and the budget is 0. By `exact-integers`, no format rounds them."""
    inputs = integers("whole_u whole_v whole_cos whole_sin")
    point = dict(zip((u, v, t_cos, t_sin), inputs, strict=True))
    results = (spec(u_out, point), spec(v_out, point))
    products = (spec(result, {**point, other: 0}) for result in (u_out, v_out) for other in (u, v))
    computed = (*results, *products)
    limit = 2 ** min(format.digits for format in FORMATS.values())
    yield Claim(
        "rotation",
        And(equal(spec(budget), 0), *(And(within(c, limit), equal(floor(c), c)) for c in computed)),
        twin=And(*(within(result, limit / Rational(2)) for result in results)),
        given=tuple(within(value, EXACT_INTEGERS) for value in inputs),
        by=tuple(
            product(a, EXACT_INTEGERS, c, EXACT_INTEGERS) for a in inputs[:2] for c in inputs[2:]
        ),
        near=dict.fromkeys(inputs, EXACT_INTEGERS),
    )


def rounds(stage: RoundingPoint, value: Expr, error: Expr) -> Boolean:
    """The standard model with underflow: half an ulp of the value, or the underflow error."""
    return within(error, greatest(stage.eps * binade(size(value)), stage.eta))


def a_format(*stages: RoundingPoint) -> tuple[Boolean, ...]:
    return tuple(constant >= 0 for stage in stages for constant in (stage.eps, stage.eta))


@theorem("half-ulp")
def half_ulp(spec: Spec) -> Iterator[Claim]:
    """Rounding to the nearest point of a grid is off by at most half its spacing. Assumed: a
    format's spacing is 2 eps binade(|x|), or 2 eta if that is more. The standard model follows."""
    (spacing,) = reals("spacing")
    (point,) = integers("point")
    error = point * spacing - exact
    yield Claim(
        "nearest",
        rounds(COMPUTE, exact, error),
        twin=within(error, COMPUTE.eps * size(exact)),
        given=(spacing > 0, *(within(error, size(error + k * spacing)) for k in (-1, 1))),
        where={spacing: 2 * greatest(COMPUTE.eps * binade(size(exact)), COMPUTE.eta)},
    )


def rounded(stage: RoundingPoint, value: Expr, error: Expr) -> Boolean:
    """What the budget's theorems assume of a rounding. `stage-error` derives it."""
    return within(error, stage.error(size(value)))


@theorem("stage-error", lemmas=(product_bound,))
def stage_error(spec: Spec) -> Iterator[Claim]:
    """The error that the budget allows a stage covers the standard model with underflow, also
    where an amplitude of at most `lift` is applied after the rounding. It grows with the
    magnitude, so a bound on a value gives a bound on its rounding."""
    (gain,) = reals("gain")
    eps, eta, grain = COMPUTE.eps, COMPUTE.eta, binade(size(exact))
    given = (*a_format(COMPUTE), lift >= 1)
    near = {exact: 2, magnitude: 2, eta: 0, eps: Rational(1, 256), off: Rational(1, 128)}
    relative = (
        trusted.binade_order(size(exact), size(exact)),
        product(eps, eps, grain, size(exact)),
    )
    yield Claim(
        "standard",
        rounded(COMPUTE, exact, off),
        twin=rounded(COMPUTE, exact / 2, off),
        given=(*given, rounds(COMPUTE, exact, off)),
        by=(*relative, product(eta, eta, 1, lift)),
        near=near,
    )
    yield Claim(
        "rescaled",
        within(gain * off, COMPUTE.error(gain * size(exact))),
        twin=within(gain * off, COMPUTE.error(size(exact))),
        given=(*given, unequal(n_amp, 0), between(0, gain, lift), rounds(COMPUTE, exact, off)),
        by=(
            *relative,
            product(gain, gain, off, eps * size(exact)),
            product(gain, lift, off, eta),
        ),
        near=near,
    )
    yield Claim(
        "grows",
        And(within(off, COMPUTE.error(magnitude)), COMPUTE.error(magnitude) >= 0),
        twin=within(off, COMPUTE.error(magnitude / 2)),
        given=(eps >= 0, within(exact, magnitude), rounded(COMPUTE, exact, off)),
        by=(
            trusted.binade_order(size(exact), magnitude),
            product(eps, eps, grain, binade(magnitude)),
            product(eps, eps, size(exact), magnitude),
        ),
        near=near,
    )


def covered(stage: RoundingPoint, value: Expr, error: Expr, bound: Expr) -> Fact:
    point = {COMPUTE.eps: stage.eps, COMPUTE.eta: stage.eta, exact: value, off: error}
    return stage_error.instance("grows", {**point, magnitude: bound})
